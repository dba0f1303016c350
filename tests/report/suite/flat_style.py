"""Tests in the flat style that fail on purpose."""

import pytest

import atf


@pytest.fixture(scope="module", autouse=True)
def setup():
    atf.require_config_parameter("KillWait", 9)
    atf.require_slurm_running()


def test_flat():
    job = atf.submit_job_sbatch("-o out --wrap 'echo from a flat job; sleep 600'", fatal=True)
    atf.wait_for_job_state(job, "RUNNING", fatal=True)
    atf.assert_file_contents("out", "from a flat job")
    atf.run_command("exit 5", fatal=True)


def test_environment():
    atf.make_bash_script("script", "true")
    raise atf.EnvironmentFailure("the disk is gone")
