"""``atf site diff``: what changes between two twins."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from atf._errors import FormatError, SlurmError
from atf._formats import hostlist
from atf._rehearsal import scripts, snapshot
from atf._rehearsal.complaints import Locator
from atf._rehearsal.running import RunningTwin, assembled
from atf._rehearsal.scripts import VARIES, Script
from atf._rehearsal.snapshot import Snapshot
from atf._runtimes import Runtime
from atf._site.folder import CONFIG_DIR, SiteFolder

SAME, DIFFERENT, INCONCLUSIVE = 0, 1, 3

#: The ways in which Slurm says that there is no value.
_NOTHING = re.compile(r"(\(null\)|n/a|\(?none\)?|\w+/none)?")
_OFF = re.compile(r"no|0( sec)?|unlimited", re.IGNORECASE)


@dataclass(frozen=True)
class Side:
    site: SiteFolder
    runtime: Runtime

    def __str__(self) -> str:
        return f"{self.site.path} on {self.runtime}"


@dataclass(frozen=True)
class Difference:
    section: str
    subject: str
    #: Empty if the subject as a whole is on one side only.
    field: str
    #: ``None`` where a side has no such thing.
    before: str | None
    after: str | None
    #: Whether it is a setting that neither site states.
    is_default: bool = False

    def __str__(self) -> str:
        if not self.field:
            what = "gone" if self.after is None else "new"
            return (
                f"{self.subject}: {what}{f' ({at})' if (at := self.before or self.after) else ''}"
            )
        values = " -> ".join(
            "(absent)" if v is None else v or "(none)" for v in (self.before, self.after)
        )
        return f"{self.subject}: {self.field}: {values}{' (default)' * self.is_default}"


@dataclass
class Comparison:
    sides: Sequence[Side]
    differences: list[Difference] = field(default_factory=list)
    #: What kept the comparison from being whole.
    doubts: list[str] = field(default_factory=list)
    #: Who submitted each script, and what became of it on the second side.
    scripts: dict[str, str] = field(default_factory=dict)

    @property
    def status(self) -> int:
        return DIFFERENT if self.differences else INCONCLUSIVE if self.doubts else SAME

    @property
    def result(self) -> str:
        return {SAME: "same", DIFFERENT: "different", INCONCLUSIVE: "inconclusive"}[self.status]


def compare(sides: Sequence[Side], jobs: Sequence[Script]) -> Comparison:
    comparison = Comparison(sides)
    with ExitStack() as stack:
        started = [_start(stack, side) for side in sides]
        twins = [each for each in started if isinstance(each, RunningTwin)]
        if len(twins) < len(sides):
            was, now = (f"no: {each}" if isinstance(each, str) else "yes" for each in started)
            if twins:
                comparison.differences = [Difference("start", "Slurm", "starts", was, now)]
            comparison.doubts = [
                f"{side} does not start, so nothing more was compared: {why} Run `atf site check`."
                for side, why in zip(sides, started, strict=True)
                if isinstance(why, str)
            ]
            return comparison
        # On Ctrl-C, ending the sandboxes ends the threads.
        pool = ThreadPoolExecutor(len(twins))
        stack.callback(pool.shutdown, wait=False)
        before, after = snapshots = list(pool.map(snapshot.take, twins))
        # Both sides get the same submissions, as a job's id may count toward its priority.
        users, _ = pool.map(lambda twin: [scripts.choose_user(twin, job) for job in jobs], twins)
        list(pool.map(partial(_add_jobs, jobs, users), twins, snapshots))
    for script, user in zip(jobs, users, strict=True):
        outcomes = [each["jobs"][script.name].get("run", "refused") for each in snapshots]
        comparison.scripts[script.name] = f"as {user}: {outcomes[-1]}"
        if any("in time" in outcome for outcome in outcomes):
            comparison.doubts.append(f"{script.name} did not end in time.")
    stated = {key for side in sides for key in _stated(side)}
    for section in before:
        comparison.differences += _differences(section, before[section], after[section], stated)
    return comparison


def _start(stack: ExitStack, side: Side) -> RunningTwin | str:
    """The twin, or why Slurm refuses it."""
    try:
        running = stack.enter_context(assembled(side.site, side.runtime))
    except FormatError as error:
        return str(error)
    locator = Locator(side.site, side.runtime.version)
    try:
        running.run(["scontrol", "show", "hostnames", "any"]).check()
        running.start()
    except SlurmError as error:
        logs = [*running.logs(), ("slurm", str(error))]
        said = [each for name, log in logs for each in locator.read(name, log)]
        worst = max(said, key=lambda each: (bool(each.line), each.is_fatal), default=None)
        return f"{worst.describe(side.site).rstrip('.')}." if worst else str(error)
    return running


def _add_jobs(
    jobs: Sequence[Script], users: Sequence[str], running: RunningTwin, state: Snapshot
) -> None:
    """None runs until all have their priority, and until the logs have been read."""
    pairs = list(zip(jobs, users, strict=True))
    state["jobs"] = {script.name: scripts.submit(running, script, user) for script, user in pairs}
    state["complaints"] = snapshot.complaints(running)
    for script, user in pairs:
        facts = state["jobs"][script.name]
        facts |= scripts.environment(running, script, user, facts)


def _differences(
    section: str,
    before: Mapping[str, Mapping[str, str]],
    after: Mapping[str, Mapping[str, str]],
    stated: set[str],
) -> Iterator[Difference]:
    subjects = defaultdict(list)
    for subject in {**before, **after}:
        if subject not in before or subject not in after:
            old, new = (
                side[subject].get("at", "") if subject in side else None for side in (before, after)
            )
            subjects["", old, new].append(subject)
        elif section != "complaints":
            for change in _changed(before[subject], after[subject]):
                subjects[change].append(subject)
    for (name, old, new), names in subjects.items():
        is_default = section == "settings" and name.partition("=")[0].lower() not in stated
        for subject in [hostlist.compress(names)] if section == "nodes" else names:
            yield Difference(section, subject, name, old, new, is_default)


def _changed(
    before: Mapping[str, str], after: Mapping[str, str]
) -> Iterator[tuple[str, str | None, str | None]]:
    if before == after:
        return
    names = {name.lower(): name for name in (*before, *after)}
    old, new = ({name.lower(): value for name, value in side.items()} for side in (before, after))
    is_comparable = old.get("accepted") == new.get("accepted") and old.get("run") == new.get("run")
    for key, name in names.items():
        was, now = old.get(key), new.get(key)
        if (was is None or now is None) and not is_comparable and key != "accepted":
            continue  # The cause is a difference of its own.
        if name.startswith("$"):
            differs = was != now and (None in (was, now) or VARIES not in (was, now))
        elif None in (was, now):  # A release may show what another does not, though it is off.
            differs = bool(_essence(was or now)) and not _OFF.fullmatch(was or now or "")
        else:
            differs = _essence(was) != _essence(now)
        if differs:
            yield name, was, now


def _essence(value: str | None) -> list[str]:
    """Releases spell a value in other cases, and list its items in other orders."""
    text = (value or "").strip()
    is_plain = "/" not in text
    return (
        []
        if _NOTHING.fullmatch(text.lower())
        else sorted((text.lower() if is_plain else text).split(","))
    )


def _stated(side: Side) -> Iterator[str]:
    for path in (path for path in side.site.files if path.startswith(CONFIG_DIR)):
        if path.endswith(".conf") and path.count("/") == 3 and "plugstack" not in path:
            yield from (line.key for line in side.site.tree(path).statements())
