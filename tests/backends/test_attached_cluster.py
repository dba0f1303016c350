"""Clusters that exist without us, on hosts with real sshd, sudo and Slurm."""

import shlex
import sys

import pytest
from rigs.ssh import put

from atf import EnvironmentFailure, Unavailable, UsageError
from atf._backends.attached import backend as attached
from atf._backends.attached.processes import survey
from atf._backends.base import SLURMCTLD, Daemon
from atf._backends.choice import open_backend
from backends.projects import outcome, over_ssh, sweep_dead

pytestmark = pytest.mark.thorough

NODE1, NODE2 = Daemon("slurmd", "node1"), Daemon("slurmd", "node2")


def leftovers(rig):
    places = f"/var/tmp /home/* /dev {rig.config_dir} {rig.shared_dir or ''}"
    find = f"find {places} -maxdepth 1 -name '*atf-1-*' -o -lname '*atf-1-*'"
    found = {host: rig.console(host, find, check=False).stdout for host in rig.addresses}
    return {host: paths.split() for host, paths in found.items() if paths}


def slurmd_on(rig, host):
    """Its arguments, the variable SITE and its limit of locked memory. Empty if it is down."""
    script = r"""
        # While it detaches, there is one that is about to end, or two.
        until p=$(pgrep -x slurmd) || exit 0; [ "$p" = "$(cat /run/slurm/slurmd.pid)" ]; do
            sleep 0.02
        done
        tr '\0' '\n' </proc/$p/cmdline | tail -n +2; grep -z ^SITE= /proc/$p/environ || :
        grep 'locked memory' /proc/$p/limits"""
    return rig.console(host, script).stdout.split()


def replace_slurmd(rig, host, command):
    stop = "p=$(pgrep -x slurmd); kill $p; timeout 20 tail -s 0.02 --pid=$p -f /dev/null"
    rig.console(host, f"{stop}; {command}")
    rig.wait_until_idle()


@pytest.fixture(autouse=True)
def nothing_is_left(request):
    rigs = [request.getfixturevalue(n) for n in ("site", "bare_site") if n in request.fixturenames]
    yield
    assert [leftovers(rig) for rig in rigs] == [{}] * len(rigs)


def test_it_is_read_only_unless_the_owner_says_otherwise(project, site):
    with project.open(over_ssh(site)) as slurm:
        for change in (lambda: slurm.config.set("KillWait", 1), slurm.daemons.stop):
            with pytest.raises(Unavailable, match="needs `consent: modify` for cluster lab"):
                change()
        with pytest.raises(Unavailable, match="needs `consent: modify`"):
            slurm._engine.backend.signal([NODE1], "KILL")
        with pytest.raises(Unavailable, match="which node1 lacks, needs `consent: modify`"):
            slurm._engine.backend.stand_in_devices(["/dev/absent"])
        slurm._engine.backend.stand_in_devices(["/dev/nvidia0"])


def test_a_user_with_no_sudo_and_no_way_into_the_nodes_runs_jobs(project, site):
    (project.directory / "test_job.py").write_text(
        "def test_output(slurm):\n"
        "    assert slurm.jobs.submit('id -un').wait().output == 'guest\\n'\n"
        "def test_root(slurm):\n"
        "    slurm.run('true', user='root')\n"
    )
    project.define(over_ssh(site, login="guest@login", hosts={"nodes": "unwelcome@{node}"}))
    output = project.pytest("--atf-cluster=lab")
    assert outcome(output) == "1 passed, 1 skipped", output
    assert "Cannot run commands as root on guest@login" in output


def test_local_needs_no_file_no_sudo_and_no_ssh(site):
    test = (
        "import subprocess\n"
        "def test_job(slurm):\n"
        "    assert slurm.jobs.run('id -un').stdout == 'guest\\n'\n"
        "    with slurm.on_path():\n"
        "        assert subprocess.getoutput('PATH=${PATH%%:*} sinfo -ho %D') == '2'\n"
    )
    site.console("login", put("/tmp/plain/test_job.py", test))
    command = [sys.executable, "-m", "pytest", "--atf-cluster=local", "-pno:cacheprovider"]
    done = site.console("login", f"cd /tmp/plain; {shlex.join(command)}", user="guest", check=False)
    assert outcome(done.stdout) == "1 passed", done.stdout


def test_a_missing_shared_directory_is_said_once_and_hooks_work_without(project, bare_site):
    (project.directory / "test_hook.py").write_text(
        "def test_hook(slurm):\n"
        "    prolog = slurm.hooks.record('Prolog')\n"
        "    job = slurm.jobs.submit('echo hello', nodelist='node2')\n"
        "    job.wait_for_output('hello')\n"
        "    assert prolog.wait_for(job).env['SLURMD_NODENAME'] == 'node2'\n"
        "def test_another(slurm):\n"
        "    assert slurm.run('pwd').stdout == '/home/atf\\n'\n"
    )
    project.define(over_ssh(bare_site, consent="modify"))
    output = project.pytest("--atf-cluster=lab")
    assert outcome(output) == "2 passed", output
    assert output.count("cannot see tmp_path: /home/atf is not the same on login and node1") == 1


def test_the_copies_of_the_config_are_found(project, site, bare_site):
    for rig, expected in ((site, ["login", "node1", "node2"]), (bare_site, ["login"])):
        with project.open(over_ssh(rig, consent="modify")) as slurm:
            assert [host.name for host in slurm._engine.backend.config_hosts()] == expected


def test_a_large_cluster_is_contacted_only_where_needed(project, bare_site, monkeypatch):
    monkeypatch.setattr(attached, "_FEW_NODES", 1)
    before = bare_site.logins("node2")
    entry = over_ssh(bare_site, shared_dir=False)
    with project.open(entry) as slurm:
        assert slurm.jobs.submit("echo hello", nodelist="node1").wait().output == "hello\n"
    assert bare_site.logins("node2") == before

    with project.open(entry) as slurm:  # Slurm makes the directory, and we never read from it.
        slurm.jobs.submit("true", nodelist="node2").wait()
        assert "node2" in leftovers(bare_site)


def test_nodes_that_the_ssh_config_does_not_know_are_reached_through_the_login_host(project, site):
    entry = over_ssh(site, hosts={"nodes": {"node2": site.addresses["node2"]}})
    with site.as_client(), project.open(entry) as slurm:
        hostname, client, *_ = slurm.run("uname -n; echo $SSH_CLIENT", host="node2").stdout.split()
    assert (hostname, client) == ("node2", site.addresses["login"])


def test_a_login_host_without_config_finds_it_on_the_controller(project, bare_site):
    with project.open(over_ssh(bare_site, login="node1", consent="modify")) as slurm:
        assert slurm._engine.backend.config_dir == bare_site.config_dir
        assert slurm._engine.backend.config_hosts()[0].name == "login"


def test_slurm_is_found_by_a_profile_or_a_prefix(project, site):
    entry = over_ssh(site, login="jump", slurm_conf="/tmp/slurm.conf")
    with pytest.raises(EnvironmentFailure, match=r"no scontrol on the PATH of atf on jump.*prefix"):
        project.open(entry)

    links = "mkdir /tmp/links; mv /usr/local/bin/s* /tmp/links"
    site.console("login", links)
    try:
        with project.open(over_ssh(site, prefix=str(site.runtime.prefix))) as slurm:
            assert slurm.run("sinfo -ho %R").stdout == "batch\n"
        profile = f"echo Welcome; PATH={site.runtime.bin_dir}:$PATH\n"
        site.console("login", put("/etc/profile.d/zz-slurm.sh", profile))
        with project.open(over_ssh(site)) as slurm:
            assert slurm.run("sinfo -ho %R").stdout == "batch\n"
    finally:
        site.console("login", "mv /tmp/links/* /usr/local/bin; rm -f /etc/profile.d/zz-slurm.sh")


def test_asking_for_another_slurm_is_an_error(project, site):
    project.open(over_ssh(site), slurm="24.11").close()
    with pytest.raises(UsageError, match=r"runs its own Slurm 24\.11\.\d+, so it cannot be given"):
        project.open(over_ssh(site), slurm="26.05")


def test_another_process_brings_a_daemon_back_as_it_ran_and_then_sweeps(project, bare_site):
    line = "slurmd -N node2 --conf-server login -v"
    replace_slurmd(bare_site, "node2", f"ulimit -l 1234; SITE='a b' {line} -c")
    entry = over_ssh(bare_site, consent="modify")
    before = [word for word in slurmd_on(bare_site, "node2") if word != "-c"]
    statements = (
        "from atf._backends.base import Daemon\n"
        "backend, node2 = slurm._engine.backend, [Daemon('slurmd', 'node2')]\n"
        "slurm._engine.launcher.reload(node2); backend.stand_in_devices(['/dev/fpga0'])\n"
        "backend.stop(node2)"
    )
    with project.doomed_run(entry, statements) as run:
        backend = open_backend("lab", slurm=None, directory=project.directory)
        assert sweep_dead(backend) == [], "the run is alive"
    left = leftovers(bare_site)

    try:
        assert len(sweep_dead(backend, dry_run=True)) == 3
        assert leftovers(bare_site) == left
        assert "slurmd on node2 is still to be started" in sweep_dead(backend)[-1]
        assert backend.start([NODE2], None)[NODE2].ok
        assert slurmd_on(bare_site, "node2") == before
        assert f"left by process {run.pid}" in sweep_dead(backend)[-1]
    finally:
        backend.close()


def test_the_arguments_of_one_start_do_not_stick(project, site):
    before = slurmd_on(site, "node1")
    with project.open(over_ssh(site, consent="modify")) as slurm:
        slurm.daemons.stop("slurmd", "node1")
        slurm.daemons.start("slurmd", "node1", arguments=["-vv"])
        assert slurmd_on(site, "node1") == ["-vv", *before]
    assert slurmd_on(site, "node1") == before


def test_a_daemon_in_the_foreground_comes_back_there(project, site):
    replace_slurmd(site, "node1", "setsid -f slurmd -D >/dev/null 2>&1")
    try:
        with project.open(over_ssh(site, consent="modify")) as slurm:
            slurm.daemons.restart("slurmd", "node1")
        assert slurmd_on(site, "node1")[0] == "-D"
    finally:
        replace_slurmd(site, "node1", "slurmd")


def test_the_commands_of_a_site_are_run_as_they_were_written(project, site):
    note = """echo "$ATF_NODE" '{node} $HOME "%s"' >>/tmp/said"""
    commands = {"start": f"{note} && slurmd", "stop": f"{note}; kill $(cat /run/slurm/slurmd.pid)"}
    with project.open(over_ssh(site, consent="modify", daemons={"slurmd": commands})) as slurm:
        slurm.daemons.restart("slurmd", "node2")
        with pytest.raises(Unavailable, match=r'Put "\$@" where arguments go'):
            slurm._engine.backend.start([NODE2], slurm.config.read(), ["-v"])
    assert site.console("node2", "cat /tmp/said").stdout == 'node2 {node} $HOME "%s"\n' * 2


def test_the_daemons_of_another_cluster_on_the_host_are_not_ours(project, site):
    other = "ClusterName=other\nSlurmctldHost=login\nSlurmctldPort=7817\nSlurmUser=root\n"
    other += "StateSaveLocation=/tmp/other\nSlurmctldPidFile=/tmp/other/pid\nNodeName=login\n"
    ours = int(site.console("login", "cat /run/slurm/slurmctld.pid").stdout)
    site.console("login", put("/tmp/other/slurm.conf", other))
    site.console("login", "slurmctld -f /tmp/other/slurm.conf")
    try:
        assert len(site.console("login", "pgrep -x slurmctld").stdout.split()) >= 2
        with project.open(over_ssh(site)) as slurm:
            assert slurm._engine.backend.pids([SLURMCTLD]) == {SLURMCTLD: [ours]}
    finally:
        site.console("login", f"pgrep -x slurmctld | grep -vx {ours} | xargs -r kill -KILL")


#: As a daemon is while it ends after a reconfigure: its first thread has gone, but not its last.
HANDING_OVER = """
import ctypes, os, pathlib, threading, time
pathlib.Path("/proc/self/comm").write_text("slurmdbd")
successor = os.fork()
if not successor:
    time.sleep(600)
pathlib.Path("/tmp/handover").write_text(f"{os.getpid()} {successor}")
threading.Thread(target=time.sleep, args=[600]).start()
ctypes.CDLL(None).pthread_exit(0)
"""


def test_a_successor_is_found_while_its_parent_is_still_ending(project, site):
    site.console("node1", f"{sys.executable} -c {shlex.quote(HANDING_OVER)} &>/dev/null &")
    half_gone = "grep -qs '^State:.Z' /proc/$(cut -d' ' -f1 /tmp/handover)/status"
    pids = site.console("node1", f"until {half_gone}; do sleep .02; done; cat /tmp/handover").stdout
    try:
        with project.open(over_ssh(site)) as slurm:
            found = survey(slurm._engine.backend.host_of(NODE1))
        assert [each.pid for each in found if each.program == "slurmdbd"] == [int(pids.split()[1])]
    finally:
        site.console("node1", f"kill -KILL {pids}; rm /tmp/handover")
