"""Compiling against Slurm, and the fixtures that supply programs, on sources of our own."""

import os
from pathlib import Path

import pytest

import atf

pytestmark = pytest.mark.thorough

Skipped, Failed = pytest.skip.Exception, pytest.fail.Exception

PING = """
#include <stdio.h>
#include <slurm/slurm.h>
int main(void) {
    slurm_init(NULL);
    printf("%d %d\\n", (int) SLURM_VERSION_MAJOR(slurm_api_version()), slurm_ping(0));
}
"""
SPANK = """
#include <fcntl.h>
#include <slurm/spank.h>
SPANK_PLUGIN(trace, 1);
int slurm_spank_task_init(spank_t handle, int count, char **arguments) {
    return creat(SPANK_TMP_DIR "/task_init", 0644) < 0;
}
"""
CHECK = """
#include <check.h>
#include <stdlib.h>
#include "answer.h"
START_TEST(right) { ck_assert_ptr_nonnull(getenv("srcdir")); } END_TEST
START_TEST(wrong) { ck_assert_msg(ANSWER == 41, "a < b"); } END_TEST
int main(void) {
    Suite *suite = suite_create("ours");
    TCase *cases = tcase_create("all");
    tcase_add_test(cases, right);
#ifdef BOTH
    tcase_add_test(cases, wrong);
#endif
    suite_add_tcase(suite, cases);
    srunner_run_all(srunner_create(suite), CK_SILENT);
}
"""
SUITE = {
    "scripts/printenv.py": "\ufeff#!/usr/bin/env python3\r\nprint('from python')\r\n",
    "scripts/taskget.c": 'int puts(const char *);\nint main(void) { puts("from C"); }\n',
    "scripts/adopt_pid.c": PING,
    "scripts/spank_plugin.c": SPANK,
    "check/ours/test_it.c": CHECK,
    "check/ours/test_silent.c": "int main(void) { return 3; }\n",
    "data/answer.h": "#define ANSWER 42\n",
    "data/openapi_specs/openapi_spec_v44.json": '{"openapi": "3.0.3"}',
}


@pytest.fixture(scope="module", autouse=True)
def suite():
    root = atf.module_tmp_path / "a suite"
    for name, text in SUITE.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    for folder in ("scripts", "check", "data"):
        atf.properties[f"testsuite_{folder}_dir"] = str(root / folder)
    atf.require_slurm_running()


@pytest.mark.parametrize("full", [False, True])
def test_a_compiled_program_talks_to_the_controller(full):
    Path("my ping.c").write_text(PING)
    atf.compile_against_libslurm("my ping.c", "my ping", full=full, fatal=True)
    assert atf.run_command_output("'./my ping'").split()[1] == "0"


def test_a_compiler_error_fails_only_if_fatal():
    Path("bad.c").write_text("int main(void) { return nonsense; }")
    assert atf.compile_against_libslurm("bad.c", "bad") is None
    with pytest.raises(Failed, match="nonsense"):
        atf.compile_against_libslurm("bad.c", "bad", fatal=True)
    atf.compile_against_libslurm("bad.c", "bad", "-Dnonsense=$((2 + 3))", fatal=True)
    assert atf.run_command_exit("./bad", xfail=True) == 5


def test_internal_headers_skip_without_a_build_tree():
    Path("inner.c").write_text('#include "src/common/log.h"\nint main(void) {}')
    if Path(atf.properties["slurm-build-dir"], "config.h").exists():
        atf.compile_against_libslurm("inner.c", "inner", full=True, fatal=True)
        assert atf.run_command_exit("./inner") == 0
    else:
        with pytest.raises(Skipped, match=r"src/common/log\.h from Slurm's source and build"):
            atf.compile_against_libslurm("inner.c", "inner", full=True, fatal=True)


def test_programs_run_in_jobs(printenv, taskget, adopt_pid):
    output = atf.run_job_output(f"sh -c '{printenv}; {taskget}; {adopt_pid}'", fatal=True)
    assert output.splitlines()[:2] == ["from python", "from C"]
    assert output.endswith(" 0\n")


def test_a_missing_source_skips(request):
    with pytest.raises(Skipped, match=r"scripts/use_memory_program\.py"):
        request.getfixturevalue("use_memory_program")


@pytest.mark.parametrize("openapi_spec", ["44"], indirect=True)
def test_the_specification_is_parsed(openapi_spec):
    assert openapi_spec == {"openapi": "3.0.3"}


@pytest.mark.parametrize("round", [1, 2])
def test_a_spank_plugin_traces_into_an_emptied_directory(round, spank_tmp):
    from atf._compat import programs

    assert os.listdir(spank_tmp) == []
    plugin = programs.spank_plugin("spank_plugin", f'-DSPANK_TMP_DIR="{spank_tmp}"')
    atf.require_config_parameter("required", plugin, delimiter=" ", source="plugstack")
    atf.run_job("true", fatal=True)
    assert os.listdir(spank_tmp) == ["task_init"]


def test_libcheck_results_are_left_to_the_caller():
    alone = atf.run_check_test("ours/test_it.c")["test"]
    assert (alone["@result"], alone["id"]) == ("success", "right")
    _, wrong = atf.run_check_test("ours/test_it.c", "-DBOTH")["test"]
    assert (wrong["@result"], wrong["id"], wrong["message"]) == ("failure", "wrong", "a < b")
    with pytest.raises(Failed, match=r"(?s)no complete report.*exited 3"):
        atf.run_check_test("ours/test_silent.c")


class TestDynamicSlurmds:
    def test_a_node_takes_a_job(self, dynamic_slurmds):
        atf.require_config_parameter("MaxNodeCount", 4)
        node = dynamic_slurmds("extra1", "Port=7001 Feature=new")
        job = atf.submit_job_sbatch("-C new --wrap 'sleep 600'", fatal=True)
        atf.wait_for_job_state(job, "RUNNING", fatal=True)
        assert atf.get_job_parameter(job, "NodeList") == node == "extra1"

    def test_it_is_gone_afterwards(self):
        assert "extra1" not in atf.get_nodes()
        assert atf.slurmd_pids("extra1") == []
