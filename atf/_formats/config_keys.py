"""What Slurm's config keys mean to a reader or an editor."""

from __future__ import annotations

from atf._formats.version import Version

# A line that starts with one of these is a record: a name, and then its fields.
RECORDS = frozenset(
    {
        *("nodename", "partitionname", "nodeset", "downnodes", "frontendname", "poweraction"),
        *("switchname", "blockname", "ringname"),  # topology.conf
        "name",  # gres.conf
        "feature",  # helpers.conf
    }
)

# job_container.conf's BasePath is a plain parameter that may have fields after it.
TAKES_FIELDS = RECORDS | {"basepath"}

# A node line with one of these fields is from gres.conf, helpers.conf or job_container.conf.
# It describes nodes that slurm.conf defines, so a node may have several such lines.
NODE_DETAILS = frozenset({"name", "autodetect", "helper", "basepath"})

# Hostlists on a node line, which are paired by position with the names.
PAIRED = {key.lower(): key for key in ("NodeAddr", "NodeHostname", "BcastAddr", "Port")}

# Two spellings of one field. If both are given, the first wins.
SYNONYMS = (
    ("Feature", "Features"),
    ("CPUs", "Procs"),
    ("OverSubscribe", "Shared"),
    ("File", "Files"),
    ("Link", "Links"),
)

# Two fields of different meaning, of which only one can count. Again, the first wins.
RIVALS = (
    ("SocketsPerBoard", "Sockets"),
    ("DefMemPerNode", "DefMemPerCPU"),
    ("MaxMemPerNode", "MaxMemPerCPU"),
)

_ALWAYS_ACCUMULATE = RECORDS | {"slurmctldhost", "mutuallyexclusive", "srunargs"}
_SCRIPTS = frozenset({"prolog", "epilog", "prologslurmctld", "epilogslurmctld"})


def accumulates(key: str, version: Version | None) -> bool:
    """Whether every line with this key counts, rather than only the last."""
    if key in _SCRIPTS:
        return version is None or version >= (24, 5)
    return key in _ALWAYS_ACCUMULATE


def is_default(name: str) -> bool:
    """Whether a node or partition line with this name sets defaults for the lines after it."""
    return name.lower() == "default"
