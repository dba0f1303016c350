import pytest

from atf._errors import FormatError
from atf._formats.version import Version


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("slurm-wlm 26.05.5\n", "26.05.5"),
        ("slurm 26.11.0-0rc1", "26.11.0"),
        ("24.11", "24.11.0"),
        ("23.2.10", "23.02.10"),
        ("22.05.8-4+deb12u3", "22.05.8"),
        ("1:25.05.0~rc1-1", "25.05.0"),
    ],
)
def test_parse(text, expected):
    version = Version.parse(text)
    assert (str(version), version.series) == (expected, expected[:5])


@pytest.mark.parametrize("text", ["", "24", "latest", "24.11.x", "24.11.5.1", "24.111", ">=24.11"])
def test_bad_version_shows_a_good_one(text):
    with pytest.raises(FormatError, match=r"such as '24\.11'"):
        Version.parse(text)


@pytest.mark.parametrize("use", [Version.parse, Version(24, 11).satisfies, Version(24, 11).has_fix])
def test_a_float_must_be_quoted(use):
    with pytest.raises(FormatError, match="in quotes"):
        use(24.11)


@pytest.mark.parametrize(
    ("spec", "matching"),
    [
        (">=24.11", "bcd"),
        (">=24.11, <26.05", "bc"),
        ("24.11", "bc"),
        ("==24.11", "bc"),
        ("==24.11.*", "bc"),
        ("!=24.11", "ad"),
        ("<=24.11", "abc"),
        (">24.11", "d"),
        ("<24.11", "a"),
        (">24.11.0", "cd"),
        ("==24.11.0", "b"),
    ],
)
def test_satisfies(spec, matching):
    versions = {"a": "22.05.8", "b": "24.11.0", "c": "24.11.5", "d": "26.05.5"}
    met = [name for name, text in versions.items() if Version.parse(text).satisfies(spec)]
    assert "".join(met) == matching


@pytest.mark.parametrize("spec", ["", "=>24.11", ">=24", "new", ">=24.11,"])
def test_bad_requirement(spec):
    with pytest.raises(FormatError, match="not a version requirement"):
        Version(24, 11).satisfies(spec)


@pytest.mark.parametrize(
    ("build", "fixed"),
    [
        ("22.05.8", False),
        ("24.11.6", False),
        ("24.11.7", True),
        ("25.05.9", False),
        ("26.05.5", False),
        ("26.05.6", True),
        ("26.11.0", True),
    ],
)
def test_backported_fix(build, fixed):
    assert Version.parse(build).has_fix(["26.05.6", "24.11.7"]) is fixed


def test_single_fix_and_open_ticket():
    assert Version(26, 5, 6).has_fix("26.05.6")
    assert not Version(25, 11, 9).has_fix("26.05.6")
    assert not Version(99, 11).has_fix(None)
    with pytest.raises(FormatError, match="None for an open ticket"):
        Version(24, 11).has_fix([])
