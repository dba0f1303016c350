"""Our own shell scripts, which do in one round trip what would take a host several."""

from __future__ import annotations

from atf._errors import EnvironmentFailure
from atf._hosts.base import Host

#: Real seconds.
_TIMEOUT = 120.0


def run_script(
    host: Host, action: str, script: str, *arguments: str, input: bytes | None = None
) -> bytes:
    """The output of a script run as the host's admin. ``action`` completes "Cannot ..."."""
    command = ["sh", "-c", script, "sh", *arguments]
    result = host.run(command, user=host.admin, cwd="/", input=input, timeout=_TIMEOUT)
    if not result.ok:
        cause = "it timed out" if result.timed_out else result.stderr.strip()
        raise EnvironmentFailure(f"Cannot {action}: {cause}")
    return result.stdout_bytes
