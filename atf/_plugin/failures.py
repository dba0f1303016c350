"""From an exception and pytest's report of it to the facts that a run record keeps."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import pytest

from atf._errors import AtfError, DaemonError, EnvironmentFailure
from atf._plugin.notes import Report, notes_of
from atf._report.record import Cause, Failure, Phase

_LONGEST_MESSAGE = 4000
_LONGEST_TRACEBACK = 20000
_LIBRARY = os.path.dirname(os.__file__)


def describe(
    report: Report, error: BaseException | None, module: Path, redact: Callable[[str], str]
) -> Failure:
    """``error`` is ``None`` if there was none to see, as when the test's process died."""
    traceback = report.longrepr if isinstance(report.longrepr, str) else report.longreprtext
    failure = Failure(phase_of(report), "environment", message=traceback)
    if error is not None:
        if isinstance(error, pytest.Collector.CollectError) and error.__cause__:
            error = error.__cause__
        failure = identify(error, failure.phase)
        with suppress(Exception):  # The source may be gone, or never have been a file.
            failure.assertion, failure.location = _statement(error, module)
    failure.message = _shortened(redact(failure.message), _LONGEST_MESSAGE)
    failure.assertion = _shortened(redact(failure.assertion), _LONGEST_MESSAGE)
    failure.traceback = _shortened(redact(traceback), _LONGEST_TRACEBACK)
    failure.location = printable(failure.location)
    failure.expected = report.skipped
    failure.named = notes_of(report).get("is_named", False)
    return failure


def identify(error: BaseException, phase: Phase) -> Failure:
    """All that a failure is judged by. A flat function's is that of the error behind it."""
    members = list(map(_behind, getattr(error, "exceptions", [error])))
    crashes = [each for each in members if isinstance(each, DaemonError) and each.is_crash]
    core = crashes[0] if crashes else _behind(error)
    # A crash is the cause of whatever else went wrong, but must not hide a failed clean-up.
    cause = "test" if crashes and phase != "teardown" else _cause(error)
    kinds = (kind for each in (core, *([] if crashes else members)) for kind in type(each).__mro__)
    name, *bases = dict.fromkeys(kind.__name__ for kind in kinds if kind is not object)
    return Failure(phase, cause, name, _message(error), bases=bases, is_crash=bool(crashes))


def censor(report: Report, redact: Callable[[str], str]) -> None:
    """Redact pytest's own traceback, which goes to the terminal and into JUnit XML."""

    def clean(text: object) -> str:
        return printable(redact(str(text)))

    links = getattr(report.longrepr, "chain", [])
    if native := not links and getattr(report.longrepr, "reprtraceback", None):  # --tb=native
        links = [(native, getattr(report.longrepr, "reprcrash", None), None)]
    for traceback, crash, _ in links:
        if crash:
            crash.message = clean(crash.message)
        for entry in traceback.reprentries:
            for part in filter(None, (entry, getattr(entry, "reprlocals", None))):
                if part.lines and part.lines[-1].endswith("\n"):  # Python's own style.
                    part.lines = clean("".join(part.lines)).splitlines(keepends=True)
                elif part.lines:
                    part.lines = clean("\n".join(part.lines)).split("\n")
            if arguments := getattr(entry, "reprfuncargs", None):
                arguments.args = [(name, clean(value)) for name, value in arguments.args]
    # Other kinds, such as that of a failed import, are only text.
    if (text := report.longreprtext) != (printable(text) if links else clean(text)):
        report.longrepr = clean(text)


def phase_of(report: Report) -> Phase:
    """xdist does not know in which phase a worker died."""
    phases: tuple[Phase, ...] = ("collect", "setup", "teardown")
    return next((phase for phase in phases if phase == report.when), "call")


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """An exception and those that led to it, even where that is hidden, as flat functions do."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def printable(text: str) -> str:
    """Lone surrogates, which stand for bytes that were not UTF-8, would crash an xdist worker."""
    return text.encode(errors="backslashreplace").decode()


def _behind(error: BaseException) -> BaseException:
    origin = error.__context__
    is_translated = type(error) is pytest.fail.Exception and error.__suppress_context__
    return origin if is_translated and isinstance(origin, AtfError) else error


def _cause(error: BaseException) -> Cause:
    # Of a teardown's several errors, or behind a flat function's failure.
    members = [each for member in getattr(error, "exceptions", [error]) for each in chain(member)]
    if any(isinstance(e, pytest.fail.Exception) and "pytest-timeout" in str(e) for e in members):
        return "timeout"
    direct = members[:1] if isinstance(error, AssertionError) else members
    return "environment" if any(isinstance(e, EnvironmentFailure) for e in direct) else "test"


def _message(error: BaseException) -> str:
    try:
        members = "".join(f"\n{type(e).__name__}: {e}" for e in getattr(error, "exceptions", ()))
        return f"{error}{members}"
    except Exception:
        return "(its __str__ failed)"


def _statement(error: BaseException, module: Path) -> tuple[str, str]:
    """The innermost statement in the test's module, or else in any code of the user's."""
    entries = pytest.ExceptionInfo.from_exception(error).traceback
    ours = str(Path(__file__).parents[1])
    users = [
        entry
        for entry in entries
        if os.path.isabs(entry.path) and not str(entry.path).startswith((ours, _LIBRARY))
        if "/site-packages/" not in str(entry.path)
    ]
    if not (isinstance(error, AssertionError) and users and users[-1] is entries[-1]):
        users = [entry for entry in users if entry.path == module] or users
    entry = users[-1]
    return dedent(str(entry.statement)).strip(), f"{Path(entry.path).name}:{entry.lineno + 1}"


def _shortened(text: str, most: int) -> str:
    text = printable(text)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most} characters left out]\n{text[-most // 2 :]}"
