"""Run a command with Slurm made late, so that a race which is seldom lost is lost every time.

The command gets a copy of the runtime cache, with lag.c linked into some of its programs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from atf._runtimes import cache

NODES = ("slurmd", "slurmstepd")
CLIENTS = (
    "sacct",
    "sacctmgr",
    "salloc",
    "sbatch",
    "scancel",
    "scontrol",
    "sinfo",
    "squeue",
    "srun",
)


@dataclass(frozen=True)
class Lag:
    programs: tuple[str, ...]
    percent: int = 100
    least_ms: int = 300
    most_ms: int = 300
    #: At any write, connection or new thread. Otherwise at its start, its end and each message.
    anywhere: bool = False


LAGS = {
    "nodes": Lag(NODES),
    "controller": Lag(("slurmctld",)),
    "clients": Lag(CLIENTS, least_ms=150, most_ms=150),
    "random": Lag((*NODES, *CLIENTS, "slurmctld", "slurmdbd"), 2, 20, 400, anywhere=True),
}


def slow_down(runtime: Path, lag: Lag) -> None:
    library = runtime / "private/lib/liblag.so"
    macros = [f"-D{key.upper()}={value:d}" for key, value in vars(lag).items() if key != "programs"]
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", *macros, "-o", library, source], check=True)
    metadata = json.loads((runtime / cache.METADATA).read_text())
    for program in runtime.glob("*bin/*"):
        if program.name in lag.programs:
            subprocess.run(["patchelf", "--add-needed", library.name, program], check=True)
            metadata["files"][str(program.relative_to(runtime))] = program.stat().st_size
    (runtime / cache.METADATA).write_text(json.dumps(metadata))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lag", choices=LAGS)
    parser.add_argument("command", nargs=argparse.PARSER)
    options = parser.parse_args()
    if not (runtimes := list(cache.entries_dir().glob("debian-*"))):
        parser.error("No Slurm is cached. Get one with `atf slurm fetch`.")
    with tempfile.TemporaryDirectory(prefix="slurm-atf-lag-", dir=cache.cache_dir().parent) as copy:
        shutil.copytree(cache.cache_dir(), copy, symlinks=True, dirs_exist_ok=True)
        for runtime in runtimes:
            slow_down(copy / runtime.relative_to(cache.cache_dir()), LAGS[options.lag])
        return subprocess.call(options.command, env={**os.environ, "ATF_CACHE_DIR": copy})


if __name__ == "__main__":
    sys.exit(main())
