"""``atf slurm``: list, fetch and remove the cached runtimes."""

from __future__ import annotations

import argparse

from atf._runtimes import cache, catalog, fetched
from atf._runtimes.spec import DEFAULT_SERIES, SUITES

_NAMES = (
    f"{', '.join(SUITES)}, an exact version, debian:SUITE, a folder of .deb files, "
    f"or {', '.join(catalog.TOOLS)}"
)


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the ``slurm`` command."""
    summary = "fetch, list and remove cached Slurm builds"
    parser = commands.add_parser("slurm", help=summary, description="Manage the cache of builds.")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    actions.add_parser("list", help="show what the cache holds").set_defaults(handler=_list)

    fetch = actions.add_parser("fetch", help="download builds that are not cached yet")
    fetch.add_argument(
        "specs",
        nargs="*",
        metavar="SPEC",
        default=[DEFAULT_SERIES],
        help=f"{_NAMES} (default: {DEFAULT_SERIES})",
    )
    fetch.add_argument("--refresh", action="store_true", help="replace the cached build")
    fetch.set_defaults(handler=_fetch)

    remove = actions.add_parser("remove", help="delete builds from the cache")
    remove.add_argument("specs", nargs="+", metavar="SPEC", help="as for fetch, or a listed name")
    remove.set_defaults(handler=_remove)


def _list(args: argparse.Namespace) -> int:
    rows = [_row(label) for label in cache.labels()]
    if not rows:
        print(f"Nothing is cached in {cache.cache_dir()}. Try: atf slurm fetch {DEFAULT_SERIES}")
        return 0
    rows.insert(0, ("NAME", "SLURM", "SIZE", "FETCHED", "FOLDER"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0


def _row(label: str) -> tuple[str, ...]:
    root = cache.location(label)
    try:
        entry = cache.read(root)
        entry.verify()
        version = "-" if label in catalog.TOOLS else str(fetched.version(entry))
    except cache.DamagedEntry:
        return label, "damaged", "-", "-", str(root)
    size = f"{max(sum(entry.files.values()) / 1e6, 1):.0f} MB"
    return label, version, size, entry.fetched, str(root)


def _fetch(args: argparse.Namespace) -> int:
    for spec in args.specs:
        entry = catalog.fetch(spec, refresh=args.refresh)
        version = entry.facts.get("version")
        name = f"Slurm {version} ({entry.label})" if version else entry.label
        print(f"{name} is in {entry.root}")
    return 0


def _remove(args: argparse.Namespace) -> int:
    for spec in args.specs:
        print(f"Removed {catalog.remove(spec)}")
    return 0
