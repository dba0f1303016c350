"""Log bookmarks, on files that the tests write and then on the daemons' own logs."""

import os
import random
import re
import shutil
import threading
import tracemalloc
from itertools import count

import pytest

import atf
from atf._backends.base import SLURMCTLD, SLURMDBD, Consent
from atf._cluster.read.logs.files import LogFiles

pytestmark = pytest.mark.slurm(nodes=2)

MIB = 1 << 20


class Log:
    """A log that is written and rotated by the test."""

    def __init__(self, path):
        self.path = path

    def file(self, suffix=""):
        return self.path.with_name(self.path.name + suffix)

    def write(self, data, suffix=""):
        with self.file(suffix).open("ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def rename(self):
        self._shift()
        self.path.rename(self.file(".1"))

    def copytruncate(self):
        self._shift()
        shutil.copy(self.path, self.file(".1"))
        os.truncate(self.path, 0)

    def _shift(self):
        free = next(n for n in count(1) if not self.file(f".{n}").exists())
        for n in range(free, 1, -1):
            self.file(f".{n - 1}").rename(self.file(f".{n}"))


@pytest.fixture(scope="module")
def idle_log_path(slurm_config, tmp_path_factory):
    """The log of a slurmdbd that does not run, under a name that is awkward for shell and find."""
    path = tmp_path_factory.mktemp("logs") / "own" / "-d b[d]*$x'.log"
    slurm_config.set("LogFile", str(path), file="slurmdbd.conf")
    return path


@pytest.fixture
def log(idle_log_path):
    idle_log_path.parent.mkdir()
    idle_log_path.write_text("before the mark\n")
    yield Log(idle_log_path)
    shutil.rmtree(idle_log_path.parent, ignore_errors=True)


@pytest.fixture
def mark(slurm_logs, log):
    return slurm_logs.bookmark("slurmdbd")


@pytest.fixture
def fetched(monkeypatch):
    """The bytes that each round trip to a log brought back."""
    sizes, look = [], LogFiles.look

    def counting(*arguments):
        pieces, listing = look(*arguments)
        sizes.append(sum(map(len, pieces)))
        return pieces, listing

    monkeypatch.setattr(LogFiles, "look", counting)
    return sizes


def test_every_method_sees_all_lines_after_the_mark_and_none_before(log, mark):
    assert mark.text == ""
    log.write("JobId=1 began\nJobId=2 began\n")
    assert mark.wait_for(r"JobId=(\d) began$")[1] == "1"
    assert mark.search(re.compile("^jobid=2", re.IGNORECASE)).string == "JobId=2 began"
    assert mark.findall(r"JobId=(\d)") == ["1", "2"]
    assert mark.text == "JobId=1 began\nJobId=2 began\n"
    assert mark.search("before") is None
    mark.assert_absent("before")


def test_a_line_counts_once_it_is_whole(log, mark):
    log.write(b"JobId=1")
    assert mark.search(r"JobId=1\b") is None
    log.write(b"2 caf\xc3")
    assert mark.text == ""
    log.write(b"\xa9 \xff\x00\r\x0c.\n")
    assert mark.findall(".+") == ["JobId=12 café \ufffd\0\r\f."]


def test_an_endless_line_is_broken_up(log, mark):
    log.write("x" * (5 * MIB + 3) + "\n")
    assert [len(line) for line in mark.findall("x+")] == [MIB] * 5 + [3]


def test_a_wait_sees_a_later_line(log, mark):
    threading.Timer(0.1, log.write, ["late\n"]).start()
    assert mark.wait_for("late")


def test_a_failed_wait_shows_its_pattern_and_the_last_lines(log, mark):
    log.write("".join(f"line {n}\n" for n in range(50)))
    with pytest.raises(atf.WaitError, match=r"(?s)/no\\d/ in the log of slurmdbd.*line 49") as info:
        mark.wait_for(r"no\d", timeout=0.05)
    assert "line 30" not in str(info.value)


def test_absence_is_watched_for_the_whole_window(log, mark):
    threading.Timer(0.1, log.write, ["error: late\n"]).start()
    with pytest.raises(atf.WaitError, match="error: late"):
        mark.assert_absent("error", seconds=30)


@pytest.mark.parametrize("pattern", ["(", b"bytes", None, r"one\ntwo", "one\ntwo"])
def test_a_pattern_that_no_line_could_match_is_refused(mark, pattern):
    with pytest.raises(atf.UsageError):
        mark.assert_absent(pattern)


@pytest.mark.parametrize("pattern", [r"a[^\n]*n", r"a\\n", "(?x) a \n .n"])
def test_a_pattern_may_mention_a_newline(log, mark, pattern):
    log.write("a\\n\n")
    assert mark.search(pattern)


@pytest.mark.parametrize("suffix", [".1", "-20250131", "2"])
def test_lines_still_go_to_a_renamed_file(log, mark, suffix):
    log.write("one\n")
    log.path.rename(log.file(suffix))
    log.write("two\n", suffix)
    assert mark.text == "one\ntwo\n"
    log.write("three\n")
    assert mark.wait_for("three")
    log.write("from a step that was slow to reopen\n", suffix)
    assert mark.text == "one\ntwo\nthree\nfrom a step that was slow to reopen\n"


def test_a_mark_between_rename_and_reopen(slurm_logs, log):
    log.rename()
    mark = slurm_logs.bookmark("slurmdbd")
    log.write("one\n", ".1")
    log.write("two\n")
    assert mark.text == "one\ntwo\n"


def test_a_truncated_file_that_has_regrown_past_the_mark(log, mark):
    log.write("in the copy\n")
    log.copytruncate()
    log.write("a line that is longer than all before it\n")
    assert mark.text == "in the copy\na line that is longer than all before it\n"


def test_copytruncate_of_a_log_that_was_empty_at_the_mark(slurm_logs, log):
    log.copytruncate()
    mark = slurm_logs.bookmark("slurmdbd")
    log.write("one\n")
    log.copytruncate()
    log.write("two\n")
    assert mark.text == "one\ntwo\n"


def test_a_look_between_copy_and_truncate(log, mark):
    log.write("one\n")
    shutil.copy(log.path, log.file(".1"))
    log.write("too late for the copy\n")
    assert mark.text == "one\ntoo late for the copy\n"
    os.truncate(log.path, 0)
    log.write("two\n")
    assert mark.text == "one\ntoo late for the copy\ntwo\n"


def test_a_look_while_the_copy_is_still_empty(slurm_logs, log):
    log.copytruncate()
    mark = slurm_logs.bookmark("slurmdbd")
    log.write("", ".0")
    assert mark.text == ""
    log.write("one\n")
    shutil.copy(log.path, log.file(".0"))
    os.truncate(log.path, 0)
    assert mark.text == "one\n"


def test_a_rotated_file_ends_its_last_line(log, mark):
    log.write("cut sh")
    log.rename()
    log.write("next\n")
    assert mark.text == "cut sh\nnext\n"


@pytest.mark.parametrize("seed", [1, 2, 18, 45, 69, 79])
def test_any_mix_of_rotations_gives_each_line_once_and_in_order(slurm_logs, log, seed):
    choose, mark, expected = random.Random(seed), None, ""
    for step in range(24):
        if step == 6:
            mark, expected = slurm_logs.bookmark("slurmdbd"), ""
        action = choose.choice(["write", "write", "rename", "copytruncate", "look"])
        if action == "write":
            line = f"{step} {'.' * choose.choice([0, 30, 2000])}\n"
            log.write(line)
            expected += line
        elif action != "look":
            getattr(log, action)()
            log.write("")
        elif mark:
            assert mark.text == expected
    assert mark.text == expected


def test_rotation_while_we_read(log, mark):
    lines = [f"line {n}\n" for n in range(120)]
    writing = threading.Event()

    def write():
        for n, line in enumerate(lines):
            log.write(line)
            if n % 20 == 10:
                (log.rename if n % 40 == 10 else log.copytruncate)()
            writing.wait(0.004)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        mark.wait_for("line 119")
    finally:
        writer.join()
    assert mark.text == "".join(lines)


@pytest.mark.parametrize("rotate", [Log.rename, Log.copytruncate])
def test_a_rotated_file_that_is_gone_allows_no_answer_but_a_match(log, mark, rotate):
    log.write("lost\n")
    rotate(log)
    log.file(".1").unlink()
    log.write("a new line, perhaps in the old inode\n")
    assert mark.wait_for("a new line")
    for ask in (
        lambda: mark.text,
        lambda: mark.search("lost"),
        lambda: mark.findall("new"),
        lambda: mark.assert_absent("lost"),
        lambda: mark.wait_for("lost", timeout=0),
    ):
        with pytest.raises(atf.EnvironmentFailure, match="may be missing"):
            ask()


def test_a_rotated_file_may_go_once_it_is_read(log, mark):
    log.write("one\n")
    log.rename()
    log.write("two\n")
    assert mark.text == "one\ntwo\n"
    log.file(".1").unlink()
    log.write(b"\x1f\x8b compressed\n", ".1.gz")
    assert mark.text == "one\ntwo\n"


def test_a_log_that_does_not_exist_yet(slurm_logs, log):
    log.path.unlink()
    mark = slurm_logs.bookmark("slurmdbd")
    with pytest.raises(atf.EnvironmentFailure, match="does not exist"):
        mark.assert_absent("first")
    threading.Timer(0.1, log.write, ["first\n"]).start()
    assert mark.wait_for("first")


def test_a_log_behind_a_symbolic_link(slurm_logs, log):
    target = Log(log.path.with_name("target"))
    log.path.rename(target.path)
    log.path.symlink_to(target.path)
    mark = slurm_logs.bookmark("slurmdbd")
    log.write("one\n")
    target.rename()
    log.write("two\n")
    assert mark.text == "one\ntwo\n"


def test_a_vanished_log_is_an_error(slurm_logs, log, mark):
    log.path.unlink()
    with pytest.raises(atf.EnvironmentFailure, match="vanished"):
        mark.wait_for("anything")
    with pytest.raises(atf.EnvironmentFailure, match="missing"):
        slurm_logs.tail("slurmdbd")
    log.path.mkdir()
    with pytest.raises(atf.EnvironmentFailure, match="not a regular file"):
        slurm_logs.bookmark("slurmdbd")
    assert slurm_logs._reader.recent(SLURMDBD) == []


def test_an_unreadable_log_is_an_error(slurm, monkeypatch):
    mark = slurm.logs.bookmark()
    with monkeypatch.context() as patch:
        patch.setattr(slurm._engine.backend.login, "admin", slurm.user)
        with pytest.raises(atf.EnvironmentFailure, match="Permission denied"):
            mark.assert_absent("anything")


def test_the_cost_is_in_the_bytes_after_the_mark(slurm_logs, log, fetched):
    os.truncate(log.path, 2 << 30)
    mark = slurm_logs.bookmark("slurmdbd")
    log.write("needle\n")
    assert mark.wait_for("needle")
    assert sum(fetched) < 10_000


@pytest.mark.thorough
def test_a_search_far_into_a_large_log_leaves_the_bulk_on_its_host(log, mark, fetched):
    bulk = "sched: Allocate JobId=1234 NodeList=node[1-2]\n" * 400_000
    for number in (1, 2):
        log.write(f"{bulk * number}JobId={number} done\n")
    log.rename()
    log.write(f"{bulk}JobId=x done\nJobId=3 done\n{bulk}")

    assert mark.findall(r"^JobId=(\d+) done$") == ["1", "2", "3"]
    assert sum(fetched) < 2.5 * len(bulk)
    mark.assert_absent("^Allocate|cancelled")


def test_a_long_wait_reads_each_byte_once_in_bounded_memory(log, mark, fetched):
    os.truncate(log.path, 96 * MIB)
    threading.Timer(1, log.write, ["needle\n"]).start()
    tracemalloc.start()
    try:
        assert mark.wait_for("needle")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 64 * MIB
    assert sum(fetched) < 1.1 * 96 * MIB
    with pytest.raises(atf.UsageError, match="over 16 MiB of text"):
        _ = mark.text
    with pytest.raises(atf.UsageError, match="over 16 MiB of matches"):
        mark.findall(".+")


def test_tail_and_recent_lines(slurm_logs, log):
    log.write(b"error: one\ninfo\nerror: tw\xff\n")
    assert slurm_logs.tail("slurmdbd", lines=2) == ["info", "error: tw\ufffd"]
    assert slurm_logs.tail("slurmdbd", lines=0) == []
    assert slurm_logs._reader.recent(SLURMDBD, "error", 5) == ["error: one", "error: tw\ufffd"]


def test_no_log_file_is_unavailable(slurm, log):
    slurm.config.unset("LogFile", file="slurmdbd.conf")
    with pytest.raises(atf.Unavailable, match=r"Set LogFile in slurmdbd\.conf"):
        slurm.logs.bookmark("slurmdbd")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["munged"], "Choose from: slurmctld, slurmd, slurmdbd"),
        (["slurmd"], "Name one"),
        (["slurmctld", "node1"], "has no node"),
        (["slurmd", "node9"], r"no node 'node9'. The nearest is 'node"),
    ],
)
def test_a_wrong_daemon_is_refused(slurm_logs, arguments, message):
    with pytest.raises(atf.UsageError, match=message):
        slurm_logs.bookmark(*arguments)


def test_rotation_needs_a_method_and_consent(slurm, monkeypatch):
    with pytest.raises(atf.UsageError, match="rename or copytruncate"):
        slurm.logs.rotate(how="gzip")
    with monkeypatch.context() as patch:
        patch.setattr(slurm._engine.backend, "consent", Consent.READ_ONLY)
        with pytest.raises(atf.Unavailable, match="consent: modify"):
            slurm.logs.rotate()


def test_each_slurmd_has_its_own_log(slurm):
    first, second = (slurm.logs.bookmark("slurmd", node) for node in ("node1", "node2"))
    slurm.daemons.restart("slurmd", "node2")
    assert second.wait_for("slurmd version")
    first.assert_absent("slurmd version")


def test_rotating_a_shared_log_makes_every_slurmd_reopen_it(slurm):
    directory = slurm.logs.path().parent
    slurm.config.set("SlurmdLogFile", f"{directory}/%h.log")
    assert slurm.logs.path("slurmd", "node2") == directory / "sandbox.log"
    mark = slurm.logs.bookmark("slurmd", "node1")
    slurm.logs.rotate("slurmd", "node1")
    slurm.run("srun --nodelist=node2 true")
    line = mark.wait_for("launch task").string
    assert line in slurm.logs.tail("slurmd", "node1")


def test_undoing_rotations_joins_the_log_again(slurm):
    host, path = slurm._engine.backend.host_of(SLURMCTLD), slurm.logs.path()
    before, past, mark = host.stat(path), host.read(path), slurm.logs.bookmark()
    changes = slurm._engine.undo.outermost.changes
    others, rotated = len(changes), []
    for how in ("rename", "copytruncate", "rename"):
        rotated.append(slurm.logs.rotate(how=how))
        slurm.run("srun true")
    allocations = mark.findall(r".*_slurm_rpc_allocate_resources.*")
    assert len(allocations) == 3

    rotations = changes[others:][::-1]
    for _ in range(2):
        slurm._engine.undo.handler_of(type(rotations[0]))(rotations)

    after, joined = host.stat(path), host.read(path)
    assert (after.mode, after.owner) == (before.mode, before.owner)
    assert joined.startswith(past)
    assert [joined.count(line.encode()) for line in allocations] == [1, 1, 1]
    assert not [name for name in host.listdir(path.parent) if name.startswith(f"{path.name}.")]
    mark = slurm.logs.bookmark()
    slurm.run("srun true")
    assert mark.wait_for("_slurm_rpc_allocate_resources")
