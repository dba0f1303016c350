"""What the rigs in containers have in common. They need root."""

import fcntl
import os
import secrets
import shlex
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rigs.rights import require_root

from atf._backends.containers.engine import Engine, owner_label
from atf._backends.sandbox.users import USERS

ENGINE = shlex.split(os.environ.get("ATF_CONTAINER_ENGINE") or "podman --runtime=runc")


@contextmanager
def sole_sweeper():
    """Whoever opens a cluster in containers sweeps up after every dead run on this machine.

    A test that looks at such leftovers takes this lock, and so must those of other modules that
    open such a cluster, as other workers run them meanwhile.
    """
    require_root("podman")
    with open(shutil.which(ENGINE[0]), "rb") as anchor:
        fcntl.flock(anchor, fcntl.LOCK_EX)
        yield


class ContainerRig:
    """A subclass has ``_start``, which leaves on ``_exit`` how to remove what it makes."""

    def __init__(self, directory):
        require_root("podman")
        self.directory = Path(directory)
        self.engine = Engine(ENGINE)
        self.name = f"atf-{secrets.token_hex(3)}"
        self._exit = ExitStack()

    def __enter__(self):
        with self._exit:
            self._start()
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *_):
        self._exit.close()

    def _make_network(self):
        """Returns its subnet."""
        create = ["network", "create", "--internal", f"--label={owner_label()}", self.name]
        self.engine.run(*create)
        self._exit.callback(self.engine.run, "network", "rm", self.name)
        (network,) = self.engine.inspect("network", [self.name])
        if "subnets" in network:
            return network["subnets"][0]["subnet"]
        # Docker lets us choose addresses only in a subnet that we have asked for.
        subnet = network["IPAM"]["Config"][0]["Subnet"]
        self.engine.run("network", "rm", self.name)
        self.engine.run(*create, f"--subnet={subnet}")
        return subnet

    def _make_munge_key(self):
        key = self.directory / "munge/munge.key"
        key.parent.mkdir(exist_ok=True)
        key.write_text(secrets.token_hex(64))
        key.chmod(0o400)
        os.chown(key, USERS["munge"], -1)
