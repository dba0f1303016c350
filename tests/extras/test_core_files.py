"""Real core files, under whatever name this machine's kernel gives them."""

import os
import random
import shutil
from pathlib import Path

import pytest

import atf
from atf._formats.core_file import CoreFile

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(
        Path("/proc/sys/kernel/core_pattern").read_text()[0] in "/|@",
        reason="kernel.core_pattern sends core files out of the sandbox",
    ),
]


@pytest.fixture(autouse=True)
def no_cores_left():
    yield
    for core in atf.get_coredumps():
        atf.run_command(f"rm '{core}'", user="root", fatal=True)


def crash(**how):
    atf.run_command("exec bash -c 'kill -ABRT $$'", xfail=True, fatal=True, **how)
    (core,) = atf.get_coredumps()
    return core


@pytest.mark.parametrize("user", [None, "root", "slurm"])
def test_a_core_is_found_and_matched_with_its_program(user):
    Path("core.c").write_text("no core file")
    core = crash(user=user, chdir=atf.properties["slurm-logs-dir"] if user else None)
    bash = shutil.which("bash")
    assert atf.resolve_core_binary(core, bash) == os.path.realpath(bash)
    assert atf.resolve_core_binary(core, shutil.which("true")) is None
    assert atf.resolve_core_binary(core, "/nowhere") is None
    assert atf.resolve_core_binary("core.c", bash) is None


def test_a_damaged_core_never_raises():
    whole, chance = Path(crash()).read_bytes(), random.Random(3)

    def parse(data):
        return CoreFile.read(lambda offset, size: bytes(data[offset : offset + size]))

    assert parse(whole).faulted
    assert parse(whole[:200]) is None
    for _ in range(300):
        data = bytearray(whole[: chance.randrange(100, 20000)])
        for _ in range(20):
            data[chance.randrange(len(data))] = chance.choice((0, 255))
        assert isinstance(parse(data), CoreFile | None)


def test_gcore_leaves_the_daemon_running():
    atf.require_slurm_running()
    program = f"{atf.properties['slurm-sbin-dir']}/slurmd"
    (pid,) = atf.slurmd_pids("node0")
    atf.gcore("slurmd", core_name="stuck")
    (core,) = atf.get_coredumps()
    assert core == f"{atf.properties['slurm-logs-dir']}/stuck.core.{pid}"
    assert atf.resolve_core_binary(core, program) == os.path.realpath(program)
    assert atf.slurmd_pids("node0") == [pid]
    assert atf.run_job_exit("true") == 0


def test_a_marker_makes_a_known_backtrace_expected():
    Path("stack").write_text("#0 in free_twice ()")
    failures, expected = [], []
    for known in ("free_twice", "other"):
        markers = [{"reason": "ticket 1", "known_fail_msg": known}]
        atf.classify_coredump("slurmd", "stack", failures, expected, xfail_teardowns=markers)
    assert (failures, expected) == (["slurmd crashed.\n#0 in free_twice ()"], ["ticket 1"])
