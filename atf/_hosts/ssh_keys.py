"""Who the server is, and who we are."""

from __future__ import annotations

import shlex
import socket
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from atf._errors import EnvironmentFailure
from atf._hosts.ssh_config import Hop, openssh

#: Real seconds. An agent may ask its owner to confirm each use of a key.
_AGENT_TIMEOUT = 30


@dataclass(frozen=True)
class _Entry:
    file: Path
    #: Empty, ``@revoked`` or ``@cert-authority``.
    marker: str
    kind: str
    base64: str


class KnownHost:
    """What the user's known_hosts files say about one server."""

    def __init__(self, hop: Hop) -> None:
        self._hop = hop
        self._own_files = hop.file_list("userknownhostsfile")
        self._files = self._own_files + hop.file_list("globalknownhostsfile")
        entries = [entry for file in self._files for entry in _look_up(hop.key_name, file)]
        self._trusted = [entry for entry in entries if not entry.marker]
        self._revoked = [entry for entry in entries if entry.marker == "@revoked"]

    def prefer_known_kinds(self, transport: paramiko.Transport) -> None:
        """Ask for a key that we can check: a server has several, and the files may have one."""
        known = {entry.kind for entry in self._trusted}
        if "ssh-rsa" in known:
            known |= {"rsa-sha2-256", "rsa-sha2-512"}
        options = transport.get_security_options()
        options.key_types = sorted(options.key_types, key=lambda kind: kind not in known)

    def check(self, key: paramiko.PKey) -> None:
        """Raise ``EnvironmentFailure`` unless the server may be trusted with this key."""
        name, offered = self._hop.key_name, key.get_base64()
        subject = f"The host key of {self._hop.destination} ({key.get_name()} {key.fingerprint})"
        for entry in self._revoked:
            if entry.base64 == offered:
                raise EnvironmentFailure(f"{subject} is revoked in {entry.file}.")
        if any(entry.base64 == offered for entry in self._trusted):
            return
        if self._trusted:
            file = str(self._trusted[0].file)
            raise EnvironmentFailure(
                f"{subject} differs from the one in {file}, so this may be another machine. "
                "If it was reinstalled, forget the old key with "
                f"`{shlex.join(['ssh-keygen', '-R', name, '-f', file])}` and connect once with ssh."
            )
        if self._hop.get("stricthostkeychecking") not in ("accept-new", "false"):
            raise EnvironmentFailure(
                f"{subject} is not listed for {name} in {', '.join(map(str, self._files))}. "
                "Connect once with ssh and accept the fingerprint. For a throw-away host you can "
                "set `check_host_keys: false` instead."
            )
        for own in self._own_files[:1]:  # The user's ssh config asks for trust on first use.
            with suppress(OSError), own.open("a") as stream:
                stream.write(f"\n{name} {key.get_name()} {offered}\n")


def _look_up(name: str, file: Path) -> Iterator[_Entry]:
    # ssh-keygen knows hashed names, patterns and markers. paramiko knows only the first.
    for line in openssh("ssh-keygen", "-F", name, "-f", str(file)).stdout.splitlines():
        words = line.split()
        if words and not line.startswith("#"):
            marker = words.pop(0) if words[0].startswith("@") else ""
            yield _Entry(file, marker, *words[1:3])


def authenticate(transport: paramiko.Transport, hop: Hop) -> None:
    """Log in with the agent's keys and the identity files, or raise ``EnvironmentFailure``."""
    user, notes = hop.get("user"), list[str]()
    with closing(_Agent(hop)) as agent:
        for label, key in _identities(hop, agent, notes):
            try:
                more = transport.auth_publickey(user, key)
            except paramiko.BadAuthenticationType as error:
                notes.append(f"the server takes no keys, only {', '.join(error.allowed_types)}")
                break
            except paramiko.SSHException as error:
                if not transport.is_active():
                    notes.append(f"{label}: the server hung up; IdentitiesOnly offers fewer keys")
                    break
                refused = isinstance(error, paramiko.AuthenticationException)
                notes.append(f"{label}: {'refused' if refused else error}")
                continue
            if transport.is_authenticated():
                return
            notes.append(f"{label}: accepted, but the server also wants {', '.join(more)}")
    tried = "".join(f"\n  {note}" for note in notes) or "\n  no agent and no key file was found"
    raise EnvironmentFailure(
        f"Cannot log in to {hop.destination} as {user}:{tried}\n"
        "Load a key that it accepts with ssh-add, or name one as the identity file. "
        "Passwords and Kerberos are not supported."
    )


def _identities(hop: Hop, agent: AgentSSH, notes: list[str]) -> Iterator[tuple[str, paramiko.PKey]]:
    """The keys to offer: those that the config names first, since sshd allows few attempts."""
    held = {b64encode(key.blob).decode(): key for key in agent.get_keys()}
    for file in filter(Path.is_file, hop.files("identityfile")):
        if key := held.pop(_public_half(file), None):
            yield f"{file} (in the agent)", key
            continue
        try:
            loaded = paramiko.PKey.from_path(file)
        except (TypeError, paramiko.PasswordRequiredException):  # cryptography raises the first.
            notes.append(f"{file}: needs a passphrase")
        except (OSError, ValueError, paramiko.SSHException, UnknownKeyType) as error:
            notes.append(f"{file}: cannot be used ({error})")
        else:
            held.pop(loaded.get_base64(), None)
            for certificate in [*hop.files("certificatefile"), Path(f"{file}-cert.pub")]:
                with suppress(OSError, ValueError):  # Absent, or for another kind of key.
                    loaded.load_certificate(str(certificate))
                    yield str(certificate), loaded
            loaded.public_blob = None
            yield str(file), loaded
    if hop.get("identitiesonly") != "yes":
        for key in held.values():
            yield f"{key.fingerprint} (in the agent)", key


def _public_half(identity: Path) -> str:
    file = identity if identity.suffix == ".pub" else Path(f"{identity}.pub")
    try:
        return file.read_text(errors="replace").split()[1]
    except (OSError, IndexError):
        return ""


class _Agent(AgentSSH):
    """The agent that IdentityAgent names. paramiko's own class knows only SSH_AUTH_SOCK."""

    def __init__(self, hop: Hop) -> None:
        super().__init__()
        setting = hop.settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_AGENT_TIMEOUT)
        if setting != "none":
            with suppress(OSError, paramiko.SSHException):  # As for ssh, a dead agent has no keys.
                path = hop.path("$SSH_AUTH_SOCK" if setting == "SSH_AUTH_SOCK" else setting)
                self._socket.connect(str(path))
                self._connect(self._socket)  # type: ignore[attr-defined]

    def close(self) -> None:
        self._socket.close()
