"""The user's ssh configuration, as OpenSSH itself resolves it."""

from __future__ import annotations

import hashlib
import os
import pwd
import re
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from atf._errors import EnvironmentFailure, UsageError

_MAX_JUMPS = 8
#: Real seconds for OpenSSH's tools to answer. A `Match exec` line may run anything.
_TOOL_TIMEOUT = 30


@dataclass(frozen=True)
class Hop:
    """The settings for one SSH server on the way to a host. Keywords are in lower case."""

    #: As the user wrote it.
    destination: str
    settings: dict[str, list[str]]

    def get(self, keyword: str) -> str:
        """The setting's value, which is empty if it is unset."""
        value = self.settings.get(keyword, [""])[0]
        return "" if value == "none" else value

    @property
    def address(self) -> tuple[str, int]:
        return self.get("hostname"), int(self.get("port"))

    @property
    def key_name(self) -> str:
        """The name that known_hosts files have for the server."""
        host, port = self.address
        return self.get("hostkeyalias") or (host if port == 22 else f"[{host}]:{port}")

    def expand(self, text: str) -> str:
        """Fill in the ``%`` tokens of ssh_config(5), which ``ssh -G`` leaves as they are."""
        me, here = pwd.getpwuid(os.getuid()), socket.gethostname()
        host, port, user = self.get("hostname"), self.get("port"), self.get("user")
        alias = self.get("host") or self.destination
        tokens = {
            "%": "%",
            "C": hashlib.sha1(f"{here}{host}{port}{user}".encode()).hexdigest(),
            "d": me.pw_dir,
            "h": host,
            "i": str(me.pw_uid),
            "k": self.get("hostkeyalias") or alias,
            "L": here.partition(".")[0],
            "l": here,
            "n": alias,
            "p": port,
            "r": user,
            "u": me.pw_name,
        }
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(self, text: str) -> Path:
        return Path(os.path.expanduser(os.path.expandvars(self.expand(text))))

    def files(self, keyword: str) -> list[Path]:
        """The paths of a setting that takes one on each line, such as IdentityFile."""
        return [self.path(text) for text in self.settings.get(keyword, ()) if text != "none"]

    def file_list(self, keyword: str) -> list[Path]:
        """The paths of a setting that takes several on one line, such as UserKnownHostsFile."""
        # ssh -G drops the quotes, so a word that does not start a path continues one.
        return [self.path(text) for text in re.split(" (?=[/~%$])", self.get(keyword)) if text]


def route(
    destination: str, options: Sequence[str], shared_options: Sequence[str], depth: int = 0
) -> list[Hop]:
    """The jump hosts in order, then the destination.

    ``options`` are ssh's options for the destination, and ``shared_options`` for every hop.
    """
    if depth > _MAX_JUMPS:
        raise UsageError(
            f"{destination} lies behind more than {_MAX_JUMPS} jump hosts. If a ProxyJump line "
            "matches the jump host itself, exempt that host with `ProxyJump none`."
        )
    hop = _resolve(destination, [*options, *shared_options])
    if not hop.get("proxyjump"):
        return [hop]
    earlier, _, last = hop.expand(hop.get("proxyjump")).rpartition(",")
    jump_options = ["-J", earlier] if earlier else []
    return [*route(last, jump_options, shared_options, depth + 1), hop]


def openssh(*command: str) -> subprocess.CompletedProcess[str]:
    """Run one of OpenSSH's tools on this machine."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            timeout=_TOOL_TIMEOUT,
            check=False,
        )
    except FileNotFoundError:
        raise EnvironmentFailure(
            f"{command[0]} is needed to read your SSH settings. Install OpenSSH's client."
        ) from None
    except subprocess.TimeoutExpired as error:
        raise EnvironmentFailure(f"Cannot read your SSH settings: {error}") from None


def _resolve(destination: str, options: Sequence[str]) -> Hop:
    # ssh takes HOST:PORT in a ProxyJump line, but on its command line only as a URI.
    has_port = re.fullmatch(r"([^:]+|(.*@)?\[.*\])(:\d+)|(.*@)?\[.*\]", destination)
    answer = openssh("ssh", "-G", *options, "--", ("ssh://" if has_port else "") + destination)
    if answer.returncode:
        cause = answer.stderr.strip()
        if cause.startswith("usage:"):
            cause = "it is not of the form [USER@]HOST[:PORT]"
        raise UsageError(f"ssh rejects {destination!r} or its configuration: {cause}")
    settings: dict[str, list[str]] = {}
    for line in answer.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        settings.setdefault(keyword.lower(), []).append(value)
    return Hop(destination, settings)
