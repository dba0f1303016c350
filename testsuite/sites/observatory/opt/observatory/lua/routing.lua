local routing = {}

function routing.partition_for(job)
    local wishes = (job.tres_per_node or "") .. (job.tres_per_job or "")
    return wishes:find("gpu") and "survey" or "reduce"
end

return routing
