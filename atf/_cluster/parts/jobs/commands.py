"""From a test's arguments to the command lines and scripts of sbatch, srun and salloc."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from textwrap import dedent

from atf._cluster.read.node import Node
from atf._errors import UsageError
from atf._formats import hostlist
from atf._hosts.base import Command, argv, command_line

#: What a keyword may stand for. ``True`` is a bare flag, and ``False`` and ``None`` are left out.
OptionValue = str | int | float | PathLike[str] | Node | Sequence[str | int | Node] | None

#: A longer list of tasks or nodes is folded, to fit in one argument.
_LONGEST_LIST = 4096

# The options that can carry a label, least intrusive first, and the ways to spell each.
_CARRIERS = {
    "--job-name": re.compile(r"-[A-Za-z]*J|--job-"),
    "--comment": re.compile(r"--comm"),
    "--wckey": re.compile(r"--wc"),
}


def arguments(
    options: str | Sequence[str],
    keywords: Mapping[str, OptionValue],
    components: Iterable[Mapping[str, OptionValue]] = (),
) -> list[str]:
    """The options as given, then the keywords, then a heterogeneous job's components."""
    try:
        words = shlex.split(options) if isinstance(options, str) else list(map(str, options))
    except ValueError as error:
        raise UsageError(f"Cannot split the options {options!r}: {error}.") from None
    words += _long_options(keywords)
    for position, component in enumerate(components):
        words += [":"] if position else []
        words += _long_options(component)
    return words


def labelled(label: str, words: Sequence[str]) -> list[str]:
    """The options of srun or salloc, with the label in any field that the test leaves free."""
    for option, spelling in _CARRIERS.items():
        if not any(map(spelling.match, words)):
            return [f"{option}={label}", *words]
    return list(words)


def program(command: Command) -> list[str]:
    """What follows the options of srun or salloc."""
    _check(command)
    # Both take a lone colon for the start of another component, even among the arguments.
    return argv(command_line(command) if ":" in argv(command) else command)


def batch_script(command: Command) -> str:
    """A script that sbatch accepts: it refuses CRLF, and wants ``#!`` as the first two bytes."""
    _check(command)
    if not isinstance(command, str):
        return f"#!/bin/bash\nexec {command_line(command)}\n"
    text = command.removeprefix("\ufeff").replace("\r\n", "\n")
    if text.lstrip().startswith(("#!", "#SBATCH")) and text[0].isspace():
        text = dedent(text).lstrip()
    return text if text.startswith("#!") else f"#!/bin/bash\n{text}\n"


def is_whole_script(command: Command) -> bool:
    """Whether the test wrote the ``#!`` line itself."""
    return isinstance(command, str) and command.removeprefix("\ufeff").lstrip().startswith("#!")


def as_text(value: OptionValue, key: str = "") -> str:
    """A value as Slurm's commands take it, with commas between the items of a list."""
    if not isinstance(value, Iterable) or isinstance(value, str):
        return str(value)
    text = ",".join(items := list(map(str, value)))
    if len(text) > _LONGEST_LIST and key == "array" and all(map(str.isdecimal, items)):
        return hostlist.compress_numbers(map(int, items))
    if len(text) > _LONGEST_LIST and key in ("nodelist", "exclude", "nodes"):
        return hostlist.fold(hostlist.expand(text))
    return text


def as_fields(keywords: Mapping[str, OptionValue]) -> dict[str, str]:
    """Values as scontrol takes them: YES or NO for a ``bool``, and nothing for ``None``."""
    return {
        key: ("NO", "YES")[value]
        if isinstance(value, bool)
        else ""
        if value is None
        else as_text(value, key)
        for key, value in keywords.items()
    }


def _long_options(keywords: Mapping[str, OptionValue]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={as_text(value, name)}")
        for name, value in keywords.items()
        if value is not None and value is not False
    ]


def _check(command: object) -> None:
    if not isinstance(command, Sequence) or not all(
        isinstance(w, str | PathLike | int) for w in command
    ):
        raise UsageError(
            f"A job's command is text or a list of strings, not {command!r}. "
            "To submit a script file, pass its text."
        )
    if not "".join(map(str, command)).strip():
        raise UsageError("A job needs a command, but this one is empty.")
    if "\0" in "".join(map(str, command)):
        raise UsageError("A job's command cannot hold a NUL character.")
