"""What a run reports when one of Slurm's programs crashes."""

import shutil
import subprocess
from pathlib import Path

import pytest
from rigs.runs import PYTEST

pytestmark = pytest.mark.thorough

CRASHES = """
import atf

SPANK = '''
#include <slurm/spank.h>
SPANK_PLUGIN(faulty, 1);
int slurm_spank_local_user_init(spank_t handle, int count, char **arguments) {
    return *(volatile int *) 0;
}
'''

def test_daemon(slurm):
    slurm.run(f"kill -SEGV {slurm.daemons.pids('slurmd')[0]}", user="root")
    atf.repeat_until(lambda: slurm._engine.backend.exits(), bool, fatal=True)

def test_client(slurm, tmp_path):
    (tmp_path / "faulty.c").write_text(SPANK)
    atf.compile_against_libslurm("faulty.c", "faulty.so", shared=True, fatal=True)
    slurm.config.write("plugstack.conf", f"required {tmp_path}/faulty.so\\n")
    atf.run_command("srun true", xfail=True, fatal=True)

def test_other_programs_may_crash():
    atf.run_command("bash -c 'kill -SEGV $$'", xfail=True, fatal=True)
"""


@pytest.mark.skipif(
    Path("/proc/sys/kernel/core_pattern").read_text()[0] in "/|@" or not shutil.which("gdb"),
    reason="needs gdb, and a kernel.core_pattern that keeps core files in the sandbox",
)
def test_crashes_come_with_a_backtrace(tmp_path):
    (tmp_path / "test_crashes.py").write_text(CRASHES)
    run = subprocess.run(PYTEST, cwd=tmp_path, capture_output=True, text=True, check=False)
    output = pytest.LineMatcher(run.stdout.splitlines())
    output.fnmatch_lines(
        [
            "*ERROR at teardown of test_other_programs_may_crash*",
            "*/srun* crashed.",
            "*#0 *slurm_spank_local_user_init*faulty.c:5",
            "*_ test_daemon _*",
            "*slurmd on node1 crashed: killed by SIGSEGV.",
            "*Its last log lines:",
            "*Backtrace from /var/log/slurm/*",
            "*#1 *",
            "*1 failed, 2 passed, 1 error*",
        ]
    )
    output.no_fnmatch_line("*bash crashed*")
