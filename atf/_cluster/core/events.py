"""The one event record: what was done to a cluster and what was seen of it, for evidence."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from itertools import chain
from shlex import quote
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from atf._clock import Clock
    from atf._hosts.base import Result

Kind = Literal["command", "config", "daemon", "job", "node", "hook", "fault", "clock"]

#: The newest are kept. Commands are counted apart, so that polling cannot push out the rest.
MOST_EVENTS = 5000
#: Characters of an event's text and of its detail, and bytes of each of a command's streams.
_LONGEST = 4000
#: Between a command and what it was given to read.
INPUT = " <<INPUT\n"


class Event(NamedTuple):
    #: Seconds since the epoch on the cluster's clock. For a command, when it began.
    time: float
    kind: Kind
    #: Such as ``12``, ``node1``, ``slurmd on node1``, a file, or who ran a command where.
    subject: str
    #: The command line, the new state, or what was done.
    text: str
    #: A command's output, a config file's diff, or the reason for a state.
    detail: str = ""
    #: For a command that was waited for: how long it took, and such as ``exit 0``.
    seconds: float | None = None
    status: str = ""


class Events:
    """Appending costs no command, and memory is bounded.

    A fault is two events with one subject, such as ``add("fault", "crash of node1", "began")``
    and later the same with ``"ended"``. The report draws a bar between them.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._commands: deque[Event] = deque(maxlen=MOST_EVENTS)
        self._others: deque[Event] = deque(maxlen=MOST_EVENTS)
        self._states: dict[tuple[Kind, str], tuple[str, str]] = {}

    def add(self, kind: Kind, subject: object, text: str, detail: str = "") -> None:
        """Note something that has just happened."""
        event = Event(self._clock.time(), kind, str(subject), _clip(text), _clip(detail))
        (self._commands if kind == "command" else self._others).append(event)

    def saw(self, kind: Kind, subject: object, state: str, reason: str | None = None) -> None:
        """Note the state that the last command showed of a job or node, unless it is old news."""
        key, seen = (kind, str(subject)), (state, reason or "")
        if self._states.get(key) != seen:
            self._states.pop(key, None)
            self._states[key] = seen
            if len(self._states) > MOST_EVENTS:
                del self._states[next(iter(self._states))]
            # Dated at the command's end, it could follow the log line of the next state.
            time = self._commands[-1].time if self._commands else self._clock.time()
            self._others.append(Event(time, kind, key[1], state, _clip(reason or "")))

    def ran(
        self,
        result: Result,
        user: str | None = None,
        host: str | None = None,
        input: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Note a command that has just ended."""
        variables = "".join(f"{name}={quote(str(value))} " for name, value in (env or {}).items())
        text = variables + result.command + (f"{INPUT}{input}\nINPUT" if input else "")
        streams = (result.stdout_bytes, result.stderr_bytes)
        self._commands.append(
            Event(
                self._clock.time() - result.duration,
                "command",
                _who(user, host),
                _clip(text),
                "".join(_clip(data[: _LONGEST + 1].decode(errors="replace")) for data in streams),
                result.duration,
                "timed out" if result.timed_out else f"exit {result.exit_code}",
            )
        )

    def started(self, command: str, user: str | None = None, host: str | None = None) -> None:
        """Note a command that goes on in the background."""
        self.add("command", _who(user, host), command)

    def all(self) -> list[Event]:
        """What is still kept, oldest first."""
        return sorted(chain(self._commands, self._others), key=lambda event: event.time)

    def commands_since(self, time: float) -> list[str]:
        return [event.text for event in self._commands if event.time >= time]

    def has_any(self, kind: Kind) -> bool:
        """Of the kinds other than commands."""
        return any(event.kind == kind for event in self._others)

    def is_complete_since(self, time: float) -> bool:
        """Whether nothing from that moment on has been dropped."""
        kept = (self._commands, self._others)
        return all(len(events) < MOST_EVENTS or events[0].time <= time for events in kept)


def _who(user: str | None, host: str | None) -> str:
    return (user or "") + (f"@{host}" if host else "")


def _clip(text: str) -> str:
    """Keep the start: without the key before it, the rest of a secret would escape redaction."""
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}\n[cut short]\n"
