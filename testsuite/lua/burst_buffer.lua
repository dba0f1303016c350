-- A burst buffer that stages nothing, and whose teardown follows a test's plan.

function slurm_bb_job_teardown()
    local outcome, number = next_outcome()
    slurm.log_info("Planned teardown: call %d", number)
    if outcome == "succeed" then
        return slurm.SUCCESS
    end
    return slurm.ERROR, "as the test planned"
end

-- slurmctld will not start unless it finds all of these.
for _, stage in ipairs({
    "pools", "job_process", "setup", "data_in", "test_data_in", "real_size", "paths",
    "pre_run", "post_run", "data_out", "test_data_out", "get_status",
}) do
    _G["slurm_bb_" .. stage] = function()
        return slurm.SUCCESS
    end
end
