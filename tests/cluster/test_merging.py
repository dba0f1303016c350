"""Taking our change out of a file that someone else has edited since."""

import random

import pytest

from atf._formats.config_merge import take_out

NODES = "NodeName=n1 CPUs=1\n"


def undone(original, ours, current, is_conf=True):
    versions = (None if text is None else text.encode() for text in (original, ours, current))
    content, conflicts = take_out(*versions, is_conf=is_conf)
    return content and content.decode(), conflicts


@pytest.mark.parametrize(
    ("original", "ours", "current", "result"),
    [
        ("A=1\n", "A=1\nB=2\n", "A=1\nB=2\n# x\n", "A=1\n# x\n"),
        ("A=1\n", "A=2\n", "A=2\nA=3\n", "A=1\nA=3\n"),
        ("A=1\r\n", "A=2\r\n", "A=2  # why\r\n", "A=1  # why\r\n"),
        ("", "Prolog=/a\n", "Prolog=/b\nProlog=/a\n", "Prolog=/b\n"),
        ("F=a\n", "F=a,b\n", "F=a,b,c\n", "F=a,c\n"),
        (NODES, "NodeName=n1 CPUs=2\n", "NodeName=n1 CPUs=2 Weight=5 # x\n",
         "NodeName=n1 CPUs=1 Weight=5 # x\n"),
        ("A=1\n", "A=1\nB=2\n", "A=1\nC=3\n", "A=1\nC=3\n"),
    ],
)  # fmt: skip
def test_our_lines_go_and_theirs_stay(original, ours, current, result):
    assert undone(original, ours, current) == (result, False)


@pytest.mark.parametrize(
    ("original", "ours", "current", "result"),
    [
        ("A=1\n", "A=2\nB=2\n", "A=3\nB=2\n", "A=3\n"),
        ("", "A=2\n", "A=3\n", "A=3\n"),
        (None, "A=2\n", "A=2\nB=1\n", "A=2\nB=1\n"),
        ("A=1\n", None, "B=1\n", "B=1\n"),
        ("P=a\nP=b\n", "P=a\nP=c\n", "P=a\nP=d\n", "P=a\nP=b\nP=d\n"),
    ],
)
def test_in_a_conflict_theirs_stays(original, ours, current, result):
    content, conflicts = undone(original, ours, current)
    assert (sorted(content.splitlines()), conflicts) == (result.splitlines(), True)


def test_an_edit_that_builds_on_ours_is_a_conflict():
    current = f"{NODES}NodeName=n2\nPartitionName=p Nodes=n2\n"
    assert undone(NODES, f"{NODES}NodeName=n2\n", current) == (current, True)


def test_two_scripts_are_never_mixed():
    assert undone("a()\n", "b()\nc()\n", "b()\nd()\n", is_conf=False) == ("b()\nd()\n", True)


def test_edits_of_different_keys_never_conflict():
    chance = random.Random(1)

    def edited(lines, keys):
        changes = {key: chance.choice([None, "x", "y"]) for key in keys}
        return {key: value for key, value in (lines | changes).items() if value}, changes

    def text(lines):
        return "".join(f"{key}={value}\n" for key, value in lines.items())

    for _ in range(300):
        keys = chance.sample("ABCDEFGH", 8)
        original = dict.fromkeys(chance.sample(keys, 5), "o")
        ours, _ = edited(original, keys[:3])
        current, theirs = edited(ours, keys[3:6])
        content, conflicts = undone(text(original), text(ours), text(current))
        wanted = {key: value for key, value in (original | theirs).items() if value}
        assert (sorted(content.split()), conflicts) == (sorted(text(wanted).split()), False)
