import os
import subprocess
from contextlib import ExitStack, closing, contextmanager

import pytest
from rigs.rights import require_root
from rigs.ssh import SshRig

from atf._hosts.container import ContainerHost
from atf._hosts.local import LocalHost
from atf._hosts.ssh import SshHost


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    hosts = ("login", "jump", "inner", "innermost", "scratch")
    behind = {"inner": "jump", "innermost": "inner"}
    with SshRig(tmp_path_factory.mktemp("rig"), hosts, behind) as rig:
        yield rig


@pytest.fixture
def connect(rig):
    """Makes ``SshHost``s that use the rig's ssh config, and closes them."""
    with ExitStack() as hosts:

        def connect(destination="login", **options):
            host = SshHost(destination, **{"ssh_config": rig.ssh_config, **options})
            return hosts.enter_context(closing(host))

        yield connect


@pytest.fixture(scope="session")
def container_root(tmp_path_factory):
    return tmp_path_factory.mktemp("podman")


@pytest.fixture(scope="session")
def container(container_root):
    """The engine's command and the name of a container that runs this machine's /usr."""
    with _podman(container_root) as running:
        yield running


@pytest.fixture(scope="module", params=["local", "ssh", "podman"])
def host(request):
    environment = {"SITE": "a 'b' $c"}
    if request.param == "local":
        require_root("acting as other users")
        host = LocalHost(environment=environment)
    elif request.param == "ssh":
        config = request.getfixturevalue("rig").ssh_config
        host = SshHost("login", ssh_config=config, environment=environment)
    else:
        host = ContainerHost(*request.getfixturevalue("container"), environment=environment)
    with closing(host):
        yield host


@contextmanager
def _podman(root):
    require_root("podman")
    for name, mode in {".": 0o755, "etc": 0o755, "usr": 0o755, "tmp": 0o1777}.items():
        (root / name).mkdir(exist_ok=True)
        (root / name).chmod(mode)
    for name in ("bin", "sbin", "lib", "lib64"):
        os.symlink(f"usr/{name}", root / name)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\ndaemon:x:1:1::/usr/sbin:/bin/false\n")
    (root / "etc/group").write_text("root:x:0:\ndaemon:x:1:\n")

    name = f"atf-test-{os.urandom(4).hex()}"
    engine = ["podman", "--runtime=runc"]
    run = [*engine, "run", "--rm", "--interactive", f"--name={name}", "--network=none"]
    run += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096", "--volume=/usr:/usr:ro"]
    # The container ends with its input, and so with this process.
    run += ["--env=HOME=/image", "--rootfs", root, "bash", "-c", "echo up; cat; exit"]
    with subprocess.Popen(run, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"up\n"
        yield engine, name
