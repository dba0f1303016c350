"""What should become of a node while the teardown after a job is slow, retried or failing.

A switch, a burst buffer and an Epilog each have such a teardown. Their tests describe it as a
``Teardown`` and pass it to the checks here, so the checks are proven on builds that lack a plugin.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import atf

#: Seconds for which a state must last before we believe that Slurm means it.
SETTLE = 3


@dataclass
class Teardown:
    """A teardown that has been set up to go a certain way."""

    #: How many times it has been called for a job.
    calls: Callable[[atf.Job], int]
    #: The sbatch options that give a job this teardown.
    options: list[str] = field(default_factory=list)
    #: The most seconds that Slurm leaves between two calls.
    interval: int = 0
    #: Lets it go on, if it waits to be told.
    release: Callable[[], object] = lambda: None

    def submit(self, slurm, node):
        """Submit a job that ends at once, and leaves this teardown to be done."""
        return slurm.jobs.submit("true", nodelist=node, options=self.options)

    def timeout(self, calls):
        return calls * self.interval + 45


def check_holds_node(slurm, teardown, *, calls):
    """The node is COMPLETING and takes no job until the last call succeeds."""
    node = slurm.require(nodes=1)[0]
    job = teardown.submit(slurm, node)
    job.wait_for("COMPLETING")
    # Unlike sbatch's, a job of srun's is started at once if it can be.
    follower = slurm.jobs.start("true", nodelist=node)

    slurm.nodes.assert_stays(node, "COMPLETING", none_of="DRAIN", seconds=SETTLE)
    follower.assert_stays("PENDING", seconds=SETTLE)
    teardown.release()

    follower.wait_for("COMPLETED", timeout=teardown.timeout(calls))
    assert teardown.calls(job) == calls
    assert job.state == "COMPLETED"
    _check_no_more_calls(slurm, teardown, job, calls, none_of="DRAIN")


def check_drains_node(slurm, teardown, *, calls, reason):
    """Slurm gives up after that many calls, lets the job end, and drains the node."""
    node = slurm.require(nodes=1)[0]
    job = teardown.submit(slurm, node)
    try:
        slurm.nodes.wait_for(node, "DRAIN", reason=reason, timeout=teardown.timeout(calls))
        job.wait()
        _check_no_more_calls(slurm, teardown, job, calls, all_of="DRAIN", reason=reason)
    finally:
        # Not slurm.nodes.resume(), which would be undone: Slurm drained the node, not the test.
        if slurm.nodes[node].reason == reason:
            slurm.run(["scontrol", "update", f"NodeName={node}", "State=RESUME"], user="root")


def check_leaves_node_free(slurm, teardown, *, calls):
    """The node takes another job between two calls, and stays in service after the last."""
    node = slurm.require(nodes=1)[0]
    log = slurm.logs.bookmark()
    job = teardown.submit(slurm, node)
    log.wait_for("Planned teardown: call 1$", timeout=90)  # Backfill may have to start the job.

    slurm.jobs.run("true", nodelist=node, exclusive=True)
    assert teardown.calls(job) < calls

    log.wait_for(f"Planned teardown: call {calls}$", timeout=teardown.timeout(calls))
    _check_no_more_calls(slurm, teardown, job, calls, none_of=["COMPLETING", "DRAIN"])
    assert job.state == "COMPLETED"


def _check_no_more_calls(slurm, teardown, job, calls, **node_state):
    """Watch the job's node for long enough to see a retry that should not come."""
    slurm.nodes.assert_stays(job.nodes, **node_state, seconds=teardown.interval + SETTLE)
    assert teardown.calls(job) == calls


class LuaPlan:
    """The test's end of lua/teardown_plan.lua, whose files are in ``directory``."""

    def __init__(self, slurm, directory):
        self._slurm = slurm
        self.directory = directory

    def start(self, *outcomes):
        """Say how each call from now on goes: succeed, retry or fail. The last one repeats."""
        self._run("cat > plan && : > calls", input="".join(f"{word}\n" for word in outcomes))

    def calls(self, _job):
        return len(self._run("cat calls").stdout.split())

    def _run(self, command, input=None):
        user = self._slurm.slurm_user
        return self._slurm.run(
            command, host="controller", user=user, cwd=self.directory, input=input
        )


def lua_script(name, **constants):
    """A script from lua/, with these constants and teardown_plan.lua in front of it."""
    lines = [f"local {key} = {_lua_value(value)}" for key, value in constants.items()]
    files = [Path(__file__).parent / "lua" / file for file in ("teardown_plan.lua", name)]
    return "\n".join([*lines, *(file.read_text() for file in files)])


def _lua_value(value):
    if isinstance(value, bool):
        return str(value).lower()
    plain = set(range(ord(" "), ord("~") + 1)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03}" for b in value.encode()) + '"'
