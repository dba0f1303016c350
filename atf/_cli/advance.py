"""``advance``, the command that moves the clock under ``atf exec --clock`` and ``atf shell``."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from atf._backends.sandbox.machine import SCRATCH
from atf._cluster.features.clock.clock import ClusterClock
from atf._errors import AtfError

_SCRIPT = """\
#!/bin/bash
answer=${0%/*}/answer.$$
trap 'rm -f "$answer"' EXIT
mkfifo -m 666 "$answer" && exec 3<>"$answer" || exit
echo "$$ ${*//[[:space:]]/}" >"${0%/*}/requests"
read -ru3 problem
[ -z "$problem" ] || { echo "advance: $problem" >&2; exit 1; }
"""


def provide(clock: ClusterClock) -> None:
    """Put the command on ``PATH``. A process that ends with the sandbox does its work."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH))
    (folder / "advance").write_text(_SCRIPT)
    os.mkfifo(folder / "requests")
    for path in (folder, *folder.iterdir()):
        path.chmod(0o777)
    os.environ["PATH"] += f"{os.pathsep}{folder}"
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if not os.fork():  # Init's child, so that the user's command never waits for it.
            _serve(clock, folder)
    finally:
        os._exit(0)


def _serve(clock: ClusterClock, folder: Path) -> NoReturn:
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):  # Or whoever reads the command's output would wait for us too.
        os.dup2(null, descriptor)
    requests = open(os.open(folder / "requests", os.O_RDWR), errors="replace")  # noqa: SIM115
    while True:
        caller, *words = requests.readline().split()
        problem = _advance(clock, words)
        with suppress(OSError):  # The caller may have been interrupted.
            answer = os.open(folder / f"answer.{caller}", os.O_WRONLY | os.O_NONBLOCK)
            os.write(answer, f"{' '.join(problem.split())}\n".encode())
            os.close(answer)


def _advance(clock: ClusterClock, words: list[str]) -> str:
    try:
        units = {name: float(value) for name, value in (word.split("=") for word in words)}
    except ValueError:
        units = {}
    if not units:
        return "Say how far, as in: advance days=14 minutes=1"
    try:
        clock.advance(**units)
    except AtfError as error:
        return str(error)
    return ""
