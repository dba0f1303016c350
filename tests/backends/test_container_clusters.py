"""Clusters in real containers, under podman or else ``ATF_CONTAINER_ENGINE``."""

import secrets
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from rigs.containers import ENGINE, sole_sweeper
from rigs.rights import require_root

from atf import EnvironmentFailure, Unavailable
from atf._backends.base import SLURMCTLD, Daemon
from atf._backends.choice import open_backend, sweep_containers
from atf._backends.containers.engine import OWNER_LABEL, Engine
from atf._backends.owner import Owner
from atf._clock import Clock
from atf._wait import wait_until
from backends.projects import OWNED, in_compose, sweep_dead

ONE_NODE = OWNED | {"nodes": 1}


@pytest.fixture(autouse=True)
def _root():
    require_root("podman")


def things_of(pid):
    """The kinds of the things that carry the name of that process."""
    engine, kinds = Engine(ENGINE), []
    for kind in ("container", "network", "image"):
        for data in engine.inspect(kind, engine.labelled(kind, OWNER_LABEL)):
            labels = data.get("labels") or data.get("Labels") or data["Config"]["Labels"]
            kinds += [kind] * (Owner.parse(labels[OWNER_LABEL]).pid == pid)
    return kinds + ["directory" for _ in Path(tempfile.gettempdir()).glob(f"atf-*-{pid}-*")]


@sole_sweeper()
def test_what_a_killed_run_leaves_is_swept_and_nothing_else(project):
    def sweep(**options):
        lines = sweep_containers("lab", directory=project.directory, **options)
        return [line.split()[0] for line in lines if f"process {run.pid} " in line]

    engine, stranger = Engine(ENGINE), f"atf-{secrets.token_hex(4)}"
    far_away = replace(Owner.current(), machine="a" * 10, boot="b" * 10, pid=1)
    engine.run("network", "create", f"--label={OWNER_LABEL}={far_away.token}", stranger)
    try:
        with project.doomed_run(ONE_NODE, "") as run:
            assert sweep() == []
        everything = ["container", "container", "network", "directory"]
        assert sweep(dry_run=True) == things_of(run.pid) == everything
        assert sweep() == everything
        assert things_of(run.pid) == []
        assert engine.inspect("network", [stranger])
    finally:
        engine.run("network", "rm", stranger)


@sole_sweeper()
@pytest.mark.thorough
def test_another_process_finds_and_starts_stopped_containers(project, compose):
    worker = Daemon("slurmd", "c1")
    statements = (
        "from atf._backends.base import Daemon\n"
        "slurm._engine.backend.stop([Daemon('slurmd', 'c1'), Daemon('slurmctld')])\n"
        "slurm.run('true')"
    )
    with project.doomed_run(in_compose(compose, consent="modify"), statements) as run:
        assert things_of(run.pid) == ["container", "image"]

    backend = open_backend("lab", slurm=None, directory=project.directory)
    try:
        assert backend.pids([SLURMCTLD, worker]) == {SLURMCTLD: [], worker: []}
        for daemon in (SLURMCTLD, worker):
            backend.start([daemon], None)[daemon].check()
        compose.wait_until_idle()
        sweep_dead(backend)
    finally:
        backend.close()
    assert things_of(run.pid) == []
    assert compose.console("slurmctld", "find /var/tmp -maxdepth 1 -name 'atf-*'") == ""


@pytest.mark.thorough
def test_own_containers_grow_for_a_test_and_go_even_if_their_logs_have(project):
    statements = (
        "nodes = slurm.require(nodes=2, gres='gpu:3')\n"
        "names = slurm.jobs.run('uname -n', nodes=2, gres='gpu:3').stdout.split()\n"
        "assert sorted(names) == nodes == ['node2', 'node3'], names\n"
        "slurm.run('rm -r /var/log/slurm', user='root'); slurm.close()"
    )
    # As when this machine's /etc/hosts, which podman copies, has a host of that name.
    entry = ONE_NODE | {"run_options": "--add-host=node2:127.0.0.9"}
    with project.doomed_run(entry, statements) as run:
        assert things_of(run.pid) == []


def test_containers_that_cannot_start_leave_nothing(project):
    before = things_of(Owner.current().pid)
    with pytest.raises(EnvironmentFailure, match="unknown flag: --no-such-option"):
        project.open(OWNED | {"run_options": "--no-such-option"})
    assert things_of(Owner.current().pid) == before


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"project": "absent"}, "no container of the Compose project absent"),
        ({"containers": ["absent"]}, "has no container absent"),
        ({"login": "worker"}, "no single container called worker. It has"),
        ({"engine": "no-such-engine"}, "There is no no-such-engine on PATH"),
    ],
)
def test_what_cannot_be_found_is_named(project, compose, keys, words):
    with pytest.raises(EnvironmentFailure, match=words):
        project.open(in_compose(compose, **keys))


def test_a_list_of_containers_with_a_volume_that_we_do_not_see(project, compose):
    names = [compose.containers[role] for role in ("c1", "c2", "slurmctld")]
    entry = {"backend": "container", "engine": ENGINE, "containers": names, "shared_dir": "/data"}
    with project.open(entry) as slurm:
        assert "this machine does not see its /data" in slurm._engine.backend.sharing().problem
        slurm.run("uname -n >note")
        assert slurm.run("srun -w c2 cat note").stdout == "c1\n"
    assert compose.console("slurmctld", "ls -A /data") == ""


@pytest.mark.thorough
def test_files_outside_volumes_stay_reachable_while_a_container_is_stopped(project, compose):
    with project.open(in_compose(compose, consent="disposable")) as slurm:
        host = slurm._engine.backend.host_of(Daemon("slurmd", "c2"))
        host.write("/etc/first", b"1")
        identity = host.stat("/etc/first")
        slurm.daemons.stop("slurmd", "c2")
        assert not compose.is_on("c2")

        assert host.read("/etc/first") == b"1"
        # An archive of a stopped container has times in whole seconds.
        assert host.stat("/etc/first")._replace(modified=identity.modified) == identity
        host.remove("/etc/first")
        host.write("/etc/second", b"2", mode=0o640, owner="slurm")
        with pytest.raises(Unavailable, match="cannot be given the arguments -b"):
            slurm.daemons.start("slurmd", "c2", arguments=["-b"])
    assert compose.console("c2", "ls /etc/first || stat -c '%s %a %U' /etc/second") == "1 640 slurm"


@pytest.mark.thorough
def test_a_daemon_that_is_its_container_can_start_clean(project, compose):
    with project.open(in_compose(compose, consent="disposable")) as slurm:
        slurm.jobs.submit("true", hold=True)
        slurm.daemons.restart(clean=True)
        assert slurm.run("squeue --noheader --states=all").stdout == ""
        assert slurm.run("srun -N2 echo ran").stdout == "ran\nran\n"


@pytest.fixture
def docker(tmp_path):
    """Docker's own client, talking to a podman service of ours. podman 4.3 fails its commit."""
    if "podman" not in ENGINE[0]:
        pytest.skip("the other tests use Docker's client already")
    socket = tmp_path / "engine.sock"
    with subprocess.Popen([*ENGINE, "system", "service", "--time=60", f"unix://{socket}"]) as api:
        wait_until(Clock(), socket.exists, wanted="podman's service")
        yield ["docker", f"--host=unix://{socket}"]
        api.kill()


@pytest.mark.skipif(not shutil.which("docker"), reason="needs Docker's client")
@pytest.mark.thorough
def test_dockers_client_drives_both_kinds(project, compose, docker):
    with project.open(in_compose(compose, consent="modify", engine=docker)) as slurm:
        slurm.daemons.stop("slurmd", "c2")
        assert not compose.is_on("c2")
    assert compose.is_on("c2")
    with project.open(ONE_NODE | {"engine": docker}) as slurm:
        slurm.require(nodes=1)
        assert slurm.jobs.run("uname -n").stdout == "node1\n"
