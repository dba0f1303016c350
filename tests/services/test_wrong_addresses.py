"""A host or port that leads nowhere is refused at once, by name, and not waited out."""

import pytest

import atf
from atf._cluster.control.daemons import ready


@pytest.fixture(autouse=True)
def no_patience_for_a_conversion(monkeypatch):
    monkeypatch.setitem(ready._TIMEOUTS, "slurmdbd", 30)


@pytest.mark.parametrize(
    ("file", "key", "value", "words"),
    [
        ("slurm.conf", "AccountingStorageHost", "db1", "Check AccountingStorageHost.*db1"),
        ("slurm.conf", "AccountingStoragePort", 7777, "Check AccountingStorageHost.*7777"),
        ("slurmdbd.conf", "StorageHost", "sql1", "did not take up its config.*sql1"),
    ],
)
def test_the_address_is_named_and_the_cluster_goes_on(slurm, file, key, value, words):
    with pytest.raises(atf.ConfigRejected, match=f"(?s){words}"), slurm.config.batch():
        slurm.config.set("AccountingStorageType", "accounting_storage/slurmdbd")
        slurm.config.set(key, value, file=file)
    assert slurm.jobs.run("true").ok
