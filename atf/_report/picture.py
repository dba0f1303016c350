"""Where things go in the picture of a timeline. Lengths are in the SVG's own units."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from atf._formats.job_state import ENDED
from atf._report.evidence import Index
from atf._report.timeline import Moment

WIDTH, LEFT, RIGHT = 1120, 190, 920
TOP, LANE = 26, 24
_NARROWEST = 7
_LETTER = 6.6
_TICKS = 8
#: The kinds from top to bottom, and the most lanes of each. The most eventful are drawn.
_LANES = {"fault": 8, "job": 14, "node": 8, "daemon": 10, "config": 4}
#: The first of these words that a state or event has gives its colour.
_COLOURS = {
    "bad": "error: fatal: FAIL DOWN DRAIN TIMEOUT DEADLINE MEMORY NOT_RESP INVAL crashed would "
    "SIGKILL began",
    "doubtful": "PENDING REQUEUE COMPLETING SUSPENDED SIGSTOP CONFIGURING cancel not",
    "busy": "RUNNING MIXED ALLOCATED busy",
    "good": "COMPLETED IDLE free running started SIGCONT",
}
_WORDING = {
    "began": "in force",
    "started": "running",
    "sent SIGCONT": "running",
    "sent SIGSTOP": "paused",
    "sent SIGKILL": "killed",
}


@dataclass
class Shape:
    """A bar for a state, or with no width a mark for an event."""

    moment: Moment
    x: float
    width: float = 0
    #: What fits on it.
    text: str = ""

    @property
    def colour(self) -> str:
        return colour_of(self.moment)


@dataclass
class Lane:
    kind: str
    title: str
    y: int
    #: Bars come first, so that marks lie on top.
    shapes: list[Shape] = field(default_factory=list)
    #: Its state at the failure, if that is known.
    last: Moment | None = None


@dataclass
class Picture:
    lanes: list[Lane]
    ticks: list[tuple[float, str]]
    lanes_left_out: int

    @property
    def height(self) -> int:
        return TOP + LANE * len(self.lanes) + 4


def draw(index: Index) -> Picture:
    seconds = max(index.seconds, 0.01)
    subjects: dict[tuple[str, str], list[Moment]] = {}
    for moment in index.moments:
        subjects.setdefault((moment.kind, moment.subject), []).append(moment)
    lanes: list[Lane] = []
    for kind, most in _LANES.items():
        keys = [key for key in subjects if key[0] == kind]
        keys = sorted(keys, key=lambda key: len(subjects[key]))[-most:]
        for key in sorted(keys, key=lambda key: (len(key[1]), key[1])):
            lanes.append(_lane(subjects[key], TOP + LANE * len(lanes), seconds))
    return Picture(lanes, list(_ticks(seconds)), len(subjects) - len(lanes))


def title_of(moment: Moment) -> str:
    return f"job {moment.subject}" if moment.kind == "job" else moment.subject


def wording(state: Moment) -> str:
    """From what was done to a daemon, or with a fault, to how it then stands."""
    return _WORDING.get(state.text, state.text)


def colour_of(moment: Moment) -> str:
    matching = (c for c, words in _COLOURS.items() if any(w in moment.text for w in words.split()))
    return next(matching, "quiet")


def _lane(moments: list[Moment], y: int, seconds: float) -> Lane:
    def x_of(time: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(max(time / seconds, 0), 1), 1)

    states = [moment for moment in moments if moment.is_state]
    lane = Lane(moments[0].kind, title_of(moments[0]), y, last=states[-1] if states else None)
    ends = [*(state.time for state in states[1:]), seconds]
    for state, end in zip(states, ends, strict=False):
        if state.text != "ended":
            lasts = not (state.kind == "job" and state.text in ENDED)
            width = max(round(x_of(end) - x_of(state.time), 1) * lasts, _NARROWEST)
            short = wording(state)
            full = f"{short} ({state.detail})" if state.detail else short
            fitting = (text for text in (full, short) if len(text) * _LETTER + 12 < width)
            text = "" if short == "running" else next(fitting, "")  # Marks would cover it.
            lane.shapes.append(Shape(state, x_of(state.time), width, text))
    lane.shapes += [Shape(moment, x_of(moment.time)) for moment in moments if not moment.is_state]
    return lane


def _ticks(seconds: float) -> Iterator[tuple[float, str]]:
    power = 10 ** math.floor(math.log10(seconds / _TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if seconds / (power * factor) <= _TICKS)
    for number in range(int(seconds * 0.94 / step) + 1):  # The last would hit the word "failure".
        yield round(LEFT + (RIGHT - LEFT) * number * step / seconds, 1), f"{number * step:g} s"
