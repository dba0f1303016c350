"""Each program that slurm.conf can name, and the undo of what they do to nodes."""

import pytest

import atf

pytestmark = pytest.mark.slurm(nodes=2)


def test_each_program_of_a_job_or_a_reservation_is_recorded_with_its_arguments(slurm):
    kinds = ("SrunProlog", "SrunEpilog", "TaskEpilog", "JobCompLoc", "ResvProlog", "ResvEpilog")
    config = slurm.config.text()
    with slurm.scope():
        with slurm.config.batch():
            hooks = {kind: slurm.hooks.record(kind) for kind in kinds}
            later = slurm.hooks.record("SrunProlog")
        job = slurm.jobs.run(["echo", "two words", ""], user="user2", nodelist="node2").job
        name = slurm.reservations.create()

        for recorder in (hooks["SrunProlog"], hooks["SrunEpilog"], later):
            assert recorder.wait_for(job).arguments[1:] == ["two words", ""]
        assert hooks["TaskEpilog"].wait_for(job).node == "node2"
        assert hooks["JobCompLoc"].wait_for(job).env["JOBSTATE"] == "COMPLETED"
        run = hooks["ResvProlog"].wait_for()
        assert (run.arguments, run.job_id, run.node) == ([name], None, None)
    assert slurm.config.text() == config


def test_nodes_come_back_although_the_tests_programs_only_record(slurm):
    with slurm.scope():
        with slurm.config.batch():
            reboot = slurm.hooks.record("RebootProgram")
            suspend = slurm.hooks.record("SuspendProgram")
            slurm.hooks.record("ResumeProgram")
        slurm.nodes.reboot("node1", asap=True)
        slurm.nodes.power_down("node2")
        assert reboot.wait_for().node == "node1"
        assert suspend.wait_for().arguments == ["node2"]
    slurm.nodes.wait_for("node[1-2]", exactly="IDLE", timeout=0)
    slurm.jobs.run("true", nodes=2)


def test_the_sandboxs_power_programs_suit_slurm(slurm):
    """Slurm 22.05 runs them with no stream open, and a boot counts only in a later second."""
    slurm.nodes.power_down("node2")
    slurm.wait_until(lambda: not slurm.daemons.is_running("slurmd", "node2"))
    resume = slurm.config.get("ResumeProgram")
    asked = slurm.run(f"date +%s.%N; {resume} node2 <&- >&- 2>&-", user=slurm.slurm_user).stdout
    slurm.wait_until(lambda: slurm.daemons.is_running("slurmd", "node2"))
    assert float(slurm.run("date +%s.%N").stdout) >= float(asked) + 1


def test_lua_needs_only_the_functions_that_the_test_is_about(slurm):
    with slurm.config.batch():
        script = 'function slurm_cli_pre_submit(o) o["comment"] = "ours" return slurm.SUCCESS end'
        slurm.hooks.lua("cli_filter", "\ufeff#!/usr/bin/lua\r\n" + script)
        slurm.hooks.lua("burst_buffer", "")
    assert slurm.jobs.submit("true", hold=True).record["Comment"] == "ours"
    assert slurm.config.live("BurstBufferType") == "burst_buffer/lua"
    with pytest.raises(atf.Unavailable, match="switch/lua"):
        slurm.hooks.lua("switch", "")
    with pytest.raises(atf.ConfigRejected, match=r"job_submit\.lua:2"):
        slurm.hooks.lua("job_submit", "x = 1\nnot lua")


def test_rest_serves_each_user_and_the_database_once_there_is_one(slurm):
    version = slurm.rest.version
    script = {"script": "#!/bin/sh\nsleep 600", "environment": ["A=b"], "hold": True}
    body = {"job": script | {"current_working_directory": "/tmp"}}
    with slurm.scope():
        answer = slurm.rest.post(f"/slurm/{version}/job/submit", json=body, user="user1")
        job = slurm.jobs.get(answer.json()["job_id"])
        assert job.record["UserId"].startswith("user1(")
    assert job.state == "CANCELLED"
    assert slurm.rest.get("nothing here").status_code == 404
    assert slurm.run("squeue", env={"SLURM_JWT": slurm.rest.token("user1")}).ok
    slurm.accounting.add_account("seen")
    accounts = slurm.rest.get(f"slurmdb/{version}/accounts").json()["accounts"]
    assert "seen" in [account["name"] for account in accounts]
