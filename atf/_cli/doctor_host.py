"""``atf doctor`` on this machine, for the clusters that are made anew for each run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from atf._backends.choice import SANDBOX, open_backend, sweep_containers
from atf._backends.sandbox.users import IdMaps
from atf._cli.findings import Finding, Level
from atf._cluster.cluster import Cluster
from atf._cluster.engine import Engine
from atf._errors import AtfError, UsageError
from atf._runtimes import cache, catalog

_SYSTEM_PATH = "/usr/local/sbin:/usr/sbin:/sbin"
#: Program, its Debian package, and what needs it. A sandbox needs those with no such note.
_TOOLS = (
    ("bash", "bash", ""),
    ("setpriv", "util-linux", ""),
    ("nsenter", "util-linux", ""),
    ("mount", "mount", ""),
    ("mmdebstrap", "mmdebstrap", "fetching Slurm"),
    ("patchelf", "patchelf", "fetching Slurm"),
    ("ssh", "openssh-client", "clusters that are reached over SSH"),
    ("ip", "iproute2", "separate hosts in a sandbox"),
    ("gcc", "gcc", "tests that compile a program, and --atf-warp"),
)
#: Megabytes that fetching one more Slurm takes, with its staging copy.
_SPACE = 500


def examine(name: str, slurm: str | None, *, heal: bool) -> Iterator[Finding]:
    """Check what a new cluster needs, and then run a job on one."""
    yield from _tools()
    yield from _cache(heal)
    if name == SANDBOX:
        yield (ids := _ids())
        if ids.level is Level.PROBLEM:
            return
    else:
        for item in sweep_containers(name, directory=Path.cwd(), dry_run=not heal) or ():
            remedy = f"Run `atf sweep --atf-cluster {name}`."
            yield Finding(Level.HEALED, item) if heal else Finding(Level.PROBLEM, item, remedy)
    yield _trial(name, slurm)


def _tools() -> Iterator[Finding]:
    found, path = [], os.pathsep.join([*os.get_exec_path(), _SYSTEM_PATH])
    for program, package, purpose in _TOOLS:
        if shutil.which(program, path=path):
            found.append(program)
        else:
            level = Level.NOTE if purpose else Level.PROBLEM
            text = f"{program} is missing, and is needed for {purpose or 'a sandbox'}"
            yield Finding(level, text, f"Install the package {package}.")
    if found:
        yield Finding(Level.OK, f"tools: {', '.join(found)}")


def _ids() -> Finding:
    try:
        IdMaps.find()
    except AtfError as error:
        return Finding(Level.PROBLEM, str(error))
    return Finding(Level.OK, "there are user and group ids for a sandbox to borrow")


def _cache(heal: bool) -> Iterator[Finding]:
    folder, elsewhere = cache.cache_dir(), "Set ATF_CACHE_DIR to another folder."
    try:
        labels = cache.labels()
    except AtfError as error:
        yield Finding(Level.PROBLEM, str(error))
        return
    yield Finding(Level.OK, f"the cache in {folder} holds {', '.join(labels) or 'nothing yet'}")
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not os.access(nearest, os.W_OK):
        yield Finding(Level.NOTE, f"nothing can be fetched, as {nearest} is read-only", elsewhere)
    elif (free := shutil.disk_usage(nearest).free // 10**6) < _SPACE:
        yield Finding(Level.NOTE, f"only {free} MB are free there", f"Make room. {elsewhere}")
    for label in labels:
        try:
            cache.read(cache.location(label)).verify()
        except cache.DamagedEntry as damage:
            yield _refetch(label) if heal else Finding(Level.PROBLEM, str(damage))


def _refetch(label: str) -> Finding:
    try:
        if label.startswith("packages:"):
            catalog.remove(label)
            return Finding(Level.HEALED, f"{label} was damaged. Its next run unpacks it again")
        catalog.fetch(label, refresh=True)
    except AtfError as error:
        return Finding(Level.PROBLEM, f"{label} is damaged, and was not fetched again", str(error))
    return Finding(Level.HEALED, f"{label} was damaged, and has been fetched again")


def _trial(name: str, slurm: str | None) -> Finding:
    try:
        backend = open_backend(name, slurm=slurm, directory=Path.cwd())
        with Cluster(Engine(backend)) as cluster:
            cluster.require()
            cluster.jobs.run(["true"])
            build = f"Slurm {cluster.version} ({backend.build.origin})"
    except UsageError:
        raise
    except AtfError as error:
        return Finding(Level.PROBLEM, f"a new {name} cluster did not run a job", str(error))
    return Finding(Level.OK, f"a new {name} cluster ran a job on {build}")
