"""Cutting the network between hosts, with a route on each that declares the other unreachable."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from atf._backends.base import Consent
from atf._cluster.control.roster import Roster, slurmds_of
from atf._cluster.core.scripts import run_script
from atf._cluster.core.session import Session
from atf._cluster.core.undo import Stage
from atf._cluster.features.faults.fault import Fault, FaultChange, FaultKind
from atf._cluster.features.faults.targets import CONTROLLER, Targets
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.node import NodeSet
from atf._cluster.read.queries import Queries
from atf._errors import EnvironmentFailure, Unavailable, UsageError
from atf._formats import hostlist

_CAP_NET_ADMIN = 12
_LOOPBACK = {"127.0.0.1", "::1"}
_PATH = "PATH=$PATH:/usr/sbin:/sbin\n"
# Prints the addresses of the names that it is given, or else what stands in the way.
_SURVEY = f"""{_PATH}
command -v ip >/dev/null || echo "!has no ip command"
rights=$(sed -n 's/^CapEff:\\t//p' /proc/self/status)
[ $((0x$rights >> {_CAP_NET_ADMIN} & 1)) = 1 ] || echo "!lacks CAP_NET_ADMIN"
ip -o address 2>/dev/null | while read -r _ _ _ own _; do echo "=${{own%/*}}"; done
for name; do
    found=$(getent ahosts -- "$name" | cut -d' ' -f1 | sort -u)
    echo "${{found:-!cannot resolve $name}}"
done
"""
# Arguments: the metric, and the addresses.
_CUT = f"""{_PATH}
set -e; metric=$1; shift
for address; do
    ip route add unreachable "$address" metric "$metric"
    if ip route get "$address" >&2; then echo "$address still has that route" >&2; exit 1; fi
done
"""
_HEAL = f"""{_PATH}
set -e; metric=$1; shift
for address; do
    case $address in *:*) family=-6 ;; *) family=-4 ;; esac
    if ip $family route show type unreachable "$address" | grep -qw "metric $metric"; then
        ip route delete unreachable "$address" metric "$metric"
    fi
done
"""


@dataclass(frozen=True)
class NetworkCut(FaultChange):
    stage = Stage.FAULTS

    hosts: Sequence[str]
    others: Sequence[str]
    #: For each of them, its name and the addresses that it is to lose.
    routes: Sequence[Sequence[str]]
    #: Tells this cut's routes from all others, such as those of a cut that overlaps it.
    metric: int

    def describe(self) -> str:
        sides = map(hostlist.compress, (self.hosts, self.others))
        return "the network cut between {} and {}".format(*sides)


@dataclass(frozen=True)
class _End:
    """One host's view of a cut."""

    place: str
    own: set[str]
    #: The addresses by which it reaches the other side.
    lost: set[str]
    #: Where our SSH connection to it comes from, if we have one.
    caller: str


class NetworkFaults(FaultKind[NetworkCut]):
    def __init__(
        self,
        session: Session,
        store: ConfigStore,
        queries: Queries,
        roster: Roster,
        targets: Targets,
    ) -> None:
        super().__init__(session)
        self._store = store
        self._queries = queries
        self._roster = roster
        self._targets = targets

    def heal(self, change: NetworkCut) -> None:
        self._roster.cut_off.pop(change.metric, None)
        problems = []
        for route in change.routes:
            try:
                self._run(change, "heal", _HEAL, *route)
            except EnvironmentFailure as problem:
                problems.append(str(problem))
        if problems:
            raise EnvironmentFailure("\n".join(problems))

    def cut(self, hosts: NodeSet, others: NodeSet | None) -> Fault:
        near = self._targets.known(hosts, also=[CONTROLLER])
        far = self._targets.others(near)
        far = far if others is None else self._targets.known(others, also=[CONTROLLER])
        if both := [place for place in near if place in far]:
            raise UsageError(f"{hostlist.compress(both)} cannot be on both sides of a cut.")
        if not far:
            raise UsageError(f"No host is left to cut {hostlist.compress(near)} off from.")
        # A shared file system may hang with it, and that can keep even root from logging in.
        self._session.permit(Consent.DISPOSABLE, "Cutting the network")
        self._targets.set_apart("Cutting the network", near, far)
        names = [self._slurms_addresses(side) for side in (far, near)]
        sides = [
            [self._survey(place, opposite) for place in side]
            for side, opposite in zip((near, far), names, strict=True)
        ]
        for ends, opposite in (sides, sides[::-1]):
            _require_own_link_spared(ends, opposite)
        routes = [[end.place, *sorted(end.lost)] for ends in sides for end in ends]
        change = NetworkCut(near, far, routes, metric=1 + secrets.randbelow(1 << 30))
        self._targets.upset([*near, *far])
        with self._causing(change) as fault:
            if CONTROLLER in (*near, *far):
                silent = slurmds_of(far if CONTROLLER in near else near)
                self._roster.cut_off[change.metric] = silent
            for route in routes:
                self._run(change, "cut", _CUT, *route)
        return fault

    def _survey(self, place: str, names: Sequence[str]) -> _End:
        host = self._targets.host_at(place)
        lines = run_script(host, f"examine {place}", _SURVEY, *names).decode().splitlines()
        if obstacles := [line[1:] for line in lines if line.startswith("!")]:
            raise Unavailable(f"Cutting the network is not possible: {place} {obstacles[0]}.")
        own = {line[1:] for line in lines if line.startswith("=")}
        lost = {line for line in lines if not line.startswith("=")}
        if local := [a for a in lost if a in own or a.startswith("127.")]:
            raise Unavailable(f"Cutting the network is not possible: {local[0]} is {place} itself.")
        return _End(place, own, lost, self._backend.caller_of(host))

    def _slurms_addresses(self, chosen: Sequence[str]) -> list[str]:
        """The names or addresses by which Slurm calls these hosts."""
        config = self._store.read()
        configured = config.nodes()

        def address(place: str) -> str:
            if place == CONTROLLER:
                primary = config.get_all("SlurmctldHost") or [config.get("ControlMachine", "")]
                return re.split("[()]", primary[0].rstrip(")"))[-1]
            if fields := configured.get(place):
                return fields.get("nodeaddr") or fields.get("nodehostname") or place
            return self._queries.known_nodes([place])[0].record.get("NodeAddr", place)

        return list(map(address, chosen))

    def _run(self, cut: NetworkCut, verb: str, script: str, place: str, *addresses: str) -> None:
        host = self._targets.host_at(place)
        run_script(host, f"{verb} the network on {place}", script, str(cut.metric), *addresses)


def _require_own_link_spared(ends: Sequence[_End], opposite: Sequence[_End]) -> None:
    for end in ends:
        hosts = [other.place for other in opposite if end.caller in other.own - _LOOPBACK]
        if hosts or end.caller in end.lost:
            raise Unavailable(
                f"This cut could not be healed: our own SSH link to {end.place} comes from "
                f"{hosts[0] if hosts else end.caller}. Run the tests on a machine outside it."
            )
