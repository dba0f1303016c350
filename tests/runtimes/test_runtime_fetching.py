"""Real downloads into temporary caches. Most fetch munge, the smallest thing there is."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from atf._clock import Clock
from atf._errors import EnvironmentFailure, UsageError
from atf._runtimes import cache, catalog, debian, resolve, spec, tool
from atf._wait import wait_until

# Root is dropped after the imports, as the checkout may be in a folder that only root can enter.
FETCH_AS_A_USER = """
import os
from atf._runtimes import recipes, tool
if os.geteuid() == 0:
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
os.umask(0o077)
print(tool("munge").root)
"""


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """A folder for the cache that, unlike tmp_path, another user can enter."""
    with tempfile.TemporaryDirectory(prefix="atf cache ") as folder:
        os.chmod(folder, 0o1777)
        monkeypatch.setenv("ATF_CACHE_DIR", f"{folder}/cache")
        yield Path(folder)


def start_fetch():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", FETCH_AS_A_USER], text=True, cwd="/", **pipes)


def processes_using(folder):
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):  # glob() may fail on one that ends.
        try:
            if os.fsencode(f"TMPDIR={folder}") in Path("/proc", pid, "environ").read_bytes():
                found.append(pid)
        except OSError:
            continue
    return found


@pytest.mark.thorough
def test_killed_fetch_is_followed_by_two_that_share_one_download(home):
    with start_fetch() as killed:
        assert "reading the index" in killed.stderr.readline()
        assert processes_using(home)
        killed.kill()
    wait_until(Clock(), lambda: not processes_using(home), wanted="mmdebstrap's end", timeout=2)
    assert home.name.split()[-1] not in Path("/proc/mounts").read_text()
    assert cache.labels() == []

    runs = [start_fetch(), start_fetch()]
    outputs, logs = zip(*(run.communicate() for run in runs), strict=True)
    root = cache.location("munge")
    assert outputs == (f"{root}\n", f"{root}\n"), logs
    assert "".join(logs).count("downloading") == 1
    assert sorted(os.listdir(root.parent)) == [".lock", "tool-munge"]
    for path in (home / "cache", root.parent, root, *root.rglob("*")):
        runnable = path.is_dir() or path.parent.name == "bin"
        assert path.stat().st_mode & 0o777 in ({0o755} if runnable else {0o644, 0o755}), path


def test_refresh_repairs_a_damaged_entry():
    with cache.writing() as staging:
        (staging / "tree").mkdir()
        cache.install(staging / "tree", "munge", Path("/opt/atf/munge"), {})
    (cache.location("munge") / cache.METADATA).write_text("{")
    catalog.fetch("munge", refresh=True)
    assert (tool("munge").root / "bin/munged").is_file()


@pytest.mark.thorough
def test_receiving_another_series_is_an_error(monkeypatch):
    monkeypatch.setitem(spec.SUITES, "24.11", ("bookworm",))
    with pytest.raises(EnvironmentFailure, match=r"debian:bookworm has 22\.05\.\d"):
        resolve("24.11")
    assert os.listdir(cache.entries_dir()) == [".lock"]


def test_unsigned_mirror_is_refused(home, monkeypatch):
    with tempfile.TemporaryDirectory() as mirror:
        os.chmod(mirror, 0o755)
        release = Path(mirror, "dists/bookworm/Release")
        release.parent.mkdir(parents=True)
        release.write_text("Codename: bookworm\nComponents: main\n")
        monkeypatch.setenv("ATF_DEBIAN_MIRROR", f"copy://{mirror}")
        with pytest.raises(EnvironmentFailure, match="signature could not be verified"):
            tool("munge")
    assert cache.labels() == []


def test_mirror_setting_cannot_switch_signatures_off(monkeypatch):
    monkeypatch.setenv("ATF_DEBIAN_MIRROR", "deb [trusted=yes] file:///srv bookworm main")
    with pytest.raises(UsageError, match="must be one URL"):
        tool("munge")


def test_missing_keyring_is_explained(monkeypatch, home):
    monkeypatch.setenv("ATF_DEBIAN_KEYRING", str(home / "absent.gpg"))
    with pytest.raises(EnvironmentFailure, match=r"absent\.gpg.*\n.*debian-archive-keyring"):
        tool("munge")


def test_only_the_missing_program_is_named(monkeypatch, home):
    (home / "mmdebstrap").symlink_to(shutil.which("mmdebstrap"))
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(EnvironmentFailure, match=r"not on PATH: patchelf\."):
        resolve("22.05")


def test_expired_index_is_noticed(tmp_path):
    lists = tmp_path / "var/lib/apt/lists"
    lists.mkdir(parents=True)
    (lists / "old_InRelease").write_text("Suite: a\nValid-Until: Mon, 01 Jan 2001 12:00:00 UTC\n")
    (lists / "new_InRelease").write_text("Suite: b\nValid-Until: Tue, 01 Jan 2999 12:00:00 UTC\n")
    (lists / "stable_InRelease").write_text("Suite: c\n")
    assert [expiry.year for expiry in debian.expired_indexes(tmp_path)] == [2001]
