"""The docker or podman command, and the little that we ask of it."""

from __future__ import annotations

import json
import os
import re
import resource
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from atf._backends.owner import Owner
from atf._errors import EnvironmentFailure
from atf._hosts.base import Result
from atf._hosts.local import LocalHost

#: On every container, network and temporary image of ours. Its value is the owner's token.
OWNER_LABEL = "slurm-atf.owner"
SERVICE_LABEL = "com.docker.compose.service"

#: Real seconds for the engine to do anything.
_TIMEOUT = 300
#: Slurm's daemons close every descriptor up to the limit, and Docker's may be a billion.
_MOST_FILES = 16_384
_MOST_PROCESSES = 32_768
_ABSENT = re.compile("no such (container|image|network|object)|not (found|known)", re.IGNORECASE)


@dataclass(frozen=True)
class Mount:
    source: str
    destination: Path
    writable: bool


@dataclass(frozen=True)
class Container:
    """A container at one moment."""

    id: str
    name: str
    is_on: bool
    labels: Mapping[str, str]
    #: The names by which other containers may know it.
    hostnames: frozenset[str]
    #: Its address on each of its networks, which is empty while it is stopped.
    addresses: Mapping[str, str]
    mounts: Sequence[Mount]
    #: What it was given with ``--add-host``.
    extra_hosts: Sequence[str]

    @classmethod
    def from_inspection(cls, data: Mapping[str, Any]) -> Container:
        name, config = data["Name"].lstrip("/"), data["Config"]
        labels = config.get("Labels") or {}
        networks = data["NetworkSettings"].get("Networks") or {}
        aliases = [alias for each in networks.values() for alias in each.get("Aliases") or ()]
        names = [name, config.get("Hostname"), labels.get(SERVICE_LABEL), *aliases]
        return cls(
            id=data["Id"],
            name=name,
            is_on=data["State"]["Status"] in ("running", "paused"),
            labels=labels,
            hostnames=frozenset(filter(None, names)),
            addresses={key: each.get("IPAddress", "") for key, each in networks.items()},
            mounts=[
                Mount(mount["Source"], Path(mount["Destination"]), mount["RW"])
                for mount in data.get("Mounts") or ()
                if mount.get("Source")
            ],
            extra_hosts=data["HostConfig"].get("ExtraHosts") or (),
        )


class Engine:
    """``command`` may have global options. Without one, it is docker if that works, or podman."""

    def __init__(self, command: Sequence[str] = ()) -> None:
        self.command = list(command) or _find_engine()
        if not shutil.which(self.command[0]):
            raise EnvironmentFailure(
                f"There is no {self.command[0]} on PATH. Install it, or name another `engine`."
            )

    def __str__(self) -> str:
        return shlex.join(self.command)

    def attempt(self, *arguments: str, input: bytes | None = None) -> Result:
        return LocalHost().run([*self.command, *arguments], cwd="/", input=input, timeout=_TIMEOUT)

    def run(self, *arguments: str, input: bytes | None = None) -> str:
        """What the command prints. Raises ``EnvironmentFailure`` if it fails."""
        if not (result := self.attempt(*arguments, input=input)).ok:
            hint = ""
            if "hybrid mode" in result.stderr:
                hint = "\nInstall runc, and set `engine: podman --runtime=runc` in atf.yaml."
            raise EnvironmentFailure(f"The container engine failed. {result}{hint}")
        return result.stdout.strip()

    def inspect(self, kind: str, names: Sequence[str]) -> list[dict[str, Any]]:
        """Those of the containers, networks or images that exist."""
        if not names:
            return []
        result = self.attempt(kind, "inspect", "--", *names)
        if not (result.ok or _ABSENT.search(result.stderr)):
            raise EnvironmentFailure(f"The container engine failed. {result}")
        found = list(json.loads(result.stdout.strip() or "[]") or ())
        if not (result.ok or found) and len(names) > 1:  # podman may give up at a missing one.
            return [item for name in names for item in self.inspect(kind, [name])]
        return found

    def containers(self, names: Sequence[str]) -> list[Container]:
        """Those of the containers that exist."""
        return list(map(Container.from_inspection, self.inspect("container", names)))

    def labelled(self, kind: str, label: str) -> list[str]:
        """The ids of the containers, networks or images with ``KEY`` or ``KEY=VALUE``."""
        options = ["--quiet", f"--filter=label={label}", *["--all"] * (kind == "container")]
        return list(dict.fromkeys(self.run(kind, "ls", *options).split()))

    def launch(self, name: str, options: Sequence[str], image: str, *command: str) -> None:
        """Start a container of ours in the background."""
        limits = {"nofile": _limit(resource.RLIMIT_NOFILE, _MOST_FILES)}
        limits["nproc"] = _limit(resource.RLIMIT_NPROC, _MOST_PROCESSES)
        # podman's defaults exceed what it may grant when it runs in a container itself.
        ulimits = [f"--ulimit={kind}={value}:{value}" for kind, value in limits.items()]
        own = ["--detach", "--pull=never", f"--name={name}", f"--label={owner_label()}"]
        self.run("run", *own, *ulimits, *options, "--", image, *command)

    def remove(self, containers: Sequence[str]) -> None:
        """Kill and delete containers of ours."""
        if containers:
            self.attempt("kill", "--", *containers)  # podman's rm would wait for each in turn.
            self.attempt("rm", "--force", "--", *containers)
        if left := self.containers(containers):
            self.run("rm", "--force", "--", *(container.id for container in left))


def owner_label() -> str:
    return f"{OWNER_LABEL}={Owner.current().token}"


def _limit(kind: int, most: int) -> int:
    hard = resource.getrlimit(kind)[1]
    return most if hard == resource.RLIM_INFINITY else min(hard, most)


def _find_engine() -> list[str]:
    if chosen := os.environ.get("ATF_CONTAINER_ENGINE", "").strip():
        return shlex.split(chosen)
    installed = [name for name in ("docker", "podman") if shutil.which(name)]
    if not installed:
        raise EnvironmentFailure("Containers need docker or podman, and neither is on PATH.")
    if len(installed) > 1 and not LocalHost().run(["docker", "version"], timeout=20).ok:
        return ["podman"]
    return installed[:1]
