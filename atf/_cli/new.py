"""``atf new``: a starter module for a ticket."""

from __future__ import annotations

import argparse
import re
import shlex
from pathlib import Path

from atf._errors import UsageError

_LONGEST_TICKET = 200
_LONGEST_NAME = 60
_STARTER = '''\
"""Reproduces a ticket. Say here what should happen, and what happens instead."""

import pytest

TICKET = {ticket}


# As written, this test passes on every build. Change it until it fails on one that has the bug.
# Then switch the mark on, so that this failure and no other is expected where the fix is missing.
# @pytest.mark.ticket(TICKET, fixed_in=None, symptom="The job ran on the wrong nodes")
@pytest.mark.slurm(nodes=2)
def test_{name}(slurm):
    # Set the scene. Changes such as slurm.config.set("KillWait", 5) are undone after the test.
    log = slurm.logs.bookmark()

    # Provoke the bug, and make sure that Slurm took the path that the ticket is about.
    job = slurm.jobs.submit("srun printenv SLURMD_NODENAME", nodes=2)
    job.wait_for("COMPLETED")
    log.wait_for(rf"JobId={{job.id}} done")

    # Assert what is right, so that the test passes once the bug is fixed.
    ran_on = job.output.split()
    assert sorted(ran_on) == sorted(job.nodes), "The job ran on the wrong nodes"
'''


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "write a starter module for a ticket"
    parser = commands.add_parser("new", help=summary, description=f"{summary.capitalize()}.")
    parser.add_argument("ticket", metavar="TICKET", help="its number, or any text")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        metavar="PATH",
        help="a folder, or a .py file (default: test_ticket_TICKET.py, here)",
    )
    parser.set_defaults(handler=_new)


def _new(options: argparse.Namespace) -> int:
    ticket = options.ticket.strip()
    words = re.findall("[a-z0-9]+", ticket.lower())
    if not words or len(ticket) > _LONGEST_TICKET:
        raise UsageError(
            f"Name the ticket with an ASCII letter or digit and at most {_LONGEST_TICKET} "
            "characters, as in `atf new 25958`."
        )
    name = f"ticket_{'_'.join(words)[-_LONGEST_NAME:]}"
    literal = ticket if re.fullmatch("[1-9][0-9]*", ticket) else repr(ticket)
    file = options.output if options.output.suffix == ".py" else options.output / f"test_{name}.py"
    _create(file, _STARTER.format(ticket=literal, name=name))
    path = shlex.quote(str(file))
    print(f"Wrote {file}. Run it with `atf run {path}`, and make it show the bug.")
    print(f"Then: atf repro {path} --bad BUILD --good BUILD")
    return 0


def _create(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise UsageError(
            f"Cannot create {file}: {error.strerror}. Choose another place with --output."
        ) from None
