"""A HealthCheckProgram gives misnamed devices their names back, or else drains the node.

The program is health/check_devices.sh. Slurm decides when it runs, and health/gate.sh keeps it
away until a test has proven its fault.
"""

from contextlib import contextmanager
from pathlib import Path

import pytest
from hostlist import expand_hostlist
from scratch import scratch_directory

pytestmark = pytest.mark.slurm(nodes=1, gres="gpu:2")

INTERVAL = 10
#: Seconds by which a run may be late on a busy machine. A run that Slurm left out is later.
LEEWAY = 8
SCRIPTS = Path(__file__).parent / "health"


class HealthCheck:
    """The program on one node, and that node's first two GPUs."""

    def __init__(self, slurm, node, directory):
        self._slurm, self._directory = slurm, directory
        self.node = node
        self.first, self.second = gpu_files(slurm, node)[:2]
        #: A name that the kernel might give a GPU, but gres.conf does not.
        self.stray = self.first.rstrip("0123456789") + "99"

    def install(self):
        # In a sandbox, the first such fault gives the node the /dev that it will keep.
        self._slurm.faults.add_device(self.node, self.stray).heal()
        for script in SCRIPTS.glob("*.sh"):
            self._run(f"cat > {script.name} && chmod +x {script.name}", input=script.read_text())
        self._run("export -p | grep -E ' (PATH|SLURM_CONF)=' > environment")
        self._run(["./check_devices.sh", "--record", self.first, self.second])
        self._slurm.config.update(
            {
                "HealthCheckProgram": f"{self._directory}/gate.sh",
                "HealthCheckInterval": INTERVAL,
                "HealthCheckNodeState": "ANY",
                "SlurmdDebug": "debug2",  # At this level slurmd logs the program's output.
            }
        )

    def devices(self):
        """Which device has each name now: its numbers, or what the link leads to."""
        names = f"{self.first} {self.second} {self.stray}"
        describe = 'echo "$d" "$(readlink "$d" || stat -c %t:%T "$d")"'
        listing = self._run(f'for d in {names}; do [ ! -c "$d" ] || {describe}; done').stdout
        return dict(line.split() for line in listing.splitlines())

    @contextmanager
    def one_run(self):
        """Let Slurm's next call through, and see at the block's end that it came in time."""
        log = self._slurm.logs.bookmark("slurmd", self.node)
        self._run("date +%s > draft && mv draft permit")
        yield
        run = log.wait_for(r"health_check .*checked after (\d+) s with status (\d+)")
        assert int(run[1]) <= INTERVAL + LEEWAY, f"The health check came late. {run.string}"
        assert run[2] == "0", f"The health check failed. {run.string}"

    def await_one_run(self):
        with self.one_run():
            pass

    def _run(self, command, input=None):
        return self._slurm.run(
            command, host=self.node, user="root", cwd=self._directory, input=input
        )


def gpu_files(slurm, node):
    files = []
    for key, value, rest in slurm.config.read("gres.conf").statements():
        line = {name.lower(): text for name, text in {key: value, **rest}.items()}
        if line.get("name") == "gpu" and node in expand_hostlist(line.get("nodename", node)):
            files += expand_hostlist(line.get("file", ""))
    if len(files) < 2:
        pytest.skip(f"Needs a gres.conf that names the File of two GPUs on {node}.")
    return files


@pytest.fixture(scope="module")
def health(slurm):
    node = slurm.require(nodes=1, gres="gpu:2")[0]
    with scratch_directory(slurm, node, "root") as directory, slurm.scope():
        check = HealthCheck(slurm, node, directory)
        check.install()
        yield check


@pytest.fixture
def healthy(health):
    """The devices before any fault."""
    devices = health.devices()
    assert list(devices) == [health.first, health.second]
    if devices[health.first] == devices[health.second]:
        pytest.skip(f"Needs two devices that differ, but both GPUs are {devices[health.first]}.")
    return devices


def swap_names(slurm, health, healthy):
    first, second, stray = health.first, health.second, health.stray
    for old, new in ((first, stray), (second, first), (stray, second)):
        slurm.faults.rename_device(health.node, old, new)
    assert health.devices() == {first: healthy[second], second: healthy[first]}


def check_in_service(slurm, health):
    """A job gets the node's GPUs, and finds them where gres.conf says."""
    assert "DRAIN" not in slurm.nodes[health.node].flags
    script = f"test -c {health.first} && test -c {health.second}"
    slurm.jobs.run(script, nodelist=health.node, gres="gpu:2")


def test_a_wrong_name_is_repaired(slurm, health, healthy):
    slurm.faults.rename_device(health.node, health.first, health.stray)
    assert health.devices() == {
        health.stray: healthy[health.first],
        health.second: healthy[health.second],
    }

    health.await_one_run()

    assert health.devices() == healthy
    check_in_service(slurm, health)


def test_swapped_names_are_repaired_under_a_running_job(slurm, health, healthy):
    job = slurm.jobs.allocate(nodelist=health.node, exclusive=True).wait_for("RUNNING")
    swap_names(slurm, health, healthy)

    health.await_one_run()

    assert health.devices() == healthy
    assert job.state == "RUNNING"
    assert "DRAIN" not in slurm.nodes[health.node].flags


def test_a_device_that_is_removed_and_added_again_gets_its_name_back(slurm, health, healthy):
    slurm.faults.remove_device(health.node, health.second)
    slurm.faults.add_device(health.node, health.stray)
    broken = health.devices()
    assert list(broken) == [health.first, health.stray]

    health.await_one_run()

    repaired = {health.first: healthy[health.first], health.second: broken[health.stray]}
    assert health.devices() == repaired
    check_in_service(slurm, health)


def test_a_lost_device_drains_the_node_until_it_is_back(slurm, health, healthy):
    with slurm.faults.remove_device(health.node, health.second):
        assert list(health.devices()) == [health.first]
        assert "DRAIN" not in slurm.nodes[health.node].flags  # Slurm alone does not notice.

        health.await_one_run()

        node = slurm.nodes[health.node]
        assert "DRAIN" in node.flags
        assert node.reason == f"Missing devices: {health.second}"
        job = slurm.jobs.start("true", nodelist=health.node, gres="gpu:2")
        job.assert_stays("PENDING", seconds=2)

    health.await_one_run()

    assert health.devices() == healthy
    job.wait_for("COMPLETED")


def test_a_repair_does_not_lift_an_administrators_drain(slurm, health, healthy):
    slurm.nodes.drain(health.node, "bad fan")
    swap_names(slurm, health, healthy)

    health.await_one_run()

    node = slurm.nodes[health.node]
    assert health.devices() == healthy
    assert ("DRAIN" in node.flags, node.reason) == (True, "bad fan")


def test_names_that_a_reboot_swapped_are_repaired_before_the_node_registers(slurm, health, healthy):
    """Only a swap can be: slurmd exits before its health check if a File of gres.conf is absent."""
    slurm.config.set("ReturnToService", 2)
    started = slurm.nodes[health.node].record["SlurmdStartTime"]
    crash = slurm.faults.crash_node(health.node)
    swap_names(slurm, health, healthy)

    with health.one_run():
        crash.heal()  # Boots the node, and returns once it has registered.
        assert health.devices() == healthy

    assert slurm.nodes[health.node].record["BootTime"] > started
    check_in_service(slurm, health)
