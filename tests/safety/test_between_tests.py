"""A test cannot change the next one's result."""

import pytest

from atf._runtimes import cache_dir

CACHE = cache_dir()


@pytest.fixture
def in_sandbox(pytester, monkeypatch):
    monkeypatch.setenv("ATF_CACHE_DIR", str(CACHE))  # pytester moves HOME.

    def run(source, *options):
        pytester.makepyfile(test_it=source)
        return pytester.runpytest_subprocess(*options)

    return run


@pytest.mark.parametrize("step", ["scancel", "reconfigure"])
def test_an_interruption_of_the_clean_up_skips_no_step(in_sandbox, step):
    result = in_sandbox(f"""
        import pytest

        def test_interrupted(slurm):
            slurm.config.set("MinJobAge", 77)
            slurm.jobs.submit("sleep infinity")
            slurm.nodes.drain("node1", "a test")
            login, spawn = slurm._engine.backend.login, slurm._engine.backend.login.spawn

            def interrupt(command, **options):
                if {step!r} in command:
                    del login.spawn
                    pytest.fail("as pytest-timeout does")
                return spawn(command, **options)

            login.spawn = interrupt

        def test_next(slurm):
            assert slurm.config.get("MinJobAge") is None
            assert slurm.config.live("MinJobAge") == "300 sec"
            assert slurm.run("squeue -h; sinfo -ho %T").stdout == "idle\\n"
    """)
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.no_fnmatch_line("*healed*")


def test_partitions_and_node_settings_are_healed(in_sandbox):
    result = in_sandbox("""
        import pytest

        SHOW = "scontrol show partitions; sinfo -No '%N %f %b %w'; scontrol show config|grep Debug"

        @pytest.fixture(scope="module")
        def before(slurm):
            slurm.config.set("MaxNodeCount", 5)
            slurm.run("scontrol update partitionname=primary maxnodes=3", user="root")
            return slurm.run(SHOW).stdout

        @pytest.mark.parametrize(
            "change",
            [
                "update partitionname=primary state=down defaulttime=5",
                "delete partitionname=primary",
                "create partitionname=extra nodes=node1 default=yes",
                "update nodename=node1 availablefeatures=x activefeatures=x weight=7",
                "create nodename=extra state=future",
                "setdebugflags +gres",
                "reconfigure",
                "ping",
            ],
        )
        def test_it(slurm, before, change):
            assert slurm.run(SHOW).stdout == before
            slurm.run(f"scontrol {change}", user="root")
    """)
    result.assert_outcomes(passed=8)
    assert len([line for line in result.outlines if "healed after" in line]) == 7


def test_each_change_lasts_as_long_as_its_own_scope_also_in_a_batch(in_sandbox):
    result = in_sandbox("""
        import atf

        def test_changes(slurm):
            with slurm.config.batch():
                slurm.config.set("KillWait", 8)
                atf.set_config_parameter("MinJobAge", 88)
                slurm.require(nodes=2)
                assert slurm.config.get("MinJobAge") == "88"
            assert slurm.config.live("KillWait") == "8 sec"

        def test_next(slurm):
            assert slurm.config.get("KillWait") is None
            assert slurm.config.live("MinJobAge") == "88 sec"
            assert len(slurm.nodes) == 2
    """)
    result.assert_outcomes(passed=2)


def test_keys_that_are_read_once_are_applied_and_undone(in_sandbox):
    source = """
        import atf

        def accepts(slurm, task):
            return slurm.run(f"sbatch -H --array={task} --wrap true", check=False).ok

        def test_fixture(slurm):
            assert not accepts(slurm, 2000)
            slurm.config.set("MaxArraySize", 3000)
            assert accepts(slurm, 2000)

        def test_flat(slurm):
            assert not accepts(slurm, 2000)
            atf.set_config_parameter("MaxArraySize", 3000)
            assert accepts(slurm, 2000)
            atf.set_config_parameter("SlurmctldPort", 6999)
            slurm.jobs.run("true")
    """
    in_sandbox(source, "--atf-slurm=22.05").assert_outcomes(passed=2)
