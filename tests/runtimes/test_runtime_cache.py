"""Specs, the cache and ``atf slurm``, on small hand-made entries. Nothing is downloaded."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from atf._cli import slurm
from atf._errors import EnvironmentFailure, UsageError
from atf._runtimes import cache, cache_dir, installed, resolve, tool


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """An empty cache, and no mmdebstrap to fill it."""
    monkeypatch.setenv("ATF_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", "/nonexistent")


def add_entry(suite="trixie", version="24.11.5", glibc="2.41"):
    facts = {
        "version": version,
        "glibc": glibc,
        "loader": "ld.so",
        "config_dir": "/etc/slurm",
        "munge_socket": "/run/munge/munge.socket.2",
    }
    with cache.writing() as staging:
        for name in ("bin/srun", "lib/slurm/job_submit_lua.so", "lib/slurm/libslurmfull.so"):
            (staging / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / "tree" / name).write_text(name)
        cache.install(staging / "tree", f"debian:{suite}", Path("/opt/slurm", version), facts)
    return cache.location(f"debian:{suite}")


def atf_slurm(*arguments):
    parser = argparse.ArgumentParser()
    slurm.register(parser.add_subparsers())
    args = parser.parse_args(["slurm", *arguments])
    return args.handler(args)


def test_cache_dir_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/home/qa")
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    assert cache_dir() == tmp_path / "cache"
    monkeypatch.setenv("ATF_CACHE_DIR", "")
    assert cache_dir() == Path("/xdg/slurm-atf")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert cache_dir() == Path("/home/qa/.cache/slurm-atf")


@pytest.mark.parametrize("spec", ["24.11", "24.11.5", "debian:trixie", " Debian:Trixie\r\n"])
def test_cached_runtime_needs_no_process(spec, monkeypatch):
    root = add_entry()
    monkeypatch.delattr(subprocess, "Popen")
    runtime = resolve(spec)
    assert str(runtime) == "Slurm 24.11.5 (debian:trixie)"
    assert (runtime.root, runtime.bin_dir) == (root, Path("/opt/slurm/24.11.5/bin"))
    assert (runtime.plugins, runtime.programs) == ({"job_submit/lua"}, {"srun"})
    assert runtime.build_config("HAVE_LUA") == "1"
    assert runtime.build_config("HAVE_MYSQL") is None


def test_default_without_an_installed_slurm_is_24_11(monkeypatch):
    add_entry()
    monkeypatch.setattr(installed, "system_prefix", lambda: None)
    assert resolve(None).origin == "debian:trixie"
    with pytest.raises(EnvironmentFailure, match="No Slurm with slurmctld"):
        resolve("system")


def test_version_is_found_in_whichever_suite_has_it():
    add_entry("forky", "26.11.1")
    add_entry("sid", "26.05.10")
    assert resolve("26.11").origin == "debian:forky"
    assert resolve("26.05").origin == "debian:sid"
    with pytest.raises(EnvironmentFailure, match=r"debian:sid is cached with 26\.05\.10"):
        resolve("26.05.1")


def test_copied_entry_serves_as_a_prefix(tmp_path):
    copy = add_entry().rename(tmp_path / "copy")
    runtime = resolve(str(copy))
    assert (runtime.root, runtime.prefix) == (copy, Path("/opt/slurm/24.11.5"))


@pytest.mark.parametrize(("glibc", "foreign"), [("2.17", False), ("2.999", True)])
def test_programs_are_linked_to_the_newer_glibc(glibc, foreign):
    add_entry(glibc=glibc)
    assert ("private/glibc" in " ".join(resolve("24.11").link_flags)) is foreign


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "is not a Slurm to test"),
        ("latest", r"Give 22\.05, 24\.11, 26\.05"),
        ("24.11.5.1", "is not a Slurm to test"),
        ("a/\0", "is not a Slurm to test"),
        (24.11, "must be text"),
        ("23.02", r"No Debian suite is known to carry Slurm 23\.02"),
        ("debian:", "names no Debian suite"),
        ("debian:../../etc", "names no Debian suite"),
        ("debian:--help", "names no Debian suite"),
        ("/no/such/prefix", "is not a folder"),
        ("/" + "x" * 5000, "is not a folder"),
        ("/dev", "lacks sbin/slurmctld"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_spec_is_explained(spec, message):
    with pytest.raises(UsageError, match=message):
        resolve(spec)
    assert not cache_dir().exists()


def test_unknown_tool_lists_the_known_ones():
    with pytest.raises(UsageError, match="mariadb, munge"):
        tool("../munge")


def test_missing_programs_are_named_with_the_remedy():
    with pytest.raises(EnvironmentFailure, match="apt-get install mmdebstrap patchelf"):
        resolve("24.11")


def test_cache_that_cannot_be_written_is_explained(monkeypatch):
    monkeypatch.setenv("ATF_CACHE_DIR", "/dev/null/cache")
    with pytest.raises(EnvironmentFailure, match="Set ATF_CACHE_DIR"):
        resolve("24.11")


def edit_metadata(root, **changes):
    path = root / cache.METADATA
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


DAMAGE = {
    "file lost": lambda root: (root / "bin/srun").unlink(),
    "file cut short": lambda root: (root / "bin/srun").write_text(""),
    "metadata empty": lambda root: (root / cache.METADATA).write_text(""),
    "metadata not text": lambda root: (root / cache.METADATA).write_bytes(b"\xff\xfe\xfd"),
    "metadata a list": lambda root: (root / cache.METADATA).write_text("[]"),
    "metadata too deep": lambda root: (root / cache.METADATA).write_text("[" * 100_000),
    "later format": lambda root: edit_metadata(root, format=2),
    "no version": lambda root: edit_metadata(root, facts={}),
    "bad file name": lambda root: edit_metadata(root, files={"\0": 1}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entry_is_reported_and_can_be_removed(damage, capsys):
    DAMAGE[damage](add_entry())
    atf_slurm("list")
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["debian:trixie", "damaged"]
    atf_slurm("remove", "24.11")
    assert cache.labels() == []
    DAMAGE[damage](add_entry())
    with pytest.raises(EnvironmentFailure, match="atf slurm fetch --refresh debian:trixie"):
        resolve("24.11")


def test_list_fetch_and_remove(capsys):
    root = add_entry()
    assert atf_slurm("fetch") == atf_slurm("list") == atf_slurm("remove", "24.11.5") == 0
    atf_slurm("list")
    fetched, _header, row, removed, empty = capsys.readouterr().out.splitlines()
    assert fetched == f"Slurm 24.11.5 (debian:trixie) is in {root}"
    assert row.split()[:2] == ["debian:trixie", "24.11.5"]
    assert removed == "Removed debian:trixie"
    assert empty.startswith("Nothing is cached")
    assert os.listdir(root.parent) == [".lock"]


def test_failed_refresh_keeps_the_old_build():
    add_entry()
    with pytest.raises(EnvironmentFailure, match="mmdebstrap"):
        atf_slurm("fetch", "--refresh", "24.11")
    assert str(resolve("24.11").version) == "24.11.5"


def test_entry_in_use_is_neither_removed_nor_refreshed():
    add_entry()
    script = "from atf._runtimes import resolve; resolve('24.11'); input('held\\n')"
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"held\n"
        for action in (["remove"], ["fetch", "--refresh"]):
            with pytest.raises(EnvironmentFailure, match="debian:trixie is in use"):
                atf_slurm(*action, "24.11")
        run.kill()
    assert atf_slurm("remove", "24.11") == 0


def test_remove_touches_only_its_own_entries(tmp_path):
    elsewhere = add_entry().rename(tmp_path / "elsewhere")
    cache.location("debian:trixie").symlink_to(elsewhere)
    cache.location("debian:sid").mkdir()
    for spec in ("debian:trixie", "debian:sid"):
        with pytest.raises(EnvironmentFailure, match="not a cache entry that atf made"):
            atf_slurm("remove", spec)
    for spec in (str(elsewhere), "..", "system", "debian:../../elsewhere", "22.05"):
        with pytest.raises(UsageError):
            atf_slurm("remove", spec)
    assert (elsewhere / "bin/srun").exists()
    assert cache.labels() == ["debian:sid", "debian:trixie"]


def test_resolving_imports_no_fetching_code():
    add_entry()
    script = "import sys; from atf._runtimes import resolve; resolve('24.11');print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"rich", "atf._runtimes.recipes"} & set(modules)
