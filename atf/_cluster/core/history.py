"""Telling what our own tests did from what other people did, on a cluster that they share.

A raw command is only text to us. So each question here is whether one of them says that it does
a thing, and whatever none says is left to the cluster's administrators.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from typing import NamedTuple

from atf._errors import FormatError
from atf._formats import hostlist, live_settings
from atf._formats.live_settings import CONTROLLER, EXISTS, NODE, Key
from atf._hosts.base import Host, Result

_RESUMING = re.compile(r"scontrol.*state=\W?(res|undrain|idle)", re.IGNORECASE)
_RECONFIGURING = re.compile(r"scontrol\b[^;&|\n]* reconf|(HUP|restart|reload)\b.*slurmctld")
_SIGNALLING = re.compile(r"\b(p?kill|killall|systemctl|service|scontrol\b.*\b(shutdown|abort))\b")
_REMOTE = re.compile(r"\b(ssh|pdsh|clush|srun|sbatch|salloc|scontrol)\b")
_WRITING = re.compile(
    r"(?<![\d&])>(?!&|\s*/dev/)|\b(tee|mv|cp|rm|ln|dd|install|truncate|touch|patch|ed|chmod|chown"
    r"|umount|python3?)\b|\b(sed|perl)\b.*\s(-\w*i|--in-place)"
)
_NODE_LIST = re.compile(r"""\bnode\w*=["']?([^\s"';&|]*)""", re.IGNORECASE)
_LITERAL = re.compile(r"[\w.,\[\]-]+")
_SUBMITTER = re.compile(r"\b(sbatch|salloc|srun)\b")
_ANNOUNCED = re.compile(
    r"^(?:Submitted batch job|salloc: (?:Granted|Pending) job allocation|srun: job) (\d+)"
    r"(?: queued| has been| on cluster|$)",
    re.MULTILINE,
)
_PARSABLE = re.compile(r"^(\d+)(?:;\S+)?$", re.MULTILINE)
_CONTROLLER_VERBS = re.compile(
    r"scontrol\b.*\b(setdebug|schedlog|fsdamp|suspendexc)", re.IGNORECASE
)
_CHANGING = re.compile(
    r"\bscontrol\b(?!(\s+-\S+)*\s+(show|ping)\b)|\bsacctmgr\b(?!(\s+-\S+)*\s+(show|list)\b)"
    r"|\b(slurm(ctl|db)?d|mysql|mariadb|curl|mknod|umount)\b|\.(conf|lua)\b"
)


def may_change_cluster(command: str) -> bool:
    """Whether it does more than run jobs and ask questions, going by its text."""
    return bool(_CHANGING.search(command) or _SIGNALLING.search(command))


class _Command(NamedTuple):
    text: str
    host: Host | None


class CommandHistory:
    """The commands that have run on a cluster, raw ones included.

    ``since`` is an earlier ``len()``. Only the commands after it count.
    """

    def __init__(self) -> None:
        self._commands: list[_Command] = []
        #: The jobs that those commands announced.
        self.jobs: set[int] = set()

    def __len__(self) -> int:
        return len(self._commands)

    def note_command(self, text: str, input: str | None = None, host: Host | None = None) -> None:
        self._commands.append(_Command(f"{text}\n{input}" if input else text, host))

    def note_result(self, result: Result) -> None:
        if _SUBMITTER.search(result.command):
            self.jobs.update(map(int, _ANNOUNCED.findall(f"{result.stdout}\n{result.stderr}")))
            if result.ok and "--parsable" in result.command:  # A site's banner comes first.
                self.jobs.update(map(int, _PARSABLE.findall(result.stdout)[-1:]))

    def gave_reason(self, node: str, reason: str | None) -> bool:
        """Whether we have given scontrol this reason for this node."""
        given = rf"""(?i:\breason)=[\\"']*{re.escape(reason or "")}(?![^\s\\"';&|)])"""
        texts = (text for text in self.since(0) if "scontrol" in text and _may_name(text, node))
        return any(re.search(given, text) for text in texts)

    def has_resumed(self, node: str, since: int) -> bool:
        return any(_may_name(text, node) for text in self.since(since) if _RESUMING.search(text))

    def has_signalled(self, host: Host, since: int) -> bool:
        """Whether a command may have stopped or frozen a daemon on this host."""
        return any(
            _SIGNALLING.search(text) and (where is host or _REMOTE.search(text))
            for text, where in self._commands[since:]
        )

    def has_written(self, path: str, since: int) -> bool:
        """Whether a command that writes, moves or removes something has named this file."""
        name = posixpath.basename(path)
        # A device is also named by a pattern, such as /dev/gpu*.
        name = name.rstrip("0123456789") if path.startswith("/dev/") else name
        words = (name, "SLURM_CONF") if name == "slurm.conf" else (name,)
        texts = filter(_WRITING.search, self.since(since))
        return any(word in text for text in texts for word in words)

    def has_reconfigured(self, since: int) -> bool:
        return any(map(_RECONFIGURING.search, self.since(since)))

    def has_set(self, key: Key, value: str, since: int) -> bool:
        """Whether a command has had scontrol give a setting this value."""
        texts = [text for text in self.since(since) if "scontrol" in text]
        if key.kind == CONTROLLER:
            return any(map(_CONTROLLER_VERBS.search, texts))
        return any(_sets(text, key, value) for text in texts)

    def since(self, since: int) -> list[str]:
        return [text for text, _ in self._commands[since:]]


def _sets(command: str, key: Key, value: str) -> bool:
    if key.kind == NODE:
        if not (_NODE_LIST.search(command) and _may_name(command, key.name)):
            return False
    elif not re.search(rf"(?i:\bpart\w*)[= ]\W?{re.escape(key.name)}(?![\w-])", command):
        return False
    if key.field == EXISTS:
        return bool(re.search(r"\bcreate\b" if value else r"\bdelete\b", command, re.IGNORECASE))
    try:
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        given = [word.partition("=") for word in words]
    except ValueError:
        return False
    # scontrol takes the start of a field's name, and Features sets both kinds.
    field = key.field.lower()
    return any(
        live_settings.same(key, text, value) or live_settings.same(key, f"{name}={text}", value)
        for name, equals, text in given
        if equals
        and (field.startswith(name.lower()[:6]) or ("feat" in field and "feat" in name.lower()))
    )


def _may_name(command: str, node: str) -> bool:
    """False only if the command spells out its nodes, and this is none of them."""
    lists = _NODE_LIST.findall(command)
    if not lists or any(text.upper() == "ALL" or not _LITERAL.fullmatch(text) for text in lists):
        return True
    try:
        return any(node in hostlist.expand(text) for text in lists)
    except FormatError:
        return False
