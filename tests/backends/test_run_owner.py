import os
import subprocess
import sys
from dataclasses import replace

import pytest

from atf._backends.owner import Owner

REPORT = "from atf._backends.owner import Owner; print(Owner.current().token, flush=True); input()"


@pytest.fixture
def other():
    """A live process, and its identity."""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", REPORT], stdin=pipe, stdout=pipe) as process:
        yield process, Owner.parse(process.stdout.readline().decode().strip())
        process.kill()


def test_a_token_reads_back():
    assert Owner.parse(Owner.current().token) == Owner.current()


@pytest.mark.parametrize("change", ["2{}", "{}\n", "{}-1", "", "{}" + "9" * 30])
def test_other_text_is_no_owner(change):
    assert Owner.parse(change.format(Owner.current().token)) is None


def test_a_run_is_dead_from_the_moment_that_it_is_killed(other):
    process, owner = other
    assert not owner.is_dead()
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert owner.is_dead(), "a zombie"
    process.wait()
    assert owner.is_abandoned()
    assert not replace(owner, uid=owner.uid + 1).is_abandoned()


def test_a_later_process_with_the_same_number_does_not_keep_it_alive(other):
    _, owner = other
    assert replace(owner, started=owner.started - 1).is_dead()


@pytest.mark.parametrize(
    "elsewhere", [{"pid_namespace": 1}, {"machine": "a" * 10, "boot": "b" * 10}]
)
def test_a_run_that_we_cannot_see_is_never_dead(other, elsewhere):
    process, owner = other
    process.kill()
    process.wait()
    assert not replace(owner, **elsewhere).is_dead()
