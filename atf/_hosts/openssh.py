"""OpenSSH's client, which alone decides how a host is reached and whether it is trusted."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from time import monotonic, sleep

from atf._errors import EnvironmentFailure, UsageError
from atf._hosts.base import StrPath

_MAX_JUMPS = 8
#: Real seconds for ssh to read its config, where a `Match exec` line may run anything, and
#: for a login, of which an agent may ask its owner to approve.
_PATIENCE = 30
#: Real seconds for which a server that turned us away is left in peace. Sites ban those who insist.
_AFTER_REFUSAL = 60
_TURNED_AWAY = re.compile(r"Permission denied \(|Too many authentication failures")
_QUOTED_CHARACTERS = 1500
#: What a config may say that is meant for a person's own sessions. Some are of OpenSSH 8.7.
_OVERRULED = {
    "remotecommand": "none",
    "sessiontype": "default",
    "stdinnull": "no",
    "forkafterauthentication": "no",
    "clearallforwardings": "yes",
    "controlmaster": "no",
    "controlpersist": "no",
    "loglevel": "INFO",
}
# Runs a command until a line or the end of stdin comes, as it does even after SIGKILL.
# The folder $0 goes with it.
_TETHER = """
exec 3<&0 </dev/null
{ read -r _ <&3; rm -rf -- "$0"; kill -KILL 0; } &
exec "$@" 3<&-
"""


@dataclass(frozen=True)
class Route:
    """The way to one server."""

    #: ssh's options. Of two that set the same, the first holds.
    options: Sequence[str]
    destination: str
    #: What ssh makes of the user's config and the options. Keywords are in lower case, and the
    #: values of one that is repeated are lines.
    settings: dict[str, str]

    @property
    def is_stated(self) -> bool:
        """Whether the config says how to get there, with a proxy or another name."""
        bare = self.destination.removeprefix("ssh://").rpartition("@")[2].partition(":")[0]
        proxy = self.settings.get("proxyjump") or self.settings.get("proxycommand")
        return bool(proxy) or self.settings["hostname"] != bare.lower()

    def command(self, *options: str) -> list[str]:
        return ["ssh", *options, *self.options, "--", self.destination]

    def preceded_by(self, options: Sequence[str]) -> Route:
        return replace(self, options=[*options, *self.options])

    def proxy_options(self) -> list[str]:
        """The options with which another ssh goes through this server."""
        rest = shlex.join(self.command()[1:]).replace("%", "%%")
        return _as_options([f"ProxyCommand=ssh -W '[%h]:%p' {rest}", "ProxyUseFdpass=no"])


@dataclass(frozen=True)
class Trust:
    """What overrides the user's ssh config, for jump hosts too."""

    config: StrPath | None = None
    identity_file: StrPath | None = None
    known_hosts: StrPath | None = None
    check_host_keys: bool = True

    def options(self) -> list[str]:
        settings = []
        if not self.check_host_keys:
            settings += [f"{whose}KnownHostsFile={os.devnull}" for whose in ("User", "Global")]
            settings += ["StrictHostKeyChecking=no"]
        if self.known_hosts:
            settings += [f"UserKnownHostsFile={_existing(self.known_hosts, 'known_hosts file')}"]
        # Without a terminal, ssh would otherwise try empty passwords, for which sites ban.
        if os.environ.get("SSH_ASKPASS_REQUIRE") not in ("force", "prefer"):
            settings += ["BatchMode=yes"]
        config = ["-F", os.path.expanduser(self.config)] if self.config else []
        return config + _as_options(settings)

    def identities(self, usual: Sequence[str]) -> list[str]:
        """Ours comes first. The usual ones are repeated, since naming any drops ssh's defaults."""
        if not self.identity_file:
            return []
        files = [_existing(self.identity_file, "identity file"), *map(_quoted, usual)]
        return _as_options([f"IdentityFile={file}" for file in files])


def route(
    destination: str, own: Sequence[str], trust: Trust, timeout: float, depth: int = 0
) -> Route:
    """``own`` are ssh's options for the destination alone."""
    if depth > _MAX_JUMPS:
        raise UsageError(
            f"{destination} lies behind more than {_MAX_JUMPS} jump hosts. If a ProxyJump line "
            "matches the jump host itself, exempt that host with `ProxyJump none`."
        )
    # ssh takes HOST:PORT in a ProxyJump line, but on its command line only as a URI.
    if "://" not in destination and re.fullmatch(r"[^:]+:\d+|(.*@)?\[.*\](:\d+)?", destination):
        destination = f"ssh://{destination}"
    options = ["-T", "-a", "-x", *own, *trust.options()]
    settings = _settings(destination, options)
    options += trust.identities(settings.get("identityfile", "").splitlines())
    options += _as_options([f"{k}={value}" for k, value in _OVERRULED.items() if k in settings])
    if not int(settings["connecttimeout"] or 0):
        options += ["-o", f"ConnectTimeout={timeout:.0f}"]
    if jumps := settings.get("proxyjump"):  # Left to ssh, they would get none of our options.
        tokens = {"h": "hostname", "n": "host", "p": "port", "r": "user"}
        jumps = re.sub("%(.)", lambda m: settings.get(tokens.get(m[1], ""), m[1]), jumps)
        earlier, _, last = jumps.rpartition(",")
        before = ["-o", f"ProxyJump={earlier}"] if earlier else []
        options = route(last, before, trust, timeout, depth + 1).proxy_options() + options
    return Route(options, destination, settings)


def environment() -> dict[str, str]:
    """Ours, less the locale, which many configs send along to hosts that may not have it."""
    return {name: value for name, value in os.environ.items() if not re.match("LANG|LC_", name)}


class Login:
    """A connection that is being made, or has been. The commands of its ``route`` share it.

    One that the user holds open already is used, since it may have taken a second factor.
    """

    def __init__(self, route: Route, timeout: float) -> None:
        self.route = route
        #: Why it did not come about.
        self.failure: str | None = None
        self._started = monotonic()
        self._limit = (int(route.settings["connecttimeout"] or 0) or timeout) + _PATIENCE
        self._lock = RLock()
        self._master: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._made = self._is_held_by_user()
        if not self._made:
            self._start()

    def wait(self, within: float | None) -> bool:
        """Whether it has been made, at most that many real seconds after its start."""
        while not self._has_outcome():
            if within is not None and monotonic() - self._started >= within:
                break
            sleep(0.005)
        return self._made

    def is_over(self) -> bool:
        """Whether it is time for another."""
        if not self._has_outcome():
            return False
        if self.failure and _TURNED_AWAY.search(self.failure):
            return monotonic() - self._started > _AFTER_REFUSAL
        if self._master:
            return self._closed or self._master.poll() is not None
        return self._closed or not self._is_held_by_user()

    def close(self) -> None:
        with self._lock:
            if self._master and self._master.stdin and not self._closed:
                with suppress(OSError), self._master.stdin as tether:
                    tether.write(b"\n")  # A fork of ours may hold it open.
                self._master.wait()
                self._log.close()
            self._closed = True

    def _is_held_by_user(self) -> bool:
        if not self.route.settings.get("controlpath"):
            return False
        return not _ask(self.route.command("-O", "check")).returncode

    def _start(self) -> None:
        # Not in $TMPDIR, which may be too long for a socket's name.
        self._socket = Path(tempfile.mkdtemp(prefix="slurm-atf-ssh-", dir="/tmp"), "socket")
        self.route = self.route.preceded_by(["-o", f"ControlPath={self._socket}"])
        command = self.route.command("-N", "-o", "ControlMaster=yes")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._master = subprocess.Popen(
            ["sh", "-c", _TETHER, str(self._socket.parent), *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=environment(),
            start_new_session=True,  # It must outlive Ctrl-C, to carry the clean-up.
        )

    def _has_outcome(self) -> bool:
        with self._lock:
            if self._master and not (self._made or self._closed):
                ended = self._master.poll() is not None
                self._made = self._socket.exists()
                if not self._made and (ended or monotonic() - self._started > self._limit):
                    said = os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")
                    self.failure = _explain(said, ended=ended)
                    self.close()
            return self._made or self._closed


def _explain(said: str, *, ended: bool) -> str:
    lines = [line for line in said[-_QUOTED_CHARACTERS:].splitlines() if line.strip("@ ")]
    if "Host key verification failed" in said:
        remedy = (
            "Its key is not one that ssh trusts. Connect once with ssh, and check the key. For a "
            "throw-away host you can set `check_host_keys: false` instead."
        )
    elif _TURNED_AWAY.search(said):
        remedy = (
            "Nobody can be asked for a password or a passphrase here. Load a key with ssh-add, "
            "name one as `identity_file`, or keep a login open with ssh's ControlMaster."
        )
    else:
        remedy = "Check that ssh reaches it from this machine."
    start = "ssh failed." if ended else "ssh did not finish logging in."
    return "\n  ".join([start, *lines]) + f"\n{remedy}"


def _settings(destination: str, options: Sequence[str]) -> dict[str, str]:
    answer = _ask(["ssh", "-G", *options, "--", destination])
    if answer.returncode:
        cause = answer.stderr.strip()
        if cause.startswith("usage:"):
            cause = "it is not of the form [USER@]HOST[:PORT]"
        raise UsageError(f"ssh rejects {destination!r} or its configuration: {cause}")
    values = defaultdict(list)
    for keyword, _, value in (line.partition(" ") for line in answer.stdout.splitlines()):
        values[keyword.lower()].append("" if value == "none" else value)
    return {keyword: "\n".join(filter(None, lines)) for keyword, lines in values.items()}


def _ask(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            timeout=_PATIENCE,
            check=False,
        )
    except FileNotFoundError:
        raise EnvironmentFailure("ssh is needed, but missing. Install OpenSSH's client.") from None
    except subprocess.TimeoutExpired as error:
        raise EnvironmentFailure(f"Cannot read your SSH settings: {error}") from None


def _as_options(settings: Sequence[str]) -> list[str]:
    return [word for setting in settings for word in ("-o", setting)]


def _existing(path: StrPath, what: str) -> str:
    """The path as the value of a setting."""
    absolute = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(absolute):
        raise UsageError(f"The {what} {absolute} does not exist.")
    return _quoted(absolute.replace("%", "%%"))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
