"""The machine that tests and `atf exec` find."""

import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pexpect
import pytest
from rigs.runs import ATF, eventually

import atf
from atf._backends.sandbox import init
from atf._runtimes import cache_dir, resolve


def execute(script, *options, **arguments):
    command = [*ATF, "exec", *options, "--", "bash", "-ec", script]
    return subprocess.run(command, capture_output=True, text=True, check=False, **arguments)


@pytest.mark.parametrize("series", ["22.05", "24.11", "26.05"])
def test_gpus_are_devices_that_slurm_hands_out(series):
    script = "test -c /dev/gpu1; srun -N2 --gres=gpu:2 printenv CUDA_VISIBLE_DEVICES; sinfo -V"
    result = execute(script, "--atf-slurm", series, "--nodes=2", "--gres=gpu:2")
    assert result.stdout.startswith(f"0,1\n0,1\nslurm-wlm {series}."), result.stderr


def test_exec_passes_on_input_and_status():
    result = execute("cat; exit 42", input="it's text\n")
    assert (result.returncode, result.stdout) == (42, "it's text\n")
    missing = subprocess.run([*ATF, "exec", "--", "no-such-program"], check=False)
    assert missing.returncode == 127


def test_a_job_can_trap_the_hangup_under_nohup():
    job = ["srun", "bash", "-c", "trap 'echo got it' HUP; kill -HUP $$"]
    command = ["nohup", *ATF, "exec", "--", *job]
    assert subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True) == "got it\n"


def test_shell_is_interactive():
    shell = pexpect.spawn(ATF[0], [*ATF[1:], "shell", "--nodes=2"], encoding="utf-8", timeout=60)
    shell.sendline("sh -c 'echo tasks=$(srun -N2 hostname | wc -l); exec sleep 600'")
    shell.expect("tasks=2")
    shell.sendintr()
    shell.expect(r"\$ ")
    shell.sendline("exit 5")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 5


def test_inherited_variables_do_not_steer_slurm():
    hostile = {
        "SLURM_CONF": "/nowhere",
        "SLURM_JOB_ID": "99",
        "SBATCH_PARTITION": "absent",
        "SINFO_FORMAT": "%P",
        "CUDA_VISIBLE_DEVICES": "7",
    }
    result = execute("sbatch -o /dev/null --wait --wrap true; env", env={**os.environ, **hostile})
    assert result.returncode == 0, result.stderr
    assert not hostile.keys() & {line.partition("=")[0] for line in result.stdout.splitlines()}


def test_root_inside_cannot_change_the_hosts_system():
    places = ["/etc/atf-probe", "/tmp/atf-probe", "/run/atf-probe", "/var/log/atf-probe"]
    script = f"""
        ! touch /etc/atf-probe 2>/dev/null || exit 9
        sudo touch {" ".join(places)}
        ! sudo touch /usr/atf-probe 2>/dev/null || exit 9
        ! sudo touch /atf-probe 2>/dev/null || exit 9
    """
    assert execute(script).returncode == 0
    assert not any(map(os.path.exists, places))


def test_sudo():
    script = """
        id -un; sudo id -un; sudo -nu slurm sudo -u user1 id -un
        export KEPT=yes
        sudo A='b c' sh -c 'echo "$A ${KEPT:-dropped}"'
        sudo -E printenv KEPT
        sudo -u slurm -i sh -c 'basename "$PWD"; srun id -un'
        sudo -u stranger true 2>&1
    """
    lines = execute(script).stdout.splitlines()
    assert lines[:7] == ["atf", "root", "user1", "b c dropped", "yes", "slurm", "slurm"]
    assert lines[7:] == ["sudo: unknown user stranger"]


def test_a_cluster_works_without_pytest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with atf.Cluster.open(nodes=2) as slurm:
        assert slurm.run("srun -N2 id -un").stdout == "atf\natf\n"
        slurm.run("echo text > made-inside")
        late = slurm.run("echo early; sleep 600 | cat", user="slurm", timeout=3, check=False)
        assert (late.timed_out, late.stdout) == (True, "early\n")
        eventually(lambda: not slurm.run("pgrep sleep", check=False).stdout)
    assert (tmp_path / "made-inside").stat().st_uid == os.getuid()


PRIVATE_HOME_MODULE = """
import sys

def test_it(slurm, tmp_path):
    for user in ("atf", "slurm", "user1"):
        command = ["srun", sys.executable, "-c", "import getpass; print(getpass.getuser())"]
        result = slurm.run(command, user=user, env={"LD_LIBRARY_PATH": sys.prefix + "/lib"})
        assert result.stdout.strip() == user
    slurm.run("mkdir private && touch private/file && chmod 700 private", user="root")
"""

# In a mount namespace: a user with subordinate ids, whose interpreter is in a private home.
PRIVATE_HOME_SCRIPT = """
set -e
stage=$1 uid=$2 python=$3 packages=$4 source=$5 cache=$6
mount -t tmpfs -o mode=755 tmpfs /home
home=/home/tester
mkdir -p $home/{python,packages,source/atf,cache,project,tmp}
cp "$stage/test_home.py" $home/project
chown -R $uid:$uid $home && chmod 700 $home
mount --bind "$python" $home/python
mount --bind "$packages" $home/packages
mount --bind "$source" $home/source/atf
mount --bind "$cache" $home/cache
{ echo "tester:x:$uid:$uid::$home:/bin/sh"; cat /etc/passwd; } > "$stage/passwd"
echo tester:3000000:65536 > "$stage/ids"
mount --bind "$stage/passwd" /etc/passwd
mount --bind "$stage/ids" /etc/subuid
mount --bind "$stage/ids" /etc/subgid
cd $home/project
setpriv --reuid $uid --regid $uid --clear-groups env -i HOME=$home PATH=/usr/bin:/bin \\
    ATF_CACHE_DIR=$home/cache PYTHONPATH=$home/source:$home/packages TMPDIR=$home/tmp \\
    LD_LIBRARY_PATH=$home/python/lib $home/python/bin/$7 \\
    -m pytest --atf-slurm=24.11 --junitxml=report.xml
test -f report.xml
test -z "$(find $home/project $home/tmp ! -uid $uid)"
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("uid", [0, 54321], ids=["root", "ordinary"])
def test_a_private_home_folder(tmp_path, uid):
    resolve("24.11")
    (tmp_path / "test_home.py").write_text(PRIVATE_HOME_MODULE)
    interpreter = f"python{sys.version_info.major}.{sys.version_info.minor}"
    places = [
        sys.base_prefix,
        sysconfig.get_path("purelib"),
        Path(atf.__file__).parent,
        cache_dir(),
    ]
    script = ["bash", "-c", PRIVATE_HOME_SCRIPT, "bash"]
    subprocess.run(
        ["unshare", "--mount", *script, tmp_path, str(uid), *places, interpreter], check=True
    )


def test_entering_process_zero_starts_no_new_sandbox(pytester):
    result = pytester.run(sys.executable, "-m", "atf", "exec", "--enter=0", "--", "true")
    assert result.ret == 2
    result.stderr.fnmatch_lines(["atf: Process 0 is no sandbox*"])


def test_a_slow_namespace_parent_opens_dev_null_before_dev_is_replaced(monkeypatch):
    detach, devices = init.detach, os.stat("/dev").st_dev

    def late(name, **options):
        for _ in range(500 if name == "atf-parent" else 0):
            time.sleep(0.001)
            if os.stat("/dev").st_dev != devices:
                raise OSError("/dev has changed under the namespace parent")
        detach(name, **options)

    monkeypatch.setattr(init, "detach", late)
    with atf.Cluster.open() as slurm:
        assert slurm.run("srun id -un").stdout == "atf\n"
