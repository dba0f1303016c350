-- A switch whose teardown follows a test's plan. The test sets NETWORK and HOLDS_NODES.

function slurm_switch_job_start(job)
    if job.network ~= NETWORK then
        return slurm.SUCCESS, nil -- Somebody else's job, which gets no teardown.
    end
    return slurm.SUCCESS, { network = job.network }
end

function slurm_switch_block_job_complete()
    return HOLDS_NODES
end

function slurm_switch_job_complete(job, jobinfo)
    local codes = { succeed = slurm.SUCCESS, retry = slurm.EAGAIN, fail = -1 }
    return codes[next_outcome()]
end
