"""The folder that a verdict is written to. Only a verdict's own files are ever replaced."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from io import TextIOWrapper
from pathlib import Path

from atf._errors import UsageError
from atf._report import html, renderings, storage
from atf._report.record import Run, Verdict
from atf._report.redaction import redact

#: By the tone of the verdict.
STATUS = {"good": 0, "bad": 1, "doubtful": 3}


class Artifacts:
    """The latest verdict is at the top. Each command keeps its evidence in a new subfolder."""

    def __init__(self, directory: Path, junit_file: Path | None) -> None:
        self.directory = directory
        self._junit_file = junit_file

    def begin(self, command: str) -> str:
        """Make this command's subfolder, which no earlier run can have left anything in."""
        with self._explaining():
            self._refuse_strangers()
            self.directory.mkdir(parents=True, exist_ok=True)
            names = (path.name for path in self.directory.iterdir())
            taken = (re.fullmatch(rf"{command}-([0-9]{{1,9}})", name) for name in names)
            number = max((int(match[1]) for match in taken if match), default=0)
            while True:
                number += 1
                try:
                    (self.directory / f"{command}-{number}").mkdir()
                except FileExistsError:  # Another command began meanwhile.
                    continue
                return f"{command}-{number}"

    def publish(self, run: Run) -> None:
        with self._explaining():
            for name, render in renderings.FILES.values():
                storage.replace_file(self.directory / name, render(run))
            html.write(run, self.directory)
            if self._junit_file:
                self._junit_file.parent.mkdir(parents=True, exist_ok=True)
                self._junit_file.write_text(renderings.junit(run), encoding="utf-8")

    def stamp(self) -> int | None:
        """When the verdict was written, if there is one."""
        try:
            return (self.directory / renderings.FILES["json"][0]).stat().st_mtime_ns
        except OSError:
            return None

    def withdraw(self, reason: str, inputs: Sequence[Path]) -> None:
        """Make an earlier verdict inconclusive. Its record stays in its subfolder.

        A record that is one of the command's ``inputs`` is left as it is.
        """
        run = Run([], verdict=Verdict("inconclusive", "doubtful", [redact(reason)]))
        record = self.directory / storage.RECORD
        spared = {path.resolve() for path in inputs} & {
            self.directory.resolve(),
            record.resolve(),
        }
        with suppress(OSError):
            if self._junit_file and renderings.is_ours(self._junit_file):
                self._junit_file.write_text(renderings.junit(run), encoding="utf-8")
        with suppress(OSError):
            files = renderings.files_in(self.directory)
            for name, render in renderings.FILES.values():
                if self.directory / name in files:
                    storage.replace_file(self.directory / name, render(run))
            if files and not (spared or storage.stranger_in(self.directory)):
                html.write(run, self.directory)

    def keep(self, run: Run, folder: str) -> None:
        """Put a copy of the record, which may become a baseline, where no later run replaces it."""
        run = deepcopy(run)
        for build in run.builds:
            for _, attempt in build.attempts():
                attempt.evidence = attempt.evidence and attempt.evidence.removeprefix(f"{folder}/")
        with self._explaining():
            storage.write_record(run, self.directory / folder)

    def _refuse_strangers(self) -> None:
        own = {name: renderings.SIGNATURE for name, _ in renderings.FILES.values()}
        file = storage.stranger_in(self.directory, own | storage.SIGNATURES)
        if not file and (junit := self._junit_file):
            file = storage.stranger_in(junit.parent, {junit.name: "<testsuite"})
        if file:
            raise UsageError(
                f"{file} is not from an earlier run, and would be overwritten. "
                "Move it, or write the results elsewhere."
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"Cannot write {error.filename or self.directory}: {error.strerror}. "
                "Give another place with --atf-artifacts or --junitxml."
            ) from None


def command_line(options: argparse.Namespace) -> str:
    return redact(shlex.join(["atf", *options.words]))


def announce(run: Run, directory: Path, folder: str, style: str, advice: Mapping[str, str]) -> int:
    """Print the verdict, and the ``advice`` for its tone. Returns the exit status."""
    assert run.verdict
    if style == "text":
        step = advice.get(run.verdict.tone, "The report is {report}.")
        if run.interrupted:
            step = "Start it again for a verdict. The report is {report}."
        record = directory / folder / storage.RECORD
        step = step.format(record=record, report=directory / storage.REPORT)
        _show(f"\n{renderings.text(run, directory)}{step}\n", encoding=None)
    else:
        _show(renderings.FILES[style][1](run), encoding="utf-8")
    return STATUS[run.verdict.tone]


def _show(text: str, encoding: str | None) -> None:
    """Neither the locale nor a reader that has left, such as ``head``, may cost the verdict."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:  # Python would try again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
