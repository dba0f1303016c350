"""Asking the controller for all that goes into an ``Agenda``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from atf._cluster.core.session import Session
from atf._cluster.features.clock.agenda import Agenda, signal_leads
from atf._cluster.features.clock.timers import Timers, seconds
from atf._cluster.read import accounting_clients
from atf._cluster.read.queries import Kind, Queries
from atf._formats.budgets import parse_budgets
from atf._formats.job_state import ENDED
from atf._formats.output import parse_show_config
from atf._hosts.side_by_side import side_by_side

_KINDS: tuple[Kind, ...] = ("job", "step", "node", "reservation")


class Survey:
    """Serves one advance, during which the settings stay as they are."""

    def __init__(self, session: Session, queries: Queries, typed_leads: set[int]) -> None:
        self._clock = session.clock
        self._queries = queries
        config = parse_show_config(queries.ask("scontrol", "show", "config").check().stdout)
        self.timers = Timers(config, queries.show("partition"))
        self._typed_leads = typed_leads
        self._script_leads: dict[str, set[int]] = {}

    def take(self) -> Agenda:
        queries = self._queries
        agenda = Agenda(self.timers, self._clock.time())
        answers = side_by_side(self._ask, _KINDS)
        jobs = [job for job in answers["job"] if job["JobState"] not in ENDED]
        for job in jobs:
            agenda.add_job(job, self._signal_leads(job))
        for step in answers["step"]:
            agenda.add_step(step)
        for node in answers["node"]:
            agenda.add_node(node)
        for reservation in answers["reservation"]:
            agenda.add_reservation(reservation)
        if self.timers.enforces_budgets and any(job["JobState"] == "RUNNING" for job in jobs):
            usage = queries.ask("scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos")
            for budget in parse_budgets(usage.check().stdout):
                agenda.add_budget(budget, self._usage_factor)
        return agenda

    def _ask(self, kind: Kind) -> Sequence[Mapping[str, str]]:
        return self._queries.all_jobs() if kind == "job" else self._queries.show(kind, epoch=True)

    def _signal_leads(self, job: Mapping[str, str]) -> set[int]:
        """No client shows a job's ``--signal``, so it is looked for wherever it can be given."""
        if job["JobState"] != "RUNNING" or not seconds(job.get("TimeLimit")):
            return set()
        group = job.get("ArrayJobId", job["JobId"])
        if group not in self._script_leads:
            script = self._queries.ask("scontrol", "write", "batch_script", job["JobId"], "-")
            self._script_leads[group] = signal_leads(f"{script.stdout}\n{job.get('SubmitLine')}")
        return self._script_leads[group] | self._typed_leads

    @cached_property
    def _usage_factor(self) -> float:
        """The highest of any QOS."""
        records = accounting_clients.show(self._queries, "qos", ["UsageFactor"], ())
        return max([1, *(float(record["UsageFactor"] or 1) for record in records)])
