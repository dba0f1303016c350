"""Clearing up after dead runs, and what must be left alone meanwhile."""

import pytest
from backends.projects import Project, in_compose
from rigs.container_compose import ComposeRig
from rigs.containers import sole_sweeper
from rigs.runs import eventually

import atf
from safety.sites import HOSTS, open_directory

RESTORE = ("restore", "--atf-cluster=modify")


def test_the_next_run_restores_and_says_so(here, site):
    changes = """
        slurm.hooks.install("Epilog", "true")
        slurm.nodes.down("node2", "for good")
        slurm.daemons.stop("slurmctld")
    """
    here.killed_after("modify", changes)
    (journal,) = site.journals()
    assert site.sh(f"stat -c '%a %U' {journal} $(dirname {journal})") == "600 root\n700 root"

    ended = here.pytest("modify", "def test_it(slurm): assert not slurm.config.live('Epilog')")
    assert ended.status == 0, ended
    assert "slurm-atf: cleared up after dead runs on modify: " in ended.output


@pytest.mark.thorough
def test_a_file_that_was_restored_but_not_applied_is_applied(here, site):
    here.killed_after("modify", "slurm.config.set('KillWait', 6)")
    for host in HOSTS:
        site.sh(f"cd {site.config_dir}; sed -i '$s/6/29/' slurm.conf; : >.atf-draft1", host)
    assert here.atf(*RESTORE).status == 0


@pytest.mark.thorough
def test_someone_elses_edit_stays_and_a_conflict_stops_runs_until_it_is_settled(here, own_site):
    site, original = own_site, own_site.config_text()
    changes = """
        slurm.config.set("KillWait", 6)
        slurm.config.write("notes.conf", "")
        slurm.nodes.drain("node[1-2]", "a test")
    """
    here.killed_after("modify", changes)
    site.sh(f"echo '# Theirs.' >>{site.config_dir}/slurm.conf")
    site.sh("scontrol update node=node1 state=drain reason='bad fan'")

    ended = here.atf(*RESTORE)
    assert (ended.status, "node1 IDLE+DRAIN, reason 'bad fan'" in ended.output) == (1, True), ended
    theirs = f"{original}# Theirs.\n"
    assert (site.config_text(), site.config_text("node1")) == (theirs, original)
    assert site.config_text(name="notes.conf") == "# An administrator's.\n"
    assert (site.reason("node1"), site.reason("node2"), site.journals()) == ("bad fan", "", [])

    both = "slurm.config.update({'KillWait': 6, 'MinJobAge': 987})"
    here.killed_after("modify", both)
    site.sh(f"sed -i 's/^KillWait = 6/KillWait = 40/' {site.config_dir}/slurm.conf")
    ended = here.pytest("modify", "def test_it(slurm): pass")
    assert ended.status == 3, ended
    assert f"Someone else has changed {site.config_dir}/slurm.conf on login" in ended.output
    kept = ended.output.partition(" is kept as ")[2].split()[0]
    assert site.console("login", f"cat {kept}").stdout == theirs
    assert site.config_text() == theirs.replace("= 29", "= 40")
    assert "987 sec" not in site.sh("scontrol show config")
    for cluster in ("modify", "read-only"):
        assert here.atf("gate", f"--atf-cluster={cluster}").status == 3
    assert here.atf(*RESTORE, "--forget").status == 0
    assert here.pytest("read-only", "def test_it(slurm): pass").status == 0


@pytest.mark.thorough
def test_a_failed_undo_stays_in_the_journal(here, site):
    here.killed_after("modify", "slurm.config.write('notes.conf', '')")
    directory = site.config_dir
    site.sh(f"mount --bind -o ro {directory} {directory}", "node1")
    try:
        ended = here.pytest("modify", "def test_it(slurm): pass")
    finally:
        site.sh(f"umount {directory}", "node1")
    assert ended.status == pytest.ExitCode.INTERNAL_ERROR, ended
    assert "Read-only file system" in ended.output
    assert "run `atf restore --atf-cluster modify`" in ended.output
    assert here.atf(*RESTORE).status == 0


def test_a_journal_that_cannot_be_read_is_refused_and_kept(here, site):
    here.killed_after("modify", "slurm.nodes.drain('node1', 'a test')")
    (journal,) = site.journals()
    site.sh(f"cp {journal} /tmp/sound")
    for damage, remedy in (("1s/1/7/", "Upgrade slurm-atf"), ("2s/node1/node2/", "line 2")):
        site.sh(f"sed {damage} /tmp/sound | tee {journal} >/tmp/damaged")
        with pytest.raises(atf.EnvironmentFailure, match=f"{journal} on login .*{remedy}"):
            atf.Cluster.open("modify")
        site.sh(f"cmp {journal} /tmp/damaged")
    site.sh(f"(cat /tmp/sound; printf '0badc0de {{\"own') >{journal}")
    atf.Cluster.open("modify").close()


def test_no_change_is_made_that_cannot_be_journalled(here, site):
    with atf.Cluster.open("modify") as slurm:
        site.sh("mkdir /var/tmp/slurm-atf-0/draft")
        with pytest.raises(atf.EnvironmentFailure, match="Cannot use the lock and journal"):
            slurm.nodes.drain("node1", "unrecorded")
        site.sh("rmdir /var/tmp/slurm-atf-0/draft")
        assert site.reason("node1") == ""


def test_a_folder_that_another_user_has_made_is_not_trusted(here, site):
    site.sh("mkdir /var/tmp/slurm-atf-0", user="guest")
    with pytest.raises(atf.EnvironmentFailure, match="slurm-atf-0 belongs to someone else"):
        atf.Cluster.open("modify")
    site.sh("rmdir /var/tmp/slurm-atf-0")


@pytest.mark.thorough
def test_a_sweep_takes_what_dead_runs_left_and_nothing_else(here, site):
    submit = "slurm.jobs.submit('sleep 600').wait_for('RUNNING')"
    by_hand = site.sh("sbatch --parsable --hold -D /tmp --wrap true", user="atf")
    with atf.Cluster.open("read-only") as live:
        ours = live.jobs.submit("true", hold=True)
        here.killed_after("read-only", submit)
        before = site.picture()

        listed = here.atf("sweep", "--dry-run", "--atf-cluster=read-only")
        assert (listed.status, site.picture()) == (0, before), listed
        assert "Would clear job atf-" in listed.output
        assert "Would clear /var/tmp/atf-" in listed.output

        swept = here.atf("sweep", "--atf-cluster=read-only")
        assert swept.output == listed.output.replace("Would clear", "Cleared")
        assert sorted(site.jobs()) == sorted([by_hand, str(ours.id)])
        live.jobs.run("true")
    site.sh(f"scancel {by_hand}")


@pytest.mark.thorough
def test_a_job_that_no_journal_names_is_known_by_its_directory(here, site):
    submit = "sbatch --parsable --hold --array=1-2 --wrap true"
    with atf.Cluster.open("read-only") as live:
        live._engine.backend.sharing()  # As pytest does, so that commands run in its directory.
        ours = live.run(submit).stdout.strip()
        here.killed_after("read-only", f"slurm._engine.backend.sharing(); slurm.run({submit!r})")
        listed = here.atf("sweep", "--dry-run", "--atf-cluster=read-only")
        assert (f"Would clear job {int(ours) + 1}" in listed.output, len(site.jobs())) == (True, 2)
        assert here.atf("sweep", "--atf-cluster=read-only").status == 0
        assert site.jobs() == [f"{ours}_[1-2]"]
    site.sh(f"scancel {ours}")


@pytest.mark.thorough
def test_a_read_only_run_out_of_sight_is_swept_once_it_has_been_silent(here, site):
    with here.script("read-only", "slurm.jobs.submit('sleep 600')", elsewhere=True, lease=5):
        atf.Cluster.open("read-only").close()
        assert site.jobs()
    eventually(lambda: atf.Cluster.open("read-only").close() or not site.jobs())


@pytest.mark.thorough
def test_a_read_only_run_spares_the_hooks_that_a_dead_run_left_in_force(here, site):
    here.killed_after("modify", "slurm.hooks.install('Prolog', 'true')")
    with atf.Cluster.open("read-only") as slurm:
        slurm.jobs.run("true", nodes=2)
    assert here.atf("sweep", "--atf-cluster=modify").status == 0


def test_wrong_usage(here, site):
    assert here.atf("restore", "--atf-cluster=modfy").status == 2
    unnamed = here.atf("restore")
    assert (unnamed.status, "Choose from modify, disposable" in unnamed.output) == (2, True)


@sole_sweeper()
@pytest.mark.thorough
def test_containers_that_ended_with_their_daemons_are_restored(tmp_path, monkeypatch):
    project = Project(tmp_path)
    changes = "slurm.config.set('KillWait', 6); slurm.daemons.stop('slurmctld')"
    with open_directory() as directory, ComposeRig(directory) as rig:
        with project.doomed_run(in_compose(rig, consent="modify"), changes):
            assert not rig.is_on("slurmctld")
        monkeypatch.chdir(project.directory)
        with atf.Cluster.open("lab") as slurm:
            assert (slurm.config.get("KillWait"), slurm.config.live("KillWait")) == (None, "30 sec")
