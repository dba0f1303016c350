"""The promises of the rig, on which other tests rely."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from rigs.rights import require_root
from rigs.runs import eventually, members
from rigs.ssh_slurm import SlurmRig

from atf._hosts.ssh import SshHost


def test_job_runs_on_a_configless_cluster(tmp_path):
    with (
        SlurmRig(tmp_path, config="configless") as rig,
        closing(SshHost("login", ssh_config=rig.ssh_config)) as login,
    ):
        login.run("srun -N2 --gres=gpu:2 sh -c 'touch $(hostname)'", cwd=rig.shared_dir).check()
        assert sorted(os.listdir(rig.shared_dir)) == ["node1", "node2"]


def test_openssh_reaches_this_python_on_a_host(rig):
    remote = f"{sys.executable} -c 'import atf, socket; print(socket.gethostname())'"
    command = [*rig.client_prefix, "ssh", "-F", rig.ssh_config, "inner", remote]
    assert subprocess.check_output(command, text=True) == "inner\n"


def test_nothing_outlives_sigkill(tmp_path):
    require_root("hosts in network namespaces")
    script = """if True:
        import sys
        from rigs.ssh import SshRig
        with SshRig(sys.argv[1], ["one"]) as rig:
            print(rig.console("one", "readlink /proc/self/ns/pid").stdout, end="", flush=True)
            input()
    """
    command, pipe = [sys.executable, "-c", script, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdin=pipe, stdout=pipe) as owner:
        namespace = owner.stdout.readline().decode().strip()
        # Holding the namespace keeps its number from going to another worker's.
        with open(f"/proc/{members(namespace)[0]}/ns/pid"):
            owner.kill()
            eventually(lambda: not members(namespace))
