"""From the records of a suite's shards to one record of the whole, and what is amiss with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

from atf._report import gate, validity
from atf._report.policy import Policy
from atf._report.record import Build, Case, Run, Shard, Verdict

#: pytest's exit statuses.
_OK, _TESTS_FAILED, _NO_TESTS = 0, 1, 5
#: As many as ``--atf-shard`` takes.
_MOST_SHARDS = 9999


@dataclass(frozen=True)
class _Piece:
    """One build of one record."""

    source: str
    build: Build
    shard: Shard

    @property
    def slurm(self) -> tuple[object, ...]:
        return self.build.version, self.build.origin, self.build.cluster

    @property
    def split(self) -> tuple[object, ...]:
        return self.shard.count, self.shard.suite, self.build.warp


def merge(records: Sequence[tuple[str, Run]]) -> tuple[list[Build], list[str]]:
    """Each build with the tests of all its shards, and why they are not whole.

    A record comes with the name of its folder.
    """
    flaws, pieces = [], []
    for source, run in records:
        if run.interrupted:
            flaws.append(f"{source} is of a run that was cancelled, or has not finished.")
        if run.command.startswith("atf repro") or not run.builds:
            flaws.append(f"{source} is foreign: it is not the record of a gate or of pytest.")
            continue
        for build in run.builds:
            if build.shard and 1 <= build.shard.index <= build.shard.count <= _MOST_SHARDS:
                pieces.append(_Piece(source, build, build.shard))
            else:
                why = " ".join(build.problems) or "It did not run with --atf-shard."
                flaws.append(f"{source} is foreign: it records no shard of {build.name}. {why}")
    builds = []
    for group in _by_build(pieces):
        chosen, objections = _choose(group)
        builds.append(whole := _join(chosen))
        flaws += [f"{_title(whole)}: {objection}" for objection in objections]
    return builds, flaws


def judge(run: Run, flaws: Sequence[str], policy: Policy, baseline: Run | None) -> Run:
    """As ``gate.judge``. Shards that do not make a whole prove nothing, either way."""
    run = gate.judge(run, policy, baseline)
    assert run.verdict
    if flaws:
        run.verdict = Verdict("inconclusive", "doubtful", [*flaws, *run.verdict.reasons])
    return run


def _by_build(pieces: Sequence[_Piece]) -> list[list[_Piece]]:
    """A shard that never started a Slurm joins a build that lacks it, best one of its name."""
    groups: dict[tuple[object, ...], list[_Piece]] = {}
    for piece in sorted(pieces, key=lambda piece: piece.build.version is None):
        if piece.build.version is None:
            lacking = [
                group
                for group in groups.values()
                if group[0].build.cluster == piece.build.cluster
                and all(other.shard.index != piece.shard.index for other in group)
            ]
            lacking.sort(key=lambda group: group[0].build.name != piece.build.name)
            if lacking:
                lacking[0].append(piece)
                continue
        groups.setdefault(piece.slurm, []).append(piece)
    return list(groups.values())


def _choose(group: Sequence[_Piece]) -> tuple[list[_Piece], list[str]]:
    """One piece for each index of the split that most of them share."""
    splits = Counter(piece.split for piece in group if piece.shard.suite)
    model = max(group, key=lambda piece: splits[piece.split])
    chosen: dict[int, _Piece] = {}
    objections = []
    for piece in group:
        name = f"shard {piece.shard} in {piece.source}"
        if difference := _difference(piece, model):
            objections.append(f"{name} is foreign: {difference} than in {model.source}.")
        elif (first := chosen.setdefault(piece.shard.index, piece)) is not piece:
            objections.append(f"{name} is repeated: {first.source} has it too.")
    count = model.shard.count
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in chosen]:
        more = f", and {len(missing) - 20} more" if missing[20:] else ""
        objections.append(f"shard {', '.join(missing[:20])} is missing{more}.")
    found = len({case.id for piece in chosen.values() for case in _tests_of(piece.build)})
    if not objections and found != model.shard.tests:
        objections.append(f"the shards hold {found} tests, and the suite has {model.shard.tests}.")
    return [chosen[index] for index in sorted(chosen)], objections


def _difference(piece: _Piece, model: _Piece) -> str:
    if piece.shard.count != model.shard.count:
        return "the suite is split into another number of parts"
    if piece.build.warp != model.build.warp:
        return "the warp is another"
    if piece.shard.suite and piece.shard.suite != model.shard.suite:
        return "the tests that were selected, or their modules' text, are other"
    return ""


def _join(pieces: Sequence[_Piece]) -> Build:
    builds = [deepcopy(piece.build) for piece in pieces]
    # Every shard imports every module. Where they disagree on one, the worse outcome counts.
    uncollected = [case for build in builds for case in build.uncollected]
    uncollected.sort(key=lambda case: any(attempt.is_bad for attempt in case.attempts))
    left_out = set.intersection(*(set(build.deselected) for build in builds))
    whole = replace(
        next((build for build in builds if build.version), builds[0]),
        tests=[case for build in builds for case in _tests_of(build)],
        uncollected=list({case.id: case for case in uncollected}.values()),
        deselected=[node for node in builds[0].deselected if node in left_out],
        problems=[problem for piece in pieces for problem in _troubles(piece)],
        notes=list(dict.fromkeys(note for build in builds for note in build.notes)),
        shard=None,
    )
    whole.exit_status = _TESTS_FAILED if any(a.is_bad for _, a in whole.attempts()) else _OK
    return whole


def _tests_of(build: Build) -> list[Case]:
    """Less those that a gate on this shard alone looked for in vain."""
    return [c for c in build.tests if not (c.judgement and c.judgement.label == gate.MISSING)]


def _troubles(piece: _Piece) -> Iterator[str]:
    build = piece.build
    is_empty = build.exit_status == _NO_TESTS and not build.problems  # More shards than modules.
    for trouble in [] if is_empty else validity.troubles(build):
        yield f"In shard {piece.shard}: {trouble}"


def _title(build: Build) -> str:
    return f"{build.name} (Slurm {build.version}, {build.origin})" if build.version else build.name
