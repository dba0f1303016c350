"""``Faults``: break daemons, nodes, devices, the network and the services that Slurm needs."""

from __future__ import annotations

from atf._cluster.features.faults.daemons import DaemonFaults
from atf._cluster.features.faults.devices import DeviceFaults, device_path
from atf._cluster.features.faults.failover import Failovers
from atf._cluster.features.faults.fault import Fault
from atf._cluster.features.faults.network import NetworkFaults
from atf._cluster.features.faults.nodes import NodeFaults
from atf._cluster.features.faults.servers import ServerFaults
from atf._cluster.read.node import Node, NodeSet
from atf._hosts.base import StrPath


class Faults:
    """Things that go wrong. Each method returns once its fault has taken hold.

    The ``Fault`` that it returns ends with a ``with`` block, on ``heal()``, or with the scope::

        with slurm.faults.crash_node(job.batch_host):
            job.wait_for("PENDING")

    What Slurm made of it, such as a node that is DOWN, stays until the scope ends. A cluster on
    which a fault is not possible or not allowed raises ``Unavailable``, which skips the test.
    """

    def __init__(
        self,
        daemons: DaemonFaults,
        nodes: NodeFaults,
        devices: DeviceFaults,
        network: NetworkFaults,
        servers: ServerFaults,
        failovers: Failovers,
    ) -> None:
        self._daemons = daemons
        self._nodes = nodes
        self._devices = devices
        self._network = network
        self._servers = servers
        self._failovers = failovers

    def kill_daemon(self, program: str, nodes: NodeSet | None = None) -> Fault:
        """Send SIGKILL to ``"slurmctld"``, ``"slurmdbd"``, or the ``"slurmd"`` of some nodes.

        Jobs run on. slurmctld is first made to save its state, by a reconfigure. When the fault
        ends, the daemon is started and awaited.
        """
        return self._daemons.kill(program, nodes)

    def pause_daemon(self, program: str, nodes: NodeSet | None = None) -> Fault:
        """Freeze a daemon with SIGSTOP, so that it accepts connections and answers none."""
        return self._daemons.pause(program, nodes)

    def crash_node(self, nodes: NodeSet) -> Fault:
        """Cut the nodes' power: slurmd, steps and scripts all die, and none tells the controller.

        That notices after ``SlurmdTimeout``. When the fault ends, the nodes boot as in
        ``reboot_node``.
        """
        return self._nodes.crash(nodes)

    def reboot_node(self, nodes: NodeSet) -> Fault:
        """Crash the nodes, and return when they have registered again with a new boot time.

        Slurm then ends or requeues their batch jobs. Unless ``ReturnToService`` is 2, it sets the
        nodes DOWN as "unexpectedly rebooted".
        """
        fault = self.crash_node(nodes)
        fault.heal()
        return fault

    def remove_device(self, node: str | Node, path: StrPath) -> Fault:
        """Take away a device file that gres.conf names, on that node alone.

        ``slurm.run(..., host=node)`` sees the node's devices, as its jobs and scripts do.
        """
        return self._devices.change(node, device_path(path), "")

    def rename_device(self, node: str | Node, path: StrPath, to: StrPath) -> Fault:
        """Give a device file another name, which must be free. ``mv`` on the node can repair it."""
        return self._devices.change(node, device_path(path), device_path(to))

    def add_device(self, node: str | Node, path: StrPath) -> Fault:
        """Make a device file appear on a node. It behaves like /dev/null."""
        return self._devices.change(node, "", device_path(path))

    def cut_network(self, hosts: NodeSet, others: NodeSet | None = None) -> Fault:
        """Let nothing pass between ``hosts`` and ``others``, which by default are all the rest.

        A host is a node or ``"controller"``. In a sandbox each node gets its own for this, which
        a test with running jobs must have asked for: ``slurm(separate_hosts=True)``.
        """
        return self._network.cut(hosts, others)

    def stop_munge(self, host: str | Node = "controller") -> Fault:
        """Stop munged on the controller's host, or on a node's, which is as in ``cut_network``."""
        return self._servers.stop_munge(host)

    def stop_database(self) -> Fault:
        """Shut down the server behind slurmdbd, which runs on. A sandbox turns accounting on."""
        return self._servers.stop_database()

    def fail_over(self) -> Fault:
        """Stop the primary slurmctld, and return when the backup serves in its place.

        When the fault ends, the primary takes control again. A sandbox gets a backup for this,
        which a test with running jobs must have asked for: ``slurm(backup_controller=True)``.
        """
        return self._failovers.fail_over()
