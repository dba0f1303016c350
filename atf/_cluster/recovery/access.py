"""A run's stay on a cluster: it clears up after dead runs, holds the lock, and leaves no trace."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial

from atf._backends.base import Backend, Consent
from atf._backends.owner import Owner
from atf._clock import Clock
from atf._cluster.control.job_registry import OurJob
from atf._cluster.core.undo import Change, Disputed, Postponed, Scope
from atf._cluster.engine import Engine
from atf._cluster.recovery import lock
from atf._cluster.recovery.journal import Journal
from atf._cluster.recovery.journal_format import Entry, Unreadable, decode
from atf._cluster.recovery.lock import Holder, RunLock, Slot
from atf._errors import AtfError, EnvironmentFailure
from atf._wait import polls

#: Real seconds to wait for a holder that is only repairing the cluster.
_REPAIR_TIMEOUT = 300.0

_log = logging.getLogger("atf")


class Locked(EnvironmentFailure):
    """A live run holds the lock."""

    def __init__(self, cluster: str, holder: Holder | None) -> None:
        who = holder.description if holder else "another run"
        self.headline = f"Cluster {cluster} is locked by {who}."
        super().__init__(
            f"{self.headline} Only one run at a time may change it. "
            "Wait for that one to end, or use an entry of atf.yaml that is read-only."
        )


@dataclass
class Outcome:
    """What clearing up came to. Each item is text for the user."""

    #: Changes that were undone, and things that were removed.
    done: list[str] = field(default_factory=list)
    #: What was left as it is because someone else has changed it since.
    disputes: list[str] = field(default_factory=list)
    #: What waits for a host to come back.
    postponed: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    #: Whether changes are still in the cluster's journal.
    is_pending: bool = False
    #: The journalled changes that a dry run has listed.
    listed: list[Change] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        return [*self.disputes, *self.failures, *self.postponed]

    def foresee(self, entries: Sequence[Entry]) -> None:
        self.done += _described(entries)
        self.listed += [entry.change for entry in entries]


class ClusterAccess:
    """One for each backend. The clusters on that backend share its journal."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.journal: Journal | None = None
        #: The runs that are over, though this machine may be unable to see that.
        self._lapsed: set[str] = set()
        #: What the last attempt to undo the journal has left: for a person, and for a host.
        self._disputed: list[Change] = []
        self._postponed: list[Change] = []
        self._locked = False

    @property
    def is_exclusive(self) -> bool:
        """Whether a run on this cluster needs the lock."""
        return self.backend.consent >= Consent.MODIFY and not self.backend.throwaway

    def engine(self, *, ignore_version: bool = False) -> Engine:
        """A new view of the cluster, whose changes go into the journal."""
        return Engine(self.backend, self.journal, ignore_version=ignore_version)

    def begin(self, purpose: str) -> list[str]:
        """Make the cluster ready for a run, and return what the user should know of that.

        If it cannot be, the backend is closed.
        """
        if self.backend.throwaway:  # It is new, and swept its surroundings as it was made.
            return []
        with ExitStack() as on_error:
            on_error.callback(self.leave)
            if self.is_exclusive:
                self.lock(purpose)
            else:
                self.journal = Journal(partial(self._lock_new_slot, purpose))
                self._require_no_conflict()
            outcome = self.clear_up()
            if self._is_stuck():
                raise EnvironmentFailure(self._stuck("An earlier run's changes", outcome))
            on_error.pop_all()
        name = self.backend.name
        notes = outcome.problems
        if outcome.done:
            notes.insert(0, f"cleared up after dead runs on {name}: {_abridged(outcome.done)}")
        return notes

    def lock(self, purpose: str, *, brief: bool = False, forget: bool = False) -> str | None:
        """Take the lock, and with it the changes that its last holders have not undone.

        With ``forget`` these are set aside instead, and the place of their journal is returned.
        """
        held = self._take_lock(Holder.current(purpose, lock.LOCK_LEASE, brief=brief))
        kept = None
        try:
            data = held.slot.read()
            if forget and data:
                kept, data = held.keep("journal", data), b""
                held.replace(data)
            self.journal = Journal(held, decode(data, held.slot.path))
        except BaseException:
            held.release()
            raise
        self._locked = True
        self.backend.pin(True)
        return kept

    def clear_up(self, *, dry_run: bool = False) -> Outcome:
        """Undo and remove what dead runs left. Their changes need the lock, and their jobs not."""
        outcome, backend = Outcome(), self.backend
        unrestored: set[str] | None = None
        if self._locked:
            assert self.journal
            self._undo(self.journal, self.journal.entries, outcome)
            unrestored = {entry.owner for entry in self.journal.entries}
            outcome.is_pending = bool(unrestored)
        elif dry_run and self.is_exclusive and (slot := self._lock_slot()).is_vacant():
            outcome.foresee(decode(slot.read(), slot.path))
            unrestored = set()
        for slot in Slot.of_readers(backend.state_directory(shared=False)):
            if slot.is_vacant():
                self._cancel_jobs(slot, outcome, dry_run)

        def is_over(owner: Owner, pinned: bool) -> bool:
            if pinned and not self.is_exclusive and owner.is_dead():
                outcome.failures.append(
                    f"A run that may have changed the cluster has died ({owner}). "
                    "To undo its changes, run `atf restore` with `consent: modify`."
                )
            if pinned:  # It has had the lock. If we have that now, it is over wherever it ran.
                alive = owner.is_in_sight() and not owner.is_dead() and owner != Owner.current()
                return unrestored is not None and owner.token not in unrestored and not alive
            return owner.is_abandoned() or owner.token in self._lapsed

        def vacate(owner: Owner, pinned: bool) -> bool:
            # Jobs go before their directory, which is the last trace of their run.
            if (over := is_over(owner, pinned)) and owner != Owner.current():
                self._cancel_unrecorded_jobs(owner, outcome, dry_run)
            return over

        swept = backend.sweep(dry_run, vacate)
        outcome.done += swept
        return outcome

    def require_no_live_holder(self) -> None:
        """Raise ``Locked`` unless the lock could be taken at once."""
        if not (slot := self._lock_slot()).is_vacant():
            raise Locked(self.backend.name, slot.holder)

    def catch_up(self) -> None:
        """With no scope open, undo what the journal still holds, or raise why that fails."""
        if self.journal is None:
            return
        outcome = Outcome()
        self._undo(self.journal, self.journal.entries, outcome)
        for note in (*outcome.disputes, *outcome.postponed):
            _log.warning("%s", note)
        if self._is_stuck():
            raise EnvironmentFailure(self._stuck("This run's changes", outcome))

    def close(self) -> None:
        """``catch_up``, and ``leave``."""
        try:
            self.catch_up()
        finally:
            self.leave()

    def leave(self) -> None:
        """Give up the lock and close the backend. What the journal holds waits for the next run."""
        journal, self.journal = self.journal, None
        locked, self._locked, mine = self._locked, False, Owner.current().token
        with closing(self.backend):
            if journal:
                with closing(journal), suppress(AtfError):  # The next run sweeps what we cannot.
                    if locked and self._disputed:
                        self.backend.pin(True, in_conflict=True)
                    elif locked and not any(entry.owner == mine for entry in journal.entries):
                        self.backend.pin(False)

    def _is_stuck(self) -> bool:
        """Whether the journal holds more than what waits for a host."""
        waiting = set(map(id, self._postponed))
        entries = self.journal.entries if self.journal else []
        return any(id(entry.change) not in waiting for entry in entries)

    def _require_no_conflict(self) -> None:
        if self.backend.has_conflict():
            raise EnvironmentFailure(
                f"On cluster {self.backend.name}, an earlier run's change conflicts with someone "
                "else's edit, and may still be in force. To see and settle it, run `atf restore` "
                "with `consent: modify`."
            )

    def _undo(self, journal: Journal, entries: Sequence[Entry], outcome: Outcome) -> None:
        entries, undo = list(entries), Engine(self.backend, journal).undo
        kinds = {Disputed: outcome.disputes, Postponed: outcome.postponed}
        for problem in undo.attempt(Scope([entry.change for entry in entries])):
            kinds.get(type(problem), outcome.failures).append(str(problem))  # type: ignore[arg-type]
        if journal is self.journal:
            self._disputed, self._postponed = undo.disputed, undo.postponed
        left = {id(entry.change) for entry in journal.entries}
        outcome.done += _described([entry for entry in entries if id(entry.change) not in left])

    def _cancel_jobs(self, slot: Slot, outcome: Outcome, dry_run: bool) -> None:
        """Clear up after a read-only run. A failure holds nobody up."""
        try:
            entries = decode(slot.read(), slot.path)
        except Unreadable as problem:
            outcome.failures.append(str(problem))
            return
        # Its user needs no rights to write such a journal, so nothing else in it counts.
        entries = [entry for entry in entries if isinstance(entry.change, OurJob)]
        if dry_run:
            outcome.foresee(entries)
        elif held := slot.take(Holder.current("a sweep", lock.LOCK_LEASE, brief=True)):
            with closing(Journal(held, entries)) as journal:
                self._undo(journal, entries, outcome)
        else:
            return
        if slot.holder and slot.holder.is_alive() is None:
            self._lapsed.add(slot.holder.owner)

    def _cancel_unrecorded_jobs(self, owner: Owner, outcome: Outcome, dry_run: bool) -> None:
        """Those of a dead run's raw commands, or of a flat function that never saw the id."""
        registry = self.engine().registry
        try:
            listed = [change for change in outcome.listed if isinstance(change, OurJob)]
            jobs = registry.left_by(owner, listed)
            if jobs and not dry_run:
                registry.undo(jobs)
        except AtfError as problem:
            outcome.failures.append(f"Cannot clear the jobs of {owner}: {problem}")
        else:
            outcome.done += [job.describe() for job in jobs]

    def _lock_new_slot(self, purpose: str) -> RunLock:
        slot = Slot.for_new_reader(self.backend.state_directory(shared=False))
        held = slot.take(Holder.current(purpose, lock.JOBS_LEASE, brief=False))
        assert held
        return held

    def _lock_slot(self) -> Slot:
        return Slot.of_lock(self.backend.state_directory(shared=True))

    def _take_lock(self, me: Holder) -> RunLock:
        """Wait for a holder that is out of sight to show a sign of life, or to run out of time."""
        seen, since = None, 0.0
        for elapsed in polls(Clock(), _REPAIR_TIMEOUT):
            slot = self._lock_slot()
            holder = slot.holder
            renewed = seen and holder == seen.holder and slot.stamp != seen.stamp
            if seen is None or slot.stamp != seen.stamp:
                seen, since = slot, elapsed
            # Our own count of the silence holds even if that host's clock has been set back.
            if holder is None or slot.is_vacant(silence=elapsed - since):
                if held := slot.take(me):
                    return held
            elif (renewed or holder.is_alive()) and not holder.brief:
                break
        raise Locked(self.backend.name, holder)

    def _stuck(self, what: str, outcome: Outcome) -> str:
        name = self.backend.name
        listing = "".join(f"\n- {failure}" for failure in (*outcome.disputes, *outcome.failures))
        return (
            f"{what} to cluster {name} could not be undone, and stay in its journal:{listing}\n"
            f"Remove the cause, and run `atf restore --atf-cluster {name}`. "
            "If you put things right by hand instead, add --forget."
        )


def _described(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(entry.change.describe() for entry in entries))


def _abridged(items: Sequence[str], most: int = 5) -> str:
    rest = f"; and {len(items) - most} more" if len(items) > most else ""
    return "; ".join(items[:most]) + rest
