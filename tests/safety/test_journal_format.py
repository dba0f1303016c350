"""A journal's bytes."""

import dataclasses
import random
import re
from pathlib import Path

import pytest

import atf
from atf._cluster.control.config.files import ConfigChanged
from atf._cluster.control.node_states import NodeWas
from atf._cluster.core.undo import Change
from atf._cluster.recovery import journal_format
from atf._cluster.recovery.journal_format import HEADER, Entry, Unreadable, decode, encode

ENTRIES = [
    Entry("a", ConfigChanged("ctl", "/etc/x.conf", b"\xff\0\r\n", 0o640, "a:b", None)),
    Entry("b", NodeWas("n1", ("DOWN", "DRAIN"), 'it\'s "bad"\n\udcff é', "base64")),
]
JOURNAL = HEADER + encode(ENTRIES)


def test_what_is_stored_comes_back():
    assert decode(JOURNAL, "here") == ENTRIES
    assert decode(b"", "here") == []


def test_a_journal_of_format_1_stays_readable():
    stored = (
        b"slurm-atf journal 1\n"
        b'c7ed5b85 {"owner": "a", "kind": "ConfigChanged", "fields": {"host": "ctl", '
        b'"path": "/x", "original": {"base64": "QQ=="}, "mode": 420, "owner": "a:b", '
        b'"content": null}}\n'
    )
    assert decode(stored, "here") == [
        Entry("a", ConfigChanged("ctl", "/x", b"A", 420, "a:b", None))
    ]


def test_a_last_record_that_is_torn_anywhere_is_left_out():
    whole = len(HEADER + encode(ENTRIES[:1]))
    for end in range(whole, len(JOURNAL) - 1):
        assert decode(JOURNAL[:end], "here") == ENTRIES[:1]
    assert decode(JOURNAL[:whole] + b"\0" * 4096, "here") == ENTRIES[:1]


def test_it_survives_the_editor_in_which_a_damaged_line_is_deleted():
    for saved in (JOURNAL.replace(b"\n", b"\r\n"), JOURNAL[:-1], b"\xef\xbb\xbf" + JOURNAL + b"\n"):
        assert decode(saved, "here") == ENTRIES


def test_no_damaged_byte_goes_unnoticed():
    chance = random.Random(1)
    for _ in range(300):
        damaged = bytearray(JOURNAL)
        damaged[chance.randrange(len(JOURNAL) - 1)] ^= 1 << chance.randrange(8)
        with pytest.raises(Unreadable, match=r"The journal here .*nothing was undone"):
            decode(bytes(damaged), "here")


def test_a_later_version_is_refused_with_the_remedy():
    with pytest.raises(Unreadable, match=r"has format 2, .* Upgrade slurm-atf"):
        decode(JOURNAL.replace(b"journal 1", b"journal 2"), "here")
    novelty = dataclasses.make_dataclass("Novelty", ["what"])("x")
    with pytest.raises(Unreadable, match=r"has a Novelty .* Upgrade slurm-atf"):
        decode(HEADER + encode([Entry("a", novelty)]), "here")


def test_another_process_knows_every_kind_of_change():
    sources = "".join(path.read_text() for path in Path(atf.__file__).parent.rglob("*.py"))
    defined = set(re.findall(r"^class ([A-Z]\w+)\(\w*(?:Change|Started)\)", sources, re.MULTILINE))
    abstract = {name for name in defined if name.endswith("Change")}
    assert defined - abstract - {"Deferred"} == journal_format.KINDS.keys()
    for kind in journal_format.KINDS.values():
        assert dataclasses.is_dataclass(kind)
        assert issubclass(kind, Change)


def test_an_edited_header_is_read_or_else_asked_for():
    assert decode(JOURNAL.replace(b"\n", b"  \n"), "here") == ENTRIES
    with pytest.raises(Unreadable, match="Begin it with the line `slurm-atf journal 1`"):
        decode(encode(ENTRIES), "here")
