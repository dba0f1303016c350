"""What a Slurm build and a helper program look like to the code that runs them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from atf._formats.version import Version
from atf._runtimes import build_tree

#: Folders of a fetched tree for the libraries that a real prefix would take from its host.
#: They are outside ``lib``, so that linking with ``-L lib`` does not pull them in.
GLIBC_DIR = Path("private/glibc")
DEPENDENCY_DIR = Path("private/lib")
PLUGIN_DIR = Path("lib/slurm")

# Plugin types whose name holds an underscore, so that a file name alone is ambiguous.
_COMPOUND_PLUGIN_TYPES = (
    "accounting_storage",
    "acct_gather_energy",
    "acct_gather_filesystem",
    "acct_gather_interconnect",
    "acct_gather_profile",
    "burst_buffer",
    "cli_filter",
    "core_spec",
    "data_parser",
    "ext_sensors",
    "http_auth",
    "http_parser",
    "job_container",
    "job_submit",
    "jobacct_gather",
    "node_features",
    "rest_auth",
    "site_factor",
    "url_parser",
)


@dataclass(frozen=True)
class Tool:
    """A fetched helper program. It runs once ``root`` is visible at ``prefix``."""

    name: str
    root: Path
    prefix: Path

    @property
    def bin_dir(self) -> Path:
        """Its programs, as seen under ``prefix``."""
        return self.prefix / "bin"

    @property
    def lib_dir(self) -> Path:
        """Its libraries, as seen under ``prefix``."""
        return self.prefix / "lib"


@dataclass(frozen=True)
class Runtime:
    """One build of Slurm. Its paths are those that its daemons see, unless said otherwise."""

    version: Version
    #: ``debian:SUITE``, ``system`` or the prefix, for messages and records.
    origin: str
    #: Where the tree lies on this machine.
    root: Path
    #: Where the tree must be visible to run.
    prefix: Path
    bin_dir: Path
    sbin_dir: Path
    #: Holds libslurm.
    lib_dir: Path
    plugin_dir: Path
    #: Where clients look for slurm.conf when SLURM_CONF is not set.
    config_dir: Path
    munged: Path
    #: Where its libmunge connects unless told otherwise.
    munge_socket: Path
    #: Compiled-in paths outside the prefix that must exist, and what they must lead to.
    links: Mapping[Path, Path] = field(hash=False)
    #: As slurm.conf names them, such as ``burst_buffer/lua``.
    plugins: frozenset[str] = field(repr=False)
    programs: frozenset[str] = field(repr=False)
    #: What the host's gcc needs, beyond ``-I``, ``-L`` and ``-lslurm``, for a program that runs.
    link_flags: tuple[str, ...] = ()
    #: Helper programs that must be visible too: munge, on a host that has none.
    tools: tuple[Tool, ...] = ()
    #: The folder on this machine that holds the build's config.h.
    build_dir: Path | None = None
    source_dir: Path | None = None

    def __str__(self) -> str:
        return f"Slurm {self.version} ({self.origin})"

    def build_config(self, name: str) -> str | None:
        """The text that config.h defines for a macro, or ``None`` if it is undefined.

        A build without a config.h answers for the macros that its plugins give away.
        """
        if self.build_dir:
            return build_tree.read_macros(self.build_dir).get(name)
        plugin_dir = self.root / self.plugin_dir.relative_to(self.prefix)
        return build_tree.infer_macro(name, self.plugins, plugin_dir)


def list_plugins(plugin_dir: Path) -> frozenset[str]:
    """Name the plugins in a folder as Slurm does: ``select_cons_tres.so`` is select/cons_tres."""
    return name_plugins(os.listdir(plugin_dir))


def name_plugins(file_names: Iterable[str]) -> frozenset[str]:
    """As ``list_plugins``, given the folder's listing."""
    files = (name for name in file_names if not name.startswith("lib"))
    names = frozenset(_plugin_name(name[:-3]) for name in files if name.endswith(".so"))
    return names | {"cred/slurm"} if "auth/slurm" in names else names  # One file holds both.


def _plugin_name(stem: str) -> str:
    compound = (kind for kind in _COMPOUND_PLUGIN_TYPES if stem.startswith(f"{kind}_"))
    kind = next(compound, stem.partition("_")[0])
    name = stem[len(kind) + 1 :]
    if kind in ("data_parser", "openapi"):
        name = name.replace("_", ".")  # v0_0_42 is v0.0.42
    return f"{kind}/{name}"
