"""Which tests are healed in a module that has both the fixtures and flat functions."""

DRAIN = "scontrol update NodeName=ALL State=DRAIN Reason=raw"


def test_a_flat_helper_does_not_turn_healing_off(run):
    result = run(
        f"""
        import atf

        def test_drains(slurm):
            next(atf.timer(timeout=1))
            slurm.run({DRAIN!r}, user="root")
        def test_drains_without_a_fixture():
            assert atf.run_command_output("sinfo -hR") == ""
            atf.run_command({DRAIN!r}, user="root", fatal=True)
        def test_starts_clean(slurm):
            assert slurm.run("sinfo -hR").stdout == ""
        """
    )
    result.assert_outcomes(passed=3)


def test_one_test_with_a_fixture_leaves_a_flat_module_its_state(run):
    result = run(
        f"""
        import atf

        def test_drains():
            atf.require_slurm_running()
            atf.run_command({DRAIN!r}, user="root", fatal=True)
        def test_builds_on_that(slurm_nodes):
            assert any("DRAIN" in node.flags for node in slurm_nodes)
        """
    )
    result.assert_outcomes(passed=2)
