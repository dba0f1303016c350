"""Changing Slurm's configuration until the module ends."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from atf._cluster.read.settings import REEXECUTES, is_read_once
from atf._compat import daemons, state
from atf._compat.config_reading import file_of, items_of, written_value
from atf._compat.outcomes import flat, unexpected
from atf._errors import SlurmError, UsageError
from atf._formats.config import ConfigFile

_RESTART_ALL = ("accountingstoragetype", "rebootprogram")
_RESTART_CONTROLLER = ("authtype", "controlmach", "plugindir", "statesavelocation", "slurmdport")
_MOVES_CONTROLLER = ("slurmctldhost", "slurmctldport", "slurmctldaddr")


@flat
def set_config_parameter(
    parameter_name: str,
    parameter_value: object,
    source: str = "slurm",
    restart: bool = False,
    delimiter: str = "=",
) -> None:
    """Replace every line for a parameter, and make a running cluster use it.

    ``None`` leaves no line, a dict of dicts gives one record each, and anything else is written
    as it is, line ends included.
    """
    with applying(parameter_name, source, restart_controller=restart) as config:
        assign(config, parameter_name, parameter_value, delimiter)


@flat
def add_config_parameter_value(name: str, value: object, source: str = "slurm") -> None:
    """Put an item in a comma list, unless it is there."""
    if not set(items_of(written_value(name, source))).issuperset(items_of(str(value))):
        with applying(name, source) as config:
            config.add(name, str(value))


@flat
def remove_config_parameter_value(name: str, value: object, source: str = "slurm") -> None:
    """Take an item out of a comma list, if it is there. An emptied parameter is unset."""
    if str(value).lower() in items_of(written_value(name, source)):
        with applying(name, source) as config:
            drop_item(config, name, value)


@flat
def backup_config_file(config: str = "slurm") -> None:
    """Remember ``<config>.conf`` for ``restore_config_file``."""
    state.current().backups.setdefault(config, state.engine().config.text(file_of(config)))


@flat
def restore_config_file(config: str = "slurm") -> None:
    """Put back what ``backup_config_file`` saw. No daemon is told."""
    backups = state.current().backups
    if config not in backups:
        raise UsageError(f"There is no backup of {file_of(config)}. Call backup_config_file().")
    write_file(file_of(config), backups.pop(config))


@contextmanager
def applying(
    name: str,
    source: str,
    *,
    restart_controller: bool = False,
    restart_all: bool = False,
    may_wait: bool = False,
) -> Iterator[ConfigFile]:
    """Edit a parameter, and then restart or reconfigure a running cluster.

    With ``may_wait``, a cluster that was up before the module began is left alone until
    ``require_slurm_running``, since a module's requirements make sense only all together.
    """
    current, key = state.current(), name.lower()
    # A controller at another address would not answer afterwards.
    is_up = key in _MOVES_CONTROLLER and daemons.is_slurmctld_running(quiet=True)
    with state.editing(file_of(source), f"Changing {name or file_of(source)}") as config:
        yield config
    if not name:
        write_file(file_of(source), current.engine.config.text(file_of(source)))
    if may_wait and not (current.engine.backend.elastic or current.cluster_required):
        current.unapplied = True
    elif not (is_up or daemons.is_slurmctld_running(quiet=True)):
        return
    elif is_up or restart_all or current.unapplied or source != "slurm" or key in _RESTART_ALL:
        daemons.cycle_cluster()
    elif restart_controller or key in _RESTART_CONTROLLER or _is_missed(key):
        daemons.restart_slurmctld()
    else:
        _reconfigure()


def assign(config: ConfigFile, name: str, value: object, delimiter: str) -> None:
    """Replace the parameter's lines with new ones at the end of the file."""
    if not name:  # Tests pass no name just to have the file created.
        return
    config.unset(name)
    if isinstance(value, Mapping):
        for record, fields in value.items():
            if not isinstance(fields, Mapping):
                raise UsageError(f"{name} takes a dict of dicts, but {record!r} has {fields!r}.")
            pairs = "".join(f" {key}={text}" for key, text in fields.items())
            config.append_text(f"{name}{delimiter}{record}{pairs}\n")
    elif value is not None:
        config.append_text(f"{name}{delimiter}{value}\n")


def drop_item(config: ConfigFile, name: str, item: object) -> None:
    """Remove just this item. ``ConfigFile.remove`` would also take ``item=value``."""
    items = [each.strip() for each in config.get(name, "").split(",")]
    config.set(name, ",".join(each for each in items if each.lower() != str(item).lower()) or None)


def write_file(filename: str, content: str) -> None:
    """Create or replace a file in the config directory. No daemon is told."""
    with state.changing(f"Writing {filename}") as engine:
        if engine.config.text(filename) != content and not engine.backend.elastic:
            state.current().unapplied = True
        engine.editor.replace(filename, content.encode(errors="surrogateescape"), apply=False)


def _is_missed(key: str) -> bool:
    """From 23.11 a reconfigure reads everything, and tests count on there being no restart."""
    version = state.engine().version
    return version < REEXECUTES and is_read_once(key, version)


def _reconfigure() -> None:
    try:
        state.engine().daemons.reconfigure()
    except SlurmError as error:  # The test's next change may be what completes this one.
        unexpected(error, fatal=False)
