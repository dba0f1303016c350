"""``atf restore`` and ``atf sweep``: clearing up after dead runs on demand."""

from __future__ import annotations

import argparse
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from atf._cli import target
from atf._errors import EnvironmentFailure, UsageError

if TYPE_CHECKING:
    from atf._cluster.recovery.access import Outcome


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    restore = commands.add_parser("restore", help="undo the changes of dead runs")
    target.add_option(restore, "the only cluster in atf.yaml that may be changed")
    restore.add_argument(
        "--forget", action="store_true", help="set the journal aside, and undo nothing"
    )
    restore.set_defaults(handler=_restore)

    sweep = commands.add_parser("sweep", help="remove what dead runs left")
    target.add_option(sweep, "what is on this machine")
    sweep.add_argument("--dry-run", action="store_true", help="only list it")
    sweep.set_defaults(handler=_sweep)


def _restore(options: argparse.Namespace) -> int:
    name = options.atf_cluster or _only_changeable_cluster()
    if not target.is_attached(name):
        print(f"Nothing to restore: cluster {name} is made anew for each run.")
        return target.FINE
    with target.visiting(name) as access:
        if access.is_exclusive:
            if kept := access.lock("atf restore", brief=True, forget=options.forget):
                print(f"The journal was set aside as {kept}.")
        elif options.forget:
            raise UsageError(f"--forget needs `consent: modify` for cluster {name} in atf.yaml.")
        else:
            print(f"Cluster {name} is read-only, so only the jobs and files of such runs are seen.")
        outcome = access.clear_up()
    status = target.report(outcome, name)
    if status == target.FINE:
        print(f"Cluster {name} is restored." if outcome.done else "Nothing to restore.")
    return status


def _sweep(options: argparse.Namespace) -> int:
    from atf._backends.choice import sweep_containers
    from atf._cluster.recovery.access import Locked, Outcome

    name, dry_run = options.atf_cluster, options.dry_run
    if target.is_attached(name):
        with target.visiting(name) as access:
            try:
                if access.is_exclusive and not dry_run:
                    access.lock("atf sweep", brief=True)
            except Locked as lock:
                print(f"{lock.headline} Its files and jobs stay.")
            outcome = access.clear_up(dry_run=dry_run)
    elif name in (None, "sandbox"):
        _list_kept_sandboxes()
        outcome = Outcome() if name else _sweep_this_machine(dry_run)
    else:
        outcome = Outcome(sweep_containers(name, directory=Path.cwd(), dry_run=dry_run) or [])
    status = target.report(outcome, name, "Would clear" if dry_run else "Cleared")
    if status == target.FINE and not outcome.done:
        print("Nothing to sweep.")
    return status


def _only_changeable_cluster() -> str:
    from atf._backends.base import Consent

    attached = _attached_clusters()
    changeable = [name for name in attached if attached[name] >= Consent.MODIFY]
    if len(changeable) != 1:
        names = ", ".join(changeable or attached)
        raise UsageError(f"Say which cluster to restore with --atf-cluster. Choose from {names}.")
    return changeable[0]


def _attached_clusters() -> dict[str, int]:
    """The consent of each."""
    from atf._backends.settings import lookup, model

    known = lookup.clusters(Path.cwd()).items()
    return {name: each.consent for name, each in known if isinstance(each, model.Attached)}


def _sweep_this_machine(dry_run: bool) -> Outcome:
    """Sweep the container engines. No other machine is contacted unless it is named."""
    from atf._backends.containers.engine import Engine
    from atf._backends.containers.sweeping import sweep_engine
    from atf._backends.settings import lookup
    from atf._cluster.recovery.access import Outcome

    stated = [tuple(each.engine) for each in lookup.clusters(Path.cwd()).values() if each.engine]
    outcome = Outcome()
    for command in dict.fromkeys(stated):
        try:
            outcome.done += sweep_engine(Engine(command), dry_run)
        except EnvironmentFailure as error:
            outcome.failures.append(str(error))
    for program in filter(shutil.which, () if stated else ("docker", "podman")):
        with suppress(EnvironmentFailure):  # An engine that we cannot use has nothing of ours.
            outcome.done += sweep_engine(Engine([program]), dry_run)
    if others := [name for name in _attached_clusters() if name != lookup.LOCAL]:
        print(f"To sweep {' or '.join(others)}, name it with --atf-cluster.")
    return outcome


def _list_kept_sandboxes() -> None:
    from atf._backends.sandbox.init import is_kept

    for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc")))):
        if is_kept(pid):
            print(
                f"Sandbox {pid} was kept by --atf-keep, and stays. "
                f"Enter it with `atf shell --enter {pid}`, or end it with `kill {pid}`."
            )
