import os
import stat

import pytest

from atf._errors import EnvironmentFailure, UsageError
from atf._formats import config_disk
from atf._formats.config import ConfigDraft, ConfigFile


@pytest.fixture
def main(tmp_path):
    (tmp_path / "more").write_bytes(b"B=1\n")
    path = tmp_path / "main"
    path.write_bytes(b"\xef\xbb\xbfA=1 # caf\xe9\r\nInclude more\r\n")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_changed_files_are_written(main, tmp_path):
    untouched = (tmp_path / "more").stat().st_ino
    config = ConfigFile(main)
    config.set("B", 1)
    for value in (2, 3):
        config.set("A", value)
        config.save()
    assert contents(tmp_path) == {
        "main": b"\xef\xbb\xbfA=3 # caf\xe9\r\nInclude more\r\n",
        "more": b"B=1\n",
    }
    assert (tmp_path / "more").stat().st_ino == untouched


def test_mode_owner_and_symlink_are_kept(main, tmp_path, monkeypatch):
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(main, *owner)
    main.chmod(0o640)
    os.utime(main, (0, 0))
    (tmp_path / "link").symlink_to("main")
    monkeypatch.chdir(tmp_path)
    config = ConfigFile("link")
    monkeypatch.chdir("/")
    config.set("A", 2)
    config.save()
    status = main.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)
    assert status.st_mtime > 0
    assert (tmp_path / "link").is_symlink()
    assert ConfigFile(main).get("A") == "2"


def test_a_reader_keeps_seeing_the_whole_old_file(main):
    old = main.read_bytes()
    config = ConfigFile(main)
    config.set("A", 2)
    with open(main, "rb") as reader:
        config.save()
        assert reader.read() == old


def test_someone_elses_change_is_not_overwritten(main, tmp_path):
    config = ConfigFile(main)
    config.set("A", 2)
    config.set("B", 2)
    (tmp_path / "more").write_bytes(b"B=7\n")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="more has changed on disk"):
        config.save()
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_every_file_as_it_was(main, tmp_path, monkeypatch):
    calls = []

    def full_at_the_second_file(descriptor):
        calls.append(descriptor)
        if len(calls) == 2:
            raise OSError(28, "No space left on device")

    before = contents(tmp_path)
    config = ConfigFile(main)
    config.set("A", 2)
    config.set("B", 2)
    monkeypatch.setattr(os, "fsync", full_at_the_second_file)
    with pytest.raises(EnvironmentFailure, match="more: No space left"):
        config.save()
    assert contents(tmp_path) == before


def test_a_clusters_file_is_never_saved_on_this_disk(tmp_path):
    path = str(tmp_path / "gres.conf")
    config = ConfigDraft(path, config_disk.read, missing_ok=True)
    assert config.changes() == {}
    config.add_record("Name", "gpu")
    assert config.changes() == {path: b"Name=gpu\n"}
    with pytest.raises(UsageError, match="belongs to a cluster"):
        config.save()
