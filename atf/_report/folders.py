"""The folder of a run, with one below it for each failed attempt."""

from __future__ import annotations

import errno
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from atf._errors import UsageError
from atf._report import renderings, storage
from atf._report.record import Attempt, Build, Case

#: Every evidence folder has this file, which tells it from a folder of the user's.
SUMMARY = "failure.txt"
RERUN = "rerun.sh"
PREVIOUS = "previous"
#: Characters in all of a run's folders. Later failures keep only the two files above.
MOST_IN_RUN = 1 << 30
_LONGEST_NAME = 150


class RunFolder:
    def __init__(self, path: Path) -> None:
        """Make it, or raise ``OSError``. An earlier run's files move to ``previous``."""
        self.path = path
        self._room = MOST_IN_RUN
        path.mkdir(parents=True, exist_ok=True)
        if file := storage.stranger_in(path):
            raise FileExistsError(errno.EEXIST, f"its {file.name} is not from an earlier run")
        _set_aside(path)
        for file in renderings.files_in(path):  # It would be taken for this run's.
            file.unlink()

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def new_folder(self, test: str) -> str:
        """Make a folder that no other attempt has, and return its name."""
        stem = re.sub(r"[^\w.-]+", "_", test, flags=re.ASCII).strip("._-")[:_LONGEST_NAME] or "test"
        for number in count(1):
            name = stem if number == 1 else f"{stem}-{number}"
            with suppress(FileExistsError):
                (self.path / name).mkdir()
                break
        return name

    def save(self, folder: str, files: Mapping[str, str]) -> None:
        """The names may come from another machine, so only their last part counts."""
        (self.path / folder).mkdir(exist_ok=True)
        for name, text in files.items():
            if name in (SUMMARY, RERUN) or not self.is_full:
                self._room -= len(text)
                path = self.path / folder / re.sub(r"[/\0]|^\.", "_", name)[:200]
                path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
                if name == RERUN:
                    path.chmod(0o755)


def summary_of(build: Build, case: Case, attempt: Attempt, rerun: str) -> str:
    """The text of ``failure.txt``."""
    lines = [case.id, f"Outcome: {attempt.outcome}", *([attempt.reason] if attempt.reason else [])]
    if build.version:
        lines.append(f"Slurm:   {build.version} ({build.origin})")
        if attempt.slurm and attempt.slurm != [build.version]:
            lines.append(f"Ran on:  {', '.join(attempt.slurm)}")
        lines.append(f"Cluster: {build.cluster}, backend {build.backend}, warp {attempt.warp:g}")
    lines += [f"Ticket:  {ticket.id}" for ticket in case.tickets]
    lines.append(f"Rerun:   {rerun}")
    for failure in attempt.failures:
        lines += ["", f"--- In {failure.phase}; cause: {failure.cause} ---", failure.traceback]
    return "\n".join(lines) + "\n"


def _set_aside(directory: Path) -> None:
    """Keep the run that a folder holds as its ``previous``, in place of the one before."""
    if not (entries := _entries_of_run(directory)):
        return
    previous = directory / PREVIOUS
    if previous.is_symlink() or previous.is_file() or storage.stranger_in(previous):
        return  # That is the user's. The new run just replaces our record and report.
    for entry in _entries_of_run(previous):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    previous.mkdir(exist_ok=True)
    for entry in entries:
        with suppress(OSError):  # Something of the user's has that name.
            entry.rename(previous / entry.name)


def _entries_of_run(directory: Path) -> list[Path]:
    """Only what its record names: the folder may hold anything else."""
    try:
        run = storage.read(directory / storage.RECORD)
    except UsageError:
        return []
    names = {attempt.evidence for build in run.builds for _, attempt in build.attempts()}
    folders = [directory / name for name in names if name and len(Path(name).parts) == 1]
    folders = [path for path in folders if (path / SUMMARY).is_file() and not path.is_symlink()]
    files = (directory / storage.REPORT, directory / storage.RECORD)
    # A verdict's evidence is in a folder that no other run uses, and is never removed.
    return [*([] if run.verdict else folders), *filter(Path.is_file, files)]
