"""``atf site capture`` by a user without sudo, on a cluster with read-only consent."""

from pathlib import Path

import pytest
from rigs.ssh import put

from atf._cli import main
from atf._site.folder import SiteFolder
from backends.projects import over_ssh

CONF = "/etc/slurm/slurm.conf"
ADDITIONS = """
Prolog=/opt/lab/prolog.d/*
Epilog=/opt/lab/private
JobSubmitPlugins=lua
JobCompPass=c0rrect-horse
"""


@pytest.fixture
def capture(project, monkeypatch, capfd):
    monkeypatch.chdir(project.directory)

    def capture(rig, **keys):
        project.define(over_ssh(rig, consent="read-only", **keys))
        status = main(["site", "capture", "--atf-cluster=lab", "site"])
        return status, "".join(capfd.readouterr())

    return capture


def test_it_takes_what_the_config_leads_to_and_no_secret(site, capture, project):
    files = {
        "/opt/lab/prolog.d/one": '#!/bin/sh\n. /opt/lab/common.sh\ncurl -d "$(cat /opt/lab/pin)"\n',
        "/opt/lab/common.sh": "API_TOKEN=battery-st4ple\n",
        "/opt/lab/pin": "battery-4711\n",
        "/opt/lab/rules.lua": "return {}\n",
        "/etc/slurm/job_submit.lua": 'package.path = "/opt/lab/?.lua"\nrequire("rules")\n',
        "/etc/slurm/jwt_hs256.key": "battery-key\n",
    }
    script = "".join(put(path, text, 0o755) for path, text in files.items())
    script += put("/opt/lab/private", "#!/bin/sh\n", 0o700)
    site.console("login", f"{script}cp -p {CONF} /root/saved; echo '{ADDITIONS}' >>{CONF}")
    try:
        status, output = capture(site, login="guest@login")
    finally:
        site.console("login", f"mv /root/saved {CONF}; rm -r /opt/lab /etc/slurm/j*")

    taken = SiteFolder.read(project.directory / "site").files
    assert status == 0
    assert {path for path in files if path not in taken} == {
        "/opt/lab/pin",
        "/etc/slurm/jwt_hs256.key",
    }
    assert taken["/opt/lab/prolog.d/one"].is_executable
    everything = output.encode() + b"".join(file.content for file in taken.values())
    assert b"battery" not in everything
    assert b"c0rrect" not in everything
    assert "/opt/lab/private: Permission denied" in output
    assert capture(site)[0] == 2  # The folder is no longer empty.


@pytest.mark.thorough
def test_a_configless_cluster_whose_controller_is_closed(bare_site, capture, project):
    hosts = {"controller": "nobody@login"}

    status, output = capture(bare_site, login="guest@node1", hosts=hosts)

    assert status == 0, output
    assert "Name=gpu" in (project.directory / "site/etc/slurm/gres.conf").read_text()
    assert main(["site", "check", "site"]) == 0


def test_a_login_host_without_any_config_file_gives_what_clients_are_sent(bare_site, capture):
    hosts = {"controller": "nobody@login", "nodes": {"*": "nobody@node2"}}
    bare_site.console("node1", "mv /run/slurm/conf /run/slurm/away")
    try:
        environment = {"SLURM_CONF_SERVER": "login"}
        status, output = capture(
            bare_site, login="guest@node1", hosts=hosts, environment=environment
        )
    finally:
        bare_site.console("node1", "mv /run/slurm/away /run/slurm/conf")

    assert status == 0, output
    assert "NodeName=node[1-2]" in Path("site/etc/slurm/slurm.conf").read_text()
    assert "/etc/slurm/gres.conf: it was not found, and " in output
