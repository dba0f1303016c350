"""SchedMD's harness as the peer, on the machine that a sandbox provides.

Only its pytest process is timed. The sandbox, munged and MariaDB are up before that starts.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from atf._backends.sandbox.backend import SandboxBackend
from atf._backends.sandbox.machine import SCRATCH, Machine
from atf._errors import UsageError
from atf._hosts.base import Result
from atf._runtimes import Runtime

_HARNESS = ("lib/atf.py", "conftest.py")
#: The harness keeps its pristine config in the prefix, and the real one is read-only.
_PREFIX = SCRATCH / "prefix"
_SET_UP = 'mkdir "$1"; cd "$1"; ln -s "$2" bin; ln -s "$3" sbin; cp -a "$4" etc.orig'


def run(runtime: Runtime, checkout: Path, suite: Path, arguments: Sequence[str]) -> Result:
    """Run pytest in ``suite``, a scratch copy of the checkout's ``testsuite/python``."""
    _adapt(runtime, checkout, suite)
    machine = Machine(runtime, [checkout], writable=[suite.parents[2]])  # Reports go there.
    with closing(SandboxBackend.launch(machine)) as backend:
        backend.start_munge()
        backend.start_database()
        places = (_PREFIX, runtime.bin_dir, runtime.sbin_dir, runtime.config_dir)
        backend.login.run(["sh", "-ec", _SET_UP, "sh", *map(str, places)], user="root").check()
        # Tracebacks would print the harness's source, which this project does not read.
        options = ["--auto-config", "--tb=no", "--basetemp=/tmp/peer", "-p", "no:cacheprovider"]
        return backend.login.run(
            [sys.executable, "-m", "pytest", *options, *arguments],
            cwd=suite,
            env={
                # It takes the first slurmctld on the path for that of the prefix.
                "PATH": f"{runtime.bin_dir}:{runtime.sbin_dir}:{machine.search_path}",
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
                "PYTHONPATH": str(suite / "lib"),  # Ahead of our own atf.
                "SLURM_TESTSUITE_CONF": str(suite.parent / "peer.conf"),
            },
            timeout=None,
        )


def _adapt(runtime: Runtime, checkout: Path, suite: Path) -> None:
    original = checkout / "testsuite/python"
    if missing := [name for name in _HARNESS if not (original / name).is_file()]:
        raise UsageError(f"{original} lacks {missing[0]}. Use a checkout of Slurm's master branch.")
    library = suite / _HARNESS[0]
    shutil.copyfile(original / _HARNESS[0], library)
    if runtime.origin.startswith("debian:"):  # Its programs print "slurm-wlm 26.05.5".
        library.write_bytes(library.read_bytes().replace(b'"slurm "', b'"slurm-wlm "'))
    (suite.parent / "peer.conf").write_text(
        f"SlurmSourceDir={checkout}\nSlurmBuildDir={runtime.build_dir or checkout}\n"
        f"SlurmInstallDir={_PREFIX}\nSlurmConfigDir={runtime.config_dir}\n"
    )
