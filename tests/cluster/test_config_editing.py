"""Changing the configuration of a running cluster, and changing it back."""

import dataclasses

import pytest

import atf
from atf._backends.base import SLURMCTLD, Consent
from atf._cluster.control.config.files import ConfigChanged
from atf._cluster.core.undo import Scope
from atf._cluster.engine import Engine
from atf._formats.config_merge import replay
from atf._hosts.base import Host

pytestmark = pytest.mark.slurm(nodes=2)

JOB_SUBMIT = """\
function slurm_job_submit(job) job.comment = "%s" return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture
def directory(slurm):
    return slurm._engine.backend.config_dir


@pytest.fixture
def snapshot(slurm, directory):
    """Returns the name, mode, owner and checksum of each config file."""
    script = "find . -mindepth 1 -printf '%p %y %m %u:%g\n' -type f -exec cksum {} ';' | sort"
    return lambda: slurm.run(script, user="root", cwd=directory).stdout


@pytest.fixture
def applied(slurm, monkeypatch):
    """Lists each reconfigure and each start of the controller."""
    control, backend, events = slurm._engine.launcher, slurm._engine.backend, []
    reload, start = control.reload, backend.start

    def counting_reload(*arguments):
        events.append("reconfigure")
        return reload(*arguments)

    def counting_start(daemons, *arguments):
        events.extend("restart" for daemon in daemons if daemon.program == "slurmctld")
        return start(daemons, *arguments)

    monkeypatch.setattr(control, "reload", counting_reload)
    monkeypatch.setattr(backend, "start", counting_start)
    return events


def assert_works(slurm, nodes=2):
    assert len(slurm.run(f"srun -N{nodes} hostname").stdout.split()) == nodes


def test_a_change_is_live_on_return_and_undone_byte_for_byte(slurm, snapshot, applied):
    config, before = slurm.config, snapshot()
    with slurm.scope():
        config.set("killwait", 7)
        assert (config.get("KillWait"), config.live("KILLWAIT")) == ("7", "7 sec")
        config.add("DebugFlags", "Steps,Gres")
        config.remove("DebugFlags", "Gres")
        assert config.live()["DebugFlags"] == "Steps"
        applied.clear()
    assert snapshot() == before
    assert (config.live("KillWait"), config.live("DebugFlags")) == ("30 sec", None)
    assert applied == ["reconfigure"]


def test_a_batch_costs_one_apply_and_a_no_op_none(slurm_config, applied):
    with slurm_config.batch():
        slurm_config.update({"KillWait": 7, "MinJobAge": 99})
        with slurm_config.batch():
            slurm_config.set_partition("extra", Nodes="node2")
        assert slurm_config.get("KillWait") == "7"
        assert slurm_config.live("KillWait") == "30 sec"
    slurm_config.set("KillWait", 7)
    slurm_config.unset("WaitTime")
    slurm_config.delete("absent.conf")
    assert applied == ["reconfigure"]
    assert slurm_config.live("MinJobAge") == "99 sec"


def test_an_error_discards_the_edits_of_its_own_batch(slurm_config, snapshot, applied):
    before = snapshot()
    with pytest.raises(ZeroDivisionError), slurm_config.batch():
        slurm_config.write("new.conf", "x")
        with pytest.raises(KeyError), slurm_config.batch():
            slurm_config.set("KillWait", 7)
            raise KeyError
        assert (slurm_config.text("new.conf"), slurm_config.get("KillWait")) == ("x", None)
        raise ZeroDivisionError
    assert (snapshot(), applied) == (before, [])


def test_an_edit_made_inside_another_is_kept(slurm_config):
    with slurm_config.edit() as file:
        file.set("KillWait", 7)
        slurm_config.set("MinJobAge", 99)
    assert (slurm_config.live("KillWait"), slurm_config.live("MinJobAge")) == ("7 sec", "99 sec")


def test_nodes_have_a_change_as_soon_as_it_returns(slurm, tmp_path):
    for turn in range(4):
        epilog = tmp_path / f"epilog{turn}"
        epilog.write_text(f"#!/bin/sh\necho {turn} >> {tmp_path}/$SLURMD_NODENAME\n")
        epilog.chmod(0o755)
        slurm.config.set("Epilog", epilog)
        slurm.jobs.run("true", nodes=2)
        slurm.nodes.wait_for("node[1-2]", "IDLE", none_of="COMPLETING")
    for node in ("node1", "node2"):
        assert (tmp_path / node).read_text().split() == ["0", "1", "2", "3"]


def test_a_restart_is_used_only_where_this_version_needs_it(slurm, applied):
    slurm.config.set("SelectTypeParameters", "CR_CPU")
    assert applied == ["reconfigure" if slurm.version >= (23, 11) else "restart"]
    assert slurm.config.live("SelectTypeParameters") == "CR_CPU"
    slurm.config.update({"SlurmctldPort": 6900, "ClusterName": "renamed"})
    assert applied[1:] == ["restart"]
    assert slurm.config.live("SlurmctldPort") == "6900"
    assert_works(slurm)


def test_added_nodes_get_a_slurmd_and_lose_it_again(slurm, applied):
    with slurm.scope():
        slurm.config.add_node("more[1-2]", CPUs=2)
        assert len(applied) == 1
        assert_works(slurm, nodes=4)
        slurm.config.remove_node("node2")
        assert not slurm.daemons.is_running("slurmd", "node2")
    assert slurm.daemons.pids("slurmd", "more[1-2]") == []
    assert_works(slurm)


def test_a_nodes_fields_change_and_change_back(slurm):
    def listing():
        return slurm.run("sinfo -hN -o '%N %c %f %t'").stdout.splitlines()

    with slurm.scope():
        slurm.config.set_node("node2", CPUs=2, Features="fast")
        assert listing() == ["node1 4 (null) idle", "node2 2 fast idle"]
    assert listing() == ["node1 4 (null) idle", "node2 4 (null) idle"]


@pytest.mark.slurm(nodes=2, gres="gpu:1")
def test_a_node_that_a_change_made_invalid_is_back_in_service_afterwards(slurm):
    with slurm.scope():
        slurm.config.set_node("node2", Gres="gpu:3")
        slurm.nodes.wait_for("node2", "INVALID_REG")
    assert_works(slurm)


def test_stopped_and_frozen_slurmds_are_left_as_they_are(slurm):
    with slurm.scope():
        slurm.daemons.stop("slurmd", "node2")
        slurm.config.set("KillWait", 7)
        slurm.config.set("SlurmctldPort", 6900)
        assert not slurm.daemons.is_running("slurmd", "node2")
        slurm.daemons.signal("STOP", "slurmd", "node1")
        frozen = slurm.daemons.pids("slurmd")
        slurm.config.set("SlurmctldPort", 6901)
        assert slurm.daemons.pids("slurmd") == frozen
    assert_works(slurm)


def test_slurmds_catch_up_with_a_change_made_while_the_controller_was_down(slurm):
    slurm.daemons.stop("slurmctld")
    slurm.config.set("SlurmctldPort", 6900)
    assert not slurm.daemons.is_running("slurmctld")
    slurm.daemons.start("slurmctld")
    assert_works(slurm)


@pytest.mark.slurm(nodes=2, plugins="job_submit/lua")
def test_a_lua_script_is_in_force_at_once_each_time(slurm, snapshot):
    before = snapshot()
    with slurm.scope():
        for comment in ("first", "second"):
            with slurm.config.batch():
                slurm.config.set("JobSubmitPlugins", "lua")
                slurm.config.write("job_submit.lua", JOB_SUBMIT % comment)
            job = slurm.jobs.submit("true", hold=True)
            assert slurm.run(f"squeue -h -j {job.id} -o %k").stdout.strip() == comment
        assert "./job_submit.lua f 644 slurm:slurm" in snapshot()
    assert snapshot() == before


@pytest.mark.parametrize(
    ("change", "quoted"),
    [
        pytest.param(lambda c: c.set("NoSuchKey", 1), "NoSuchKey", id="clients"),
        pytest.param(lambda c: c.set("SelectType", "select/absent"), "select/absent", id="plugin"),
        pytest.param(lambda c: c.set_partition("p", Nodes="ghost"), "ghost", id="slurmctld"),
        pytest.param(lambda c: c.set("TaskPlugin", "task/absent"), "task/absent", id="slurmd"),
        pytest.param(lambda c: c.set("Bad", 1, file="cgroup.conf"), "cgroup.conf", id="cgroup"),
        pytest.param(lambda c: c.set("AuthType", "auth/absent"), "auth/absent", id="auth"),
        pytest.param(lambda c: c.set("StateSaveLocation", "/usr/x"), "/usr/x", id="restart"),
        pytest.param(lambda c: c.write("slurm.conf", "what?\n"), "what", id="garbage"),
    ],
)
def test_a_rejected_change_is_rolled_back_and_slurm_is_quoted(slurm, snapshot, change, quoted):
    before = snapshot()
    with pytest.raises(atf.ConfigRejected, match=f"(?s)rolled back.*{quoted}"):
        change(slurm.config)
    assert snapshot() == before
    assert_works(slurm)


@pytest.mark.slurm(nodes=2, gres="gpu:1")
@pytest.mark.parametrize("fields", ["File=/absent", "File=/dev/gpu0 Count=2"])
def test_a_change_that_one_slurmd_alone_refuses_is_rolled_back(slurm, fields):
    if "absent" in fields and slurm.version < (23, 11):
        pytest.skip("This slurmd waits 20 s for the device before it detaches.")
    text = f"NodeName=node1 Name=gpu File=/dev/gpu0\nNodeName=node2 Name=gpu {fields}\n"
    with pytest.raises(atf.ConfigRejected, match="slurmd on node2"):
        slurm.config.write("gres.conf", text)
    slurm.run("srun -N2 --gres=gpu:1 true")


@pytest.mark.slurm(nodes=3, version=">=23.11")
def test_an_old_complaint_is_not_held_against_a_slow_daemon(slurm):
    good = slurm.config.text()
    with slurm._engine.editor.batch(apply=False):
        slurm.config.set("ProctrackType", "proctrack/absent")
    with pytest.raises(atf.DaemonError, match=r"slurmd on node. did not take up its config"):
        slurm.daemons.reconfigure()
    with slurm._engine.editor.batch(apply=False):
        slurm.config.write("slurm.conf", good)
    pids = " ".join(map(str, slurm.daemons.pids("slurmd")))
    doze = f"kill -STOP {pids}; (sleep 1.5; kill -CONT {pids}) >/dev/null 2>&1 &"
    slurm.run(doze, user="root")
    slurm.daemons.reconfigure()
    slurm.run("srun -N2 true")


def test_a_daemon_that_is_handing_over_is_not_gone(slurm, monkeypatch):
    backend, looks = slurm._engine.backend, [{SLURMCTLD: []}]
    pids = backend.pids
    monkeypatch.setattr(backend, "pids", lambda daemons: looks.pop() if looks else pids(daemons))
    assert slurm._engine.roster.gone([SLURMCTLD]) == []
    assert not looks


def test_a_rejected_batch_keeps_earlier_changes_and_running_jobs(slurm):
    slurm.config.set("KillWait", 7)
    job = slurm.jobs.submit("sleep infinity")
    job.wait_for("RUNNING")
    with pytest.raises(atf.ConfigRejected), slurm.config.batch():
        slurm.config.write("new.conf", "")
        slurm.config.add_node("more")
        slurm.config.set_partition("p", Nodes="ghost")
    assert slurm.config.live("KillWait") == "7 sec"
    assert not slurm.daemons.is_running("slurmd", "more")
    assert job.state == "RUNNING"


@pytest.mark.parametrize(
    "line", ["Include slurm.conf", "Include no.conf", "NodeName=n[1-99999999]"]
)
def test_what_would_hang_slurm_is_refused_without_asking_it(slurm_config, snapshot, line):
    before = snapshot()
    with pytest.raises(atf.FormatError):
        slurm_config.write("slurm.conf", f"{slurm_config.text()}{line}\n")
    assert snapshot() == before


@pytest.mark.parametrize("name", ["../passwd", "/etc/passwd", "a/../../b", "", ".", "a\0b", None])
def test_files_outside_the_directory_are_refused(slurm_config, name):
    for call in (slurm_config.read, slurm_config.text, slurm_config.delete):
        with pytest.raises(atf.UsageError, match="Name a file inside"):
            call(name)


def test_an_edit_goes_to_the_included_file_that_has_the_key(slurm_config):
    with slurm_config.batch():
        slurm_config.write("site.conf", "# Site \udce9\r\nKillWait = 9 # short\r\n")
        with slurm_config.edit() as main:
            main.append_text("Include site.conf")
    slurm_config.set("KillWait", 8)
    assert slurm_config.text("site.conf") == "# Site \udce9\r\nKillWait = 8 # short\r\n"
    assert slurm_config.live("KillWait") == "8 sec"


def test_mode_and_owner_survive_an_edit_and_a_deletion(slurm, snapshot, applied):
    before = snapshot()
    with slurm.scope():
        slurm.config.set("DebugLevel", "debug", file="slurmdbd.conf")
        assert "./slurmdbd.conf f 600 slurm:slurm" in snapshot()
        slurm.config.delete("slurmdbd.conf")
        assert "slurmdbd.conf" not in snapshot()
        assert slurm.config.read("slurmdbd.conf").statements() == []
    assert (snapshot(), applied) == (before, [])


def test_undo_keeps_what_an_outer_scope_changed_in_the_meantime(slurm, snapshot):
    config, before, outer = slurm.config, snapshot(), Scope()
    with slurm.scope():
        with config.batch():
            config.update({"KillWait": 7, "MinJobAge": 99, "DebugFlags": "Steps"})
            config.set_node("node2", Weight=5)
        with slurm._engine.undo.recording_in(outer), config.batch():
            config.update({"KillWait": 8, "WaitTime": 9})
            config.add("DebugFlags", "Gres")
            config.set_node("node1", Weight=6)
    keys = ("KillWait", "MinJobAge", "WaitTime", "DebugFlags")
    assert [config.live(key) for key in keys] == ["8 sec", "300 sec", "9 sec", "Gres"]
    assert [node.get("weight") for node in config.read().nodes().values()] == ["6", None]
    slurm._engine.undo.undo(outer)
    assert snapshot() == before


def test_undo_in_a_sandbox_keeps_lines_that_the_test_added_itself(slurm, directory):
    before = slurm.config.text("cgroup.conf")
    with slurm.scope():
        slurm.config.set("ConstrainCores", False, file="cgroup.conf")
        slurm.run("echo '# mine' >> cgroup.conf", user="root", cwd=directory)
    assert slurm.config.text("cgroup.conf") == before + "# mine\n"


def test_on_an_attached_cluster_someone_elses_edit_is_reported(slurm, directory, monkeypatch):
    monkeypatch.setattr(slurm._engine.backend, "throwaway", False)
    with pytest.raises(atf.EnvironmentFailure, match=r"(?s)Someone else.*\+ours"), slurm.scope():
        with slurm.config.batch():
            slurm.config.write("shared.txt", "ours\n")
            slurm.config.set("KillWait", 7)
        slurm.run("echo theirs >> shared.txt", user="root", cwd=directory)
    assert slurm.config.text("shared.txt") == "ours\ntheirs\n"
    assert slurm.config.live("KillWait") == "30 sec"


def test_another_process_can_undo_from_the_records_alone(slurm, snapshot, monkeypatch):
    monkeypatch.setattr(slurm._engine.backend, "throwaway", False)
    doomed, before = atf.Cluster(Engine(slurm._engine.backend)), snapshot()
    with doomed.scope():
        doomed.config.set("KillWait", 7)
        with doomed._engine.undo.recording_in(doomed._engine.undo.outermost), doomed.config.batch():
            doomed.config.set("MinJobAge", 99)
            doomed.config.write("new.txt", "x")
    stored = [c for c in doomed._engine.undo.outermost.changes if isinstance(c, ConfigChanged)]
    for _ in range(2):
        copies = [ConfigChanged(**dataclasses.asdict(change)) for change in reversed(stored)]
        Engine(slurm._engine.backend).applier.undo(copies)
        assert snapshot() == before
    assert slurm.config.live("MinJobAge") == "300 sec"


class ShiftedHost(Host):
    """The sandbox, with its config directory in another place."""

    name = "second"

    def __init__(self, host, source, target):
        self._host, self._paths = host, (str(source), str(target))

    def spawn(self, command, **options):
        return self._host.spawn([word.replace(*self._paths) for word in command], **options)


def test_every_copy_gets_an_edit_and_keeps_its_differences(slurm, directory, tmp_path, monkeypatch):
    own = slurm.config.text() + "# only here\n"
    (tmp_path / "slurm.conf").write_text(own)
    hosts = [
        slurm._engine.backend.login,
        ShiftedHost(slurm._engine.backend.login, directory, tmp_path),
    ]
    monkeypatch.setattr(slurm._engine.backend, "config_hosts", lambda: hosts)
    with slurm.scope():
        with slurm.config.batch():
            slurm.config.set("KillWait", 7)
            slurm.config.write("new.txt", "x")
            slurm.config.set("StoragePass", "secret", file="slurmdbd.conf")
        assert {path.name for path in tmp_path.iterdir()} == {"slurm.conf", "new.txt"}
        assert (tmp_path / "slurm.conf").read_text().endswith("KillWait=7\n# only here\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == [own]


def test_a_read_only_cluster_refuses_changes_but_not_no_ops(slurm, snapshot, monkeypatch):
    monkeypatch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
    before = snapshot()
    slurm.config.set("ReturnToService", 2)
    with pytest.raises(atf.Unavailable, match=r"Changing slurm\.conf needs `consent: modify`"):
        slurm.config.set("KillWait", 7)
    assert snapshot() == before


@pytest.mark.parametrize(
    ("before", "after", "onto", "merged"),
    [
        ("A=1|B=2|", "A=1|B=2|C=3|", "A=1|", "A=1|C=3|"),
        ("A=1|B=2|", "B=2|", "A=0|", ""),
        ("A=1|", "A=2|", "a = 0 # old|", "A=2 # old|"),
        ("A=1|", "A=1|B=2|", "A=0", "A=0|B=2|"),
        ("L=a,b,n=1|", "L=a,c,n=2|", "L=z,b|", "L=c,n=2,z|"),
        ("Epilog=/a|", "Epilog=/a|Epilog=/b|", "", "Epilog=/b|"),
        ("NodeSet=s A=1|", "NodeSet=s A=1 B=2|", "NodeSet=s|", "NodeSet=s B=2|"),
        ("NodeSet=s A=1|", "NodeSet=s A=2|", "", "NodeSet=s A=2|"),
    ],
)
def test_an_edit_is_carried_over_to_other_content(before, after, onto, merged):
    *given, expected = (text.replace("|", "\n").encode() for text in (before, after, onto, merged))
    assert replay(*given) == expected
