"""A pytest plugin that gives each module's sandbox the settings that make Slurm hard to read."""

import pytest

PRIVATE_DATA = "accounts,events,jobs,nodes,partitions,reservations,usage,users"

#: It overwrites every field that a label could travel in, and talks about other jobs.
JOB_SUBMIT = """
function slurm_job_submit(request, partitions, uid)
    request.name, request.comment, request.wckey = "billed|work", "State=PAID\\nJobId=1", "lab"
    slurm.log_user("job 1 of yours is old; see job allocation 1 in the portal")
    return slurm.SUCCESS
end
function slurm_job_modify(request, job, partitions, uid) return slurm.SUCCESS end
"""
#: Numbers stand on lines of their own, before and after the one that sbatch prints.
CLI_FILTER = """
local is_sbatch
function slurm_cli_setup_defaults(options, early) return slurm.SUCCESS end
function slurm_cli_pre_submit(options, offset)
    is_sbatch = options["type"] == "sbatch"
    if is_sbatch then print("Hours used:\\n1") end
    return slurm.SUCCESS
end
function slurm_cli_post_submit(offset, job, step)
    if is_sbatch then print("Hours left:\\n4999") end
    return slurm.SUCCESS
end
"""
VARIABLES = {
    "SLURM_TIME_FORMAT": "relative",
    "SLURM_BITSTR_LEN": "4",
    "SQUEUE_PARTITION": "elsewhere",
    "SQUEUE_NAMES": "other",
    "SQUEUE_ARRAY": "1",
    "SQUEUE_FORMAT2": "Name",
    "SINFO_PARTITION": "elsewhere",
    "SACCT_FORMAT": "User",
    "SCANCEL_VERBOSE": "2",
    "SCONTROL_FEDERATION": "1",
    "TZ": "XXX-13",
}
#: Every other one of 256 CPUs is Slurm's own, so that a job's list of them is very long.
LARGE_NODE = {
    "CPUs": 256,
    "RealMemory": 1_000_000,
    "Sockets": 1,
    "CoresPerSocket": 256,
    "ThreadsPerCore": 1,
    "CpuSpecList": ",".join(map(str, range(1, 256, 2))),
}


def make_awkward(slurm):
    with slurm.config.batch():
        slurm.config.write("job_submit.lua", JOB_SUBMIT)
        slurm.config.write("cli_filter.lua", CLI_FILTER)
        slurm.config.update({"JobSubmitPlugins": "lua", "CliFilterPlugins": "lua"})
        slurm.config.update({"MaxArraySize": 4_000_001, "MaxJobCount": 3_000_000})
        slurm.config.update({"PrivateData": PRIVATE_DATA, "FirstJobId": 60_000_000})
        slurm.config.set_partition("primary", Hidden="YES")
        for node in slurm.nodes.names:
            slurm.config.set_node(node, **LARGE_NODE)


@pytest.fixture(scope="module", autouse=True)
def awkward_site(slurm):
    make_awkward(slurm)


@pytest.fixture(autouse=True)
def awkward_test(slurm, monkeypatch):
    slurm.jobs.submit("true", array="0-109999", hold=True)
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
