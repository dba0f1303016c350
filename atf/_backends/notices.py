"""What the plugin and the commands tell a user about a new sandbox."""

from __future__ import annotations

from atf._backends.sandbox.machine import Machine


def about(machine: Machine) -> list[str]:
    return [
        f"{path} is a home or system folder, so a sandbox cannot keep anything there. "
        "Name it with --atf-writable to allow that."
        for path in machine.withheld
    ]
