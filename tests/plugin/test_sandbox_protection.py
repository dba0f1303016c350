"""A sandbox writes through to the project and to named folders, and to nothing else.

Each case runs in a mount namespace of its own, on a /home and a /mnt that were made for it.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from rigs.rights import require_root

import atf
from atf._backends.sandbox.machine import Machine
from atf._errors import UsageError
from atf._runtimes import cache_dir, resolve

STAGE = """
set -e
uid=$1 python=$2 packages=$3 source=$4 cache=$5 interpreter=$6 driver=$7
stage=$(mktemp -d -p "$8"); mkdir $stage/{python,packages,atf,cache}
mount --bind "$python" $stage/python; mount --bind "$packages" $stage/packages
mount --bind "$source" $stage/atf; mount --bind "$cache" $stage/cache
mount -t tmpfs -o mode=755 tmpfs /home
mount -t tmpfs -o mode=755,noexec tmpfs /mnt
mkdir -p /home/tester/{project/volume,thesis,named} /home/.tools/{python,packages,source/atf,cache}
mount -t tmpfs tmpfs /home/tester/project/volume
for d in /mnt /home/tester{,/project,/project/volume,/thesis,/named}; do echo kept >$d/file; done
chown -R $uid:$uid /home/tester /mnt; chmod 700 /home/tester
cd /home/.tools
for d in python packages cache; do mount --bind $stage/$d $d; done
mount --bind $stage/atf source/atf
{ echo "tester:x:$uid:$uid::/home/tester:/bin/sh"; cat /etc/passwd; } >passwd
echo tester:3000000:65536 >ids
mount --bind passwd /etc/passwd; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid
setpriv --reuid $uid --regid $uid --clear-groups env -i HOME=/home/tester PATH=/usr/bin:/bin \\
    ATF_CACHE_DIR=$PWD/cache PYTHONPATH=$PWD/source:$PWD/packages LD_LIBRARY_PATH=$PWD/python/lib \\
    python/bin/$interpreter -B -c "$driver"
"""

DRIVER = """
import os, socket, subprocess
from pathlib import Path
from atf._backends.choice import open_backend
from atf._backends.sandbox import linux

if {old_kernel}:
    linux._set_below = lambda *_: False
HOME = Path("/home/tester")
PLACES = [HOME / name for name in ("/mnt", ".", "project", "project/volume", "thesis", "named")]
server = socket.socket(socket.AF_UNIX)
server.bind("/mnt/socket")
server.listen()

def harmed(project, **options):
    backend = open_backend("sandbox", slurm="24.11", directory=project, **options)
    run = backend.login.run
    for place in PLACES:
        for user in (None, "root"):
            run("echo lost >file; rm -f file; touch new", user=user, cwd=place)
    assert run("mkdir /home/newcomer && cat /mnt/file", user="root", cwd="/").stdout == "kept\\n"
    assert not run("test -S /mnt/socket", cwd="/").ok
    assert run("echo >/dev/null && echo name >/proc/self/comm", cwd="/").ok
    controls = [os.environ["ATF_CACHE_DIR"], "/sys", "/proc/sys", "/proc/irq", "/dev/null"]
    flags = run(["findmnt", "-rno", "VFS-OPTIONS,TARGET"], cwd="/").stdout.splitlines()
    top = dict(reversed(line.split()) for line in flags)
    assert [top[path][:2] for path in controls] == ["ro"] * 5
    if project == HOME and not options:
        assert run("echo private >made && cat made", cwd=HOME).stdout == "private\\n"
    backend.close()
    assert not os.path.exists("/home/newcomer") and not (HOME / "made").exists()
    found = [p.name for p in PLACES if (p / "new").exists() or (p / "file").read_text()[0] != "k"]
    for place in PLACES:
        (place / "new").unlink(missing_ok=True)
        (place / "file").write_text("kept\\n")
    return found

assert harmed(HOME / "project") == ["project"]
assert harmed(HOME / "project", writable=["~/named"]) == ["project", "named"]
for wide in (HOME, Path("/home"), Path("/"), Path("/mnt")):
    assert harmed(wide) == [], wide
assert harmed(HOME, writable=[HOME]) == ["tester", "project", "thesis", "named"]
"""


@pytest.mark.parametrize(
    ("uid", "old_kernel"),
    [(0, False), (54321, False), (0, True)],
    ids=["root", "ordinary", "without mount_setattr"],
)
def test_only_the_project_and_named_folders_change(tmp_path, uid, old_kernel):
    require_root("mounts and users of our own")
    resolve("24.11")
    places = [sys.base_prefix, sysconfig.get_path("purelib"), Path(atf.__file__).parent]
    interpreter = f"python{sys.version_info.major}.{sys.version_info.minor}"
    arguments = [*places, cache_dir(), interpreter, DRIVER.format(old_kernel=old_kernel), tmp_path]
    command = ["unshare", "--mount", "bash", "-c", STAGE, "bash", str(uid), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_a_job_under_pytest_spares_what_lies_beside_the_project(run, pytester, tmp_path):
    (beside := tmp_path / "thesis").write_text("kept")
    source = f"""
        def test_it(slurm, tmp_path):
            slurm.jobs.run("rm -f {beside}; touch {pytester.path}/result {{}}/a".format(tmp_path))
    """
    run(source).assert_outcomes(passed=1)
    assert beside.read_text() == "kept"
    assert (pytester.path / "result").exists()


@pytest.mark.parametrize(("path", "cause"), [("/", "all of /"), ("/no/such", "is no folder")])
def test_a_folder_that_cannot_be_writable_is_named(path, cause):
    with pytest.raises(UsageError, match=cause):
        Machine(resolve("24.11"), writable=[Path(path)])
