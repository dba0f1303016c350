"""Builds a library to preload once, and keeps the result in the cache."""

from __future__ import annotations

import gzip
import os
import platform
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from atf._errors import EnvironmentFailure
from atf._runtimes import derived

_SOURCE = Path(__file__).with_name("preload.c")
_FLAGS = ("-shared", "-fPIC", "-O2", "-U_FORTIFY_SOURCE", "-fno-stack-protector", "-funwind-tables")


def preload_library() -> bytes:
    return shared_library("warp", _SOURCE, "the sandbox's clock", "--atf-warp and clock=True")


@cache
def shared_library(kind: str, source: Path, purpose: str, feature: str) -> bytes:
    """The compiled ``source``. An error says that ``purpose`` needs it, as part of ``feature``."""
    host = (platform.machine(), os.confstr("CS_GNU_LIBC_VERSION") or "")
    texts = (path.read_text() for path in (source, *sorted(source.parent.glob("*.h"))))
    name = derived.name_for(kind, *texts, *_FLAGS, *host)
    if stored := derived.load(name):
        return gzip.decompress(stored)
    library = _compile(source, purpose, feature)
    derived.store(name, gzip.compress(library))
    return library


def _compile(source: Path, purpose: str, feature: str) -> bytes:
    remedy = f"Install gcc and libc6-dev (glibc-devel on RHEL), or run without {feature}."
    compiler = shutil.which("cc") or shutil.which("gcc")
    if not compiler:
        raise EnvironmentFailure(f"On first use, {purpose} needs a C compiler. {remedy}")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "library.so")
        command = [compiler, *_FLAGS, "-o", str(output), str(source), "-ldl"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise EnvironmentFailure(f"Cannot build {purpose}:\n{result.stderr}{remedy}")
        return output.read_bytes()
