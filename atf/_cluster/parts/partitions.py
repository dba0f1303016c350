"""``Partitions``: read, await and change a cluster's partitions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from atf._clock import Clock
from atf._cluster.control.live_changes import LiveChanges
from atf._cluster.parts.jobs.commands import OptionValue, as_fields
from atf._cluster.read.conditions import known_state
from atf._cluster.read.node import unknown
from atf._cluster.read.queries import Queries
from atf._errors import UsageError
from atf._formats import hostlist
from atf._formats.live_settings import PARTITION, Key, same
from atf._wait import DEFAULT_TIMEOUT, wait_until

_NAME = re.compile(r"(?!default$)\w[\w.+-]{0,127}", re.ASCII | re.IGNORECASE)
_STATES = ("UP", "DOWN", "DRAIN", "INACTIVE")


@dataclass(frozen=True)
class Partition:
    """A partition as the controller saw it at one moment. As text, it is its name."""

    name: str
    state: str
    """``UP``, ``DOWN``, ``DRAIN`` or ``INACTIVE``."""
    nodes: list[str] = field(hash=False)
    """The names of its nodes."""
    is_default: bool
    """Whether a job that names no partition gets this one."""
    record: Mapping[str, str] = field(repr=False, compare=False)
    """The fields of ``scontrol show partition``."""

    def __str__(self) -> str:
        return self.name


class Partitions:
    """The cluster's partitions. Every look-up asks the controller afresh.

    ``fields`` are scontrol's, as in ``MaxTime=5``, ``max_time=5`` or ``hidden=True``. A change is
    made in the controller and not in slurm.conf, and lasts until its scope ends.
    """

    def __init__(self, clock: Clock, queries: Queries, changes: LiveChanges) -> None:
        self._clock = clock
        self._queries = queries
        self._changes = changes

    @property
    def names(self) -> list[str]:
        """Every partition's name, hidden ones included."""
        return [partition.name for partition in self]

    def __getitem__(self, name: str | Partition) -> Partition:
        partitions = {partition.name: partition for partition in self}
        if str(name) not in partitions:
            raise unknown("partition", str(name), partitions)
        return partitions[str(name)]

    def __iter__(self) -> Iterator[Partition]:
        for fields in self._queries.show("partition"):
            nodes = hostlist.expand(fields.get("Nodes", "").replace("(null)", ""))
            name, is_default = fields["PartitionName"], fields["Default"] == "YES"
            yield Partition(name, fields["State"], nodes, is_default, fields)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.names

    def create(self, name: str, /, **fields: OptionValue) -> str:
        """Create a partition, and return its name. Without ``nodes`` it has all of them."""
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise UsageError(f"{name!r} cannot name a partition. Use letters, digits and _.+-")
        if name in self:
            raise UsageError(f"Partition {name} exists, and is left as it is. Use update().")
        self._changes.change("create", PARTITION, [name], {"nodes": "ALL", **as_fields(fields)})
        return name

    def update(self, name: str | Partition, /, **fields: OptionValue) -> None:
        """Change fields of a partition. A refusal raises ``CommandError``."""
        self._changes.change("update", PARTITION, [self[name].name], as_fields(fields))

    def wait_for(
        self,
        name: str | Partition,
        /,
        *states: str,
        timeout: float = DEFAULT_TIMEOUT,
        **fields: OptionValue,
    ) -> Partition:
        """Wait until it is in one of the states, if any are named, and has all the fields."""
        states = tuple(known_state(state, _STATES, "partition") for state in states)
        printed = {key.lower(): key for key in self[name].record}
        wanted = {}
        for word, text in as_fields(fields).items():
            if not (key := printed.get(word.replace("_", "").lower())):
                raise unknown("partition field", word, printed.values())
            wanted[key] = text
        if not (states or wanted):
            raise UsageError('Say what to look for: a state such as "UP", or a field.')

        def holds(seen: Partition) -> bool:
            return (not states or seen.state in states) and all(
                _has(seen, key, text) for key, text in wanted.items()
            )

        goal = " ".join([" or ".join(states), *map("=".join, wanted.items())]).strip()
        return wait_until(
            self._clock,
            lambda: self[name],
            holds,
            wanted=f"partition {name} to be {goal}",
            timeout=timeout,
            describe=lambda seen: " ".join(
                [seen.state, *(f"{k}={seen.record.get(k)}" for k in wanted)]
            ),
        )


def _has(partition: Partition, key: str, text: str) -> bool:
    if key == "Nodes":
        return set(partition.nodes) == set(hostlist.expand(text))
    return same(Key(PARTITION, partition.name, key), partition.record.get(key), text)
