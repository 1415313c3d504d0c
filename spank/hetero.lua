-- Marks and gates jobs submitted with --hetero-auto. deploy/slurm/job_submit.lua shows how to call it.
-- This runs under slurmctld's locks, so its only I/O is to look for one local file, for marked jobs.
-- The mark's format is in docs/architecture.md.

local hetero = { gate_seconds = 10, off_file = "/var/lib/slurm-hetero-control/off" }

local NO_LIST = "known"
local NAME = "[A-Za-z0-9._-]+"
local ACCELERATORS = { gpu = "gpu", shard = "gpu", mps = "gpu", phi = "phi", mic = "phi" }

local function job_variable(job_desc, name)
    -- pairs, because this table starts at 0.
    for _, entry in pairs(job_desc.spank_job_env or {}) do
        if entry:sub(1, #name + 1) == name .. "=" then
            return entry:sub(#name + 2)
        end
    end
end

-- The set of kinds in a device list, or nil if it is not valid. A client can bypass the plugin's own check.
local function listed_kinds(list)
    local kinds = {}
    if #list > 255 then
        return nil
    end
    for device in (list .. ","):gmatch("(.-),") do
        local kind = device:match("^(%l+):" .. NAME .. "$") or device
        if device ~= "cpu" and kind ~= "gpu" and kind ~= "phi" then
            return nil
        end
        kinds[kind] = true
    end
    return kinds
end

local function asks_for_one_of(job_desc, kinds)
    for _, field in ipairs({ "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }) do
        for entry in (job_desc[field] or ""):gmatch("[^,]+") do
            local name = entry:gsub("^gres[:/]", ""):match("^[%w_]*")
            if kinds[ACCELERATORS[name] or ""] and not entry:match("[:=]0$") then
                return true
            end
        end
    end
    return false
end

-- job_desc has no deadline field. The plugin looks on the command line, and this in the #SBATCH lines.
local function has_deadline(job_desc)
    return job_variable(job_desc, "HETERO_DEADLINE") or job_desc.script:find("--dea", 1, true)
end

local function may_gate(job_desc)
    return (job_desc.script or "") ~= ""
        and job_desc.het_job_offset == slurm.NO_VAL
        and job_desc.begin_time == 0
        and not has_deadline(job_desc)
end

local function is_switched_off()
    local file = io.open(hetero.off_file)
    return file and (file:close() or true)
end

local function mark(job_desc)
    local list = job_variable(job_desc, "HETERO_AUTO")
    if not list or is_switched_off() then
        return slurm.SUCCESS
    end

    local fields = {}
    if list ~= NO_LIST then
        local kinds = listed_kinds(list)
        if not kinds then
            slurm.log_user("--hetero-auto: valid devices are cpu, gpu, phi, or a model such as gpu:a100")
            return slurm.ERROR
        end
        if not kinds.cpu and not asks_for_one_of(job_desc, kinds) then
            slurm.log_user("--hetero-auto: a list without cpu needs one of its devices in the job's own request. "
                .. "Add --gres=%s:1, or add cpu to the list", list:sub(1, 3))
            return slurm.ERROR
        end
        table.insert(fields, "devices=" .. list)
    end

    local app = job_variable(job_desc, "HETERO_APP")
    if app and #app <= 64 and app:match("^" .. NAME .. "$") then
        table.insert(fields, "app=" .. app)
    end
    if job_desc.partition then
        table.insert(fields, "own_partition=1")
    end
    if job_desc.batch_features then
        table.insert(fields, "own_batch_node=1")
    end
    local gate = may_gate(job_desc) and os.time() + hetero.gate_seconds
    if gate then
        table.insert(fields, string.format("gate=%d", gate))
    end

    local before = job_desc.admin_comment and job_desc.admin_comment .. " " or ""
    job_desc.admin_comment = before .. "hetero1:" .. table.concat(fields, ";")
    if gate then
        job_desc.begin_time = gate
    end
    return slurm.SUCCESS
end

-- Returns slurm.SUCCESS, or slurm.ERROR for a device list that could not fail open. A fault in here blocks no job.
function hetero.submit(job_desc)
    local worked, result = pcall(mark, job_desc)
    if worked then
        return result
    end
    slurm.log_info("slurm-hetero: job left unmarked: %s", tostring(result))
    return slurm.SUCCESS
end

return hetero
