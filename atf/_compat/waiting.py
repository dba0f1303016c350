"""Generic waits. They return whether the wait succeeded, unless ``fatal`` fails the test."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, TypeVar

from atf._compat import state, workdir
from atf._compat.commands import ResultDict, execute, run_command
from atf._compat.outcomes import flat, unexpected
from atf._errors import WaitError
from atf._hosts.base import StrPath
from atf._hosts.local import LocalHost
from atf._wait import describe_function, polls, wait_until

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from atf._clock import Clock

T = TypeVar("T")

default_polling_timeout = 45
#: The seconds between two rounds of slurmctld's housekeeping.
PERIODIC_TIMEOUT = 30

# Tests read a file as soon as it exists. They were written against a poll once a second,
# which gave its writer time to finish.
_MOST_SETTLING = 1.0
_SETTLED_AFTER = 0.25

_shortener = reprlib.Repr()
_shortener.maxstring = _shortener.maxother = 400


class WaitOptions(TypedDict, total=False):
    """The keywords of ``repeat_until``, which other waits pass on to it."""

    timeout: float
    poll_interval: float | None
    xfail: bool
    fatal: bool


def reached(
    probe: Callable[[], T],
    done: Callable[[T], object] = bool,
    *,
    wanted: str,
    describe: Callable[[T], str] = _shortener.repr,
    hopeless: Callable[[T], str | None] | None = None,
    context: Callable[[], str] | None = None,
    steady: bool = False,
    timeout: float | None = default_polling_timeout,
    poll_interval: float | None = None,
    xfail: bool = False,
    fatal: bool = False,
    quiet: bool = False,
) -> bool:
    """``wait_until``, judged as ``fatal`` and ``xfail`` say.

    ``poll_interval`` counts only with ``steady``. Otherwise the pauses adapt.
    """
    try:
        wait_until(
            _clock(),
            probe,
            done,
            wanted=wanted,
            timeout=math.inf if timeout is None else timeout,
            interval=poll_interval if steady else None,
            describe=describe,
            hopeless=hopeless,
            context=None if xfail else context,
        )
    except WaitError as error:
        unexpected(error, fatal=fatal and not xfail, quiet=quiet or xfail)
        return False
    if xfail:
        unexpected(WaitError(f"Did not expect {wanted}."), fatal=fatal, quiet=quiet)
    return True


def timer(
    timeout: float = default_polling_timeout,
    poll_interval: float | None = None,
    fatal: bool = False,
    xfail: bool = False,
    quiet: bool = False,
) -> Iterator[int]:
    """Yield the whole seconds that remain, for ``for _ in timer(): ... break``.

    The loop runs at least once. On expiry it ends with a warning, silently with ``xfail``,
    or fails the test if ``fatal``.
    """
    clock = _clock()
    start = clock.now()
    for elapsed in polls(clock, timeout, poll_interval):
        yield max(round(timeout - elapsed), 0)
        if clock.now() - start >= timeout:
            break
    if not xfail:
        expiry = WaitError(f"The loop over timer() was still running after {timeout:g} s.")
        unexpected(expiry, fatal=fatal, quiet=quiet)


def repeat_until(
    callable: Callable[[], T],
    condition: Callable[[T], object],
    timeout: float = default_polling_timeout,
    poll_interval: float | None = None,
    xfail: bool = False,
    fatal: bool = False,
) -> bool:
    """Whether ``condition(callable())`` comes true in time.

    ``fatal`` fails the test if it does not, or with ``xfail`` if it does.
    """
    options = WaitOptions(timeout=timeout, poll_interval=poll_interval, xfail=xfail, fatal=fatal)
    return reached(callable, condition, wanted=describe_function(condition), steady=True, **options)


def repeat_command_until(
    command: str,
    condition: Callable[[ResultDict], object],
    quiet: bool = True,
    **repeat_until_kwargs: Unpack[WaitOptions],
) -> bool:
    """``repeat_until`` for the result of ``run_command(command)``."""
    return reached(
        lambda: run_command(command, quiet=quiet),
        condition,
        wanted=f"`{command}` to meet {describe_function(condition)}",
        describe=lambda result: (
            f"exit {result['exit_code']}, {_shortener.repr(result['stdout'] + result['stderr'])}"
        ),
        steady=True,
        **repeat_until_kwargs,
    )


@flat
def wait_for_file(file_name: StrPath, **repeat_until_kwargs: Unpack[WaitOptions]) -> bool:
    """Whether a regular file comes to exist. Its writer then gets up to a second to fill it."""
    path = workdir.locate(file_name)
    filled_already = bool(_size(path))
    found = _appears(path, repeat_until_kwargs)
    if found and not filled_already:
        _let_settle(path)
    return found


@flat
def assert_file_contents(
    file_name: StrPath,
    expected: str,
    contains: bool = False,
    strip: bool = True,
    message: str | None = None,
    timeout: float = default_polling_timeout,
    poll_interval: float | None = None,
    quiet: bool = False,
) -> None:
    """Wait for a file, and then for its text to equal ``expected``, or to contain it."""
    path = workdir.locate(file_name)
    _appears(path, {"timeout": timeout, "poll_interval": poll_interval, "fatal": True})
    text = ""
    for _ in polls(_clock(), timeout):
        text = execute(["cat", "--", str(path)], quiet=quiet).stdout
        text = text.strip() if strip else text
        if expected in text if contains else expected == text:
            return
    verb = "contain" if contains else "be"
    raise AssertionError(message or f"{file_name} should {verb} {expected!r}, but is {text!r}.")


@flat
def _clock() -> Clock:
    return state.engine().clock


def _appears(path: Path, options: WaitOptions) -> bool:
    return reached(
        lambda: _size(path) is not None,
        wanted=f"the file {path}",
        describe=lambda _: "there is none",
        **options,
    )


def _size(path: Path) -> int | None:
    """The size of a regular file, or ``None`` if there is none."""
    host = state.engine().backend.login
    if isinstance(host, LocalHost):
        try:
            return path.stat().st_size if path.is_file() else None
        except OSError:
            pass
    info = host.stat(path)
    return None if info is None or info.is_dir else info.size


def _let_settle(path: Path) -> None:
    last, changed_at = None, 0.0
    for elapsed in polls(_clock(), _MOST_SETTLING):
        if (size := _size(path)) != last:
            last, changed_at = size, elapsed
        elif size and elapsed - changed_at >= _SETTLED_AFTER:
            return
