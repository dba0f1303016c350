"""Upgrades from one installation of Slurm to another."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from atf._backends.base import Daemon
from atf._cluster.read.builds import builds_of
from atf._compat import context, state
from atf._compat.outcomes import flat
from atf._errors import Unavailable, UsageError
from atf._hosts.base import StrPath

if TYPE_CHECKING:
    from atf._runtimes import Runtime

OLD_PREFIX = "/opt/slurm-old"
NEW_PREFIX = "/opt/slurm-new"


@flat
def is_upgrade_setup(
    old_slurm_prefix: StrPath = OLD_PREFIX,
    new_slurm_prefix: StrPath = NEW_PREFIX,
    old_build_prefix: StrPath = "",
    new_build_prefix: StrPath = "",
    old_source_prefix: StrPath = "",
    new_source_prefix: StrPath = "",
    force_old: bool = False,
) -> bool:
    """Whether there are two installations. If so, this is also ``setup_upgrades``."""
    trees = (old_build_prefix, new_build_prefix, old_source_prefix, new_source_prefix)
    try:
        sides = _sides(old_slurm_prefix, new_slurm_prefix)
    except Unavailable:
        return False
    _set_up(sides, trees, force_old)
    return True


@flat
def require_upgrades(
    old_slurm_prefix: StrPath = OLD_PREFIX,
    new_slurm_prefix: StrPath = NEW_PREFIX,
    old_build_prefix: StrPath = "",
    new_build_prefix: StrPath = "",
    old_source_prefix: StrPath = "",
    new_source_prefix: StrPath = "",
    force_old: bool = True,
) -> None:
    """``setup_upgrades``, or skip: in local-config, or without an older and a newer Slurm."""
    state.require_auto("Upgrading Slurm")
    trees = (old_build_prefix, new_build_prefix, old_source_prefix, new_source_prefix)
    sides = _sides(old_slurm_prefix, new_slurm_prefix)
    if sides["old"].version > sides["new"].version:
        raise Unavailable("Needs an upgrade, but {old} is newer than {new}.".format_map(sides))
    _set_up(sides, trees, force_old)


@flat
def setup_upgrades(
    old_slurm_prefix: StrPath = OLD_PREFIX,
    new_slurm_prefix: StrPath = NEW_PREFIX,
    old_build_prefix: StrPath = "",
    new_build_prefix: StrPath = "",
    old_source_prefix: StrPath = "",
    new_source_prefix: StrPath = "",
    force_old: bool = False,
) -> None:
    """Name the two installations, each by a prefix or by any SPEC of ``--atf-slurm``.

    In place of the defaults, ``--atf-upgrade-from`` gives the old one and the run's own Slurm is
    the new. ``force_old`` makes every program the old one's until the module ends.
    """
    trees = (old_build_prefix, new_build_prefix, old_source_prefix, new_source_prefix)
    _set_up(_sides(old_slurm_prefix, new_slurm_prefix), trees, force_old)


@flat
def upgrade_component(component: str, new_version: bool = True) -> None:
    """Take one program, such as ``"sbin/slurmd"``, from the new installation or from the old.

    A running slurmdbd or slurmctld is restarted. Any other process stays as it is.
    """
    runtime = state.current().upgrade.get("new" if new_version else "old")
    if runtime is None:
        raise UsageError("upgrade_component() needs an earlier require_upgrades().")
    with state.changing(f"Upgrading {component}") as engine:
        program = os.path.basename(component)
        if program not in runtime.programs & builds_of(engine.backend).sources.keys():
            raise UsageError(f"{component} is not a program of both installations.")
        daemons = [Daemon(program)] if program in ("slurmdbd", "slurmctld") else []
        engine.upgrades.swap([program], runtime, daemons)


def _sides(old: StrPath, new: StrPath) -> dict[str, Runtime]:
    builds = builds_of(state.engine().backend)
    specs: list[str | None] = [os.fspath(old), os.fspath(new)]
    if (chosen := context.current().upgrade_from) and old == OLD_PREFIX:
        specs = [chosen, None if new == NEW_PREFIX else os.fspath(new)]
    else:
        for spec in filter(None, specs):
            if "/" in spec and not os.path.isdir(os.path.expanduser(f"{spec}/bin")):
                raise Unavailable(
                    f"Needs two installations of Slurm, and there is none in {spec}. "
                    "Name an older one than the run's, as in `--atf-upgrade-from 24.11`."
                )
    return {"old": builds.get(specs[0]), "new": builds.get(specs[1])}


def _set_up(sides: dict[str, Runtime], trees: tuple[StrPath, ...], force_old: bool) -> None:
    current = state.current()
    current.upgrade = sides
    builds = builds_of(current.engine.backend)
    for (side, runtime), build, source in zip(sides.items(), trees[:2], trees[2:], strict=True):
        current.properties[f"{side}-slurm-prefix"] = str(builds.pristine_prefix(runtime))
        current.properties[f"{side}-build-prefix"] = str(build or runtime.build_dir or "")
        current.properties[f"{side}-source-prefix"] = str(source or runtime.source_dir or "")
    if force_old:
        with state.changing("Going back to the old Slurm") as engine:
            engine.upgrades.install(sides["old"])
        current.properties["forced_upgrade_setup"] = True
