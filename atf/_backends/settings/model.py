"""What atf.yaml can say about a cluster. Each field is named after its key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from atf._backends.base import Consent


@dataclass(frozen=True)
class SshOptions:
    """Overrides of the user's ssh config."""

    user: str | None = None
    port: int | None = None
    config: Path | None = None
    identity_file: Path | None = None
    known_hosts: Path | None = None
    check_host_keys: bool = True
    #: The way to the login host.
    jump: str | None = None
    #: Whether the way to other hosts leads through it. ``None``: unless the ssh config has one.
    via_login: bool | None = None


@dataclass(frozen=True)
class HostOverrides:
    """SSH destinations or containers, for the hosts that Slurm's own names do not lead to."""

    controller: str | None = None
    slurmdbd: str | None = None
    #: By node name, or ``*`` for the rest. They may hold {node}, {hostname} and {address}.
    nodes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Control:
    """How one kind of daemon is started and stopped."""

    #: auto, systemd, direct or container.
    control: str = "auto"
    unit: str | None = None
    start: str | None = None
    stop: str | None = None


@dataclass(frozen=True)
class Attached:
    """A cluster that exists without us."""

    name: str
    backend: str
    consent: Consent = Consent.READ_ONLY
    login: str | None = None
    hosts: HostOverrides = HostOverrides()
    test_user: str | None = None
    prefix: Path | None = None
    slurm_conf: Path | None = None
    #: auto, shared, copied or configless.
    config_layout: str = "auto"
    #: ``False`` for none, ``None`` to look for one.
    shared_dir: Path | bool | None = None
    temp_dir: Path = Path("/var/tmp")
    environment: Mapping[str, str] = field(default_factory=dict)
    daemons: Mapping[str, Control] = field(default_factory=dict)

    sudo: bool = True
    ssh: SshOptions = SshOptions()

    engine: Sequence[str] = ()
    project: str | None = None
    containers: Sequence[str] = ()


@dataclass(frozen=True)
class Owned:
    """A cluster of containers that is made for the run."""

    name: str
    engine: Sequence[str] = ()
    slurm: str | None = None
    nodes: int = 2
    cpus: int = 4
    gpus: int = 2
    programs: Sequence[str] = ()
    run_options: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
