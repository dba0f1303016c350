"""Other builds of Slurm in a sandbox, whose programs take the place of the first one's.

A program is replaced by a mount at its usual path, so tests, scripts and daemons that execute
themselves anew all get the other version, as they would after a package upgrade.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from atf._backends.sandbox import linux
from atf._backends.sandbox.imports import Outside, import_tree
from atf._backends.sandbox.mounts import View
from atf._backends.sandbox.privileged import as_root
from atf._runtimes import Runtime, resolve

if TYPE_CHECKING:
    from atf._backends.sandbox.host import InsideHost

#: The prefix of the sandbox's own build, without any replacement.
_ORIGINAL = Path("/run/atf/original")


class Builds:
    """The builds that a sandbox has, and which of them each program comes from."""

    def __init__(self, host: InsideHost, outside: Outside, own: Runtime) -> None:
        self._host = host
        self._outside = outside
        self.own = own
        #: The own one's paths, with the controller's version and plugins.
        self.current = own
        #: By SPEC.
        self._known: dict[str, Runtime] = {}
        self._sources: dict[str, Runtime] = {}
        #: The nodes whose slurmd and slurmstepd are of another build than everyone else's.
        self.node_sources: dict[str, Runtime] = {}
        #: Each build that programs have been taken from, in order.
        self.history: list[Runtime] = []

    def get(self, spec: str | None) -> Runtime:
        """The build that a SPEC names, fetched and made runnable here. ``None`` is the own one."""
        if spec is None:
            return self.own
        if spec not in self._known:
            runtime = import_tree(self._host, self._outside, partial(resolve, spec))
            if runtime.root == self.own.root:
                runtime = self.own
            elif runtime not in self._known.values():
                as_root(self._host, partial(_accommodate, runtime, self.own))
            self._known[spec] = runtime
        return self._known[spec]

    def source_of(self, program: str) -> Runtime:
        return self._sources.get(program, self.own)

    @property
    def sources(self) -> dict[str, Runtime]:
        """The build of each of Slurm's programs."""
        return {name: self.source_of(name) for name in self.own.programs if "munge" not in name}

    def pristine_prefix(self, runtime: Runtime) -> Path:
        """Where a build's programs are always its own."""
        return _ORIGINAL if runtime is self.own and self._others() else runtime.prefix

    def having(self, program: str) -> list[Runtime]:
        """The builds that have a program, if there is more than the own one."""
        builds = [self.own, *self._others()] if self._others() else []
        return [build for build in builds if program in build.programs]

    def twins(self, program: str) -> list[Path]:
        """The program in each of those."""
        return [self._path(build, program) for build in self.having(program)]

    def slurmd_of(self, node: str) -> list[str]:
        """The command that is a node's slurmd."""
        if (runtime := self.node_sources.get(node)) is None:
            return [str(self.own.sbin_dir / "slurmd")]
        programs = self.pristine_prefix(runtime) / "sbin"
        return [str(programs / "slurmd"), "-d", str(programs / "slurmstepd")]

    def use_on(self, nodes: Iterable[str], runtime: Runtime) -> None:
        """Replace slurmd and slurmstepd on some nodes. Running processes stay as they are."""
        self.node_sources |= dict.fromkeys(nodes, runtime)
        self.history.append(runtime)

    def use(self, sources: Mapping[str, Runtime]) -> None:
        """Replace programs. Running processes stay as they are."""
        if "slurmd" in sources:
            self.node_sources = {}
        changed = {
            name: runtime
            for name, runtime in sources.items()
            if runtime != self.source_of(name) and name in runtime.programs
        }
        if not changed:
            return
        pairs = [
            (self._path(runtime, name), _program(self.own.prefix, self.own, name))
            for name, runtime in changed.items()
        ]
        as_root(self._host, partial(_mount_over, pairs))
        self._sources |= changed
        self.history += dict.fromkeys(changed.values())
        controller = self.source_of("slurmctld")  # Its version is the cluster's.
        self.current = replace(
            self.own,
            version=controller.version,
            origin=controller.origin,
            plugins=controller.plugins,
        )

    def _others(self) -> list[Runtime]:
        return [runtime for runtime in dict.fromkeys(self._known.values()) if runtime != self.own]

    def _path(self, runtime: Runtime, program: str) -> Path:
        return _program(self.pristine_prefix(runtime), runtime, program)


def _program(prefix: Path, runtime: Runtime, name: str) -> Path:
    """The file behind a program's name, as seen below ``prefix``."""
    path = Path("sbin" if (runtime.root / "sbin" / name).exists() else "bin", name)
    real, root = (runtime.root / path).resolve(), runtime.root.resolve()
    return prefix / (real.relative_to(root) if real.is_relative_to(root) else path)


def _accommodate(other: Runtime, own: Runtime) -> None:
    """As root: supply the paths that are compiled into another build."""
    view = View.resumed()
    if not _ORIGINAL.exists():
        view.show(own.prefix, _ORIGINAL)
    for theirs, ours in (
        (other.config_dir, own.config_dir),
        (other.munge_socket.parent, own.munge_socket.parent),
    ):
        if not (theirs.exists() and theirs.samefile(ours)):
            view.show(ours, theirs)
    for path, target in other.links.items():
        if path not in own.links and path != own.sbin_dir / target.name:
            view.link(path, own.sbin_dir / target.name)


def _mount_over(pairs: Iterable[tuple[Path, Path]]) -> None:
    for source, target in pairs:
        linux.bind(source, target)
