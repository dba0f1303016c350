"""Environment modules, by way of Lmod."""

from __future__ import annotations

import os
import shlex

from atf._compat import state
from atf._compat.outcomes import flat
from atf._compat.utilities import is_tool
from atf._errors import Unavailable, UsageError

#: Prints the environment before and after Lmod's shell code, with an empty entry between them.
#: Some errors show only in the status of that code.
_APPLY = 'env -0; code=$("$0" sh "$@") && eval "$code" >&2 && printf "\\0" && env -0'


@flat
def require_lmod() -> None:
    """Skip unless ``lmod`` is on ``PATH``, or where ``LMOD_CMD`` says."""
    _lmod()


@flat
def module_load(*modules: str) -> None:
    """Load modules until the test module ends, for this process and for every command."""
    _apply("load", *modules)


@flat
def module_unload(*modules: str) -> None:
    """Unload modules."""
    _apply("unload", *modules)


@flat
def module_purge() -> None:
    """Unload all modules."""
    _apply("purge")


def _lmod() -> str:
    # Lmod's own shell set-up defines this variable, and leaves PATH alone.
    for program in filter(None, ("lmod", os.environ.get("LMOD_CMD"))):
        if is_tool(program):
            return program
    raise Unavailable("Needs lmod, which is neither on PATH nor named by LMOD_CMD.")


def _apply(*arguments: str) -> None:
    command = ["bash", "-c", _APPLY, _lmod(), *arguments]
    # Not through ``execute``, which would log the whole environment with any secret in it.
    current = state.current()
    result = current.engine.session.run(command, env=current.module_variables())
    if not result.ok:
        raise UsageError(f"`module {shlex.join(arguments)}` failed:\n{result.stderr.strip()}")
    before, after = map(_variables, os.fsdecode(result.stdout_bytes).split("\0\0"))
    for name in before.keys() - after.keys():
        os.environ.pop(name, None)
    changed = dict(after.items() - before.items())
    os.environ.update(changed)
    current.properties["lmod-touched-vars"].update(changed)


def _variables(listing: str) -> dict[str, str]:
    return {
        name: value
        for name, _, value in (each.partition("=") for each in listing.split("\0"))
        if name
    }
