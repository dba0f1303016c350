"""``Supplier``: bringing a cluster up with what a test requires, or finding that it cannot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from atf._backends.base import SLURMCTLD, Consent
from atf._cluster.control.daemons.supervisor import Supervisor
from atf._cluster.control.roster import Mark, Roster
from atf._cluster.core.session import Session
from atf._cluster.features.accounting.setup import AccountingSetup
from atf._cluster.features.requirements.hosts import FurtherHosts
from atf._cluster.features.requirements.nodes import Wanted
from atf._cluster.features.requirements.requirements import check_build
from atf._cluster.features.requirements.shaping import NodeShaper
from atf._cluster.read.queries import Queries
from atf._errors import EnvironmentFailure, Unavailable, UsageError
from atf._formats import hostlist
from atf._formats.node_state import parse_node_state

#: A node is UNKNOWN for a few seconds after slurmctld starts, and then takes jobs.
_USABLE = ("IDLE", "MIXED", "ALLOCATED", "UNKNOWN")
_HARMLESS_FLAGS = {"COMPLETING", "PLANNED", "CLOUD", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}


class Supplier:
    def __init__(
        self,
        session: Session,
        queries: Queries,
        roster: Roster,
        supervisor: Supervisor,
        shaper: NodeShaper,
        hosts: FurtherHosts,
        accounting: AccountingSetup,
        *,
        ignore_version: bool,
    ) -> None:
        self._session = session
        self._backend = session.backend
        self._queries = queries
        self._roster = roster
        self._supervisor = supervisor
        self._shaper = shaper
        self._hosts = hosts
        self._accounting = accounting
        self._ignore_version = ignore_version

    def check_build(self, requirements: Mapping[str, Any]) -> None:
        check_build(self._backend.build, requirements, ignore_version=self._ignore_version)
        if requirements.get("site") and self._backend.kind == "sandbox" and not self._backend.twin:
            raise UsageError(
                "A sandbox is a twin from its start. Give site= to the mark or open()."
            )
        if requirements.get("clock"):
            self._backend.jumps()

    def meet(self, requirements: Mapping[str, Any]) -> list[str]:
        """Bring the cluster up with what is required, and return the nodes that qualify."""
        wanted = self._arrange(requirements)
        return self._shaper.qualifying(wanted) if self._makes_nodes else self._find(wanted)

    def provide(self, requirements: Mapping[str, Any]) -> None:
        """As ``meet``. With no need to list them, it spares a large site's nodes where it can."""
        if (wanted := self._arrange(requirements)) != Wanted() and not self._makes_nodes:
            self._find(wanted)

    @property
    def _makes_nodes(self) -> bool:
        return self._backend.elastic and not self._backend.twin

    def _arrange(self, requirements: Mapping[str, Any]) -> Wanted:
        self.check_build(requirements)
        wanted, undo = Wanted.of(requirements), self._session.undo
        if requirements.get("accounting"):
            self._accounting.provide()
        if self._makes_nodes:
            with undo.recording_in(undo.outermost):  # Later tests can use the nodes.
                self._shaper.shape(wanted)
                self._add_hosts(wanted)
            self._bring_up()
        else:
            self._bring_up()
            self._add_hosts(wanted)
        return wanted

    def _add_hosts(self, wanted: Wanted) -> None:
        if self._backend.twin and wanted.separate_hosts:  # Only a node that is awake gets a host.
            self._backend.wake(self._find(replace(wanted, separate_hosts=False))[: wanted.count])
        if wanted.backup_controller:
            self._hosts.provide_backup()
        elif wanted.separate_hosts:
            self._hosts.separate_nodes()

    def _bring_up(self) -> None:
        """Start a cluster that is down. In one of our own, also revive daemons that have died."""
        backend, roster, undo = self._backend, self._roster, self._session.undo
        if undo.has_fault:
            return
        if backend.throwaway:
            if not roster.running([SLURMCTLD]):
                roster.unmark(roster.marked(Mark.STOPPED), Mark.STOPPED)
            self._supervisor.revive_all()
        elif not (ping := self._queries.ask("scontrol", "ping")).ok:
            if backend.consent >= Consent.MODIFY:
                with undo.recording_in(undo.outermost):
                    self._supervisor.start(roster.down(roster.select(dormant=False)))
                ping = self._queries.ask("scontrol", "ping")  # It may run, but be stuck.
            if not (ping.ok or SLURMCTLD in roster.marked(Mark.FROZEN)):
                raise EnvironmentFailure(
                    f"The controller of cluster {backend.name} is down. {ping}"
                )

    def _find(self, wanted: Wanted) -> list[str]:
        usable, unusable, absent = list[str](), list[str](), set(self._backend.absent_nodes())
        absent.difference_update(self._backend.resting_nodes(absent))
        try:
            records = self._queries.show("node")
        except Unavailable:  # The site hides them, which matters only to a test that asks for some.
            if wanted != Wanted():
                raise
            return []
        for node in records:
            fields = {
                "cpus": node.get("CPUEfctv") or node["CPUTot"],
                "realmemory": node["RealMemory"],
                "features": node.get("AvailableFeatures", ""),
                "gres": node.get("Gres", ""),
            }
            if wanted.fits(fields):
                state = parse_node_state(node["State"])
                up = state.base in _USABLE and _HARMLESS_FLAGS.issuperset(state.flags)
                up = up and node["NodeName"] not in absent
                (usable if up and "Partitions" in node else unusable).append(node["NodeName"])
        if wanted.separate_hosts:
            usable = self._hosts.on_own_hosts(usable)
        if wanted != Wanted() and len(usable) < wanted.count:
            idle = f" Not in service: {hostlist.compress(unusable)}." if unusable else ""
            name = self._backend.name
            raise Unavailable(f"Needs {wanted}, but cluster {name} has {len(usable)}.{idle}")
        return usable
