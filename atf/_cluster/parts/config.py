"""``Config``: read and change a cluster's config files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar, overload

from atf._backends.base import Backend
from atf._cluster.control.config.editor import Editor
from atf._cluster.control.host_files import checked_mode
from atf._cluster.read.config_store import DBD_CONF, MAIN
from atf._cluster.read.node import NodeSet, names_of
from atf._cluster.read.queries import Queries
from atf._cluster.read.settings import free_ports
from atf._errors import UsageError
from atf._formats import hostlist
from atf._formats.config import ConfigFile
from atf._formats.config_keys import is_default
from atf._formats.config_syntax import Value
from atf._formats.output import parse_show_config

T = TypeVar("T")

#: Megabytes on a sandbox's node. With Slurm's default of 1, no job would fit.
NODE_MEMORY = 4096

#: Clear of Slurm's other ports, of those that tests like to pick, and of ephemeral ones.
_FIRST_NODE_PORT = 17001


class Config:
    """The files in a cluster's config directory. Changes are undone when their scope ends.

    A change returns once the running daemons have it. If Slurm refuses it, it is rolled back and
    ``ConfigRejected`` is raised. The editing methods do what those of ``ConfigFile`` do.
    """

    def __init__(self, backend: Backend, queries: Queries, editor: Editor) -> None:
        self._backend = backend
        self._queries = queries
        self._editor = editor

    # Reading

    def read(self, file: str = MAIN) -> ConfigFile:
        """A file as it is now, empty if it is missing. To change it, use ``edit``."""
        return self._editor.read(file)

    @overload
    def get(self, key: str, *, file: str = MAIN) -> str | None: ...
    @overload
    def get(self, key: str, default: T, *, file: str = MAIN) -> str | T: ...
    def get(self, key: str, default: object = None, *, file: str = MAIN) -> object:
        """The value that the file gives a key, or ``default``."""
        return self.read(file).get(key, default)

    @overload
    def live(self, key: None = None, *, file: str = MAIN) -> dict[str, str]: ...
    @overload
    def live(self, key: str, *, file: str = MAIN) -> str | None: ...
    def live(self, key: str | None = None, *, file: str = MAIN) -> dict[str, str] | str | None:
        """What slurmctld reports, or slurmdbd for its file: everything, or one key in any case.

        A value is as Slurm prints it, such as ``"30 sec"``. One key that is not set gives ``None``.
        """
        client = "sacctmgr" if file == DBD_CONF else "scontrol"
        values = parse_show_config(self._queries.ask(client, "show", "config").check().stdout)
        if key is None:
            return values
        names = (key.lower(), f"{key.lower()}[0]")  # Slurm numbers the keys that accumulate.
        value = next((text for name, text in values.items() if name.lower() in names), None)
        return None if value == "(null)" else value

    def text(self, file: str = MAIN) -> str:
        """The whole of a file, or ``""`` if it is missing."""
        return (self._editor.content(file) or b"").decode(errors="surrogateescape")

    # Editing

    def set(self, key: str, value: Value | None, *, file: str = MAIN) -> None:
        """Give a key a value. ``None`` unsets it."""
        self.update({key: value}, file=file)

    def update(self, values: Mapping[str, Value | None], *, file: str = MAIN) -> None:
        """Set several keys at once."""
        with self.edit(file) as config:
            for key, value in values.items():
                config.set(key, value)

    def unset(self, key: str, *, file: str = MAIN) -> None:
        """Remove every line that starts with a key."""
        with self.edit(file) as config:
            config.unset(key)

    def add(self, key: str, item: Value, *, file: str = MAIN) -> None:
        """Put an item in a comma list. ``name=value`` replaces the item of that name."""
        with self.edit(file) as config:
            config.add(key, item)

    def remove(self, key: str, item: Value, *, file: str = MAIN) -> None:
        """Take an item out of a comma list."""
        with self.edit(file) as config:
            config.remove(key, item)

    def set_node(self, names: NodeSet, /, **fields: Value | None) -> None:
        """Set fields of some nodes, or remove those given as ``None``."""
        with self.edit() as config:
            config.set_node(names_of(names), **fields)

    def add_node(self, names: NodeSet, /, **fields: Value | None) -> None:
        """Define nodes and start their slurmds. In a sandbox, each gets a port and memory."""
        names = names if isinstance(names, str) else ",".join(names_of(names))
        with self.edit() as config:
            if self._backend.elastic and not self._backend.nodes_apart:
                given = {key.lower() for key in fields}
                defaults = _sandbox_fields(config, len({*hostlist.expand(names)}))
                fields = {k: v for k, v in defaults.items() if k.lower() not in given} | fields
            config.add_node(names, **fields)

    def remove_node(self, names: NodeSet, /) -> None:
        """Remove nodes and stop their slurmds. No partition may still name them."""
        with self.edit() as config:
            config.remove_node(names_of(names))

    def set_partition(self, name: str, /, **fields: Value | None) -> None:
        """Create a partition or set its fields. ``None`` removes a field."""
        with self.edit() as config:
            config.set_partition(name, **fields)

    def remove_partition(self, name: str, /) -> None:
        """Remove a partition."""
        with self.edit() as config:
            config.remove_partition(name)

    def write(self, file: str, text: str, *, mode: int | None = None) -> None:
        """Create or replace a file, such as ``job_submit.lua``, with exactly this text.

        Folders in its name are made. ``mode`` is such as ``0o755``.
        """
        if not isinstance(text, str):
            raise UsageError(f"The content of {file} must be text, not {type(text).__name__}.")
        self._editor.replace(file, text.encode(errors="surrogateescape"), mode=checked_mode(mode))

    def delete(self, file: str) -> None:
        """Delete a file, if it exists."""
        self._editor.replace(file, None)

    @contextmanager
    def edit(self, file: str = MAIN) -> Iterator[ConfigFile]:
        """Yield a file, and save and apply it when the ``with`` block ends without an error."""
        with self._editor.edit(file) as config:
            yield config

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Save and apply all edits of a ``with`` block at its end, or none if it raises.

        Batches nest. Inside one, ``read``, ``get`` and ``text`` show the edits so far.
        """
        with self._editor.batch():
            yield


def _sandbox_fields(config: ConfigFile, count: int) -> dict[str, Value]:
    """The fields that let ``count`` more nodes share the one host, and run jobs."""
    free = free_ports(config.nodes(), _FIRST_NODE_PORT)
    own = hostlist.compress_numbers(itertools.islice(free, count))
    address: dict[str, Value] = {"NodeHostname": "localhost", "Port": own}
    defaults = (line.fields for line in config.records("NodeName") if is_default(line.name))
    if any(key.lower() == "realmemory" for fields in defaults for key in fields):
        return address
    return address | {"RealMemory": NODE_MEMORY}
