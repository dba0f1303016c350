"""The flat functions for accounting and for its database."""

import gzip
import shlex
from pathlib import Path

import pytest

import atf


@pytest.fixture(scope="module", autouse=True)
def cluster():
    atf.require_accounting(modify=True)
    atf.require_nodes(1, [("CPUs", 1), ("RealMemory", 100)])
    atf.require_slurm_running()


@pytest.fixture
def sql(sql_statement_repeat):
    def run(script, **options):
        command = f"{sql_statement_repeat} -N -e {shlex.quote(script)}"
        return atf.run_command_output(command, **{"fatal": True, **options}).splitlines()

    run("CREATE TABLE notes (id SERIAL, note TEXT)")
    yield run
    run("DROP TABLE notes")


def sacctmgr(arguments):
    return atf.run_command_output(f"sacctmgr -inP {arguments}", user="slurm", fatal=True).split()


def test_jobs_and_delayed_steps_are_accounted():
    Path("job").write_text("#!/bin/sh\nsrun -v sleep 2 & srun -v sleep 2 & wait\n")
    job = atf.submit_job_sbatch("-o out job", fatal=True)
    assert atf.wait_for_job_accounted(job, "State", "COMPLETED")
    assert atf.wait_for_step_accounted(job, 1)
    assert not atf.wait_for_step_accounted(job, "b", timeout=0.1, xfail=True)
    assert not atf.wait_for_job_accounted(job + 1, timeout=0.1, xfail=True)

    assert atf.check_steps_delayed(job, 1)
    assert not atf.check_steps_delayed(job, 0)
    assert atf.check_steps_delayed(job, 0, first_parallel_step=1)
    assert not atf.check_steps_delayed(job, 0, first_parallel_step=2)
    assert atf.check_steps_delayed(job, Path("out").read_text(), 1)
    assert not atf.check_steps_delayed(job, Path("out").read_text(), 2)


def test_qos_by_name():
    atf.require_version((23, 2))
    sacctmgr("add qos gold")
    assert sorted(atf.get_qos()) == ["gold", "normal"]
    assert [qos["name"] for qos in atf.get_qos("gold").values()] == ["gold"]


@pytest.mark.parametrize(
    ("numbers", "values"),
    [("1, 3, 1", "1 2 3"), ("5, 0, 2", "5 3 1"), ("1, 4, -3", "1 4"), ("NULL, NULL, NULL", "1")],
)
def test_statement_repeat_counts(sql, numbers, values):
    sql(f"CALL statement_repeat('INSERT notes (note) VALUES (@seq)', {numbers}, 1)")
    assert sql("SELECT note FROM notes ORDER BY id") == values.split()


def test_statement_repeat_splits_only_outside_quotes(sql):
    second = "INSERT notes (note) VALUES (@stmt)"
    long = "x" * 600
    text = f"INSERT notes (note) VALUES ('a;{long}'), (@now > 0); {second};"
    sql(f'CALL statement_repeat("{text}", 1, 2, 1, 1)', user="slurm")
    assert sql("SELECT note FROM notes ORDER BY id") == [f"a;{long}", "1", second] * 2


@pytest.mark.parametrize(("use_trans", "kept"), [(1, []), (0, ["1"])])
def test_statement_repeat_is_one_transaction_unless_told(sql, use_trans, kept):
    sql(f"CALL statement_repeat('INSERT notes (id) VALUES (1)', 1, 2, 1, {use_trans})", xfail=True)
    assert sql("SELECT id FROM notes") == kept


def test_dump_and_restore():
    sacctmgr("add account saved")
    atf.dump_accounting_database("it's.sql.gz")
    assert b"saved" in gzip.decompress(Path("it's.sql.gz").read_bytes())
    sacctmgr("add account later")
    atf.dump_accounting_database("it's.sql.gz")

    assert atf.stop_slurmdbd() is None
    assert atf.stop_slurmdbd() == ["slurmdbd was not running."]
    Path("damaged").write_bytes(Path("it's.sql.gz").read_bytes()[:-9])
    assert "unexpected end of file" in atf.restore_accounting_database("damaged")[0]
    assert "later" in atf.run_command_output("mysqldump slurm_acct_db", fatal=True)

    assert atf.restore_accounting_database("it's.sql.gz") == []
    atf.start_slurmdbd()
    assert sacctmgr("show account format=account") == ["root", "saved"]
    assert not Path("it's.sql.gz").exists()


def test_a_saved_database_comes_back_when_its_scope_ends(slurm):
    with slurm.scope():
        slurm._engine.dumps.save()
        sacctmgr("add account passing")
    assert "passing" not in slurm.accounting.accounts()
    assert slurm.daemons.is_running("slurmctld")


def test_turning_accounting_off_ends_slurmdbd():
    atf.require_accounting(enabled=False)
    assert atf.is_slurmctld_running()
    assert atf.run_command_output("pgrep -x slurmdbd", xfail=True) == ""
