package.path = "/opt/observatory/lua/?.lua;" .. package.path
local routing = require("routing")

function slurm_job_submit(job, partitions, uid)
    job.partition = job.partition or routing.partition_for(job)
    return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
    return slurm.SUCCESS
end
