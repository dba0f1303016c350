"""Two builds in one sandbox. testsuite/test_upgrade.py has the whole rolling upgrade."""

import pytest

import atf

pytestmark = pytest.mark.thorough

Skipped, Failed = pytest.skip.Exception, pytest.fail.Exception


def release(component="sbin/slurmctld", **where):
    return atf.get_version(component, **where)[:2]


def test_without_a_second_installation():
    assert not atf.is_upgrade_setup("/no/old", "/no/new")
    with pytest.raises(Skipped, match=r"none in /no/old.*--atf-upgrade-from"):
        atf.require_upgrades("/no/old", "/no/new")
    with pytest.raises(Skipped, match=r"26\.05.* is newer than Slurm 24\.11"):
        atf.require_upgrades("26.05", "24.11")
    with pytest.raises(Failed, match="earlier require_upgrades"):
        atf.upgrade_component("sbin/slurmd")
    with pytest.raises(Failed, match="not a Slurm to test"):
        atf.require_upgrades("latest", "26.05")


def test_the_end_of_a_scope_brings_back_the_first_build(slurm):
    first = slurm.version
    with slurm.scope():
        slurm.daemons.install("22.05")
        assert slurm.run("srun sinfo --version").stdout.split()[1] == str(slurm.version)
        assert slurm.version.series == "22.05"
        with pytest.raises(atf.DaemonError, match="incompatible version"):  # It is too long a step.
            slurm.daemons.upgrade("slurmctld", to="24.11")
        with pytest.raises(atf.UsageError, match=r"daemons\.install\('22\.05'\)"):
            slurm.daemons.upgrade(to="22.05")
        with pytest.raises(atf.UsageError, match="Choose from: slurmdbd"):
            slurm.daemons.upgrade("srun", to="24.11")
    assert slurm.run("srun sinfo --version").stdout.split()[1] == str(slurm.version) == str(first)


def test_components_change_one_at_a_time():
    atf.require_upgrades("24.11", "26.05")
    atf.require_slurm_running()
    job = atf.submit_job_sbatch("--wrap 'sleep 600'", fatal=True)
    atf.wait_for_job_state(job, "RUNNING", fatal=True)
    assert release() == release("bin/srun") == (24, 11)

    atf.upgrade_component("sbin/slurmctld")

    assert (release(), release("sbin/slurmd")) == ((26, 5), (24, 11))
    assert atf.get_config_parameter("SLURM_VERSION").startswith("26.05")
    assert atf.get_job_parameter(job, "JobState") == "RUNNING"
    for side, expected in (("old", (24, 11)), ("new", (26, 5))):
        prefix = atf.properties[f"{side}-slurm-prefix"]
        assert release(slurm_prefix=prefix) == expected
        assert " {}.{:02d}.".format(*expected) in atf.run_command_output(f"{prefix}/bin/srun -V")
    for new_version, expected in ((True, (26, 5)), (False, (24, 11))):
        atf.upgrade_component("bin/sinfo", new_version)
        assert release("bin/sinfo") == expected
        assert " {}.{:02d}.".format(*expected) in atf.run_command_output("sinfo --version")
    with pytest.raises(Failed, match="bin/nothing is not a program"):
        atf.upgrade_component("bin/nothing")
