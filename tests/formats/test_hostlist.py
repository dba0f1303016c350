import random
import re

import pytest

from atf._errors import FormatError
from atf._formats import hostlist


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("b a,,b\tc\nd", "b a b c d"),
        ("n[3,1-2]", "n3 n1 n2"),
        ("n[08-10]", "n08 n09 n10"),
        ("n[8-010]", "n8 n9 n10"),
        ("n[001-2]", "n001 n002"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
        ("[7001-7002]", "7001 7002"),
    ],
)
def test_expand(text, names):
    assert hostlist.expand(text) == names.split()
    assert hostlist.count(text) == len(names.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-2", "do not pair up"),
        ("n1]", "do not pair up"),
        ("n[1-[2-3]]", "nested"),
        ("n1\u00a0CPUs=2", "looks like a space"),
        ("n[]", "neither a number nor a range"),
        ("n[a-c]", "neither a number nor a range"),
        ("n[5-1]", "Write 1-5"),
        ("n[0-65536]", "limit is 65,536"),
        ("n[1-999999999999]", "limit is 65,536"),
        ("a[1-999]b[1-999]c[1-999]", "limit is 100,000"),
        ("a[1-60000],b[1-60000]", "limit is 100,000"),
        pytest.param("n" * 9999 + "[1-9]", "longer than 255", id="long name"),
        pytest.param("[1]" * 9999, "longer than 255", id="many brackets"),
        pytest.param(f"n[{'9' * 9999}]", "neither a number", id="long number"),
    ],
)
def test_bad_list_is_refused_briefly(text, cause):
    with pytest.raises(FormatError, match=cause) as caught:
        hostlist.expand(text)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("", ""),
        ("n3 n1 n2 n1", "n[1-3]"),
        ("n10 n9 n7 login", "login,n[7,9-10]"),
        ("n09 n10 n1", "n[1,09-10]"),
        ("n2-ib n1-ib n10-ib", "n1-ib,n2-ib,n10-ib"),
        ("r10n1 r2n2 r2n1", "r2n[1-2],r10n1"),
    ],
)
def test_compress(names, text):
    assert hostlist.compress(names.split()) == text


@pytest.mark.parametrize("names", [["a,b"], ["n[1-2]"], [""], "node1"])
def test_compress_takes_only_names(names):
    with pytest.raises(FormatError, match="host name"):
        hostlist.compress(names)


def test_no_range_is_longer_than_slurm_takes():
    assert hostlist.fold(f"n{i}" for i in range(65_538)) == "n[0-65535,65536-65537]"


def test_random_names_survive_compressing_and_folding():
    rng = random.Random(1)
    for _ in range(300):
        names = [
            rng.choice(["n", "r1n", "a-"])
            + rng.choice(["", str(rng.randrange(7, 13)).zfill(rng.randrange(4))])
            + rng.choice(["", "", "", "-ib"])
            for _ in range(rng.randrange(20))
        ]
        compressed = hostlist.compress(names)
        assert sorted(hostlist.expand(compressed)) == sorted(set(names))
        assert not re.search(r"\][^,]", compressed), "22.05 reads no text after a bracket"
        assert hostlist.expand(hostlist.fold(names)) == names


def test_numbers():
    assert hostlist.expand_numbers("1,3-4") == hostlist.expand_numbers("[1,3-4]") == [1, 3, 4]
    assert hostlist.expand_numbers("") == []
    assert hostlist.compress_numbers([10, 9, 0, 9]) == "0,9-10"
    with pytest.raises(FormatError, match="too large"):
        hostlist.expand_numbers("0-99999999")
    with pytest.raises(FormatError, match="negative"):
        hostlist.compress_numbers([-1])
