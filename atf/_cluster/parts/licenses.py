"""``Licenses``: the licences that the controller counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from atf._cluster.read.node import unknown
from atf._cluster.read.queries import Queries


@dataclass(frozen=True)
class License:
    """A licence as the controller counted it at one moment. As text, it is its name."""

    name: str
    """For a remote one, ``name@server``."""
    total: int
    """How many this cluster has."""
    used: int
    """How many its jobs hold."""
    free: int
    """How many a job could get."""
    record: Mapping[str, str] = field(repr=False, compare=False)
    """The fields of ``scontrol show license``."""

    def __str__(self) -> str:
        return self.name


class Licenses:
    """Those of slurm.conf's ``Licenses``, and remote ones. Every look-up asks afresh."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries

    @property
    def names(self) -> list[str]:
        """Every licence's name."""
        return [each.name for each in self]

    def __getitem__(self, name: str) -> License:
        """A remote licence goes by its bare name too, unless another has the same."""
        everything = {each.name: each for each in self}
        remote = [each for each in everything.values() if each.name.startswith(f"{name}@")]
        if found := everything.get(name, remote[0] if len(remote) == 1 else None):
            return found
        raise unknown("licence", str(name), everything)

    def __iter__(self) -> Iterator[License]:
        for fields in self._queries.show("license"):
            total, used, free = (int(fields[key]) for key in ("Total", "Used", "Free"))
            yield License(fields["LicenseName"], total, used, free, fields)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.names
