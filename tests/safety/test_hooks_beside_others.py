"""Hooks on a site whose other users, and whose test user, have work of their own."""

import pytest

import atf

KINDS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld")


def test_a_hook_runs_for_the_runs_own_jobs_only(site, here):
    with atf.Cluster.open("modify") as slurm:
        with pytest.raises(
            atf.Unavailable, match="for everyone's jobs needs `consent: disposable`"
        ):
            slurm.hooks.install("Prolog", "true", everyone=True)
        with slurm.config.batch():
            recorders = [slurm.hooks.record(kind) for kind in KINDS]
        ours = [
            slurm.jobs.run("true").job,
            slurm.jobs.submit("true", chdir="/", output="/dev/null"),
            slurm.jobs.run("true", chdir="/", user="guest").job,
            slurm.jobs.get(slurm.run("sbatch --parsable -o /dev/null --wrap true").stdout),
        ]
        for job in ours:
            for recorder in recorders:
                recorder.wait_for(job.wait())
        with slurm.config.batch():
            for kind in KINDS:
                slurm.hooks.install(kind, "exit 1")
        for user in ("guest", slurm.user):
            assert site.sh("srun -D / echo fine", user=user) == "fine"
        slurm.nodes.wait_for(slurm.nodes.names, exactly="IDLE")
        for recorder in recorders:
            assert {run.job_id for run in recorder.runs()} == {job.id for job in ours}
