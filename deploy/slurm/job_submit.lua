-- Beside slurm.conf, with JobSubmitPlugins=lua. If the site has this file already, add these lines to it.
local loaded, hetero = pcall(dofile, "/usr/local/lib/slurm-hetero/hetero.lua")

function slurm_job_submit(job_desc, part_list, submit_uid)
    -- The site's own rules come first.
    return loaded and hetero.submit(job_desc) or slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return slurm.SUCCESS
end
