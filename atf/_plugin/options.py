"""Command-line options and their ini keys."""

from __future__ import annotations

import os
import re
from argparse import SUPPRESS
from pathlib import Path
from typing import Any

import pytest

_MOST_WARP = 100
#: Flag, name of its value (``None`` for a switch) and help. Each is also an ini key.
_OWN = (
    (
        "--atf-slurm",
        "SPEC",
        "22.05, 24.11, 26.05, debian:SUITE, system, or a build's prefix "
        "(default: the installed Slurm, else 24.11)",
    ),
    ("--atf-cluster", "NAME", "sandbox (default), local, or an entry of atf.yaml"),
    ("--atf-site", "DIR", "make each sandbox the twin of this site"),
    ("--atf-upgrade-from", "SPEC", "the older Slurm for modules that call require_upgrades()"),
    ("--atf-warp", "N", "run a sandbox's clock N times faster while it waits (default: 1)"),
    ("--atf-shard", "I/N", "run part I of N of the suite, with modules kept whole"),
    ("--atf-ignore-version", None, "run tests whose version requirement is unmet"),
    ("--atf-artifacts", "DIR", "write report.html, run.json and each failure's evidence there"),
    ("--atf-keep", None, "leave a failed test's sandbox up, and print how to enter it"),
)
_UPSTREAM = (
    (
        "--auto-config",
        None,
        "flat requirements change the cluster (default in a sandbox, but no twin)",
    ),
    ("--local-config", None, "unmet flat requirements skip (default elsewhere)"),
    ("--allow-slurmdbd-modify", None, "with --local-config, let modules change the database"),
    ("--no-color", None, "no colour from expect tests"),
    ("--collect-file", "PATH", "with --collect-only, write each module's marks there as JSON"),
)
_WRITABLE = "--atf-writable"
FLAGS_WITH_VALUE = frozenset({_WRITABLE, *(flag for flag, value_name, _ in _OWN if value_name)})
SINGLE_VALUED = FLAGS_WITH_VALUE - {_WRITABLE} | {"--atf-selection"}
_FOR_A_SANDBOX = ("--atf-keep", "--atf-site", "--atf-upgrade-from", _WRITABLE)


def add_own(parser: pytest.Parser) -> None:
    for option in _OWN:
        _add(parser, *option)
    description = "a folder of this machine that a sandbox may write to; there may be several"
    parser.getgroup("atf").addoption(_WRITABLE, action="append", metavar="DIR", help=description)
    parser.addini(_key(_WRITABLE), description, type="paths")
    parser.addoption("--atf-selection", help=SUPPRESS)  # Only for `atf gate` and `atf repro`.


def add_upstream(parser: pytest.Parser) -> None:
    """Add the options of SchedMD's harness, but for any name that this suite uses itself."""
    taken = vars(parser.parse_known_args([]))
    for option in _UPSTREAM:
        if _key(option[0]) not in taken:
            _add(parser, *option)


class Settings:
    """The options' values. The command line wins over the ini file."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def check(self) -> None:
        """Refuse what the command line says in vain. An ini file serves other clusters too."""
        for flag in FLAGS_WITH_VALUE:
            # An empty SPEC leaves another cluster its own Slurm, whatever the ini file says.
            is_meant = flag == "--atf-slurm" and self.cluster != "sandbox"
            if self._flag(_key(flag)) == "" and not is_meant:
                raise pytest.UsageError(f"{flag} is empty. Give it a value, or leave it out.")
        for flag in _FOR_A_SANDBOX:
            if self.cluster != "sandbox" and self._flag(_key(flag)):
                raise pytest.UsageError(
                    f"{flag} is for a sandbox, not for cluster {self.cluster}. Leave it out, or "
                    f"use the ini key {_key(flag)}, which other clusters pass over."
                )
        if self._flag("atf_warp"):
            _ = self.warp

    @property
    def writable(self) -> list[Path]:
        """Those of the ini file and of the command line, and the artifacts."""
        here, artifacts = self._config.invocation_params.dir, self.artifacts
        given = [here / os.path.expanduser(text) for text in self._flag("atf_writable") or ()]
        own = [artifacts] if artifacts and artifacts.is_dir() else []
        return [path.resolve() for path in (*self._ini("atf_writable"), *given, *own)]

    @property
    def slurm(self) -> str | None:
        return self._spec("atf_slurm")

    @property
    def cluster(self) -> str:
        return self._text("atf_cluster") or "sandbox"

    @property
    def upgrade_from(self) -> str | None:
        return self._spec("atf_upgrade_from")

    @property
    def warp(self) -> float:
        text = self._text("atf_warp") or "1"
        try:
            factor = float(text)
        except ValueError:
            factor = 0
        if not 1 <= factor <= _MOST_WARP:
            raise pytest.UsageError(f"--atf-warp takes 1 to {_MOST_WARP}, not {text!r}. Try 10.")
        if factor != 1 and self.cluster != "sandbox":
            raise pytest.UsageError(
                f"Only a sandbox's clock can be warped, not that of cluster {self.cluster}. "
                "Add --atf-warp 1."
            )
        return factor

    @property
    def shard(self) -> tuple[int, int] | None:
        if (text := self._text("atf_shard")) is None:
            return None
        match = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise pytest.UsageError(
                f"--atf-shard takes I/N with I from 1 to N, such as 2/4, not {text!r}."
            )
        return int(match[1]), int(match[2])

    @property
    def ignore_version(self) -> bool:
        return bool(self._value("atf_ignore_version"))

    @property
    def keep(self) -> bool:
        return bool(self._value("atf_keep"))

    @property
    def artifacts(self) -> Path | None:
        return self._path("atf_artifacts")

    @property
    def site(self) -> Path | None:
        return self._path("atf_site")

    def auto_config(self, *, is_twin: bool = False) -> bool:
        for source in (self._flag, self._ini):
            auto, local = source("auto_config"), source("local_config")
            if auto and local:
                raise pytest.UsageError("Give one of --auto-config and --local-config, not both.")
            if auto or local:
                return bool(auto)
        return self.cluster == "sandbox" and not is_twin

    def _path(self, key: str) -> Path | None:
        if given := self._flag(key):
            return self._config.invocation_params.dir / os.path.expanduser(str(given))
        in_ini = self._text(key)
        return self._config.rootpath / os.path.expanduser(in_ini) if in_ini else None

    def _spec(self, key: str) -> str | None:
        """A relative path in the ini file means the same from whichever folder pytest is run."""
        text = self._text(key)
        if text and "/" in text and not self._flag(key):
            return str(self._config.rootpath / os.path.expanduser(text))
        return text

    def _text(self, key: str) -> str | None:
        value = self._value(key)
        return str(value) if value else None

    def _value(self, key: str) -> Any:
        flag = self._flag(key)
        return self._ini(key) if flag is None else flag

    def _flag(self, key: str) -> Any:
        value = getattr(self._config.option, key, None)
        # While conftest files load, only a first parse of the command line exists.
        return getattr(self._config.known_args_namespace, key, None) if value is None else value

    def _ini(self, key: str) -> Any:
        try:
            return self._config.getini(key)
        except ValueError:  # An option of upstream's that was left to the suite.
            return None


def _add(parser: pytest.Parser, flag: str, value_name: str | None, description: str) -> None:
    group = parser.getgroup("atf", "Slurm clusters (slurm-atf)")
    if value_name:
        group.addoption(flag, metavar=value_name, help=description)
        parser.addini(_key(flag), description)
    else:
        group.addoption(flag, action="store_true", default=None, help=description)
        parser.addini(_key(flag), description, type="bool")


def _key(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")
