"""Slurm from packages: Debian's real ones, those again in SchedMD's layout, and in an image."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from rigs.rights import require_root
from rigs.runs import ATF

from atf._errors import UsageError
from atf._runtimes import binaries, cache, catalog, debian, packages, progress, resolve

ROOT = Path(__file__).parents[2]
SLURM = ["slurmctld", "slurmd", "slurm-client", "munge"]
TOOLS = ["python3", "bash", "dash", "coreutils", "util-linux", "mount", "procps", "sed", "grep"]
A_JOB = """
def test_a_job(slurm):
    assert slurm.version.series == "22.05"
    assert slurm.jobs.run("echo $SLURMD_NODENAME").stdout == "node1\\n"
"""


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """A small Debian with Slurm, which keeps the packages that it came from."""
    with progress.display("a system") as display:
        target = tmp_path_factory.mktemp("system") / "root"
        return debian.unpack("bookworm", [*SLURM, *TOOLS, "findutils", "libc-bin"], target, display)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("ATF_CACHE_DIR", str(tmp_path / "cache"))
    folder = tmp_path / "project"
    (folder / "debs").mkdir(parents=True)
    (folder / "test_job.py").write_text(A_JOB)
    monkeypatch.chdir(folder)
    return folder


def build(name, version="24.11.5-1", architecture="all", depends="", tree=None):
    tree = tree or Path("..", f"{name}-{version}")
    (tree / "DEBIAN").mkdir(parents=True)
    (tree / "DEBIAN/control").write_text(
        f"Package: {name}\nVersion: {version}\nArchitecture: {architecture}\n"
        f"Maintainer: none\nDescription: a test's\nDepends: {depends or 'munge'}\n"
    )
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, "debs"], check=True)


def gate(*options):
    return subprocess.run([*ATF, "gate", *options], capture_output=True, text=True, check=False)


@pytest.mark.thorough
def test_debians_packages_are_gated_and_cached_by_their_checksums(system, project):
    for file in system.glob("var/cache/apt/archives/*slurm*.deb"):
        shutil.copy(file, "debs")
    first = gate("--atf-slurm", "debs")
    assert first.returncode == 0, first.stdout + first.stderr
    (label,) = cache.labels()
    assert f'"origin": "{label}"' in Path("atf-artifacts/run.json").read_text()

    elsewhere = Path("debs").rename("release candidate")
    next(elsewhere.iterdir()).rename(elsewhere / "renamed.DEB")
    (elsewhere / "._twin.deb").write_text("macOS left this")
    assert catalog.fetch(str(elsewhere)).label == label
    Path("debs").mkdir()
    shutil.copy(elsewhere / "renamed.DEB", "debs")
    assert packages.checksum(packages.files_in(Path("debs"))) not in label
    assert catalog.remove(label) == label


@pytest.mark.thorough
def test_schedmds_layout_runs(system, tmp_path):
    """It has no `-wlm` in the names of programs and of the plugins' folder."""
    tree, depends = tmp_path / "smd", []
    for file in system.glob("var/cache/apt/archives/*slurm*.deb"):
        subprocess.run(["dpkg-deb", "--extract", file, tree], check=True)
        depends.append(subprocess.getoutput(f"dpkg-deb --field '{file}' Depends"))
    (plugins,) = tree.glob("usr/lib/*/slurm-wlm")
    old = f"/{plugins.relative_to(tree)}"
    for file in [*tree.glob("usr/*bin/*"), *plugins.iterdir()]:
        if not file.is_symlink():
            binaries.replace_string(file, old, old.removesuffix("-wlm"))
    for file in [*tree.glob("usr/sbin/*-wlm"), plugins]:
        file.rename(str(file).removesuffix("-wlm"))
    odd = shutil.copy(plugins.with_name("slurm") / "auth_munge.so", tmp_path / "gpu_odd.so")
    subprocess.run(["patchelf", "--add-needed", "libvendor.so.1", odd], check=True)
    shutil.move(odd, plugins.with_name("slurm"))
    build("slurm-smd", "1:99-site1", depends=", ".join(depends), tree=tree)
    build("slurm-smd-sview", "1:99-site1", depends="libgtk2.0-0")

    done = gate("--atf-slurm", "debs")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "gpu_odd.so is left out. Add a package that has libvendor.so.1." in done.stderr


def test_a_gate_runs_in_an_image_that_has_slurm_installed(system, project):
    """The way for RPMs. Nothing in it depends on who installed the files."""
    require_root("podman")
    for program in system.glob("usr/sbin/*-wlm"):  # As the packages' own scripts would.
        Path(str(program).removesuffix("-wlm")).symlink_to(program.name)
    (system / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\n")
    (system / "etc/group").write_text("root:x:0:\n")
    for folder in ("root", "home", "opt", "tmp", "var/tmp", "usr/local/sbin"):
        (system / folder).mkdir(parents=True, exist_ok=True)
    command = ["podman", "--runtime=runc", "run", "--rm", "--privileged", "--network=none"]
    command += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096", "--workdir=/suite"]
    command += [f"--volume={project}:/suite", f"--volume={ROOT}/atf:/plugin/atf:ro"]
    command += [f"--volume={sysconfig.get_path('purelib')}:/site:ro"]
    command += ["--env=PYTHONPATH=/plugin:/site", "--rootfs", f"{system}:O"]
    command += ["python3", "-m", "atf", "gate", "--atf-slurm", "system"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"origin": "system"' in Path("atf-artifacts/run.json").read_text()


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        ([("slurmd", "1-1"), ("slurmd", "1-2")], "has slurmd twice"),
        ([("slurmd", "1-1"), ("slurmctld", "1-2")], "mixes builds of Slurm"),
        ([("slurmd", "1-1", "m68k")], "is for m68k"),
        ([("hello",)], "None of the packages"),
        ([("slurm-smd",)], "install no /usr/sbin/slurmctld"),
    ],
)
def test_packages_that_are_not_one_whole_build_are_refused(contents, complaint):
    for package in contents:
        build(*package)
    with pytest.raises(UsageError, match=complaint):
        resolve("debs")
    assert cache.labels() == []


@pytest.mark.parametrize("size", [0, 100, -10_000])
def test_a_download_that_broke_off_is_named(size):
    build("slurmd")
    (file,) = Path("debs").iterdir()
    os.truncate(file, size % file.stat().st_size)
    with pytest.raises(UsageError, match=f"{file.name} is not a whole Debian package"):
        resolve("debs")


def test_rpms_are_answered_with_the_way_to_test_them():
    Path("debs/slurm-24.11.5-1.el9.x86_64.rpm").touch()
    with pytest.raises(UsageError, match="container image"):
        resolve("debs")


def test_only_the_libraries_that_the_folder_lacks_are_needed():
    build("libown1", "3")
    depends = "libc6 (>= 2.38), adduser, libslurm42t64 (= 1), libown1, libcurl4:any | libother"
    build("slurmd", depends=depends)
    glibc, curl = packages.needs(packages.read(packages.files_in(Path("debs"))))
    assert [glibc.is_met_by({"libc6": v}) for v in ("2.36-9", "2.41-12")] == [False, True]
    assert curl.is_met_by({"libcurl4t64": "8"})
    assert not curl.is_met_by({"libc6": "8"})
