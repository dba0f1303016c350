"""The command that runs one test again as this run did."""

from __future__ import annotations

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from atf._plugin.options import Settings
from atf._report.redaction import redact

#: What chooses tests, spreads them over workers, or would overwrite this run's results.
_WITH_VALUE = (
    *("-k", "-m", "-n", "--numprocesses", "--maxprocesses", "--dist", "--tx", "--rsyncdir"),
    *("--deselect", "--maxfail", "--junitxml", "--junit-xml", "--basetemp", "--report-log"),
    *("--atf-artifacts", "--atf-shard", "--atf-slurm", "--atf-cluster", "--atf-warp"),
    "--atf-selection",
)
_DROPPED = re.compile(
    rf"(?:{'|'.join(_WITH_VALUE)})=.*|-[kmn].+|-[qvx]+|-r[a-zA-Z]+|@.*|--"
    r"|--(?:lf|last-failed|ff|failed-first|sw|stepwise|exitfirst|quiet|verbose|atf-keep|no-summary)",
    re.DOTALL,
)


def rerun_command(config: pytest.Config, nodeid: str, module: str | None, version: str = "") -> str:
    """Shell text for the directory in which pytest was started. ``module`` is the test's file."""
    name, separator, rest = nodeid.partition("::")
    file = config.rootpath / name
    if module and not file.is_file():  # The id of a test outside the rootdir is no path.
        file = Path(module)
    here = config.invocation_params.dir
    target = f"{file.relative_to(here) if file.is_relative_to(here) else file}{separator}{rest}"
    options = shlex.join([*_kept_options(config), *_own_options(config, version)])
    return f"{_program()} {shlex.quote(target)} {redact(options)}".rstrip()


def _program() -> str:
    found = shutil.which("pytest")
    if found and Path(found).parent == Path(sys.executable).parent:
        return "pytest"
    return shlex.join([sys.executable, "-m", "pytest"])


def _kept_options(config: pytest.Config) -> list[str]:
    words = list(map(str, config.invocation_params.args))
    kept = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before not in _WITH_VALUE and word not in _WITH_VALUE and not _DROPPED.fullmatch(word)
    ]
    kept.reverse()  # An option's value may equal a path to test, which usually comes later.
    for target in config.getoption("file_or_dir") or ():
        if target in kept:
            kept.remove(target)
    return kept[::-1]


def _own_options(config: pytest.Config, version: str) -> list[str]:
    """Also those that came from an ini file, the environment or a default."""
    settings = Settings(config)
    options = [f"--atf-slurm={spec}"] if (spec := settings.slurm or version) else []
    if settings.cluster != "sandbox":
        options.append(f"--atf-cluster={settings.cluster}")
    if settings.warp != 1 or config.getini("atf_warp"):
        options.append(f"--atf-warp={settings.warp:g}")
    return options
