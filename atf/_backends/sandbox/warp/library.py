"""Builds preload.c once, and keeps the result in the cache."""

from __future__ import annotations

import gzip
import os
import platform
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from atf._backends.runtimes import derived
from atf._errors import EnvironmentFailure

_SOURCE = Path(__file__).with_name("preload.c")
_FLAGS = ("-shared", "-fPIC", "-O2", "-U_FORTIFY_SOURCE", "-fno-stack-protector", "-fexceptions")


@cache
def preload_library() -> bytes:
    host = (platform.machine(), os.confstr("CS_GNU_LIBC_VERSION") or "")
    name = derived.name_for("warp", _SOURCE.read_text(), *_FLAGS, *host)
    if stored := derived.load(name):
        return gzip.decompress(stored)
    library = _compile()
    derived.store(name, gzip.compress(library))
    return library


def _compile() -> bytes:
    remedy = "Install gcc and libc6-dev (glibc-devel on RHEL), or run without --atf-warp."
    compiler = shutil.which("cc") or shutil.which("gcc")
    if not compiler:
        raise EnvironmentFailure(f"The warped clock needs a C compiler on first use. {remedy}")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "warp.so")
        command = [compiler, *_FLAGS, "-o", str(output), str(_SOURCE), "-ldl"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise EnvironmentFailure(f"Cannot build the warped clock:\n{result.stderr}{remedy}")
        return output.read_bytes()
