"""The built package, away from the checkout, runs the examples of the README and the tutorial."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def first_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_wheel_is_whole_and_runs_the_examples(pytester, monkeypatch):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", pytester.path]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = pytester.path.glob("*.whl")
    site = pytester.mkdir("site")
    zipfile.ZipFile(wheel).extractall(site)

    def files(top):
        paths = (top / "atf").rglob("*.*")
        return {path.relative_to(top) for path in paths if "__pycache__" not in path.parts}

    assert files(site) == files(ROOT)
    assert (site / "atf/py.typed").exists()

    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    pytester.makepyfile(
        test_readme=first_example("README.md"),
        test_tutorial=first_example("docs/tutorial.md"),
        test_origin=f"import atf\ndef test_it(): assert atf.__file__.startswith({str(site)!r})",
    )
    pytester.runpytest_subprocess("--atf-slurm=24.11").assert_outcomes(passed=3)
