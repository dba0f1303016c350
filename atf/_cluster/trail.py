"""Telling what our own tests did from what other people did, on a cluster that they share."""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING

from atf._errors import FormatError
from atf._formats import hostlist

if TYPE_CHECKING:
    from atf._hosts.base import Result

#: The reasons with which Slurm itself takes a node out of service, from 22.05 to 26.05.
_SLURMS_REASON = re.compile(
    r"(Prolog|Epilog) (error|not responding)|Not responding($| \(void)"
    r"|Kill task failed|Duplicate jobid"
    r"|Node unexpectedly rebooted|batch job complete failure|Switch job complete failed"
    r"|Low (socket|CPUs|RealMemory|TmpDisk)|gres/\S+ (count|GRES)"
)
_RESUMING = re.compile(r"scontrol.*state=\W?(res|undrain|idle)", re.IGNORECASE)
_NODE_LIST = re.compile(r"""\bnode\w*=["']?([^\s"';&|]*)""", re.IGNORECASE)
_LITERAL = re.compile(r"[\w.,\[\]-]+")
_SUBMITTER = re.compile(r"\b(sbatch|salloc|srun)\b")
_ANNOUNCED = re.compile(r"(?:Submitted batch job|job allocation|srun: job) (\d+)")
_PARSABLE = re.compile(r"\A(\d+)(?:;\S+)?$", re.MULTILINE)


def is_slurms(reason: str | None) -> bool:
    """Whether a node's reason is Slurm's own, and so not an administrator's."""
    return bool(_SLURMS_REASON.match(reason or ""))


def _may_name(command: str, node: str) -> bool:
    """False only if the command spells out its nodes, and this is none of them."""
    lists = _NODE_LIST.findall(command)
    if not lists or any(text.upper() == "ALL" or not _LITERAL.fullmatch(text) for text in lists):
        return True
    try:
        return any(node in hostlist.expand(text) for text in lists)
    except FormatError:
        return False


class Trail:
    """The commands that have run on a cluster, raw ones included."""

    def __init__(self) -> None:
        self._commands: list[str] = []
        #: The jobs that those commands announced.
        self.jobs: set[int] = set()

    def __len__(self) -> int:
        return len(self._commands)

    def note_command(self, text: str, input: str | None = None) -> None:
        self._commands.append(f"{text}\n{input}" if input else text)

    def note_result(self, result: Result) -> None:
        if _SUBMITTER.search(result.command):
            self.jobs.update(map(int, _ANNOUNCED.findall(result.stdout + result.stderr)))
            if "--parsable" in result.command:
                self.jobs.update(map(int, _PARSABLE.findall(result.stdout)))

    def explains_reason(self, reason: str | None) -> bool:
        """Whether a node's reason is Slurm's own, or one that we have given to scontrol."""
        if not reason or is_slurms(reason):
            return True
        given = re.compile(rf"""(?i:\breason)=[\\"']*{re.escape(reason)}(?![^\s\\"';&|)])""")
        return any(given.search(text) for text in self._commands if "scontrol" in text)

    def has_resumed(self, node: str, since: int) -> bool:
        """Whether a command after the first ``since`` may have returned this node to service."""
        return any(
            _may_name(text, node) for text in self._commands[since:] if _RESUMING.search(text)
        )

    def names_file(self, path: str, since: int) -> bool:
        """Whether a command after the first ``since`` has named a file."""
        name = posixpath.basename(path)
        words = (name, "SLURM_CONF") if name == "slurm.conf" else (name,)
        return any(word in text for text in self._commands[since:] for word in words)
