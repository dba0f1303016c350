"""What each level of consent allows, and the lock that keeps a second changing run out."""

import os
import signal
from pathlib import Path

import pytest

import atf

FIXTURE_STYLE = """
    import pytest

    CHANGES = {
        "config": lambda slurm: slurm.config.set("KillWait", 4),
        "daemon": lambda slurm: slurm.daemons.stop("slurmd", "node1"),
        "hook": lambda slurm: slurm.hooks.install("EpilogSlurmctld", "true"),
        "node": lambda slurm: slurm.nodes.drain("node1", "a test"),
        "reservation": lambda slurm: slurm.reservations.create(),
        "rotation": lambda slurm: slurm.logs.rotate(),
        "clean": lambda slurm: slurm.daemons.restart("slurmctld", clean=True),
        "strangers_job": lambda slurm: slurm.jobs.get(1).cancel(),
        "strangers_reservation": lambda slurm: slurm.reservations.delete("upkeep"),
    }

    @pytest.mark.parametrize("change", CHANGES)
    def test_change(slurm, change):
        CHANGES[change](slurm)

    def test_job(slurm):
        slurm.jobs.submit("sleep 600")
"""
FLAT_STYLE = """
    import atf

    def test_config():
        atf.set_config_parameter("KillWait", 4)

    def test_jobs():
        atf.submit_job_sbatch("-o /dev/null --wrap 'sleep 600'", fatal=True)
        atf.cancel_all_jobs()
"""


def test_read_only_changes_nothing_and_skips_say_what_is_needed(here, site):
    here.write("test_flat.py", FLAT_STYLE)
    ended = here.pytest("read-only", FIXTURE_STYLE, "--auto-config")
    assert "2 passed, 10 skipped" in ended.output, ended
    assert "Changing slurm.conf needs `consent: modify` for cluster read-only" in ended.output
    assert "Deleting reservation upkeep needs `consent: disposable`" in ended.output


def test_modify_allows_what_can_be_undone_and_no_more(here, site):
    here.write("test_flat.py", FLAT_STYLE)
    ended = here.pytest("modify", FIXTURE_STYLE, "--auto-config")
    assert "9 passed, 3 skipped" in ended.output, ended
    assert ended.output.count("needs `consent: disposable` for cluster modify") == 3
    assert "healed" not in ended.output


def test_disposable_allows_the_rest(here, own_site):
    with atf.Cluster.open("disposable") as slurm:
        slurm.jobs.get(1).cancel()
        slurm.reservations.delete("upkeep")
        assert (own_site.jobs("guest"), slurm.reservations.names) == ([], [])
        slurm.daemons.restart("slurmctld", clean=True)


@pytest.mark.thorough
def test_the_lock_names_its_holder_and_keeps_only_changing_runs_out(here, site):
    with here.script("modify", "slurm.nodes.drain('node1', 'mine')") as holder:
        refused = here.pytest("disposable", "def test_it(slurm): pass")
        assert refused.status == pytest.ExitCode.INTERNAL_ERROR, refused
        assert f"is locked by a script (process {holder.pid} of root on " in refused.output
        with pytest.raises(atf.EnvironmentFailure, match="Only one run at a time"):
            atf.Cluster.open("modify")
        assert here.atf("restore", "--atf-cluster=modify").status == 3
        with atf.Cluster.open("read-only") as reader:
            assert reader.nodes["node1"].reason == "mine"
    with atf.Cluster.open("modify"):
        assert site.reason("node1") == ""


@pytest.mark.thorough
def test_a_holder_out_of_sight_keeps_the_lock_while_it_lives_and_no_longer(here, site):
    with (
        here.script("modify", "slurm.nodes.drain('node1', 'far')", elsewhere=True, lease=6),
        pytest.raises(atf.EnvironmentFailure, match=r"locked by a script \(process 1 "),
    ):
        atf.Cluster.open("modify")
    with atf.Cluster.open("modify"):
        assert site.reason("node1") == ""


@pytest.mark.thorough
def test_a_holder_that_has_lost_the_lock_changes_nothing_more(here, site):
    first = "slurm.config.set('KillWait', 5)"
    then = """
        for attempt in (lambda: slurm.nodes.drain("node1", "late"), slurm.close):
            try:
                attempt()
            except atf.EnvironmentFailure as error:
                print(error)
    """
    with here.script("modify", first, then=then, elsewhere=True, lease=3) as sleeper:
        (python,) = Path(f"/proc/{sleeper.pid}/task/{sleeper.pid}/children").read_text().split()
        os.kill(int(python), signal.SIGSTOP)
        with atf.Cluster.open("modify") as slurm:
            assert slurm.config.get("KillWait") == "29"
            slurm.config.set("KillWait", 5)  # The sleeper would take this for its own edit.
            os.kill(int(python), signal.SIGCONT)
            assert sleeper.communicate("\n")[0].count("has lost its lock") >= 2
            assert (slurm.config.get("KillWait"), site.reason("node1")) == ("5", "")


def test_the_lock_outlasts_a_dropped_connection(here, site):
    with atf.Cluster.open("modify") as slurm:
        slurm.nodes.drain("node1", "before")
        site.drop("login")
        slurm.nodes.drain("node2", "after")


def test_workers_are_refused_where_they_would_need_the_lock(here, site):
    ended = here.pytest("modify", "def test_it(slurm): pass", "-n2")
    assert ended.status == pytest.ExitCode.USAGE_ERROR, ended
    assert "-n cannot be used on cluster modify, which has `consent: modify`" in ended.output
