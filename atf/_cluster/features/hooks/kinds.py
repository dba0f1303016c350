"""The programs that slurm.conf can name: where each runs, and as whom."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from atf._cluster.read.node import unknown


@dataclass(frozen=True)
class Kind:
    #: Any of ``nodes``, ``controller`` and ``login``.
    places: tuple[str, ...]
    #: The key that names its user. Empty if that is the job's own.
    user_key: str
    #: Whether it can be kept to the run's own jobs, without any risk to the others.
    can_spare_others: bool = False
    #: Keys without which Slurm would not run it, with the values that they get if they have none.
    needs: Mapping[str, str] = field(default_factory=dict)


_ON_NODES = Kind(("nodes",), "SlurmdUser")
_ON_CONTROLLER = Kind(("controller",), "SlurmUser")
#: Slurm drains a node for their failure, and takes them for globs.
DRAINING = ("Prolog", "Epilog")

KINDS = {
    **dict.fromkeys(DRAINING, Kind(("nodes",), "SlurmdUser", can_spare_others=True)),
    **dict.fromkeys(
        ("PrologSlurmctld", "EpilogSlurmctld", "MailProg"),
        Kind(("controller",), "SlurmUser", can_spare_others=True),
    ),
    **dict.fromkeys(("TaskProlog", "TaskEpilog"), Kind(("nodes",), "")),
    **dict.fromkeys(("SrunProlog", "SrunEpilog"), Kind(("login", "nodes"), "")),
    "HealthCheckProgram": Kind(("nodes",), "SlurmdUser", needs={"HealthCheckInterval": "10"}),
    "UnkillableStepProgram": _ON_NODES,
    "RebootProgram": Kind(("nodes", "controller"), ""),  # There with reboot_from_controller.
    **dict.fromkeys(("ResumeProgram", "ResumeFailProgram", "SuspendProgram"), _ON_CONTROLLER),
    **dict.fromkeys(("ResvProlog", "ResvEpilog"), _ON_CONTROLLER),
    **dict.fromkeys(("SlurmctldPrimaryOnProg", "SlurmctldPrimaryOffProg"), _ON_CONTROLLER),
    "JobCompLoc": Kind(("controller",), "SlurmUser", needs={"JobCompType": "jobcomp/script"}),
}
#: A SPANK plugin is no program, but its files are handled like one's.
SPANK = "PlugStackConfig"


def places_of(kind: str) -> tuple[str, ...]:
    return ("login", "nodes") if kind == SPANK else KINDS[kind].places


def spelled(kind: str) -> str:
    """The key, from any letter case."""
    for known in KINDS:
        if str(kind).lower() == known.lower():
            return known
    raise unknown("kind of hook", str(kind), KINDS)
