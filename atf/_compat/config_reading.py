"""Reading Slurm's configuration, from the daemons or from the files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

from atf._compat import state
from atf._compat.commands import execute
from atf._compat.outcomes import flat
from atf._compat.records import coerced
from atf._errors import UsageError
from atf._formats.config import Statement
from atf._formats.output import coerce, parse_show_config

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NESTED = ("nodename", "partitionname", "nodeset", "downnodes", "switchname", "name")
_CLIENTS = {
    **dict.fromkeys(("slurm", "controller", "scontrol"), "scontrol"),
    **dict.fromkeys(("slurmdbd", "dbd", "sacctmgr"), "sacctmgr"),
}


class ConfigOptions(TypedDict, total=False):
    """The keywords of ``get_config``."""

    live: bool
    source: str
    quiet: bool
    delimiter: str


@flat
def get_config(
    live: bool = True, source: str = "slurm", quiet: bool = True, delimiter: str = "="
) -> dict[str, Any]:
    """What the daemon reports, as text, or without ``live`` what ``<source>.conf`` says.

    From a file, numbers are numbers, and records such as ``NodeName`` are dicts of dicts.
    """
    if not live:
        return _from_file(source)
    if source not in _CLIENTS:
        raise UsageError(f"Only slurm and slurmdbd can be read live. For {source}, use live=False.")
    shown = execute([_CLIENTS[source], "show", "config"], fatal=True, quiet=quiet)
    return parse_show_config(shown.stdout)


def get_config_parameter(
    name: str, default: Any = None, **get_config_kwargs: Unpack[ConfigOptions]
) -> Any:
    """One parameter, in any case, as lower-cased text. ``default`` if it is absent."""
    values = {key.lower(): value for key, value in get_config(**get_config_kwargs).items()}
    return str(values[name.lower()]).lower() if name.lower() in values else default


def config_parameter_includes(
    name: str, value: object, **get_config_kwargs: Unpack[ConfigOptions]
) -> bool:
    """Whether ``value`` is one whole item of the parameter's comma list, in any case."""
    return str(value).lower() in items_of(get_config_parameter(name, **get_config_kwargs))


def file_of(source: str) -> str:
    """The name of a source's file."""
    return "slurmdbd.conf" if source == "dbd" else f"{source}.conf"


def statements(name: str, source: str) -> list[Statement]:
    """The file's lines that start with ``name``."""
    everything = state.engine().config.read(file_of(source)).statements()
    return [statement for statement in everything if statement.key.lower() == name.lower()]


def written_value(name: str, source: str) -> str | None:
    """The text after ``name`` on the last of its lines."""
    found = statements(name, source)
    return _rest_of(found[-1]) if found else None


def items_of(text: str | None) -> list[str]:
    """The lower-cased items of a comma list."""
    return [item.strip() for item in (text or "").lower().split(",") if item.strip()]


def _rest_of(statement: Statement) -> str:
    return " ".join([statement.value, *map("=".join, statement.fields.items())])


def _from_file(source: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for statement in state.engine().config.read(file_of(source)).statements():
        key = spellings.setdefault(statement.key.lower(), statement.key)
        if key.lower() in _NESTED:
            values.setdefault(key, {})[statement.value] = coerced(statement.fields)
        else:
            values[key] = coerce(_rest_of(statement))
    return values
