"""``atf site``: capture a site, check it on a build, and compare two twins."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from atf._errors import AtfError, UsageError
from atf._formats.text import visible

_INCONCLUSIVE = 3


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    site = commands.add_parser("site", help="try a site's own configuration on a twin")
    actions = site.add_subparsers(title="actions", metavar="ACTION", required=True)

    capture = actions.add_parser(
        "capture",
        help="write the site folder of a live cluster",
        description="Write the site folder of a live cluster, without its keys and passwords. "
        "It only reads, and says what it could not.",
    )
    capture.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    capture.add_argument(
        "--atf-cluster", required=True, metavar="NAME", help="local, or an entry of atf.yaml"
    )
    capture.set_defaults(handler=_capture)

    check = actions.add_parser(
        "check",
        help="start a site's twin, and run a job in each partition",
        epilog="Exits 0 if the site is sound, 1 if Slurm refuses it or a job fails, 2 for wrong "
        "usage and 3 for inconclusive.",
    )
    check.add_argument("folder", type=Path, metavar="DIR", help="the site's folder")
    check.add_argument("--atf-slurm", metavar="SPEC", help="as for pytest")
    check.set_defaults(handler=_judging(_check))

    diff = actions.add_parser(
        "diff",
        help="compare one site on two builds, or two sites on one",
        epilog="Exits 0 for the same, 1 for different, 2 for wrong usage and 3 for inconclusive.",
    )
    diff.add_argument("folder", type=Path, metavar="DIR", help="the site's folder")
    diff.add_argument("other", type=Path, nargs="?", metavar="DIR2", help="the site after a change")
    diff.add_argument(
        "--atf-slurm", action="append", default=[], metavar="SPEC", help="twice for two builds"
    )
    diff.add_argument(
        "--jobs", type=Path, metavar="FOLDER", help="batch scripts to submit. None of them is run"
    )
    diff.add_argument(
        "--atf-artifacts",
        type=Path,
        default=Path("atf-artifacts"),
        metavar="DIR",
        help="for site-diff.html and site-diff.json (default: %(default)s)",
    )
    diff.add_argument(
        "--format", choices=("text", "json"), default="text", help="of standard output"
    )
    diff.set_defaults(handler=_judging(_diff))


def _judging(command: Callable[[argparse.Namespace], int]) -> Callable[[argparse.Namespace], int]:
    def handle(options: argparse.Namespace) -> int:
        try:
            return command(options)
        except AtfError:
            raise
        except Exception:  # Python would exit 1, which here is a verdict on the site.
            sys.excepthook(*sys.exc_info())
            return _INCONCLUSIVE

    return handle


def _capture(options: argparse.Namespace) -> int:
    from atf._cli import target
    from atf._rehearsal.capture.capture import capture, require_room

    if not target.is_attached(options.atf_cluster):
        raise UsageError(f"{options.atf_cluster} is made anew for each run. Name a live cluster.")
    require_room(options.folder)
    with target.visiting(options.atf_cluster) as access:
        taken = capture(access.backend)
    taken.write(options.folder)
    for title, items in (
        ("Taken", list(taken.files)),
        ("Secrets replaced with [redacted]", taken.redacted),
        ("Not read", [f"{what}: {why}." for what, why in taken.missed.items()]),
    ):
        if items:
            print(visible("\n  ".join([f"{title}:", *items])), end="\n\n")
    print(f"Wrote {options.folder}. Next: atf site check {options.folder}")
    return 0


def _check(options: argparse.Namespace) -> int:
    from atf._rehearsal.check import check
    from atf._runtimes import resolve
    from atf._site.folder import SiteFolder

    findings = check(SiteFolder.read(options.folder), resolve(options.atf_slurm))
    print(visible("\n".join(findings.lines())))
    return findings.status


def _diff(options: argparse.Namespace) -> int:
    from atf._rehearsal import renderings, scripts
    from atf._rehearsal.diff import Side, compare
    from atf._runtimes import resolve
    from atf._site.folder import SiteFolder

    specs = options.atf_slurm or [None]
    if len(specs) > 2 or (len(specs) == 1 and not options.other):
        raise UsageError("Name two twins: give --atf-slurm twice, or a second site's folder.")
    sites = [SiteFolder.read(folder) for folder in filter(None, (options.folder, options.other))]
    jobs = scripts.read_all(options.jobs) if options.jobs else []
    if any(options.atf_artifacts.resolve().is_relative_to(site.root) for site in sites):
        raise UsageError("A site's folder is never written to. Give another --atf-artifacts.")
    renderings.clear(options.atf_artifacts)
    runtimes = list(map(resolve, specs))
    comparison = compare([Side(sites[0], runtimes[0]), Side(sites[-1], runtimes[-1])], jobs)
    page = renderings.write(comparison, options.atf_artifacts)
    if options.format == "json":
        print(renderings.as_json(comparison))
    else:
        print(f"{renderings.as_text(comparison)} The report is {page}.")
    return comparison.status
