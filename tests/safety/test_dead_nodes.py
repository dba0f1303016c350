"""Every real cluster has a dead node."""

import pytest

from safety.sites import HOSTS


def test_a_node_that_is_dead_from_the_start_is_passed_over(here, own_site):
    own_site.cut("node2", everything=True)
    own_site.sh("scontrol update node=node2 state=down reason=dead")
    own_site.sh("scontrol update node=node2 state=noresp")
    source = """
        def test_it(slurm):
            slurm.config.set("KillWait", 9)
            prolog = slurm.hooks.record("Prolog")
            slurm.daemons.restart()
            prolog.wait_for(slurm.jobs.submit("true"))
    """
    ended = here.pytest("modify", source)
    assert (ended.status, "1 passed" in ended.output) == (0, True), ended
    assert (own_site.journals(), own_site.reason("node2")) == ([], "dead")


@pytest.mark.thorough
def test_a_host_that_is_lost_gets_its_undo_when_it_is_back(here, own_site):
    site, before, original = own_site, own_site.picture(), own_site.config_text()
    first = """
        scope = slurm.scope(); scope.__enter__()
        slurm.config.set("KillWait", 9)
        slurm.hooks.install("Prolog", "true")
    """
    then = """
        scope.__exit__(None, None, None)
        assert slurm.config.live("KillWait") == "29 sec"
        slurm.config.set("MinJobAge", 77)
        slurm.close()
    """
    with here.script("modify", first, then=then) as run:
        site.sh("kill $(ps -C sshd -o pid=); rm -f /run/sshd.pid", "node2")
        output = run.communicate("\n")[0]
        assert run.returncode == 0, output
    assert [site.config_text(host) == original for host in HOSTS] == [True, True, False]
    ended = here.pytest("modify", "def test_it(slurm): slurm.config.set('MinJobAge', 78)")
    assert (ended.status, "Cannot reach node2" in ended.output) == (0, True), ended
    assert here.atf("restore", "--atf-cluster=modify").status == 1

    site.restart_sshd("node2")
    ended = here.atf("restore", "--atf-cluster=modify")
    assert ended.status == 0, ended
    assert site.differences(before) == set()


def test_a_job_on_a_lost_node_does_not_hold_up_the_clean_up(here, own_site):
    first = """
        scope = slurm.scope(); scope.__enter__()
        slurm.jobs.submit("sleep 600", nodelist="node2").wait_for("RUNNING")
    """
    with here.script(
        "modify", first, then="scope.__exit__(None, None, None); slurm.close()"
    ) as run:
        own_site.sh("kill -9 $(ps -C sshd,slurmd,slurmstepd -o pid=); rm -f /run/sshd.pid", "node2")
        output = run.communicate("\n")[0]
        assert run.returncode == 0, output
    assert own_site.sh("squeue -hu atf -o %T") == "COMPLETING"
    assert own_site.journals() == []
