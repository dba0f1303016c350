"""What an Epilog is told about its job, for each way in which a job can leave a node.

An Epilog that resets GPUs has to know which ones were the job's. slurmd works that out from the
node list in the controller's request, and ticket 25958 is about requests with a wrong list.
"""

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=2, gres="gpu:2", cpus=2)

#: The first release whose Epilog gets SLURM_JOB_NODELIST as well as SLURM_NODELIST.
JOB_NODELIST_SINCE = "23.02.6"


def ticket_25958(symptom):
    """Expect exactly this complaint from ``check_epilog``, and no other failure."""
    return pytest.mark.ticket(25958, fixed_in="26.05.6", symptom=f"^AssertionError: {symptom}\\.")


@pytest.fixture(scope="module", autouse=True)
def settings(slurm):
    with slurm.config.batch():
        slurm.config.set("SlurmctldDebug", "debug")  # Only debug lines tell the paths apart.
        slurm.config.add("SchedulerParameters", "batch_sched_delay=0")
        # The controller gives up on a request after MessageTimeout. It looks for jobs to terminate
        # again every MinJobAge seconds, and picks those older than KillWait + 2 * MessageTimeout.
        slurm.config.update({"MessageTimeout": 5, "MinJobAge": 10, "KillWait": 30})
        slurm.config.unset("PrologFlags")  # Contain would give the job a process on every node.


@pytest.fixture
def epilog(slurm):
    return slurm.hooks.record("Epilog")


@pytest.fixture
def log(slurm):
    return slurm.logs.bookmark()


@pytest.fixture
def early_resend(slurm):
    slurm.config.set("KillWait", 1)


@pytest.fixture
def job(slurm, epilog):
    """A running job with a different GPU on each of two nodes, so that a mix-up shows."""
    first, second = slurm.require(nodes=2, gres="gpu:2", cpus=2)[:2]
    slurm.nodes.wait_for([first, second], "IDLE")
    slurm.jobs.allocate(nodelist=second, gres="gpu:1", mem=10).wait_for("RUNNING")
    job = slurm.jobs.submit(
        "echo started; exec sleep infinity", nodelist=[first, second], nodes=2, gres="gpu:1", mem=10
    )
    job.wait_for_output("started")
    assert job.gres_indices() == {first: [0], second: [1]}
    assert job.batch_host == first
    return job


@pytest.fixture
def job_to_shrink(slurm, job):
    """After a shrink, Slurm may count a CPU of the lost node as busy until it is restarted."""
    yield job
    slurm.daemons.restart("slurmctld")


def told(slurm, run):
    """The node list and the GPUs in an Epilog's environment, each of which has two names."""
    nodes, gpus = run.env.get("SLURM_NODELIST"), run.env.get("SLURM_JOB_GPUS")
    if slurm.version.has_fix(JOB_NODELIST_SINCE):
        assert run.env.get("SLURM_JOB_NODELIST") == nodes
    assert run.env.get("CUDA_VISIBLE_DEVICES") == gpus
    return atf.node_range_to_list(nodes) if nodes else None, gpus


def check_epilog(slurm, run, gpus_by_node):
    """The Epilog must see the whole allocation, and the GPU that the job had on its own node."""
    nodes, gpus = told(slurm, run)
    assert run.env.get("SLURM_JOB_NUM_NODES") == "2"

    # Known mistakes get names, so that a symptom can state them on any cluster.
    own = str(gpus_by_node[run.node][0])
    other = "1" if own == "0" else "0"
    node_names = {None: "no nodes", (run.node,): "only its node", tuple(gpus_by_node): "all nodes"}
    gpu_names = {None: "no GPU", other: "the other node's GPU", own: "its GPU"}
    saw = f"{node_names.get(nodes and tuple(nodes), nodes)} and {gpu_names.get(gpus, gpus)}"
    assert saw == "all nodes and its GPU", f"The Epilog saw {saw}. On {run.node}: {run.env}"


def cancel_unheard(slurm, job, node, epilog, log):
    """Cancel the job while one of its slurmds is away, and then bring that slurmd back."""
    slurm.daemons.stop("slurmd", node)
    job.cancel()
    log.wait_for(rf"is_node_resp: node:{node} RPC:REQUEST_TERMINATE_JOB")  # It has given up.
    assert not epilog.runs(job, node)
    slurm.daemons.start("slurmd", node)


def test_termination_delivered_at_once(slurm, job, epilog, log):
    gpus = job.gres_indices()
    job.cancel()
    job.wait_for("CANCELLED")

    log.wait_for(rf"REQUEST_KILL_JOB JobId={job.id}\b")
    log.assert_absent(rf"(Resending TERMINATE_JOB request|Killing|Aborting) JobId={job.id}\b")
    for node in job.nodes:
        (run,) = epilog.runs(job, node)
        check_epilog(slurm, run, gpus)


@pytest.mark.slow
@ticket_25958("The Epilog saw no nodes and no GPU")
def test_termination_resent(slurm, early_resend, job, epilog, log):
    # No process of the job runs on its second node, so that node has nothing to report.
    gpus, node = job.gres_indices(), job.nodes[1]
    cancel_unheard(slurm, job, node, epilog, log)
    run = epilog.wait_for(job, node)

    log.wait_for(rf"Resending TERMINATE_JOB request JobId={job.id} Nodelist={node}$")
    log.assert_absent(rf"Killing JobId={job.id} on node")
    check_epilog(slurm, run, gpus)


@ticket_25958("The Epilog saw only its node and its GPU")
def test_node_registers_a_completing_job(slurm, job, epilog, log):
    # The script outlives its slurmd, and the next slurmd reports it.
    gpus, node = job.gres_indices(), job.batch_host
    cancel_unheard(slurm, job, node, epilog, log)
    run = epilog.wait_for(job, node)

    log.wait_for(rf"Killing JobId={job.id} on node {node}$")
    log.assert_absent(rf"Resending TERMINATE_JOB request JobId={job.id}\b")
    check_epilog(slurm, run, gpus)


@ticket_25958("The Epilog saw only its node and the other node's GPU")
@pytest.mark.parametrize("field", ["NumNodes", "NodeList"])
def test_shrink(slurm, job_to_shrink, epilog, log, field):
    job = job_to_shrink
    gpus, (kept, lost) = job.gres_indices(), job.nodes
    job.update(**{field: 1 if field == "NumNodes" else kept})
    run = epilog.wait_for(job, lost)

    log.wait_for(rf"Aborting JobId={job.id} on nodes {lost}$")
    assert (job.state, job.nodes) == ("RUNNING", [kept])
    assert not epilog.runs(job, kept)
    check_epilog(slurm, run, gpus)


@pytest.mark.ticket(
    "epilog-job-nodelist",
    fixed_in=JOB_NODELIST_SINCE,
    symptom=r"^AssertionError: The Epilog has no SLURM_JOB_NODELIST\.",
)
def test_node_list_has_its_documented_name(slurm, epilog):
    job = slurm.jobs.run("true", nodes=2).job
    env = epilog.wait_for(job).env

    assert atf.node_range_to_list(env["SLURM_NODELIST"]) == job.nodes
    assert "SLURM_JOB_NODELIST" in env, "The Epilog has no SLURM_JOB_NODELIST."
    assert env["SLURM_JOB_NODELIST"] == env["SLURM_NODELIST"]


def test_orphan_after_a_clean_restart(slurm, job, epilog, log):
    """A controller that has forgotten the job can name no more than the node that reports it."""
    node = job.batch_host
    slurm.daemons.restart("slurmctld", clean=True)
    run = epilog.wait_for(job, node)

    log.wait_for(rf"Orphan (JobId|StepId)={job.id}\b.* reported on node {node}$")
    assert told(slurm, run) == ([node], None)
    assert "SLURM_JOB_NUM_NODES" not in run.env
