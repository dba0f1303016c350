"""Running the tests in ``testsuite/expect`` from Python modules."""

from __future__ import annotations

import codecs
import io
import math
import re
import signal
import sys
import tarfile
from pathlib import Path

import pytest

from atf._compat import context, state, workdir
from atf._compat.commands import Launch
from atf._compat.outcomes import flat
from atf._compat.requirements import require_sudo_rights, require_tool
from atf._errors import SlurmError, Unavailable, UsageError
from atf._hosts.base import Process, Result
from atf._wait import polls

#: A test that skips exits -1.
_LAST_FAILURE_CODE = 127
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
#: "[time] Level message (backtrace)"
_LOG_LINE = re.compile(r"^\[[^\]\n]*\] (Fatal|Error|Warning):? +(.*?)(?: \([^()\n]*\))?\r?$", re.M)
#: What begins the next message, at any level.
_STAMP = re.compile(r"^\[[^\]\n]*\] ", re.M)
#: Faults of Slurm that any test may meet, with the release that fixed each.
_KNOWN_FAULTS = {
    r"slurm_reconfigure error: ?Zero Bytes were transmitted or received": "25.11",
    r"No MPI communications occurred": "25.11.2",
}


@flat
def require_expect() -> None:
    """Copy the expect suite to the module's directory, and point it at this cluster."""
    current = state.current()
    properties, engine = current.properties, current.engine
    source = Path(properties["testsuite_base_dir"], "expect")
    if not (source / "globals").is_file():
        raise Unavailable(f"Needs Slurm's expect suite in {source}.")
    require_tool("expect")
    if engine.backend.test_user != properties["slurm-user"]:
        require_sudo_rights()
    target = workdir.locate((context.current().module_tmp_path or Path.cwd()) / "expect")
    unpack = ["sh", "-c", 'mkdir -p -m 755 "$0" && tar -xf - -C "$0"', str(target)]
    archive = _archive(source, _settings_files())
    engine.backend.login.run(unpack, user=properties["slurm-user"], input=archive).check()
    properties["expect_dir"] = str(target)
    properties["expect_globals_file"] = str(target / "globals.local")


@flat
def run_expect_test(test_num: str | None = None, fail: bool = True) -> tuple[str | None, int]:
    """Run ``test<test_num>`` as SlurmUser. The module ``test_3_17.py`` runs ``test3.17``.

    Gives ``(None, 0)`` on success, and skips if the test did. A failure fails, or without ``fail``
    gives ``(reason, exit code)``.
    """
    name = f"test{test_num or _number_of_module()}"
    result = _run(name)
    if result.ok:
        return None, 0
    log = _COLOUR.sub("", result.stdout + result.stderr)
    skipped = result.exit_code > _LAST_FAILURE_CODE
    reason = _reason(log, skipped) or f"{name} exited {result.exit_code}."
    if skipped:
        raise Unavailable(reason)
    failures = _failures(log)
    for symptom, fixed_in in _KNOWN_FAULTS.items():
        is_known = failures and all(re.search(symptom, failure) for failure in failures)
        if is_known and not state.engine().version.has_fix(fixed_in):
            pytest.xfail(f"Fixed in Slurm {fixed_in}: {reason}")
    if fail:
        raise SlurmError(reason)
    return reason, result.exit_code


def _run(name: str) -> Result:
    current = state.current()
    properties = current.properties
    if "expect_dir" not in properties:
        raise UsageError("run_expect_test() needs an earlier require_expect().")
    directory = Path(properties["expect_dir"])
    if current.engine.backend.login.stat(directory / name) is None:
        raise UsageError(f"The expect suite has no {name}.")
    command = [
        "env",
        f"SLURM_LOCAL_GLOBALS_FILE={properties['expect_globals_file']}",
        f"SLURM_TESTSUITE_CONF={directory / 'testsuite.conf'}",
        *("expect", "-f", f"./{name}"),
    ]
    launch = Launch.prepare(command, False, {"user": properties["slurm-user"], "chdir": directory})
    process = launch.spawn()
    try:
        _relay(process)
    finally:
        process.signal(signal.SIGKILL)
    return process.wait()


def _relay(process: Process) -> None:
    """Print the process's output as it comes, until it ends."""
    decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]
    shown = [0, 0]
    for _ in polls(state.engine().clock, math.inf):
        ended = process.poll() is not None
        for index, data in enumerate(process.output()):
            sys.stdout.write(decoders[index].decode(data[shown[index] :]))
            shown[index] = len(data)
        sys.stdout.flush()
        if ended:
            return


def _reason(log: str, skipped: bool) -> str | None:
    lines: list[tuple[str, str]] = _LOG_LINE.findall(log)
    # Of the warnings, it is the last that announces a skip.
    candidates = [text for wanted in ("Fatal", "Error") for level, text in lines if level == wanted]
    candidates += [text for _, text in reversed(lines) if skipped]
    return next(iter(candidates), None)


def _failures(log: str) -> list[str]:
    """The message that ended the test, or else each of its errors, with all their lines."""
    messages: dict[str, list[str]] = {}
    for line in _LOG_LINE.finditer(log):
        following = _STAMP.search(log, line.end())
        messages.setdefault(line[1], []).append(log[line.start() : following and following.start()])
    return messages.get("Fatal", [])[:1] or messages.get("Error", [])


def _number_of_module() -> str:
    module = context.current().module
    if not (module and (number := re.match(r"test_(\d+)_(\d+)", module.name))):
        raise UsageError('Give test_num, as in "3.17", or name the module like test_3_17.py.')
    return f"{number[1]}.{number[2]}"


def _settings_files() -> dict[str, str]:
    current = state.current()
    properties = current.properties
    user = re.sub(r"\W", r"\\\g<0>", current.engine.backend.test_user)
    return {
        "globals.local": (
            f"set testsuite_user {user}\n"
            f"set testsuite_colorize {int(not properties['no-color'])}\n"
            "set testsuite_cleanup_on_failure false\n"
        ),
        "testsuite.conf": (
            f"SlurmInstallDir={properties['slurm-prefix']}\n"
            f"SlurmBuildDir={properties['slurm-build-dir']}\n"
            f"SlurmSourceDir={properties['slurm-source-dir']}\n"
        ),
    }


def _archive(directory: Path, additions: dict[str, str]) -> bytes:
    """SlurmUser may be unable to read the checkout, or be on another machine."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in directory.iterdir():
            if path.name not in additions:
                archive.add(path, path.name)
        for name, text in additions.items():
            member = tarfile.TarInfo(name)
            member.size = len(data := text.encode(errors="surrogateescape"))
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
