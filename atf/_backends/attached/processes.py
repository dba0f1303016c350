"""The Slurm daemons that run on a host, and how each was launched."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from atf._backends.attached.fleet import output_of
from atf._hosts.base import Host

#: In the environment of a daemon that we launched: how many of its last arguments were a test's.
ADDED_ARGUMENTS = "ATF_ADDED_ARGUMENTS"

# Prints NUL-terminated records of the form /proc/PID/FILE:TEXT, and skips what has ended or may
# not be read. Debian names the programs slurmd-wlm and so on.
_SURVEY = r"""
files= links=
for f in $(grep -lsxE 'slurm(ctld|d|dbd)(-wlm)?' /proc/[0-9]*/comm); do
    p=${f%/comm}
    read -r _ _ _ parent _ <"$p/stat"
    files+=" $p/status $p/stat $p/cmdline $p/environ $p/cgroup $p/limits /proc/$parent/status"
    links+=" $p/exe $p/cwd"
done 2>/dev/null
[ -n "$files" ] || exit 0
LC_ALL=C grep -asHz '' $(printf '%s\n' $files /proc/1/status /proc/$$/status | sort -u)
find $links -maxdepth 0 -printf '%p:%l\0' 2>/dev/null
printf '/proc/0/self:%s\0' $$
"""
_RECORD = re.compile(r"/proc/(\d+)/(\w+):(.*)", re.DOTALL)
_STATUS_LINE = re.compile(r"^(\w+):\t(.*)$", re.MULTILINE)
#: Among the fields of /proc/PID/stat that follow the name.
_START_TIME = 19
_UNIT = re.compile(
    r"^\d+:(?:name=systemd)?:.*/system\.slice/(?:.*/)?([^/]*slurm[^/]*\.service)$", re.M
)
_LIMITS = {"-n": "Max open files", "-l": "Max locked memory", "-s": "Max stack size"}
#: What stands between a container's engine and the daemon that it was made for.
_ENTRY_POINTS = re.compile(
    r"(ba|da)?sh|tini.*|(docker-|podman-|dumb-)?init|catatonit|.*entry.*|su|runuser"
)
#: Set by a daemon for its successor on a reconfigure (23.11 and later), or by systemd for one run.
_SINGLE_USE = re.compile(r"SLURM\w+_RECONF\w*|SLURMD_BOOT_TIME|NOTIFY_SOCKET|INVOCATION_ID|_")
#: The short options of each program that take a value, from 22.05 to 26.05.
_TAKES_VALUE = {"slurmctld": "fLn", "slurmd": "dfFLnN", "slurmdbd": "nR"}
_VALUE_IS_OPTIONAL = "FR"
#: To repeat these would discard the cluster's state, or report a reboot that did not happen.
_ONE_TIME = {"slurmctld": "c", "slurmd": "bc", "slurmdbd": "R"}


@dataclass(frozen=True)
class Launch:
    """How to start a daemon again. Plain data, since it must outlast this process."""

    argv: Sequence[str]
    environment: Mapping[str, str]
    uid: int
    directory: str
    #: The soft and hard limit, by ulimit's option and in its units.
    limits: Mapping[str, Sequence[str]]
    foreground: bool
    #: The systemd unit that runs it.
    unit: str | None = None
    #: Whether it is what its container is there to run, if it is in one.
    is_main: bool = False


@dataclass(frozen=True)
class Running:
    """A daemon's main process."""

    program: str
    pid: int
    #: What slurmd was told to call itself.
    node: str | None
    #: The slurm.conf that it was told to read.
    conf: str | None
    configless: bool
    #: ``None`` if we may not see it.
    executable: str | None
    launch: Launch
    #: In clock ticks since the host's boot. It tells apart two lives of a container's process 1.
    began: int = 0
    #: Whether a reconfigure made it. ``None`` if we may not read its environment.
    is_successor: bool | None = None
    #: systemd's name for this run of the unit, which a reconfigure keeps and a restart does not.
    invocation: str | None = None


def survey(host: Host) -> list[Running]:
    """The host's daemons, less those in its containers and sandboxes."""
    files: dict[int, dict[str, list[str]]] = {}
    for record in output_of(host, _SURVEY, user=host.admin).split("\0"):
        if match := _RECORD.fullmatch(record):
            files.setdefault(int(match[1]), {}).setdefault(match[2], []).append(match[3])
    if not files:
        return []
    status = {
        pid: dict(_STATUS_LINE.findall(own["status"][0]))
        for pid, own in files.items()
        if "status" in own
    }
    depth = len(status.get(int(files[0]["self"][0]), {}).get("NSpid", "").split())
    live = {
        pid: _program(own)
        for pid, own in status.items()
        if {"cmdline", "stat"} <= files[pid].keys()
        and not own["State"].startswith("Z")
        and len(own.get("NSpid", "").split()) == depth
        and _program(own) in _TAKES_VALUE
    }
    # A live daemon's child is a script about to be run, or its successor before the handover.
    daemons = [pid for pid in live if live.get(int(status[pid]["PPid"])) != live[pid]]
    return [
        _describe(pid, status[pid], files[pid], len(daemons) == 1 and _leads_to_init(pid, status))
        for pid in daemons
    ]


def read_options(program: str, argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """A daemon's short options with their values, and its command line less the one-time ones."""
    options: dict[str, str] = {}
    lasting, words = [argv[0]], iter(argv[1:])
    for word in words:
        if not re.fullmatch("-[^-].*", word, re.DOTALL):
            lasting.append(word)
            continue
        kept, values = "-", []
        for index, letter in enumerate(word[1:], start=2):
            attached = word[index:] if letter in _TAKES_VALUE[program] else ""
            options[letter] = attached
            if letter not in _ONE_TIME[program]:
                kept += letter + attached
            if letter in _TAKES_VALUE[program]:
                if not attached and letter not in _VALUE_IS_OPTIONAL:
                    options[letter] = next(words, "")
                    values.append(options[letter])
                break
        lasting += [kept, *values] if kept != "-" else []
    return options, lasting


def _program(status: Mapping[str, str]) -> str:
    return status.get("Name", "").removesuffix("-wlm")


def _leads_to_init(pid: int, status: Mapping[int, Mapping[str, str]]) -> bool:
    """Whether nothing but an entry point's script and a minimal init stand above the process."""
    while pid != 1:
        pid = int(status[pid]["PPid"])
        if not _ENTRY_POINTS.fullmatch(_program(status.get(pid, {}))):
            return False
    return True


def _describe(
    pid: int, status: Mapping[str, str], files: Mapping[str, list[str]], under_init: bool
) -> Running:
    program, argv = _program(status), files["cmdline"]
    pairs = (entry.partition("=") for entry in files.get("environ", ()))
    variables = {name: value for name, _, value in pairs}
    environment = {name: v for name, v in variables.items() if not _SINGLE_USE.fullmatch(name)}
    added = environment.pop(ADDED_ARGUMENTS, "")
    options, _ = read_options(program, argv)
    original, lasting = read_options(program, argv[: len(argv) - _number(added)] or argv)
    configless = "/conf-cache/" in environment.get("SLURM_CONF", "")
    if configless:  # slurmd pointed that at its cache, and would not fetch again.
        del environment["SLURM_CONF"]
    executable = files.get("exe", [""])[0].removesuffix(" (deleted)") or None
    if executable and not lasting[0].startswith("/"):
        lasting[0] = f"{executable.rpartition('/')[0]}/{lasting[0].rpartition('/')[2]}"
    unit = _UNIT.search("".join(files.get("cgroup", ())))
    launch = Launch(
        argv=lasting,
        environment=environment,
        uid=int(status["Uid"].split()[0]),
        directory=files.get("cwd", [""])[0] or "/",
        limits=_limits("".join(files.get("limits", ()))),
        foreground="D" in original or "--systemd" in lasting,
        unit=unit[1] if unit and status["PPid"] == "1" else None,
        is_main=pid == 1 or (under_init and "D" in original and not added),
    )
    return Running(
        program=program,
        pid=pid,
        node=options.get("N"),
        conf=options.get("f") or environment.get("SLURM_CONF"),
        configless=configless or any(word.startswith("--conf-server") for word in argv),
        executable=executable,
        launch=launch,
        began=int(files["stat"][0].rpartition(")")[2].split()[_START_TIME]),
        is_successor=f"{program.upper()}_RECONF" in variables if variables else None,
        invocation=variables.get("INVOCATION_ID"),
    )


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _limits(table: str) -> dict[str, list[str]]:
    limits = {}
    for option, title in _LIMITS.items():
        if line := re.search(rf"^{title} +(\w+) +(\w+) +(\w+)", table, re.MULTILINE):
            unit = 1024 if line[3] == "bytes" else 1
            limits[option] = [str(int(v) // unit) if v.isdecimal() else v for v in line.group(1, 2)]
    return limits
