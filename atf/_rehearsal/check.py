"""``atf site check``: does this build run the site?"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from atf._errors import FormatError, SlurmError
from atf._formats import hostlist
from atf._formats.config_resolve import dormant_nodes
from atf._rehearsal import dropped, trials
from atf._rehearsal.complaints import Complaint, Locator, without
from atf._rehearsal.running import RunningTwin, assembled
from atf._rehearsal.trials import Trial
from atf._runtimes import Runtime
from atf._site.folder import SiteFolder
from atf._site.twin import SiteChange

SOUND, REFUSED, INCONCLUSIVE = 0, 1, 3

#: Slurm stops at its first fatal line, so each start can show one more.
_MOST_STARTS = 40


@dataclass
class Findings:
    site: SiteFolder
    runtime: Runtime
    changes: Sequence[SiteChange] = ()
    refusals: list[Complaint] = field(default_factory=list)
    complaints: list[Complaint] = field(default_factory=list)
    trials: Sequence[Trial] = ()
    has_started: bool = False

    @property
    def status(self) -> int:
        outcomes = {trial.outcome for trial in self.trials}
        if self.refusals or "failed" in outcomes:
            return REFUSED
        return SOUND if "ran" in outcomes and "undecided" not in outcomes else INCONCLUSIVE

    def lines(self) -> Iterator[str]:
        site = self.site
        jobs = "Jobs, without what it refuses" if self.refusals else "Jobs"
        for title, items in (
            ("What the twin changed", [str(each) for each in self.changes if not each.is_refused]),
            ("What Slurm complains of", [each.describe(site) for each in self.complaints]),
            ("What Slurm refuses", [each.describe(site) for each in self.refusals]),
            (jobs, list(map(str, self.trials))),
        ):
            yield from [f"{title}:", *(f"  {item}" for item in items), ""] if items else ()
        yield self._verdict()

    def _verdict(self) -> str:
        if self.refusals:
            more = "" if self.has_started else " It did not start, so there may be more."
            return f"Refused: {self.runtime} does not run {self.site.path} as it is.{more}"
        failed = [trial.partition for trial in self.trials if trial.outcome == "failed"]
        if failed:
            return f"Failed: on {self.runtime}, no job succeeds in {', '.join(failed)}."
        if self.status == INCONCLUSIVE:
            return f"Inconclusive: {self.runtime} starts, but no job has shown that it is sound."
        return f"Sound: {self.runtime} runs {self.site.path}."


def check(site: SiteFolder, runtime: Runtime) -> Findings:
    findings = Findings(site, runtime)
    remaining: SiteFolder | None = site
    for _ in range(_MOST_STARTS):
        if remaining is None or findings.has_started:
            break
        known = len(findings.refusals)
        try:
            with assembled(remaining, runtime) as running:
                _try(running, findings)
        except FormatError as error:  # Nodes or partitions that cannot be worked out.
            findings.refusals.append(_unreadable(site, f"Slurm {runtime.version}", str(error)))
        tried, remaining = remaining, None
        for refusal in findings.refusals[known:]:
            remaining = without(remaining or tried, refusal, runtime.version) or remaining
    firsts = {(c.path, c.line or c.text, c.unknown_key): c for c in reversed(findings.refusals)}
    findings.refusals = _in_order(list(firsts.values()))
    refused = {(each.path, each.line) for each in findings.refusals if each.line}
    others = (each for each in findings.complaints if (each.path, each.line) not in refused)
    findings.complaints = _in_order([each for each in others if each not in findings.refusals])
    return findings


def _try(running: RunningTwin, findings: Findings) -> None:
    site, build = running.twin.folder, f"Slurm {running.runtime.version}"
    locator = Locator(site, running.runtime.version)
    if not findings.changes:
        findings.changes = running.twin.changes
        for change in (change for change in findings.changes if change.is_refused):
            path = f"{site.top.rstrip('/')}/{change.file}"
            findings.refusals.append(Complaint(build, change.why, True, path, change.line or 0))
        # The twin has put these right, so a next start must not leave their lines out.
        findings.refusals = [replace(each, is_fatal=False) for each in findings.refusals]
        for each in dropped.find(running, locator):
            (findings.refusals if each.is_fatal else findings.complaints).append(each)
    client = running.run(["scontrol", "show", "hostnames", "any"])
    said = locator.read("scontrol", client.stderr)
    if not client.ok:
        _refuse(findings, said, locator.locate("scontrol", client.stderr.strip()))
        return
    try:
        running.start()
    except SlurmError as error:
        said = [each for name, log in running.logs() for each in locator.read(name, log)]
        is_dumps = site.dump and str(error).startswith(site.dump.source)
        said = [] if is_dumps else said or locator.read(build, str(error))
        _refuse(findings, said, Complaint(build, str(error)))
        return
    findings.has_started = True
    findings.refusals += _invalid_nodes(running, locator)
    findings.trials = trials.run_everywhere(running)
    findings.complaints += [
        each for name, log in running.logs() for each in locator.read(name, log)
    ]
    findings.refusals += [Complaint(build, str(crash)) for crash in running.engine.crashes.new()]


def _refuse(findings: Findings, said: Sequence[Complaint], otherwise: Complaint) -> None:
    """A fatal line may only sum up the errors before it, which then say where to look."""
    fatal = [each for each in said if each.is_fatal]
    if not any(each.line for each in fatal):
        own = [each for each in said if each.line and not _is_harmless(each)]
        fatal = own or fatal or [each for each in said if not _is_harmless(each)]
    findings.refusals += [replace(each, is_fatal=True) for each in fatal] or [otherwise]
    findings.complaints += [each for each in said if each not in fatal]


def _is_harmless(complaint: Complaint) -> bool:
    return bool(re.search("specified more than once|defunct|deprecated|[Ii]gnor", complaint.text))


def _invalid_nodes(running: RunningTwin, locator: Locator) -> Iterator[Complaint]:
    """Those that Slurm took out as they registered."""
    reasons: dict[str, list[str]] = {}
    dormant = dormant_nodes(running.engine.store.read().nodes())
    for node in running.engine.queries.show("node"):
        if "INVALID_REG" in node["State"] and node["NodeName"] not in dormant:
            reasons.setdefault(node.get("Reason", "").partition(" [")[0], []).append(
                node["NodeName"]
            )
    for reason, names in reasons.items():
        text = f"{hostlist.compress(names)} cannot register: {reason}"
        lines = (entry for entry in locator.statements() if entry[0].key == "nodename")
        _, path, number = next(e for e in lines if names[0] in hostlist.expand(e[0].value()))
        yield Complaint("slurmctld", text, False, path, number)


def _unreadable(site: SiteFolder, build: str, message: str) -> Complaint:
    for path in site.files:
        own = re.escape(str(site.path / site.name_of(path)))
        if found := re.match(rf"{own}:(\d+): (.*)", message):
            return Complaint(build, found[2], True, path, int(found[1]))
    return Complaint(build, message, True)


def _in_order(complaints: Sequence[Complaint]) -> list[Complaint]:
    """Each once, whichever daemon said it, and of whichever node or job."""
    distinct = {(c.path, c.line, re.sub(r"\w*\d\w*", "", c.text)): c for c in reversed(complaints)}
    return sorted(distinct.values(), key=lambda each: (not each.path, each.path, each.line))
