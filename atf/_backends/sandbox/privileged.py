"""Calling our own functions as the root of a running sandbox."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from atf._errors import AtfError, EnvironmentFailure
from atf._hosts.base import Host

T = TypeVar("T")

_MAIN = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import serve; serve()"


def as_root(host: Host, function: Callable[[], T]) -> T:
    """Call a picklable function in a new process. Its ``AtfError`` is raised here."""
    command = [sys.executable, "-IB", "-c", _MAIN, str(Path(__file__).parents[3])]
    result = host.run(command, user="root", cwd="/", input=pickle.dumps(function))
    if not result.ok:
        raise EnvironmentFailure(f"Cannot change the sandbox. {result}")
    outcome: T | AtfError = pickle.loads(result.stdout_bytes)
    if isinstance(outcome, AtfError):
        raise outcome
    return outcome


def serve() -> None:
    """The new process's side."""
    try:
        outcome = pickle.load(sys.stdin.buffer)()
    except AtfError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)
