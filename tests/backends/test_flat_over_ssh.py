"""A flat module against a cluster that was running before it, and must run on after it."""

import pytest

from backends.projects import outcome, over_ssh

MODULE = """
import atf, pytest

@pytest.fixture(scope="module", autouse=True)
def setup():
    assert atf.require_nodes(2, [("Gres", "gpu:2")]) == ["node1", "node2"]
    atf.require_config_parameter("KillWait", 7)
    atf.require_slurm_running()

def test_commands_and_jobs():
    assert atf.get_config_parameter("KillWait") == "7 sec"
    assert atf.run_command_output("hostname", host="node2") == "node2\\n"
    process = atf.run_command("hostname", background=True)["process"]
    assert process.communicate(timeout=60) == ("login\\n", "")
    atf.make_bash_script("job.sh", "echo ran; sleep 99")
    assert atf.submit_job_sbatch("-J ours -o out job.sh", fatal=True)
    atf.assert_file_contents("out", "ran")
    theirs = int(atf.run_command_output("squeue -h -n theirs -o %i"))
    assert atf.submit_job_srun(f"--jobid={theirs} true", xfail=True) == theirs
    assert atf.cancel_all_jobs(fatal=True)
    assert atf.submit_job_sbatch("-J ours --hold job.sh", fatal=True)
    assert atf.stop_slurmd("node2")

def test_more_nodes():
    atf.require_nodes(3)

def test_clean_start():
    atf.restart_slurm(clean=True)
"""


@pytest.mark.thorough
def test_only_what_consent_allows_is_done_and_all_of_it_is_undone(project, site):
    submit = "sbatch --parsable --hold -J theirs -D /tmp --wrap true"
    foreign = site.console("login", submit, user="atf").stdout.strip()
    try:
        (project.directory / "test_flat.py").write_text(MODULE)
        project.define(over_ssh(site, consent="modify"))
        output = project.pytest("--atf-cluster=lab", "--auto-config")
        assert outcome(output) == "1 passed, 2 skipped", output
        assert "A clean start needs `consent: disposable`" in output
        assert site.console("login", "squeue -h -o %j").stdout == "theirs\n"
        assert "= 30 sec" in site.console("login", "scontrol show config | grep KillWait").stdout
        site.console("node2", "pgrep -x slurmd")
    finally:
        site.console("login", f"scancel {foreign}")
