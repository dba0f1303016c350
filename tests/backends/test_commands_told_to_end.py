"""A command that gets SIGTERM or SIGHUP clears up as it does after Ctrl-C."""

import os
import signal
import subprocess

import pytest
from rigs.containers import sole_sweeper
from rigs.runs import ATF, eventually

from backends.projects import OWNED


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["TERM", "HUP"])
def test_doctor_leaves_no_folder(project, number):
    project.define(OWNED)
    (temporary := project.directory / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    command = ["env", "--default-signal", *ATF, "doctor", "--atf-cluster=lab"]
    with (
        sole_sweeper(),
        subprocess.Popen(command, cwd=project.directory, env=environment) as doctor,
    ):
        try:
            eventually(lambda: list(temporary.glob("atf-*/*")), timeout=120)
        finally:
            doctor.send_signal(number)
    assert doctor.returncode == 128 + number
    assert not list(temporary.glob("atf-*"))
