"""From a SPEC to a runtime: look in the cache, and fetch what is not there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from atf._errors import EnvironmentFailure, UsageError
from atf._runtimes import cache, fetched, installed, packages
from atf._runtimes.model import Runtime, Tool
from atf._runtimes.spec import DEFAULT_SERIES, SUITES, DebianSpec, parse

ToolName = Literal["mariadb", "munge"]
TOOLS: tuple[str, ...] = get_args(ToolName)


class _Packages(NamedTuple):
    """A request for the build that some ``.deb`` files hold."""

    files: list[Path]
    checksum: str

    @classmethod
    def of(cls, folder: Path) -> _Packages | None:
        files = packages.files_in(folder)
        return cls(files, packages.checksum(files)) if files else None

    @property
    def label(self) -> str:
        return f"packages:{self.checksum}"


#: Text is the label of an entry.
_Request = DebianSpec | _Packages | str


def resolve(spec: str | None) -> Runtime:
    """The Slurm that ``spec`` names, fetched if need be; by default the installed one, else 24.11.

    A cached runtime cannot be removed or refreshed until this process ends or execs.
    """
    if spec is None:
        spec = "system" if installed.system_prefix() else DEFAULT_SERIES
    request = parse(spec)
    if isinstance(request, DebianSpec):
        return fetched.runtime(_hold(request))
    if isinstance(request, Path) and (debs := _Packages.of(request)):
        return fetched.runtime(_hold(debs))
    prefix = request if isinstance(request, Path) else installed.require_system_prefix()
    if os.path.exists(prefix / cache.METADATA) and (copied := cache.hold(prefix)):
        return fetched.runtime(copied)
    origin = str(prefix) if isinstance(request, Path) else request
    return installed.runtime(prefix, origin, fetch_munge=lambda: tool("munge"))


def tool(name: ToolName) -> Tool:
    """A helper program from the cache, fetched if need be, and held as ``resolve`` holds."""
    if name not in TOOLS:
        raise UsageError(f"There is no tool {name!r}. Choose from {', '.join(TOOLS)}.")
    entry = _hold(name)
    return Tool(name, entry.root, entry.prefix)


def fetch(text: str, *, refresh: bool = False) -> cache.Entry:
    """Put a SPEC or a tool in the cache. ``refresh`` replaces what is there, once that worked."""
    entry = cache.read(cache.location(_obtain(_cacheable(text), refresh=refresh)))
    entry.verify()
    return entry


def remove(text: str) -> str:
    """Delete the cache entry that a SPEC or a tool's name stands for, and return its label."""
    request = text if text in cache.labels() else _cacheable(text)
    if _find(request):
        with cache.writing() as staging:
            if label := _find(request):
                cache.evict(label, staging)
                return label
    raise UsageError(f"{text} is not in the cache. `atf slurm list` shows what is.")


def _cacheable(text: str) -> _Request:
    if text.lower() in TOOLS:
        return text.lower()
    request = parse(text)
    if isinstance(request, Path) and (debs := _Packages.of(request)):
        return debs
    if not isinstance(request, DebianSpec):
        raise UsageError(
            f"{text} is used where it lies, and never enters the cache. "
            f"Give a version, debian:SUITE, a folder of packages, or one of {', '.join(TOOLS)}."
        )
    return request


def _hold(request: _Request) -> cache.Entry:
    # Another process may remove or replace the entry between the two steps.
    while True:
        if entry := cache.hold(cache.location(_obtain(request))):
            return entry


def _obtain(request: _Request, *, refresh: bool = False) -> str:
    """The label of the entry that meets the request, which is fetched unless it is present."""
    if not refresh and (label := _find(request)):
        return label
    if isinstance(request, DebianSpec) and not request.suites and not _find(request):
        raise UsageError(
            f"No Debian suite is known to carry Slurm {request.text}. Choose from "
            f"{', '.join(SUITES)}, name a suite as debian:SUITE, or give the prefix of a build."
        )
    with cache.writing() as staging:
        label = _find(request)
        if label and not refresh:
            return label  # fetched while we waited
        if isinstance(request, DebianSpec):
            suites = [label.removeprefix("debian:")] if label else request.suites
            return _fetch_slurm(request, list(suites), staging, refresh=refresh)
        from atf._runtimes import recipes

        label = request.label if isinstance(request, _Packages) else request
        _refuse_if_in_use(label)
        if isinstance(request, _Packages):
            tree = recipes.build_packages(request.files, request.checksum, staging)
        else:
            tree = recipes.build_tool(request, staging)
        cache.install(tree.root, label, tree.prefix, tree.facts)
        return label


def _fetch_slurm(request: DebianSpec, suites: list[str], staging: Path, *, refresh: bool) -> str:
    from atf._runtimes import recipes

    offers = []
    for suite in suites:
        label = f"debian:{suite}"
        if label in cache.labels() and not refresh:
            version = fetched.version(cache.read(cache.location(label)))
            offers.append(
                f"{label} is cached with {version}; `atf slurm fetch --refresh` asks anew"
            )
            continue
        _refuse_if_in_use(label)
        tree = recipes.build_slurm(suite, staging)
        if request.accepts(tree.facts["version"]):
            cache.install(tree.root, label, tree.prefix, tree.facts)
            return label
        offers.append(f"{label} has {tree.facts['version']}")
    raise EnvironmentFailure(
        f"Slurm {request.text} is not to be had.\n"
        + "".join(f"  {offer}\n" for offer in offers)
        + "Ask for one of those, or build that version and give its prefix."
    )


def _refuse_if_in_use(label: str) -> None:
    """Fail before the download, where installing would fail after it."""
    with cache.unused(label):
        pass


def _find(request: _Request) -> str | None:
    if isinstance(request, DebianSpec):
        return next(_matches(request), None)
    label = request.label if isinstance(request, _Packages) else request
    return label if label in cache.labels() else None


def _matches(request: DebianSpec) -> Iterator[str]:
    """The entries that meet a request: those of its usual suites first, then any other."""
    present = [label for label in cache.labels() if label.startswith("debian:")]
    usual = [label for suite in request.suites if (label := f"debian:{suite}") in present]
    others = [label for label in present if label not in usual] if request.wanted else []
    for label in usual + others:
        try:
            if request.accepts(str(fetched.version(cache.read(cache.location(label))))):
                yield label
        except cache.DamagedEntry:
            if label in usual:
                yield label  # so that it is reported, refreshed or removed, not passed over
