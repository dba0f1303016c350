"""``ClusterClock``: the cluster's time, and the loop that moves it forward."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

from atf._clock import Jumping
from atf._cluster.control.roster import Roster
from atf._cluster.core.session import Session
from atf._cluster.features.clock.agenda import signal_leads
from atf._cluster.features.clock.survey import Survey
from atf._cluster.read.config_store import ConfigStore
from atf._cluster.read.queries import Queries
from atf._errors import UsageError

#: Seconds from a change to the stops that let the controller follow it up: with its scheduler,
#: with backfill and the time limits, and with a pass over the whole queue.
_FOLLOW_UPS = (4, 35, 66)
#: MariaDB's time stamps, which slurmdbd uses, end in January of that year.
_LAST_MOMENT = datetime(2038, 1, 1, tzinfo=timezone.utc)


class ClusterClock:
    """The time as the cluster's daemons, clients and jobs see it."""

    def __init__(
        self, session: Session, store: ConfigStore, queries: Queries, roster: Roster
    ) -> None:
        self._session = session
        self._queries = queries
        self._store = store
        self._roster = roster
        self._clock = session.clock
        #: Those of the ``--signal`` options in the test's commands.
        self._leads: set[int] = set()

    def now(self) -> datetime:
        """The time on the cluster's login host, in this machine's time zone."""
        backend, seconds = self._session.backend, self._clock.time()
        if not backend.at_hand:
            seconds = float(backend.login.run(["date", "+%s.%N"], cwd="/").check().stdout)
        return datetime.fromtimestamp(seconds, timezone.utc).astimezone()

    def advance(self, span: timedelta | None = None, /, **units: float) -> None:
        """Let a ``timedelta`` pass, or the time that its keywords give: ``days=14, minutes=1``.

        Whatever falls due on the way happens in order. Nothing takes the clock back, so the
        module's later tests begin in that future. Needs ``@pytest.mark.slurm(clock=True)``.
        """
        length = _length(span, units)
        if length > _LAST_MOMENT - self.now():
            raise UsageError(
                f"Cannot advance by {length}: the database's times end in {_LAST_MOMENT.year}."
            )
        jumps = self._session.backend.jumps()
        end = self._clock.time() + length.total_seconds()
        self._session.events.add("clock", "the clock", f"advancing by {length}")
        jumps.settle()
        has_backup = len(self._store.read().get_all("SlurmctldHost")) > 1
        if has_backup or self._roster.controller_answers():
            self._run_until(end, jumps)
        while (left := end - self._clock.time()) > 0:  # Without a controller, only programs wait.
            jumps.step(left)

    def _run_until(self, end: float, jumps: Jumping) -> None:
        self._leads |= signal_leads("\n".join(self._session.events.commands_since(0)))
        survey = Survey(self._session, self._queries, self._leads)
        agenda, timers = survey.take(), survey.timers
        jumps.settle()
        changed = start = self._clock.time()
        # A node that has just died shows at the second ping, at the latest.
        pings = [start + number * (timers.ping_period + 1) for number in (1, 2)]
        #: The first stop at which something may have happened that the agenda lacks.
        unseen: float | None = None
        while (now := self._clock.time()) < end:
            follow_ups = [changed + delay for delay in _FOLLOW_UPS if changed + delay > now]
            due = agenda.next_after(now)
            stop = min(end, due, now + agenda.stride, *follow_ups, *(p for p in pings if p > now))
            if unseen is not None and (not follow_ups or stop - unseen > timers.job_age):
                agenda, unseen = survey.take(), None
                jumps.settle()
                continue
            is_stirred, arrival = jumps.step(stop - now), self._clock.time()
            if min(stop, arrival) - now > max(timers.ping_period, _FOLLOW_UPS[0] + 1):
                # Unless the controller books the answers to this ping before the next one, which
                # it does every two seconds, it takes the nodes for dead.
                delays = (4,) if timers.ping_period > 10 else (1, 2, 3, 4)
                pings = [p for p in pings if p > arrival] + [arrival + delay for delay in delays]
            if is_stirred or arrival >= due:
                changed = arrival
            if changed == arrival or follow_ups:
                unseen = unseen or arrival
        if unseen is not None:
            self._queries.all_jobs()


def _length(span: object, units: dict[str, float]) -> timedelta:
    usage = "Give a timedelta, or its keywords: advance(days=14, minutes=1)."
    if (span is None) == (not units) or not isinstance(span, timedelta | None):
        raise UsageError(usage)
    try:
        length = timedelta(**units) if span is None else span
    except (TypeError, ValueError, OverflowError) as error:
        given = ", ".join(f"{name}={value!r}" for name, value in units.items())
        raise UsageError(f"Cannot advance the clock by {given}: {error}. {usage}") from None
    if length < timedelta():
        raise UsageError(f"The clock cannot go back, as it would by {-length}.")
    return length
