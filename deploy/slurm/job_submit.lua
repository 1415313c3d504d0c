-- Beside slurm.conf, with JobSubmitPlugins=lua. If the site has this file already, add these lines to it.
-- With the two pcalls, a module that is missing or broken blocks no job.
local loaded, hetero = pcall(dofile, "/usr/lib/slurm-hetero/hetero.lua")
if not loaded then
    slurm.log_info("slurm-hetero is not loaded: %s", tostring(hetero))
end

function slurm_job_submit(job_desc, part_list, submit_uid)
    -- The site's own rules come first.
    local worked, verdict = pcall(function() return hetero.submit(job_desc) end)
    return worked and verdict or slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return slurm.SUCCESS
end
