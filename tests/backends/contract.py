"""What every backend does alike. test_backend_contract.py runs this module on each of them."""

import re
from pathlib import Path

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=2, gres="gpu:2")


@pytest.fixture
def nodes(slurm):
    return slurm.require(nodes=2, gres="gpu:2")[:2]


def how_it_runs(slurm, program, node=None):
    (pid,) = slurm.daemons.pids(program, node)
    command = ["ps", "-o", "user=,args=", "-p", str(pid)]
    user, executable, *arguments = slurm.run(command, host=node or "controller").stdout.split()
    return user, Path(executable).name, arguments


def test_the_build_is_described(slurm):
    build = slurm._engine.backend.build
    assert slurm.run("scontrol -V").stdout.split()[-1] == str(slurm.version)
    assert {"select/cons_tres", "burst_buffer/lua"} <= slurm.plugins
    assert {"sbatch", "slurmd"} <= build.programs
    assert slurm.run([str(build.bin_dir / "sinfo"), "-h"]).stdout
    assert (build.build_config("HAVE_LUA"), build.build_config("HAVE_NVML")) == ("1", None)


def test_commands_run_as_the_test_user_or_as_the_one_named(slurm, nodes):
    assert slurm.run("id -un").stdout == "atf\n" == f"{slurm.user}\n"
    assert slurm.run("id -un", user="root", host=nodes[1]).stdout == "root\n"
    assert slurm.run("id -un", user=slurm.slurm_user, host="controller").stdout == "slurm\n"


def test_the_variables_that_pytest_inherited_do_not_steer_slurm(slurm):
    assert not re.search("^(SBATCH_|SINFO_|SLURM_JOB)", slurm.run("env").stdout, re.MULTILINE)


def test_the_clock_tells_the_time_of_the_login_host(slurm):
    before, now, after = slurm.run("date +%s"), slurm.clock.now(), slurm.run("date +%s")
    assert now.tzinfo and int(before.stdout) <= now.timestamp() < int(after.stdout) + 1


def test_each_node_is_paired_with_the_host_that_runs_its_jobs(slurm, nodes):
    lines = slurm.jobs.run("echo $SLURMD_NODENAME $(uname -n)", nodelist=nodes, nodes=2).stdout
    reached = {node: slurm.run("uname -n", host=node).stdout.strip() for node in nodes}
    assert dict(map(str.split, lines.splitlines())) == reached


def test_python_commands_and_jobs_share_the_directory_of_a_test(slurm, nodes, tmp_path):
    Path("question").write_text("ping")
    slurm.run(f"srun -w {nodes[1]} sh -c 'tr i o <question >answer'")
    assert (tmp_path / "answer").read_text() == "pong"


def test_a_hook_runs_on_every_node_and_the_config_comes_back(slurm, nodes):
    def config():
        command = (
            f"cd {slurm._engine.backend.config_dir}; stat -c '%a %U' slurm.conf; cat slurm.conf"
        )
        return [slurm.run(command, host=node).stdout for node in nodes]

    before = config()
    with slurm.scope():
        epilog = slurm.hooks.record("Epilog")
        job = slurm.jobs.submit("echo hello", nodelist=nodes, nodes=2)
        job.wait_for_output("hello")
        assert [epilog.wait_for(job, node=node).env["SLURMD_NODENAME"] for node in nodes] == nodes
    assert config() == before


def test_a_slurmd_comes_back_as_it_ran_and_the_other_is_left_alone(slurm, nodes):
    before, other = how_it_runs(slurm, "slurmd", nodes[0]), slurm.daemons.pids("slurmd", nodes[1])
    with slurm.scope():
        slurm.daemons.stop("slurmd", nodes[0], signal="KILL")
        assert slurm.daemons.pids("slurmd", nodes[0]) == []
        assert slurm.daemons.pids("slurmd", nodes[1]) == other
    assert how_it_runs(slurm, "slurmd", nodes[0]) == before
    assert slurm.jobs.run("echo back", nodelist=nodes[0]).stdout == "back\n"


def test_logs_and_config_can_be_read_while_the_controller_is_down(slurm):
    before, mark = how_it_runs(slurm, "slurmctld"), slurm.logs.bookmark()
    slurm.daemons.stop("slurmctld")
    mark.wait_for("Terminate signal")
    assert slurm.config.get("SlurmUser") == "slurm"

    slurm.daemons.start("slurmctld")
    assert len(mark.findall(r"slurmctld version \S+ started")) == 1
    assert how_it_runs(slurm, "slurmctld") == before


def test_a_rejected_config_leaves_the_cluster_running(slurm):
    with pytest.raises(atf.ConfigRejected):
        slurm.config.set("SelectTypeParameters", "CR_Nonsense")
    assert slurm.jobs.run("echo fine").stdout == "fine\n"


def test_stand_in_devices_appear_on_the_nodes(slurm, nodes):
    slurm._engine.backend.stand_in_devices(["/dev/accelerator7"])
    for node in nodes:
        assert slurm.run("stat -L -c %F /dev/accelerator7", host=node).stdout.startswith("char")
