"""Run chosen modules of a checkout with ``atf run``."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from atf._errors import UsageError

# Unlike `-m atf`, this cannot find an atf.py in the current directory.
_ATF = "import sys; sys.path[:] = filter(None, sys.path); import atf.__main__"


def module_files(checkout: Path, modules: Iterable[str]) -> list[Path]:
    """The files of those ``modules`` that the checkout has, which is at least one."""
    tests = checkout / "testsuite/python/tests"
    if not tests.is_dir():
        raise UsageError(f"{checkout} is no Slurm checkout: it lacks testsuite/python/tests.")
    files = [tests / f"{module}.py" for module in sorted(set(modules))]
    if present := [file for file in files if file.is_file()]:
        return present
    raise UsageError(f"{tests} has none of the reference's modules.")


def run_modules(files: Sequence[Path], junit: Path, options: Sequence[str]) -> int:
    """Run these files and import no other, write the report, and return pytest's exit status."""
    # Without the first, one module that cannot be imported would stop them all.
    ours = ["--continue-on-collection-errors", f"--junitxml={junit}"]
    command = [sys.executable, "-c", _ATF, "run", *_selection(files), *options, *ours]
    # Ctrl-C reaches pytest too, which then needs time to take its clusters down.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with subprocess.Popen(command) as pytest:
            terminate = signal.signal(signal.SIGTERM, lambda *_: pytest.terminate())
            status = pytest.wait()
        signal.signal(signal.SIGTERM, terminate)
    finally:
        signal.signal(signal.SIGINT, previous)
    return status


def _selection(files: Sequence[Path]) -> list[str]:
    """The files' folder less all else, since pytest lists the folder anew for each named file."""
    folder = files[0].parent
    others = sorted(set(folder.iterdir()) - set(files))
    return [str(folder), *(f"--ignore={other}" for other in others)]
