"""``atf gate --merge``: one verdict from the records of a suite's shards."""

from __future__ import annotations

import argparse
import shutil
from contextlib import suppress
from pathlib import Path

from atf._cli.artifacts import Artifacts, announce, command_line
from atf._errors import UsageError
from atf._report import shards, storage
from atf._report.policy import Policy
from atf._report.record import Run


def merge(
    options: argparse.Namespace, policy: Policy, baseline: Run | None, advice: dict[str, str]
) -> int:
    """Judge, publish and print. Returns the exit status."""
    _check(options)
    artifacts = Artifacts(options.atf_artifacts, options.junitxml)
    folder = artifacts.begin("gate")
    records, flaws = [], []
    for number, path in enumerate(options.merge, 1):
        try:
            record = storage.read(path)
        except UsageError as error:
            flaws.append(f"A shard is missing. {error}")
            continue
        place = f"{folder}/shard-{number}"
        _copy_evidence(record, path if path.is_dir() else path.parent, artifacts.directory / place)
        for build in record.builds:
            build.move_evidence_under(place)
        records.append((str(path), record))
    builds, objections = shards.merge(records)
    run = Run(
        builds,
        command=command_line(options),
        started=min((record.started for _, record in records if record.started), default=""),
        duration=max((record.duration for _, record in records), default=0.0),
    )
    run = shards.judge(run, [*flaws, *objections], policy, baseline)
    artifacts.publish(run)
    artifacts.keep(run, folder)
    return announce(run, artifacts.directory, folder, options.format, advice)


def _check(options: argparse.Namespace) -> None:
    given = {
        "--atf-slurm": options.atf_slurm,
        "--atf-cluster": options.atf_cluster,
        "--reruns": options.reruns is not None,
    }
    if idle := [*options.pytest_arguments, *filter(given.get, given)]:
        raise UsageError(f"--merge runs no test. Give {' '.join(idle)} to the shards' commands.")
    own = options.atf_artifacts.resolve()
    for path in options.merge:
        if path.resolve() in (own, own / storage.RECORD):
            raise UsageError(
                f"The verdict would overwrite the shard in {path}. Give another --atf-artifacts."
            )


def _copy_evidence(record: Run, source: Path, target: Path) -> None:
    """The report says so of evidence that did not come along. A link is never followed."""
    source = source.resolve()
    for build in record.builds:
        for name in {attempt.evidence for _, attempt in build.attempts() if attempt.evidence}:
            if (source / name).resolve() == source / name != source:
                with suppress(OSError):
                    shutil.copytree(source / name, target / name, symlinks=True)
