"""What a sandbox supplies to a test, and what it does not take away."""


def test_a_gres_conf_of_the_tests_own_gets_its_devices(run):
    source = """
        def test_it(slurm):
            with slurm.config.batch():
                slurm.config.set("GresTypes", "gpu")
                slurm.config.write("gres.conf", "name=gpu file=/dev/accel/card[2-3]\\n")
                slurm.config.set_node("node1", Gres="gpu:2")
            assert slurm.run("srun --gres=gpu:2 ls /dev/accel").stdout == "card2\\ncard3\\n"
    """
    run(source).assert_outcomes(passed=1)


def test_a_dump_that_the_user_brought_stays(run, pytester):
    source = f"""
        import gzip, pathlib, atf

        def test_it():
            atf.require_accounting(modify=True)
            dump = pathlib.Path("{pytester.path}/site.sql.gz")
            dump.write_bytes(gzip.compress(b"CREATE TABLE brought (id INT);"))
            assert atf.restore_accounting_database(dump) == []
            assert "brought" in atf.run_command_output("mysqldump slurm_acct_db", fatal=True)
    """
    run(source).assert_outcomes(passed=1)
    assert (pytester.path / "site.sql.gz").exists()


def test_a_modules_records_outlast_a_test_that_changes_the_build(run):
    source = """
        import pytest

        @pytest.fixture(scope="module", autouse=True)
        def site(slurm):
            slurm.accounting.add_account("kept", MaxJobs=3)
            slurm.reservations.create("night", start_time="now+1day")

        @pytest.mark.parametrize("change", ["upgrade", "install", None])
        def test_it(slurm, change):
            rows = slurm.run("sacctmgr -nP show assoc user='' format=account,maxjobs", user="root")
            assert {*rows.stdout.split()} == {"root|", "kept|3"}
            assert slurm.reservations.names == ["night"]
            slurm.accounting.add_account("passing")
            if change == "upgrade":
                slurm.daemons.upgrade(to="26.05")
            elif change:
                slurm.daemons.install("26.05")
    """
    result = run(source, "--atf-slurm=24.11")
    result.assert_outcomes(passed=3)
    result.stdout.no_fnmatch_line("*healed*")
