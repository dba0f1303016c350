"""The conformance tool, on a suite of stand-in modules that need no cluster."""

import io
import tarfile

import pytest

from atf._errors import UsageError
from conformance import Case, Outcome, compare, edition, read_junit, read_reference
from conformance.__main__ import main

HEADER = "module\ttest\toutcome\n"
MODULES = {
    "test_1_1": """
import pytest

@pytest.fixture
def bad_teardown():
    yield
    raise OSError("still mounted")

class TestGroup:
    @pytest.mark.parametrize("name", ['a.b "c"'])
    def test_passes(self, name): pass

def test_fails(bad_teardown): pytest.fail("no job\\nsecond line")
def test_leaks(bad_teardown): pass
def test_skips(): pytest.skip("needs MPI")
def test_xfails(): pytest.xfail("ticket 1")
def test_mended(): pass
def test_new(): pass
""",
    "test_1_2": "import no_such_library",
    "test_1_3": "import pytest; pytest.skip('too old', allow_module_level=True)",
    "test_1_10": "open(__file__ + '.imported', 'w')",
}
REFERENCE = (
    HEADER
    + """\
test_1_1\tTestGroup::test_passes[a.b "c"]\tpassed
test_1_1\ttest_fails\tpassed
test_1_1\ttest_leaks\tpassed
test_1_1\ttest_skips\tpassed
test_1_1\ttest_xfails\tpassed
test_1_1\ttest_mended\terror
test_1_2\ttest_any\tpassed
test_1_3\ttest_any\tpassed
test_9_9\ttest_any\tpassed
"""
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder of a finished run, and the run's exit status."""
    root = tmp_path_factory.mktemp("checkout")
    tests = root / "testsuite/python/tests"
    tests.mkdir(parents=True)
    for name, text in MODULES.items():
        (tests / f"{name}.py").write_text(text)
    (root / "reference.tsv").write_text(REFERENCE)
    files = [f"--junit={root}/junit.xml", f"--record={root}/recorded.tsv"]
    return root, main([str(root), f"{root}/reference.tsv", *files, "-p", "no:cacheprovider"])


def compare_only(root, reference, *options):
    return main(["-", str(reference), "--compare-only", f"--junit={root}/junit.xml", *options])


def test_unlisted_module_is_never_imported(run):
    root, _ = run
    assert not list(root.rglob("*.imported"))


def test_report_gives_the_cause_of_each_miss(run, capsys):
    root, status = run
    assert status == compare_only(root, root / "reference.tsv") == 1
    assert capsys.readouterr().out.splitlines() == [
        "BEYOND test_1_1::test_mended (reference: error)",
        "BEYOND test_1_1::test_new (not in the reference)",
        "MISS test_1_1::test_fails (failed: Failed: no job)",
        'MISS test_1_1::test_leaks (error: failed on teardown with "OSError: still mounted")',
        "MISS test_1_1::test_skips (skipped: needs MPI)",
        "MISS test_1_1::test_xfails (xfailed: ticket 1)",
        "MISS test_1_2::test_any (error: ModuleNotFoundError: No module named 'no_such_library')",
        "MISS test_1_3::test_any (skipped: too old)",
        "MISS test_9_9::test_any (error: the run has no such test)",
        "1 of the reference's 8 passes pass, 7 missed, 2 beyond the reference",
    ]


@pytest.mark.parametrize(("allowed", "status"), [("6", 1), ("7", 0)])
def test_allowed_misses(run, allowed, status):
    root, _ = run
    assert compare_only(root, root / "reference.tsv", "--allow-misses", allowed) == status


def test_run_matches_its_own_record(run):
    root, _ = run
    comparison = compare(read_reference(root / "recorded.tsv"), read_junit(root / "junit.xml"))
    assert (len(comparison.matched), comparison.misses, comparison.beyond) == (3, {}, {})


def test_nothing_runs_if_the_checkout_has_no_listed_module(run, tmp_path, capsys):
    (tmp_path / "other.tsv").write_text(HEADER + "test_9_9\ttest_any\tpassed")
    assert main([str(run[0]), str(tmp_path / "other.tsv")]) == 2
    assert "has none of the reference's modules" in capsys.readouterr().err


def test_truncated_report_is_refused(run, tmp_path, capsys):
    root, _ = run
    (tmp_path / "junit.xml").write_bytes((root / "junit.xml").read_bytes()[:-40])
    assert compare_only(tmp_path, root / "reference.tsv") == 2
    assert "not a whole JUnit report" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reference_as_a_spreadsheet_saves_it(tmp_path, encoding):
    text = "Outcome\tModule\tTest\tNote\r\n\r\nPASSED\ttest_1_1.py\ttest_a \t\r\n"
    (tmp_path / "r.tsv").write_bytes(text.encode(encoding))
    assert read_reference(tmp_path / "r.tsv") == {Case("test_1_1", "test_a"): Outcome("passed")}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("module,test,outcome", "must start with"),
        (HEADER, "lists no test"),
        (HEADER + "test_1\ttest_a", "line 2: expected a module"),
        (HEADER + "../test_1\ttest_a\tpassed", "not the name of a module"),
        (HEADER + "test_1\ttest_a\tpased", "'pased' is none of"),
        (HEADER + "test_1\ttest_a\tpassed\ntest_1\ttest_a\tfailed", "line 3: .* listed before"),
    ],
)
def test_bad_reference(tmp_path, text, complaint):
    (tmp_path / "r.tsv").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        read_reference(tmp_path / "r.tsv")


def test_only_the_suite_is_unpacked_and_without_its_harness(tmp_path):
    tarball = tmp_path / "slurm-wlm_24.11.5.orig.tar.gz"
    suite = ("tests/test_1_1.py", "conftest.py", "lib/atf.py", "../../../outside")
    with tarfile.open(tarball, "w:gz") as archive:
        for name in ("src/main.c", *(f"testsuite/python/{name}" for name in suite)):
            archive.addfile(tarfile.TarInfo(f"slurm-24.11.5/{name}"), io.BytesIO())
    edition.unpack_suite(tarball, tmp_path / "out")
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {tarball.name, "out/META", "out/testsuite/python/tests/test_1_1.py"}
    assert (tmp_path / "out/META").read_text() == "Major: 24\n"


def test_fetched_edition_needs_neither_programs_nor_network(tmp_path, monkeypatch):
    (tmp_path / "test-suites-1/trixie").mkdir(parents=True)
    monkeypatch.setenv("ATF_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    assert edition.checkout("trixie") == tmp_path / "test-suites-1/trixie"
