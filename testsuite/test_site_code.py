"""Slurm runs a site's programs, Lua and SPANK plugins as its manual says, and serves REST."""

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=1)

SPANK = """
#include <slurm/spank.h>
SPANK_PLUGIN(greeting, 1)
int slurm_spank_user_init(spank_t spank, int count, char **words)
{
    return spank_setenv(spank, "GREETING", words[0], 1);
}
"""


def test_a_task_prolog_sets_variables_for_its_task(slurm):
    prolog = slurm.hooks.record("TaskProlog", 'echo "export RANK=r$SLURM_PROCID"')

    result = slurm.jobs.run("echo $RANK", ntasks=2)

    assert {"r0", "r1"} <= set(result.stdout.split())
    assert len(prolog.runs(result.job)) == 2


def test_mail_goes_to_whom_the_job_names(slurm):
    mail = slurm.hooks.record("MailProg")

    job = slurm.jobs.submit("exit 3", mail_type="FAIL", mail_user="ops@localhost")

    option, subject, recipient = mail.wait_for(job).arguments
    assert (option, recipient) == ("-s", "ops@localhost")
    assert "Failed" in subject


def test_a_health_check_reads_the_state_of_its_own_node(slurm):
    node = slurm.nodes.names[0]
    host, flag = slurm.host(node), "/tmp/atf-health/broken"
    scontrol = slurm.run("command -v scontrol").stdout.strip()
    drain = f'{scontrol} update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="$(cat {flag})"'
    host.write(flag, "bad fan")
    slurm.defer(lambda: slurm.nodes.resume(node))

    slurm.hooks.install("HealthCheckProgram", f'[ "$SLURMD_NODENAME" != {node} ] || {drain}')

    slurm.nodes.wait_for(node, "DRAIN", reason=host.read(flag), timeout=400)


def test_a_submit_filter_changes_one_job_and_refuses_another(slurm):
    slurm.hooks.lua(
        "job_submit",
        """
        function slurm_job_submit(job, partitions, uid)
            if job.comment == "no" then return slurm.ERROR end
            job.time_limit = 7
            slurm.log_user("limited to 7 minutes")
            return slurm.SUCCESS
        end
        """,
    )

    job = slurm.jobs.submit("true", hold=True)

    assert job.record["TimeLimit"] == "00:07:00"
    assert "limited to 7 minutes" in job.submission.stderr
    with pytest.raises(atf.CommandError):
        slurm.jobs.submit("true", comment="no")


def test_a_spank_plugin_gets_its_arguments_and_reaches_the_task(slurm):
    slurm.hooks.spank(SPANK, "hello")

    assert slurm.jobs.run("echo $GREETING").stdout.endswith("hello\n")


def test_a_job_is_submitted_and_cancelled_over_rest(slurm):
    api = f"slurm/{slurm.rest.version}"
    script = "#!/bin/sh\nsleep 600"
    request = {"current_working_directory": "/tmp", "standard_output": "/dev/null"}
    if slurm.version < (23, 2):
        body = {"script": script, "job": {**request, "environment": {"PATH": "/usr/bin:/bin"}}}
    else:
        body = {"job": {**request, "script": script, "environment": ["PATH=/usr/bin:/bin"]}}

    answer = slurm.rest.post(f"{api}/job/submit", json=body)

    assert answer.status_code == 200, answer.text
    job = slurm.jobs.get(answer.json()["job_id"]).wait_for("RUNNING")
    [shown] = slurm.rest.get(f"{api}/job/{job}").json()["jobs"]
    assert shown["job_id"] == job.id
    slurm.rest.delete(f"{api}/job/{job}")
    job.wait_for("CANCELLED")
