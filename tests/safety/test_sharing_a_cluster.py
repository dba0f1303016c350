"""With `consent: modify`, other people's jobs and settings come out as they went in."""

import re
from contextlib import contextmanager

import pytest
from rigs.runs import eventually

import atf
from safety.runs import Workstation
from safety.sites import HOSTS, running_site

LIVE = """
scontrol show partitions | grep -v TRES=
scontrol show nodes | grep -oE '(NodeName|Features|Weight|Comment)=.[^ ]*'
scontrol show config | grep -E '^(SlurmctldDebug|DebugFlags)'
squeue -hu guest -O JobID,State,RestartCnt; squeue -hu guest -t PD -o '%i %p' | grep ' 0.0*$'
"""


@pytest.fixture(scope="module", params=["24.11", pytest.param("22.05", marks=pytest.mark.thorough)])
def busy_site(request):
    """Another user has a job on node1."""
    with running_site(slurm=request.param) as site:
        site.submit("-w node1 --wrap 'sleep infinity'")
        eventually(lambda: site.sh("squeue -hu guest -t R"))
        yield site


@pytest.fixture
def site(busy_site):
    before = busy_site.picture()
    yield busy_site
    busy_site.sh("""
        scancel -n passing; while squeue -hn passing | grep -q .; do sleep .1; done
        scontrol reconfigure; until scontrol ping; do sleep .1; done
    """)
    assert busy_site.differences(before) == set()


@pytest.fixture
def slurm(site, tmp_path, monkeypatch):
    Workstation(tmp_path, site)
    monkeypatch.chdir(tmp_path)
    with atf.Cluster.open("modify") as cluster:
        yield cluster


@contextmanager
def leaving_all_as_it_is(site):
    before = site.sh(LIVE, check=False)
    yield before
    assert site.sh(LIVE, check=False) == before


def one_version(test):
    return pytest.mark.parametrize("busy_site", ["24.11"], indirect=True)(test)


def test_live_settings_outlast_a_reconfigure_and_a_restart(site, slurm):
    site.sh("""
        scontrol update partitionname=batch maxtime=300 defmempercpu=7 allowgroups=guest,atf
        scontrol update nodename=node2 weight=50 availablefeatures=fast,big activefeatures=fast
        scontrol setdebug debug2; scontrol setdebugflags +gres
    """)
    with leaving_all_as_it_is(site) as before, slurm.scope():
        slurm.config.set("KillWait", 9)
        assert (slurm.config.live("KillWait"), site.sh(LIVE, check=False)) == ("9 sec", before)
        slurm.daemons.restart("slurmctld")
        assert site.sh(LIVE, check=False) == before
        slurm.daemons.signal("HUP", "slurmctld")
    assert site.journals() == []


def test_jobs_that_depend_on_live_settings_do_not_notice(site, slurm):
    site.sh("""
        scontrol create partitionname=urgent nodes=node2 maxtime=77
        scontrol update nodename=node[1-2] availablefeatures=fast activefeatures=fast
    """)
    site.submit("-J passing -p urgent --wrap 'sleep infinity'")
    eventually(lambda: site.sh("squeue -hp urgent -t R"))
    site.sh("scontrol update partitionname=batch state=down")
    site.submit("-J passing -C fast --wrap true")
    with leaving_all_as_it_is(site), slurm.scope():
        slurm.config.set("KillWait", 9)
        assert slurm.config.live("KillWait") == "9 sec"
        slurm.config.set_partition("batch", Hidden="YES")
        assert "Hidden=YES" in site.sh("scontrol -a show partition batch")
        slurm.daemons.restart()
        slurm.faults.kill_daemon("slurmctld").heal()
        with pytest.raises(atf.Unavailable, match=r"forget .* Put the setting into slurm.conf"):
            slurm.config.set_partition("batch", DefaultTime=5)


@one_version
@pytest.mark.thorough
def test_an_edit_displaces_a_live_setting_only_while_it_lasts(site, slurm):
    site.sh("scontrol update partitionname=batch maxtime=300")
    with leaving_all_as_it_is(site), slurm.scope():
        slurm.config.set_partition("batch", MaxTime=60)
        slurm.config.set("KillWait", 9)
        assert "MaxTime=01:00:00" in site.sh("scontrol show partition batch")


@one_version
@pytest.mark.thorough
def test_live_settings_outlast_a_run_that_is_killed(site, tmp_path):
    here = Workstation(tmp_path, site)
    site.sh("scontrol create partitionname=urgent nodes=node2; scontrol update node=node2 weight=5")
    site.submit("-J passing -H -p urgent --wrap true")
    with leaving_all_as_it_is(site):
        here.killed_after("modify", "slurm.config.set('KillWait', 9); slurm.daemons.stop()")
        ended = here.atf("restore", "--atf-cluster=modify")
        assert ended.status == 0, ended


HARMFUL = {
    "job . of guest": [
        lambda slurm: slurm.config.remove_node("node1"),
        lambda slurm: slurm.config.set_node("node1", CPUs=2),
        lambda slurm: slurm.config.set_node("node1", State="DOWN"),
        lambda slurm: slurm.daemons.stop("slurmd"),
        lambda slurm: slurm.daemons.signal("STOP", "slurmd", "node1"),
        lambda slurm: slurm.faults.kill_daemon("slurmd", "node1"),
        lambda slurm: slurm.faults.pause_daemon("slurmd", "node1"),
        lambda slurm: slurm.faults.crash_node("node1"),
        lambda slurm: slurm.config.remove_partition("batch"),
        lambda slurm: slurm.config.set("SlurmdPort", 6900),
        lambda slurm: slurm.config.set("OverTimeLimit", 1),
        lambda slurm: slurm.config.add("SchedulerParameters", "kill_invalid_depend"),
        lambda slurm: slurm.faults.stop_munge(),
    ],
    "can lose": [
        lambda slurm: slurm.config.set("SelectType", "select/linear"),
        lambda slurm: slurm.config.set("StateSaveLocation", "/tmp"),
        lambda slurm: slurm.config.set("PurgeJobAfter", "1hour", file="slurmdbd.conf"),
    ],
    "everyone's jobs": [
        lambda slurm: slurm.config.set("Prolog", "/bin/false"),
        lambda slurm: slurm.config.set("JobSubmitPlugins", "lua"),
        lambda slurm: slurm.config.write("plugstack.conf", "required missing.so\n"),
    ],
}


@one_version
def test_what_would_harm_a_job_is_refused_before_anything_changes(site, slurm):
    before = site.picture()
    for cause, actions in HARMFUL.items():
        for action in actions:
            with pytest.raises(atf.Unavailable, match=f"{cause}.*`consent: disposable`"):
                action(slurm)
    with pytest.raises(atf.ConfigRejected, match="Bogus"):
        slurm.config.set("Bogus", 1)
    assert site.journals() == []
    assert not {line for line in site.picture() ^ before if "atf-" not in line}


@one_version
def test_a_start_that_would_discard_jobs_is_refused(site, slurm):
    with slurm.scope():
        slurm.daemons.stop()
        with pytest.raises(atf.Unavailable, match="with -c needs"):
            slurm.daemons.start("slurmctld", arguments=["-c"])
        with pytest.raises(atf.Unavailable, match="without slurmd on node"):
            slurm.daemons.start("slurmctld")


@one_version
@pytest.mark.thorough
def test_flat_functions_are_refused_alike(site, tmp_path):
    source = """
        import atf

        def test_node(): atf.set_node_parameter("node1", "CPUs", 2)
        def test_prolog(): atf.require_config_parameter("Prolog", "/bin/false")
        def test_slurmd(): atf.stop_slurmd("node1")
        def test_harmless(): atf.set_config_parameter("KillWait", 9); atf.restart_slurm()
    """
    site.sh("scontrol update partitionname=batch maxtime=300")
    with leaving_all_as_it_is(site):
        ended = Workstation(tmp_path, site).pytest("modify", source, "--auto-config")
        assert "1 passed, 3 skipped" in ended.output, ended


def test_a_node_that_nobody_uses_may_fail_and_gets_no_job_meanwhile(site, slurm):
    with slurm.faults.pause_daemon("slurmd", "node2"):
        job = site.submit("-J passing -w node2 --wrap 'sleep infinity'")
        eventually(lambda: site.sh(f"squeue -hj {job} -o %r") != "None")
        assert site.sh(f"squeue -hj {job} -o %T") == "PENDING"
    assert "NOT_RESPONDING" not in slurm.nodes["node2"].flags


@one_version
@pytest.mark.thorough
def test_an_undo_waits_for_someone_who_uses_what_we_added(site, tmp_path):
    here = Workstation(tmp_path, site)
    here.killed_after("modify", "slurm.config.set_partition('ours', Nodes='node2')")
    job = site.submit("-J passing -H -p ours --wrap true")
    ended = here.atf("restore", "--atf-cluster=modify")
    assert (ended.status, f"would end job {job} of guest" in ended.output) == (1, True), ended
    site.sh(f"scancel {job}")
    assert here.atf("restore", "--atf-cluster=modify").status == 0


@one_version
def test_healing_undoes_our_raw_commands_and_nobody_elses(site, tmp_path):
    theirs = "scontrol update node=node2 state=drain reason='Prolog error' weight=9"
    source = f"""
        import subprocess

        def test_it(slurm):
            slurm.run("scontrol update partitionname=batch maxtime=5", user="root")
            subprocess.run(["ssh", "-F", {str(site.ssh_config)!r}, "root@login", {theirs!r}])
    """
    ended = Workstation(tmp_path, site).pytest("modify", source)
    assert re.search(r": healed after .*: MaxTime of partition batch is '00:05:00'", ended.output)
    assert re.search(r"not healed after .*Prolog error.*Weight of node node2", ended.output), ended
    assert "MaxTime=UNLIMITED" in site.sh("scontrol show partition batch")
    assert site.reason("node2") == "Prolog error"
    assert Workstation(tmp_path, site).atf("doctor", "--atf-cluster=modify", "--heal").status == 1
    assert site.reason("node2") == "Prolog error"
    site.sh("scontrol update node=node2 state=resume")


@one_version
def test_their_lines_stay_and_ours_go_scope_by_scope(site, slurm):
    original, path = site.config_text(), f"{site.config_dir}/slurm.conf"
    facts = f"stat -c '%a %U %y' {site.config_dir}/notes.conf"
    before = site.sh(facts)
    with slurm.scope():
        slurm.config.set("MinJobAge", 77)
        slurm.config.delete("notes.conf")
        with slurm.scope():
            slurm.config.set("KillWait", 9)
            site.sh(f"sed -i '1i # Theirs.' {path}")
        assert (slurm.config.live("KillWait"), slurm.config.get("MinJobAge")) == ("29 sec", "77")
    assert site.config_text() == f"# Theirs.\n{original}"
    assert ([site.config_text(host) for host in HOSTS[1:]], site.sh(facts)) == (
        [original] * 2,
        before,
    )
    site.sh(f"sed -i 1d {path}")
