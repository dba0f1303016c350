"""slurmrestd with JWT, and the client that is generated from it."""

import json
import os
import sys

import pytest

import atf
from atf._compat import context

PARSER = "v0.0.42"


@pytest.fixture(scope="module", autouse=True)
def cluster():
    atf.require_slurmrestd("slurmctld,slurmdbd", PARSER)
    atf.require_accounting()
    for source in ("slurm", "slurmdbd"):
        atf.require_config_parameter_includes("AuthAltTypes", "auth/jwt", source=source)
    atf.require_slurm_running()


def pids():
    return atf.run_command_output("pgrep -x -r S,R slurmrestd").split()


def test_both_daemons_accept_the_token():
    nodes = atf.request_slurmrestd(f"slurm/{PARSER}/nodes").json()["nodes"]
    accounts = atf.request_slurmrestd(f"slurmdb/{PARSER}/accounts").json()["accounts"]
    assert [node["name"] for node in nodes] == ["node0"]
    assert [account["name"] for account in accounts] == ["root"]
    assert atf.request_slurmrestd("no/such/path").status_code == 404
    assert "SLURM_JWT" not in os.environ


def test_a_restart_keeps_the_address():
    url, [before] = atf.properties["slurmrestd_url"], pids()
    atf.stop_slurm()
    assert not pids()
    assert not atf.is_slurmrestd_running()
    with pytest.raises(pytest.fail.Exception, match=f"GET {url}"):
        atf.request_slurmrestd("openapi/v3")
    atf.start_slurm()
    assert atf.is_slurmrestd_running()
    assert atf.properties["slurmrestd_url"] == url
    assert pids() not in ([], [before])


def test_a_failed_start_quotes_the_log(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(atf.properties, "data_parsers", "v9")
        with pytest.raises(pytest.fail.Exception, match=r"(?s)it has ended.*(v9|data_parser)"):
            atf.start_slurmrestd()
    atf.start_slurmrestd()


def test_a_crash_is_noticed():
    atf.run_command(f"kill -s SYS {pids()[0]}", fatal=True)
    engine, crashes = context.current().engine, []
    atf.repeat_until(engine.crashes.new, lambda new: crashes.extend(new) or new, fatal=True)
    assert str(crashes[0]).startswith("slurmrestd crashed: killed by SIGSYS")
    atf.start_slurmrestd()


def test_a_missing_plugin_skips():
    with pytest.raises(pytest.skip.Exception, match=r"Needs data_parser/v0\.0\.1,"):
        atf.require_slurmrestd("slurmctld", "v0.0.1")


def test_local_config_uses_the_given_address(monkeypatch):
    url = atf.properties["slurmrestd_url"]
    monkeypatch.setattr(context.current(), "auto_config", False)
    with pytest.raises(pytest.skip.Exception, match="SLURM_TESTSUITE_SLURMRESTD_URL"):
        atf.require_slurmrestd("slurmctld", None)
    with monkeypatch.context() as patch:
        for key in ("slurmrestd_url", "openapi_plugins", "data_parsers"):
            patch.setitem(atf.properties, key, None)
        patch.setenv("SLURM_TESTSUITE_SLURMRESTD_URL", url.rstrip("/"))
        atf.require_slurmrestd("slurmctld", None)
        assert atf.request_slurmrestd(f"slurm/{PARSER}/ping").ok


def test_the_generated_client_talks_to_both_daemons():
    assert atf.openapi_client is None
    with pytest.raises(pytest.skip.Exception, match="openapi-generator-cli"):
        atf.require_openapi_generator("1.0.0")
    atf.require_openapi_generator("7.3.0")

    assert atf.openapi_client is sys.modules["openapi_client"]
    assert atf.openapi_client.__file__.startswith(str(atf.module_tmp_path / "pyapi"))
    saved = json.loads((atf.module_tmp_path / "openapi.json").read_text())
    assert saved == atf.properties["openapi_spec"]
    assert atf.openapi_slurm().slurm_v0042_get_ping().pings[0].responding
    assert atf.openapi_slurmdb().slurmdb_v0042_get_qos().qos[0].name == "normal"
    with pytest.raises(pytest.fail.Exception, match="has no UtilApi"):
        atf.openapi_util()
