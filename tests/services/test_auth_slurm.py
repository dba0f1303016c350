"""A cluster that authenticates with slurm.key in place of munge."""

import pytest

import atf


@pytest.fixture(scope="module", autouse=True)
def cluster():
    atf.require_version((23, 11))
    atf.require_accounting()
    atf.require_config_parameter("AuthType", "auth/slurm")
    atf.require_config_parameter("AuthType", "auth/slurm", source="slurmdbd")
    atf.require_config_parameter("CredType", "cred/slurm")
    atf.require_slurm_running()


def sackd_owners():
    return atf.run_command_output("ps -C sackd -o user=,state= | grep -v Z | cut -d' ' -f1").split()


def assert_works():
    assert atf.get_config_parameter("AuthType") == "auth/slurm"
    assert atf.run_job_output("whoami", fatal=True) == "atf\n"
    assert atf.run_command_output("sacctmgr -nP show cluster format=cluster") == "atf\n"


def test_the_daemons_answer_for_sackd():
    assert_works()
    assert sackd_owners() == []


def test_sackd_comes_and_goes_with_a_cluster_that_needs_it():
    atf.stop_slurm()
    for source in ("slurm", "slurmdbd"):
        atf.set_config_parameter("AuthInfo", "disable_sack", source=source)
    atf.start_slurm()
    assert sackd_owners() == ["slurm"]
    assert_works()

    assert atf.stop_sackd() is None
    assert atf.stop_sackd() == ["sackd was not running."]
    atf.start_sackd()
    atf.start_sackd()
    assert sackd_owners() == ["slurm"]
    assert "running" in atf.run_command_output(f"cat {atf.properties['slurm-logs-dir']}/sackd.log")

    atf.stop_slurm()
    assert sackd_owners() == []
