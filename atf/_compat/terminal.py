"""Interactive commands, through pexpect."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from atf._compat import state
from atf._compat.logger import NOTE, log
from atf._compat.outcomes import flat
from atf._errors import Unavailable
from atf._hosts.local import LocalHost

if TYPE_CHECKING:
    import pexpect

_PROMPT = r"\[TEST_PROMPT\][$#] "
# The quotes in the middle keep the terminal's echo of this line from looking like the prompt.
_SET_PROMPT = r"unset PROMPT_COMMAND; PS1='[TEST_''PROMPT]\$ '"


@flat
def run_command_pexpect(cmd: str) -> pexpect.spawn[str]:
    """Start a program on a terminal, with no shell, and echo its output."""
    import pexpect

    current = state.current()
    if not isinstance(current.engine.backend.login, LocalHost):
        raise Unavailable("An interactive command needs pytest to run on the login host.")
    log.log(NOTE, "Running on a terminal: %s", cmd)
    child = pexpect.spawn(cmd, encoding="utf-8", codec_errors="replace")
    child.logfile_read = sys.stdout
    current.cleanup.callback(child.terminate, force=True)
    return child


def setup_pexpect_prompt(child: pexpect.spawn[str]) -> None:
    """Give the child's shell the prompt ``[TEST_PROMPT]$``, and read up to the first one."""
    child.sendline(_SET_PROMPT)
    wait_pexpect_prompt(child)


def wait_pexpect_prompt(child: pexpect.spawn[str]) -> None:
    """Read up to the next prompt, which leaves the output in ``child.before``."""
    child.expect(_PROMPT)
