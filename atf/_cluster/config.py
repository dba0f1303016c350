"""``Config``: read and change a cluster's config files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from atf._formats.config import ConfigFile
from atf._formats.output import parse_show_config

if TYPE_CHECKING:
    from atf._cluster.cluster import Cluster

MAIN = "slurm.conf"


class Config:
    """The config files of a cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._backend = cluster._backend
        self._depth = 0

    def read(self, file: str = MAIN) -> ConfigFile:
        path, host = str(self._backend.config_dir / file), self._backend.config_hosts()[0]
        return ConfigFile._load(path, host.read, missing_ok=True, version=self._cluster.version)

    def get(self, key: str, default: Any = None, *, file: str = MAIN) -> Any:
        return self.read(file).get(key, default)

    def live(self, key: str | None = None) -> Any:
        values = parse_show_config(self._cluster._as_admin("scontrol", "show", "config").stdout)
        return values if key is None else values.get(key)

    def text(self, file: str = MAIN) -> str:
        return self._backend.config_hosts()[0].read(self._backend.config_dir / file).decode()

    def set(self, key: str, value: Any, *, file: str = MAIN) -> None:
        self.update({key: value}, file=file)

    def update(self, values: Mapping[str, Any], *, file: str = MAIN) -> None:
        with self.edit(file) as config:
            for key, value in values.items():
                config.set(key, value)

    def unset(self, key: str, *, file: str = MAIN) -> None:
        self.set(key, None, file=file)

    def add(self, key: str, item: Any, *, file: str = MAIN) -> None:
        with self.edit(file) as config:
            config.add(key, item)

    def remove(self, key: str, item: Any, *, file: str = MAIN) -> None:
        with self.edit(file) as config:
            config.remove(key, item)

    def set_node(self, names: str | Iterable[str], /, **fields: Any) -> None:
        with self.edit() as config:
            config.set_node(names, **fields)

    def set_partition(self, name: str, /, **fields: Any) -> None:
        with self.edit() as config:
            config.set_partition(name, **fields)

    def write(self, file: str, text: str) -> None:
        with self.batch():
            self._backend.login.write(self._backend.config_dir / file, text.encode())

    @contextmanager
    def edit(self, file: str = MAIN) -> Iterator[ConfigFile]:
        with self.batch():
            config = self.read(file)
            yield config
            for path, data in config._changes().items():
                self._backend.login.write(path, data)

    @contextmanager
    def batch(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        if not self._depth and self._cluster.daemons.is_running("slurmctld"):
            self._cluster.daemons.restart()
