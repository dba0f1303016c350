"""The manual is short, its links lead somewhere, and its examples run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from atf._runtimes import cache_dir

CACHE = cache_dir()
ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").rglob("*.md"))
MOST_WORDS = 12_000
#: Dask keeps time by itself.
REAL_TIME = {"clients.md"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def is_script(example):
    return re.match(r"# (?!test_)\w+\.py\n", example)


def test_there_are_few_words_outside_the_reference():
    pages = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *PAGES]
    words = {p: len(p.read_text().split()) for p in pages if p.parent.name != "reference"}
    assert sum(words.values()) <= MOST_WORDS, words


def test_the_links_of_the_pages_that_mkdocs_does_not_build():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page} links to {path}"
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page} links to {path}#{anchor}"


def test_every_test_in_the_manual_passes(pytester, monkeypatch):
    monkeypatch.setenv("ATF_CACHE_DIR", str(CACHE))  # pytester has moved HOME.
    count = 0
    for page in PAGES:
        tests = [example for example in examples(page) if "def test_" in example]
        head = "import pytest\n" + "import atf\n" * any("atf." in example for example in tests)
        head += "pytestmark = pytest.mark.realtime\n" if page.name in REAL_TIME else ""
        name = re.sub(r"\W", "_", f"test_{page.parent.name}_{page.stem}")
        # A flat module's set-up would hold for the page's other examples too.
        groups = [[each] for each in tests] if "autouse" in "".join(tests) else [tests]
        for number, group in enumerate(filter(None, groups)):
            (pytester.path / f"{name}_{number}.py").write_text("\n".join([head, *group]))
        count += "".join(tests).count("def test_")
    result = pytester.runpytest_subprocess("--atf-slurm=24.11", "--atf-warp=10", "-n2", "-rfEs")
    assert count > 15
    result.assert_outcomes(passed=count)


@pytest.mark.parametrize(
    "script",
    [pytest.param(each, id=p.stem) for p in PAGES for each in examples(p) if is_script(each)],
)
def test_a_script_in_the_manual_runs(script, tmp_path):
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, timeout=120, check=True)
