"""The pytest runs behind one verdict, and the record that they add up to."""

from __future__ import annotations

import argparse
import re
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from time import monotonic

from atf._cli.artifacts import Artifacts, announce, command_line
from atf._cli.builds import Choice
from atf._cli.children import Children
from atf._errors import UsageError
from atf._report import storage, validity
from atf._report.record import Build, Run
from atf._report.selection import Selection

#: Progress only: the verdict does the summing up.
_QUIET = ("-q", "--no-summary")
_PYTEST_USAGE = 4
_INTERRUPTED = (2, -signal.SIGINT, -signal.SIGTERM)
_LONGEST_NAME = 60


class Series:
    """Tests builds, each as often as it is told, and has ``judge`` give the record a verdict."""

    def __init__(
        self,
        command: str,
        options: argparse.Namespace,
        choices: Sequence[Choice],
        judge: Callable[[Run], Run],
        roles: Sequence[str] = (),
    ) -> None:
        self._command = command
        self._options = options
        self._judge = judge
        self._children = Children()
        self._rounds: Counter[int] = Counter()
        self._artifacts = Artifacts(options.atf_artifacts, options.junitxml)
        self._choices = choices
        #: Where this command's evidence is, under the artifacts.
        self.folder = ""
        #: What the first pytest to say so was asked to run.
        self.selection = Selection()
        names = [choice.name for choice in choices]
        names = [f"{role} build {name}" for role, name in zip(roles, names, strict=False)] or names
        self.run = Run(
            [Build(name) for name in names],
            command=command_line(options),
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            interrupted=True,
        )

    @property
    def cancelled_by(self) -> int | None:
        return self._children.cancelled_by

    @contextmanager
    def running(self) -> Iterator[None]:
        """However the block ends, ``run`` then has its verdict, and its files are written."""
        with self._children.supervising():
            began = monotonic()
            self.folder = self._artifacts.begin(self._command)
            # If this process is killed outright, no earlier verdict may be taken for its own.
            self._artifacts.publish(self._judge(self.run))
            try:
                yield
            finally:
                self.run.interrupted = self.cancelled_by is not None
                self.run.duration = round(monotonic() - began, 3)
                self.run = self._judge(self.run)
                self._artifacts.publish(self.run)
                self._artifacts.keep(self.run, self.folder)

    def test(self, index: int, *options: str, only: Sequence[str] = ()) -> Build:
        """Run pytest once more on a build, unless cancelled. Returns all that is known of it."""
        earlier = self.run.builds[index]
        if self.cancelled_by:
            return earlier
        self._rounds[index] += 1
        turn = self._rounds[index]
        name = re.sub(r"[^\w.]+", "-", earlier.name, flags=re.ASCII)[-_LONGEST_NAME:].strip("-.")
        folder = f"{self.folder}/{index + 1}-{name}/attempt-{turn}"
        again = f", attempt {turn}" if turn > 1 else ""
        print(f"atf {self._command}: {earlier.name}{again}", file=sys.stderr, flush=True)

        build = self._attempt(self._choices[index], options, folder, only)
        build.name = earlier.name
        self.run.builds[index] = validity.joined(earlier, build) if turn > 1 else build
        # pytest also calls it wrong usage when the module of a named test cannot be imported.
        if build.exit_status == _PYTEST_USAGE and not build.uncollected and turn == 1:
            raise UsageError(f"pytest refused to test {build.name}, for the reason above.")
        return self.run.builds[index]

    def announce(self, advice: Mapping[str, str]) -> int:
        """Print the verdict, and the ``advice`` for its tone. Returns the exit status."""
        directory, style = self._artifacts.directory, self._options.format
        return announce(self.run, directory, self.folder, style, advice)

    def _attempt(
        self, choice: Choice, options: Sequence[str], folder: str, only: Sequence[str]
    ) -> Build:
        directory = (self._artifacts.directory / folder).absolute()
        directory.mkdir(parents=True)
        selection_file = directory / "selection.json"
        storage.replace_file(selection_file, storage.dumps(Selection(list(only))))
        own = [f"--atf-artifacts={directory}", f"--atf-selection={selection_file}", *choice.options]
        status = self._children.run([*_QUIET, *options, *own, *self._options.pytest_arguments])

        build = self._read_build(directory, status)
        build.move_evidence_under(folder)
        selection = Selection.read(selection_file)
        build.deselected = selection.deselected
        if not self.selection.root:
            self.selection = selection
        return build

    def _read_build(self, directory: Path, status: int) -> Build:
        """The child's record. It is finished only if the exit status and the record both say so."""
        try:
            run = storage.read(directory)
            (build,) = run.builds
        except UsageError:
            run, build = Run([], interrupted=True), Build("")
        if run.interrupted and status in _INTERRUPTED:  # The signal went to the child alone.
            self._children.cancelled_by = self.cancelled_by or signal.SIGINT
        if not self.cancelled_by:
            if status < 0:
                build.problems.append(f"pytest was killed by signal {-status}.")
            elif run.interrupted and not build.problems:
                build.problems.append(f"pytest ended early, with status {status}.")
            elif status != build.exit_status and not build.problems:
                build.problems.append(f"pytest failed after its last test, with status {status}.")
        build.exit_status = status if status >= 0 else None
        return build
