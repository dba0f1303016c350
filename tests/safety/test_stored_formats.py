"""The files in stored/ were written by the first release. Never write them again."""

import dataclasses
import json
from pathlib import Path

from atf._backends.attached.manifest import Entries
from atf._backends.base import Daemon
from atf._cluster.recovery.journal_format import decode

STORED = Path(__file__).with_name("stored")


def plain(value):
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def test_every_kind_in_a_journal_of_format_1_is_read_whole():
    data = (STORED / "journal-1").read_bytes()
    written = [json.loads(line.partition(b" ")[2]) for line in data.splitlines()[1:]]
    changes = [entry.change for entry in decode(data, "here")]
    assert len({type(change) for change in changes}) == len(written) == 23
    for change, record in zip(changes, written, strict=True):
        fields = dataclasses.asdict(change)
        if record["kind"] == "ConfigChanged":
            record["fields"] |= {"original": b"KillWait=30\n", "content": b"KillWait=9\n"}
        assert {name: plain(fields[name]) for name in record["fields"]} == record["fields"]


def test_those_kinds_are_undone_in_the_order_in_which_the_file_lists_them():
    stages = [entry.change.stage for entry in decode((STORED / "journal-1").read_bytes(), "here")]
    assert stages == sorted(stages)
    assert len(set(stages)) == 10


def test_a_ledger_of_format_1_is_read_whole():
    run = Entries.decode(Path("/tmp/run"), (STORED / "ledger-1.json").read_text())
    assert (run.hosts, run.paths) == (["n1"], [("ctl", "/etc/slurm/.marker")])
    assert run.pinned_by == "/etc/slurm/slurm.conf"
    found = run.daemons[Daemon("slurmd", "n1")]
    assert (found.host, found.stopped, found.launch.argv) == ("n1", True, ["slurmd", "-D"])
    assert (found.launch.environment, found.launch.foreground) == ({"PATH": "/usr/bin"}, True)
    assert plain(found.launch.limits["-n"]) == ["1024", "4096"]
