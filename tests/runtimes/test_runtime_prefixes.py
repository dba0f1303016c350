"""A user's own build: finding its config.h, and refusing a prefix that cannot work."""

import shutil
import subprocess

import pytest

from atf._errors import UsageError
from atf._formats.version import Version
from atf._runtimes import build_tree, resolve

VERSION = Version(26, 11, 0)


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    monkeypatch.delenv("ATF_SLURM_BUILD_DIR", raising=False)
    (tmp_path / "prefix/sbin").mkdir(parents=True)
    return tmp_path / "prefix"


def configure(folder, prefix, version="26.11.0-0rc1"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.h").write_text(
        f'#define SLURM_PREFIX "{prefix}"\n#define SLURM_VERSION_STRING "{version}"\n'
    )
    return folder


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_macros_are_read_as_written(tmp_path, start, newline):
    lines = ["#define ONE 1 ", "/* #undef NONE */", "#  define\tEMPTY", '#define TEXT "a  b"']
    (tmp_path / "config.h").write_bytes((start + newline.join(lines)).encode())
    assert build_tree.read_macros(tmp_path) == {"ONE": "1", "EMPTY": "", "TEXT": '"a  b"'}


@pytest.mark.parametrize("place", [".", "include", "include/slurm", "../build", ".."])
def test_header_is_found_near_the_prefix(prefix, place):
    folder = configure(prefix / place, prefix)
    assert build_tree.find_build_dir(prefix, VERSION) == folder.resolve()


def test_header_is_found_from_debug_information(prefix, tmp_path):
    folder = configure(tmp_path / "far away/objects", prefix)
    (folder / "src/slurmctld").mkdir(parents=True)
    (folder / "src/slurmctld/main.c").write_text("int main(void) { return 0; }")
    command = ["gcc", "-g", "main.c", "-o", prefix / "sbin/slurmctld"]
    subprocess.run(command, cwd=folder / "src/slurmctld", check=True)
    assert build_tree.find_build_dir(prefix, VERSION) == folder


def test_headers_of_other_builds_are_passed_over(prefix):
    (prefix / "config.h").write_text("#define NOT_SLURM 1\n")
    configure(prefix / "include", prefix, version="26.11.01")
    configure(prefix / "../build", "/another/prefix")
    assert build_tree.find_build_dir(prefix, VERSION) is None


def test_setting_may_name_several_builds(prefix, tmp_path, monkeypatch):
    bad, good = configure(tmp_path / "bad", "/opt/bad"), configure(tmp_path / "good", prefix)
    monkeypatch.setenv("ATF_SLURM_BUILD_DIR", f"{bad}:{good}/config.h")
    assert build_tree.find_build_dir(prefix, VERSION) == good
    monkeypatch.setenv("ATF_SLURM_BUILD_DIR", f"{bad}:{tmp_path}/absent")
    with pytest.raises(UsageError, match=r"for the prefix /opt/bad\n.*absent: it holds no config"):
        build_tree.find_build_dir(prefix, VERSION)


def test_source_tree_comes_from_the_makefile(prefix, tmp_path):
    folder = configure(tmp_path / "build", prefix)
    (folder / "Makefile").write_text(f"abs_top_srcdir = {folder}/../source\n")
    assert build_tree.find_source_dir(folder) is None
    (tmp_path / "source").mkdir()
    (tmp_path / "source/META").touch()
    assert build_tree.find_source_dir(folder) == tmp_path / "source"


def test_moved_prefix_is_refused(prefix):
    original = resolve("22.05")
    for part in ("bin", "sbin", "lib"):
        shutil.copytree(original.root / part, prefix / part, symlinks=True, dirs_exist_ok=True)
    with pytest.raises(UsageError, match=f"was built for the prefix {original.prefix},"):
        resolve(str(prefix))
