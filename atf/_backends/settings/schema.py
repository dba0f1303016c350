"""The keys of atf.yaml, and what each may hold."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from atf._backends.base import Consent
from atf._backends.settings import document
from atf._backends.settings.document import Value
from atf._backends.settings.model import Attached, Control, HostOverrides, Owned, SshOptions
from atf._errors import UsageError
from atf._formats import hostlist
from atf._runtimes import spec

FORMAT = 1

_Readers = Mapping[str, Callable[[Value], Any]]
_CONSENTS = {level.key: level for level in Consent}
_PROGRAMS = ("slurmctld", "slurmd", "slurmdbd")
_PLACEHOLDERS = re.compile(r"\{(node|hostname|address)\}")


def load(file: Path) -> dict[str, Attached | Owned]:
    """Every cluster in the file. A mistake in any of them is a ``UsageError``."""
    fields = document.read_versioned(file, FORMAT, ("clusters",))
    entries = fields["clusters"].entries() if "clusters" in fields else []
    return {key.text(): _cluster(key, value) for key, value in entries}


def _cluster(key: Value, entry: Value) -> Attached | Owned:
    name = key.text()
    if name == "sandbox":
        raise key.error("The name sandbox is taken by the built-in cluster. Choose another.")
    keys = {key.text(): value for key, value in entry.entries()}
    if "backend" not in keys:
        entry.fields({**_REMOTE, **_CONTAINERS, **_OWNED})
        raise key.error(f"{entry.name} needs a `backend`: local, ssh or container.")
    backend = _backend(keys["backend"])
    if backend == "container" and not {"project", "containers"} & set(keys):
        _refuse_misplaced(entry, _OWNED, "without `project` or `containers`")
        values = _read(entry, _OWNED)
        del values["backend"]
        if values.pop("consent", Consent.DISPOSABLE) != Consent.DISPOSABLE:
            raise keys["consent"].error(
                "Containers that are made for the run are always disposable. "
                "To attach to existing ones, add `project` or `containers`."
            )
        return Owned(name, **values)
    readers = {"local": _LOCAL, "ssh": _REMOTE, "container": _CONTAINERS}[backend]
    attaching = "with `project` or `containers`"
    _refuse_misplaced(entry, readers, attaching if backend == "container" else f"to {backend}")
    settings = Attached(name, **_read(entry, readers))
    if backend == "ssh" and not settings.login:
        raise key.error(f"{entry.name} needs a `login`: [USER@]HOST[:PORT], or an ssh alias.")
    if backend != "container" and any(c.control == "container" for c in settings.daemons.values()):
        raise keys["daemons"].error("`control: container` needs `backend: container`.")
    return settings


def _refuse_misplaced(entry: Value, readers: _Readers, where: str) -> None:
    """Tell a key of another kind of cluster from a misspelled one, which is reported first."""
    others = {**_REMOTE, **_CONTAINERS, **_OWNED}.keys() - readers.keys()
    keys = [key for key, _ in entry.entries() if key.text() not in readers]
    for key in keys:
        if key.text() not in others:
            meant = document.nearest(key.text(), [*readers, "project", "containers"])
            raise key.error(
                f"Unknown key {key.text()[:80]!r} in {entry.name}.{meant} "
                f"The valid keys are {', '.join(readers)}."
            )
    if keys:
        raise keys[0].error(
            f"The key {keys[0].text()!r} does not apply {where}. "
            f"The valid keys of {entry.name} are {', '.join(readers)}."
        )


def _read(value: Value, readers: _Readers) -> dict[str, Any]:
    return {key: readers[key](field) for key, field in value.fields(readers).items()}


def _backend(value: Value) -> str:
    return value.choice(("local", "ssh", "container"))


def _word(value: Value) -> str:
    """A name that can be passed to a program without being taken for an option."""
    wanted = "a name without spaces or a leading hyphen"
    if not re.fullmatch(r"[^\s-]\S*", word := value.text(wanted).strip()):
        raise value.wrong(wanted)
    return word


def _names(value: Value) -> list[str]:
    if not value.items():
        raise value.error(f"{value.name} is an empty list. Fill it, or remove the key.")
    return [_word(item) for item in value.items()]


def _arguments(value: Value) -> list[str]:
    if value.is_list:
        return [item.text() for item in value.items()]
    try:
        return shlex.split(text := value.text("text, or a list of words"))
    except UsageError:
        raise
    except ValueError as error:
        raise value.error(f"Cannot split {text[:80]!r} into words: {error}.") from None


def _path_here(value: Value) -> Path:
    return value.file.parent / os.path.expanduser(value.text("a path"))


def _path_there(value: Value) -> Path:
    wanted = "an absolute path"
    if not (path := Path(value.text(wanted))).is_absolute():
        raise value.wrong(wanted)
    return Path(os.path.normpath(path))


def _shared_dir(value: Value) -> Path | bool:
    word = value.text("an absolute path, or false").lower()
    return False if word in ("false", "no", "off", "none") else _path_there(value)


def _slurm(value: Value) -> str:
    text = value.text("a Slurm version, debian:SUITE, system or a prefix")
    if "/" in text:
        return str(_path_here(value))
    try:
        spec.parse(text)
    except UsageError as error:
        raise value.error(str(error)) from None
    return text


def _environment(value: Value) -> dict[str, str]:
    for key, _ in value.entries():
        if not re.fullmatch(r"[A-Za-z_]\w*", key.text(), re.ASCII):
            raise key.wrong("the name of a variable")
    return {key.text(): text.text(empty_ok=True) for key, text in value.entries()}


def _template(value: Value) -> str:
    if re.search("[{}]", _PLACEHOLDERS.sub("", template := _word(value))):
        raise value.wrong("a name whose only placeholders are {node}, {hostname} and {address}")
    return template


def _node_hosts(value: Value) -> dict[str, str]:
    if not value.is_mapping:
        return {"*": _template(value)}
    hosts: dict[str, str] = {}
    for key, template in value.entries():
        try:
            nodes = ["*"] if key.text() == "*" else hostlist.expand(key.text())
        except UsageError as error:
            raise key.error(str(error)) from None
        if twice := hosts.keys() & nodes:
            raise key.error(f"Node {min(twice)} is given a host twice. Keep one.")
        hosts |= dict.fromkeys(nodes, _template(template))
        if len(hosts) > document.MAX_VALUES:
            raise key.error(f'{value.name} names over {document.MAX_VALUES:,} nodes. Use "*".')
    return hosts


def _mode(value: Value) -> str:
    return value.choice(("auto", "systemd", "direct", "container"))


def _control(value: Value, default: str) -> Control:
    readers: _Readers = {"control": _mode, "unit": _word, "start": Value.text, "stop": Value.text}
    fields = _read(value, readers)
    if "unit" in fields and fields.setdefault("control", "systemd") != "systemd":
        raise value.error(f"{value.name} has a `unit`, which needs `control: systemd`.")
    return Control(**{"control": default, **fields})


def _daemons(value: Value) -> dict[str, Control]:
    fields = value.fields(("control", *_PROGRAMS))
    default = _mode(fields["control"]) if "control" in fields else "auto"
    return {
        program: _control(fields[program], default) if program in fields else Control(default)
        for program in _PROGRAMS
    }


_SSH_OPTIONS: _Readers = {
    "user": _word,
    "port": lambda value: value.number(1, 65535),
    "config": _path_here,
    "identity_file": _path_here,
    "known_hosts": _path_here,
    "check_host_keys": Value.flag,
    "jump": _word,
    "via_login": Value.flag,
}
_HOSTS: _Readers = {"controller": _word, "slurmdbd": _word, "nodes": _node_hosts}
_COMMON: _Readers = {
    "backend": _backend,
    "consent": lambda value: _CONSENTS[value.choice(_CONSENTS)],
    "environment": _environment,
}
_ATTACHED: _Readers = {
    **_COMMON,
    "hosts": lambda value: HostOverrides(**_read(value, _HOSTS)),
    "test_user": _word,
    "prefix": _path_there,
    "slurm_conf": _path_there,
    "config_layout": lambda value: value.choice(("auto", "shared", "copied", "configless")),
    "shared_dir": _shared_dir,
    "temp_dir": _path_there,
    "daemons": _daemons,
}
_LOCAL: _Readers = {
    **_ATTACHED,
    "sudo": Value.flag,
    "ssh": lambda value: SshOptions(**_read(value, _SSH_OPTIONS)),
}
_REMOTE: _Readers = {**_LOCAL, "login": _word}
_CONTAINERS: _Readers = {
    **_ATTACHED,
    "engine": _arguments,
    "project": _word,
    "containers": _names,
    "login": _word,
}
_OWNED: _Readers = {
    **_COMMON,
    "engine": _arguments,
    "slurm": _slurm,
    "nodes": lambda value: value.number(1, 200),
    "cpus": lambda value: value.number(1, 1024),
    "gpus": lambda value: value.number(0, 64),
    "programs": _names,
    "run_options": _arguments,
}
