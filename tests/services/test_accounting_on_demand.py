"""The database starts only when it is asked for, and from nothing in each sandbox."""

import gzip
import inspect
import multiprocessing
import os

import pytest

import atf
from atf._runtimes import derived


@pytest.mark.parametrize("version", ["22.05", "24.11", "26.05"])
def test_first_use_starts_a_fresh_database_for_good(version):
    with atf.Cluster.open(slurm=version, nodes=1) as slurm:
        inspect.getmembers(slurm.accounting)
        assert not slurm.run("pgrep -x 'mariadbd|slurmdbd'", check=False).stdout
        with slurm.scope():
            assert slurm.accounting.accounts() == ["root"]
            slurm.accounting.add_user("user1", slurm.accounting.add_account("undone"))
        slurm.run("sacctmgr -i add account left-behind", user="root")
        assert slurm.accounting.accounts() == ["left-behind", "root"]
        assert slurm.accounting.users() == ["root"]
        assert slurm.run("mysql -Ne 'SELECT CURRENT_USER()'").stdout == "atf@%\n"


def test_a_cluster_without_a_database_is_unavailable(monkeypatch):
    with atf.Cluster.open() as slurm:
        monkeypatch.setattr(slurm._engine.backend, "supplies_database", False)
        with pytest.raises(atf.Unavailable, match="has no AccountingStorageType"):
            slurm.require(accounting=True)
        assert hasattr(slurm, "accounting")
        with pytest.raises(atf.Unavailable, match="has no AccountingStorageType"):
            slurm.accounting.add_account("physics")
        assert slurm.config.get("AccountingStorageType") is None


class TestTemplateCache:
    @pytest.fixture(autouse=True)
    def cache(self, tmp_path, monkeypatch):
        monkeypatch.setenv("ATF_CACHE_DIR", str(tmp_path))

    @staticmethod
    def archive(byte):
        return gzip.compress(bytes([byte]) * 200_000, compresslevel=0, mtime=0)

    def test_a_damaged_archive_counts_as_missing(self, tmp_path):
        derived.store("name", self.archive(1))
        assert derived.load("name") == self.archive(1)
        [file] = tmp_path.glob("*/name")
        for damaged in (
            b"",
            b"text",
            self.archive(1)[:-1],
            self.archive(1).replace(b"\1\1", b"xy", 1),
        ):
            file.write_bytes(damaged)
            assert derived.load("name") is None

    def test_an_unusable_cache_only_costs_time(self, monkeypatch):
        monkeypatch.setenv("ATF_CACHE_DIR", os.devnull)
        derived.store("name", self.archive(1))
        assert derived.load("name") is None

    def test_readers_get_whole_archives_while_writers_race_and_die(self):
        def write(byte):
            while True:
                derived.store("name", self.archive(byte))

        derived.store("name", self.archive(0))
        whole = [self.archive(byte) for byte in range(3)]
        fork = multiprocessing.get_context("fork")
        writers = [fork.Process(target=write, args=[byte]) for byte in (1, 2)]
        for writer in writers:
            writer.start()
        try:
            assert all(derived.load("name") in whole for _ in range(300))
        finally:
            for writer in writers:
                writer.kill()
                writer.join()
        assert derived.load("name") in whole
        derived.store("name", whole[0])
        assert derived.load("name") == whole[0]
