"""Dynamic nodes that last for one test."""

from __future__ import annotations

from contextlib import ExitStack

from atf._compat.jobs import cancel_all_jobs
from atf._compat.node_daemons import start_dynamic_slurmd, stop_slurmd
from atf._compat.nodes_live import delete_node


class DynamicNodes(ExitStack):
    """On exit, cancels the jobs and removes each node, even one whose start failed."""

    def start(self, node_name: str, extra_conf: str = "", wait_usable: bool = True) -> str:
        self.callback(delete_node, node_name, quiet=True)
        self.callback(stop_slurmd, node_name, quiet=True)
        self.callback(cancel_all_jobs, quiet=True)
        start_dynamic_slurmd(node_name, extra_conf, wait_usable)
        return node_name
