"""Reading a gate's policy, and the names in it."""

import re
from pathlib import Path

import pytest

from atf import UsageError
from atf._report import policy

GUIDE = (Path(__file__).parents[2] / "docs/how-to/gate.md").read_text()
EXAMPLE = re.search(r"```yaml\n(# gate.yaml.*?)```", GUIDE, re.DOTALL)[1]
TEST = "suite/gpu/test_epilog.py::TestEnd::test_shrink[a/b::c-1]"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "gate.yaml").write_bytes(text.encode())
        return policy.load(tmp_path / "gate.yaml")

    return load


def test_the_guides_example_also_as_windows_saves_it(load):
    rules = load(EXAMPLE)
    (known,) = rules.known_failures
    assert (known.test, known.ticket, known.versions) == ("test_shrink", "25958", "<26.05.6")
    assert [rule.versions for rule in rules.required] == [None, None, ">=26.11"]
    assert rules.reruns == 1
    assert load("\ufeff" + EXAMPLE.replace("\n", "\r\n")) == rules


def test_values_keep_their_spelling(load, tmp_path):
    rules = load("version: 1\nrequired:\n- {test: ./a/, versions: 24.10}\nbaseline: old/run.json")
    assert (rules.required[0].test, rules.required[0].versions) == ("a", "24.10")
    assert rules.baseline == tmp_path / "old/run.json"


def test_an_empty_list_allows_no_skip(load):
    assert load("version: 1\nallowed_skips:\n# - test_a").allowed_skips == ()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", ":1: The file is empty"),
        ("required: [a]", ":1: .*Add the line `version: 1`"),
        ("version: 2\nnovelty: 1", ":1: .*Upgrade slurm-atf"),
        ("version: 1\nrequierd: [a]", ":2: .*Did you mean 'required'"),
        ("version: 1\nrequired: test_a", ":2: required must be a list"),
        ("version: 1\nrequired:\n- ''", ":3: .*must be a test's id"),
        ("version: 1\nrequired:\n- versions: '24.11'", ":3: .*needs a `test:`"),
        ("version: 1\nknown_failures:\n- test_a", ":3: .*needs a `ticket:`"),
        ("version: 1\nrequired:\n- test: a\n  versions: new", ":4: .*not a version requirement"),
        ("version: 1\nallowed_skips:\n- test: a\n  reason: (", ":4: .*not a regular expression"),
        ("version: 1\nrequired:\n- test: a\n  versions: >=24.11", ":4: .*Put quotes around"),
        ("version: 1\nrequired:\n- *_gpu.py", ":3: .*Put quotes around"),
        ("version: 1\nreruns: -1", ":2: reruns must be a whole number"),
        ("version: 1\nflaky: maybe", ":2: flaky must be one of"),
    ],
)
def test_mistakes_are_named_with_their_line(load, text, complaint):
    with pytest.raises(UsageError, match=f"gate.yaml{complaint}"):
        load(text)


@pytest.mark.parametrize(
    "name",
    [
        TEST,
        "suite",
        "gpu/test_epilog.py",
        "TestEnd",
        "test_shrink",
        "test_shrink[a/b::c-1]",
        "test_shrink[*-?]",
        "test_epi*.py",
        "*",
    ],
)
def test_whole_parts_of_an_id_name_it(name):
    assert policy.Rule(name).names(TEST)


@pytest.mark.parametrize("name", ["test_shr", "shrink", "test_epilog", "c-1]", "test_shrink[ab]*"])
def test_pieces_of_a_part_do_not(name):
    assert not policy.Rule(name).names(TEST)
