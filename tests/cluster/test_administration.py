"""Partitions, node settings, records, users and files: their undo, consent and mistakes."""

import re

import pytest

import atf
from atf._backends.base import Consent
from atf._cluster.engine import Engine
from atf._cluster.recovery.journal_format import HEADER, Entry, decode, encode

pytestmark = pytest.mark.slurm(nodes=2, accounting=True)


def everything(slurm):
    engine = slurm._engine
    files = slurm.run("cat /etc/passwd /etc/group; stat -c %a /etc/hosts; ls /opt", check=False)
    return engine.overrides.live.read(), engine.catalog.accounting.read(), files.stdout


def change_everything(slurm):
    slurm.partitions.create("new", nodes="node1", default=True, max_time="1:00:00")
    slurm.partitions.update("primary", default_time=3, deny_accounts="x", def_mem_per_cpu=7)
    slurm.partitions.update("primary", hidden=True, over_subscribe="FORCE:2")
    slurm.nodes.update("node[1-2]", features=["a", "b"], weight=4, comment="two words")
    slurm.nodes.update("node1", active_features="a")
    slurm.accounting.modify_qos("normal", MaxWall=5, GrpTRES={"cpu": 3})
    slurm.accounting.modify_account("root", Description="changed", GrpJobs=9)
    slurm.accounting.modify_user("root", MaxJobs=4)
    slurm.accounting.add_resource("cad", count=4)
    slurm.users.add("newcomer", ["user1", "lab"])
    slurm.host("node1").write("/run/made/up/file", "text", mode=0o600)
    hosts = slurm.host()
    hosts.write("/etc/hosts", hosts.read("/etc/hosts") + "# ours\n", mode=0o664)


def test_each_change_outlasts_our_reconfigures_and_ends_with_its_scope(slurm):
    before = everything(slurm)
    with slurm.scope():
        change_everything(slurm)
        job, changed = slurm.jobs.submit("sleep infinity").wait_for("RUNNING"), everything(slurm)
        with slurm.scope():
            slurm.config.set("KillWait", 9)
        slurm.daemons.restart("slurmctld")
        assert everything(slurm) == changed
        assert (job.state, job.record["Partition"]) == ("RUNNING", "new")
        assert slurm.nodes["node1"].record["ActiveFeatures"] == "a"
        assert slurm.run("id -Gn", user="newcomer").stdout.split() == ["newcomer", "user1", "lab"]
    assert everything(slurm) == before
    assert not slurm.run("test -e /run/made", check=False).ok


def test_another_process_undoes_them_from_a_journal(slurm):
    before, backend = everything(slurm), slurm._engine.backend
    doomed = Engine(backend)
    change_everything(atf.Cluster(doomed))
    journal = HEADER + encode(Entry("x", change) for change in doomed.undo.outermost.changes)
    for _ in range(2):
        heir = Engine(backend)
        heir.undo.record(*(entry.change for entry in decode(journal, "here")))
        heir.finish(is_thrown_away=False)
        assert everything(slurm) == before


def test_a_live_setting_does_not_return_after_an_edit_has_displaced_it(slurm):
    with slurm.scope():
        slurm.partitions.update("primary", max_time=5)
        slurm.config.set_partition("primary", MaxTime=7)
        assert slurm.partitions["primary"].record["MaxTime"] == "00:07:00"
    assert slurm.partitions["primary"].record["MaxTime"] == "UNLIMITED"


@pytest.fixture
def beside_others(slurm, monkeypatch):
    """Another's job runs and a second waits, under `consent: modify`."""
    engine = slurm._engine

    def outside(text, user=None):
        return engine.backend.login.run(text, user=user, cwd="/").check().stdout

    slurm.nodes.update("node1", features="fast")
    slurm.accounting.add_user("user1", slurm.accounting.add_account("theirs"))
    outside("salloc --no-shell --exclusive -w node1 -A theirs", "user1")
    outside("sbatch -o /dev/null -A theirs -C fast --wrap true", "user1")
    with monkeypatch.context() as patch:
        patch.setattr(engine.backend, "consent", Consent.MODIFY)
        yield outside
    engine.registry.end([job.id for job in engine.registry.others()])


def test_what_could_harm_others_is_refused_before_anything_changes(slurm, beside_others):
    before, theirs = everything(slurm), next(iter(slurm.jobs))
    for call in (
        lambda: slurm.partitions.update("primary", state="INACTIVE"),
        lambda: slurm.partitions.update("primary", nodes="node2"),
        lambda: slurm.partitions.create("lure", default=True),
        lambda: slurm.nodes.update("node1", features="slow"),
        lambda: slurm.nodes.reboot("node2"),
        lambda: slurm.nodes.power_down("node2"),
        lambda: slurm.accounting.modify_qos("normal", MaxWall=1),
        lambda: slurm.accounting.modify_account("root", GrpJobs=0),
        lambda: slurm.accounting.modify_user("user1", MaxJobs=0),
        lambda: slurm.accounting.modify_user("root", AdminLevel="None"),
        lambda: slurm.hooks.record("TaskProlog"),
        lambda: slurm.hooks.lua("job_submit", ""),
        lambda: slurm.hooks.spank(""),
        lambda: slurm.host().write(slurm._engine.backend.config_dir / "slurm.conf", ""),
        lambda: slurm.rest.delete(f"slurm/{slurm.rest.version}/job/{theirs}"),
        lambda: slurm.rest.delete(f"slurm/{slurm.rest.version}/node/node1"),
        theirs.suspend,
    ):
        with pytest.raises(atf.Unavailable, match="consent: disposable"):
            call()
            pytest.fail(f"Line {call.__code__.co_firstlineno} was allowed.")
    assert everything(slurm) == before


def test_harmless_changes_pass_and_an_administrators_later_ones_stay(slurm, beside_others):
    with slurm.scope():
        slurm.partitions.create("ours", nodes="node2")
        slurm.nodes.update("node1", weight=5, comment="ours")
        slurm.accounting.modify_qos("normal", Priority=3, Description="ours")
        beside_others("scontrol update NodeName=node1 Weight=6", "root")
        beside_others("sacctmgr -i modify qos normal set Priority=4", "root")
    node = slurm.nodes["node1"].record
    assert (node["Weight"], node.get("Comment"), "ours" in slurm.partitions) == ("6", None, False)
    [qos] = slurm.accounting.show("qos", "Priority", "Description", name="normal")
    assert (qos["Priority"], qos["Description"].lower()) == ("4", "normal qos default")
    assert [job.state for job in slurm.jobs] == ["RUNNING", "PENDING"]


def test_a_partition_stays_while_someone_elses_job_is_in_it(slurm, beside_others):
    with pytest.raises(atf.EnvironmentFailure, match="Kept partition ours, which job"):  # noqa: SIM117
        with slurm.scope():
            slurm.partitions.create("ours")
            beside_others("sbatch -H -o /dev/null -p ours --wrap true", "user1")
    assert "ours" in slurm.partitions
    slurm._engine.undo.disputed.clear()


def test_a_read_only_cluster_is_not_changed(slurm, monkeypatch):
    monkeypatch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
    assert slurm.partitions["primary"].is_default
    for call in (
        lambda: slurm.partitions.create("p"),
        lambda: slurm.nodes.update("node1", weight=2),
        lambda: slurm.nodes.power_up("node1"),
        lambda: slurm.accounting.modify_qos("normal", Priority=1),
        lambda: slurm.accounting.add_resource("cad", count=1),
        lambda: slurm.host().write("/tmp/x", ""),
        lambda: slurm.rest.url,
    ):
        with pytest.raises(atf.Unavailable, match="consent: modify"):
            call()


def test_a_mistake_is_named_and_changes_nothing(slurm):
    before = everything(slurm)
    for call, word in (
        (lambda: slurm.partitions["primery"], "nearest is 'primary'"),
        (lambda: slurm.partitions.create("primary"), "primary exists"),
        (lambda: slurm.partitions.create("a b"), "'a b'"),
        (lambda: slurm.partitions.create("p", nodes="node9"), "node9"),
        (lambda: slurm.partitions.update("primary", max_tim=1), "MaxTime"),
        (lambda: slurm.partitions.wait_for("primary", "OPEN"), "OPEN"),
        (lambda: slurm.nodes.update("node1", state="DRAIN"), "drain()"),
        (lambda: slurm.nodes.update("node9", weight=1), "node9"),
        (lambda: slurm.nodes.reboot("node9"), "node9"),
        (lambda: slurm.accounting.modify_qos("ghost", Priority=1), "ghost"),
        (lambda: slurm.accounting.modify_qos("normal", MaxJobz=1), "MaxJobz"),
        (lambda: slurm.accounting.modify_user("root", "ghost", MaxJobs=1), "ghost"),
        (lambda: slurm.licenses["cad"], "cad"),
        (lambda: slurm.users.add("user1"), "user1 exists"),
        (lambda: slurm.users.add("a:b"), "a:b"),
        (lambda: slurm.hooks.record("MailProgram"), "MailProg"),
        (lambda: slurm.hooks.lua("submit", ""), "job_submit"),
        (lambda: slurm.hooks.spank("int x = ;"), "expected expression"),
        (lambda: slurm.host("node9"), "node9"),
        (lambda: slurm.host().write("relative", ""), "relative"),
        (lambda: slurm.host().write("/dev/null", ""), "no regular file"),
        (lambda: slurm.config.write("x", "", mode="755"), "0o755"),
        (lambda: slurm.rest.token("ghost"), "ghost"),
        (lambda: slurm.wait_until(True), "function"),
    ):
        with pytest.raises(atf.UsageError, match=re.escape(word)):
            call()
    assert everything(slurm) == before


def test_a_config_file_gets_its_folders_and_mode_until_the_scope_ends(slurm):
    directory = slurm._engine.backend.config_dir

    def listing():
        return slurm.run(["find", directory, "-printf", "%P %m\n"], user="root").stdout

    before = listing()
    with slurm.scope():
        slurm.config.write("scripts/site/run.sh", "#!/bin/sh\n", mode=0o750)
        slurm.config.write("cgroup.conf", slurm.config.text("cgroup.conf"), mode=0o664)
        assert {"scripts/site/run.sh 750", "cgroup.conf 664"} <= set(listing().splitlines())
    assert sorted(listing().splitlines()) == sorted(before.splitlines())


def test_deferred_calls_all_run_latest_first_once_the_jobs_have_ended(slurm):
    calls = []
    with pytest.raises(atf.EnvironmentFailure, match="division by zero"), slurm.scope():
        job = slurm.jobs.submit("sleep infinity")
        slurm.defer(lambda: calls.append(job.state))
        slurm.defer(lambda: 1 / 0)
        slurm.defer(lambda: calls.append("last"))
    assert calls == ["last", "CANCELLED"]


def test_a_cluster_that_is_thrown_away_still_makes_its_deferred_calls(slurm):
    calls = []
    with atf.Cluster(Engine(slurm._engine.backend), lambda: calls.append("closed")) as other:
        other.defer(lambda: calls.append("deferred"))
    assert calls == ["deferred", "closed"]


def test_a_wait_for_anything_says_what_it_saw(slurm):
    answers = iter([0, 0, "done"])
    assert slurm.wait_until(lambda: next(answers)) == "done"
    with pytest.raises(atf.WaitError, match=r"(?s)test_administration.py:\d+ after 0.1 s.*: \[\]"):
        slurm.wait_until(lambda: slurm.licenses.names, timeout=0.1)


def test_a_wider_scopes_job_is_resumed(slurm):
    job = slurm.jobs.submit("sleep infinity").wait_for("RUNNING")
    with slurm.scope():
        job.suspend()
    assert job.state == "RUNNING"
