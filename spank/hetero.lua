-- Marks and gates jobs submitted with --hetero-auto, and those that the site marks by default. The one line of
-- deploy/slurm/job_submit.lua installs it.
-- This runs under slurmctld's locks, so its only I/O is to look for one local file, for marked jobs.
-- The mark's format is in docs/architecture.md.

local hetero = { gate_seconds = 10, off_file = "/var/lib/slurm-hetero-control/off" }

local NO_LIST = "known"
local DOCTORS_APP = "slurm-hetero.doctor"
local NAME = "[A-Za-z0-9._-]+"
local ACCELERATORS = { gpu = "gpu", shard = "gpu", mps = "gpu", phi = "phi", mic = "phi" }

-- Every field that a site's rules can set. Slurm answers nil for those that its version lacks.
local TERMS = [[account acctg_freq admin_comment array_inx batch_features begin_time bitflags burst_buffer clusters comment
    container contiguous core_spec cores_per_socket cpu_freq_gov cpu_freq_max cpu_freq_min cpus_per_task cpus_per_tres
    delay_boot dependency end_time exc_nodes extra features immediate licenses mail_type mail_user max_cpus max_nodes
    mcs_label mem_per_tres min_cpus min_mem_per_cpu min_mem_per_node min_nodes name nice ntasks_per_node ntasks_per_socket
    ntasks_per_tres num_tasks partition pn_min_cpus pn_min_tmp_disk power_flags prefer priority qos reboot req_nodes
    req_switch requeue reservation script segment_size selinux_context shared site_factor sockets_per_node std_err std_in
    std_out thread_spec threads_per_core time_limit time_min tres_bind tres_freq tres_per_job tres_per_node
    tres_per_socket tres_per_task wait4switch wckey work_dir]]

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

-- Calls `take(kind, model)` for each accelerator that a job asks for. It may return a model for the request to name.
local function each_accelerator(job_desc, take)
    for _, field in ipairs({ "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }) do
        local before = job_desc[field] or ""
        local after = before:gsub("[^,]+", function(entry)
            local name, rest = entry:gsub("^gres[:/]", ""):match("^([%w_]*)(.*)")
            local count = rest:match("[:=]%d+[kKmM]?$") or ""
            if ACCELERATORS[name] and not count:match("^.0$") then
                local model = take(ACCELERATORS[name], rest:sub(2, #rest - #count):match("^.+"))
                return model and entry:sub(1, #entry - #rest) .. ":" .. model .. (count == "" and ":1" or count)
            end
        end)
        if after ~= before then
            job_desc[field] = after
        end
    end
end

local function asks_for_one_of(job_desc, kinds)
    local asks = false
    each_accelerator(job_desc, function(kind)
        asks = asks or kinds[kind]
    end)
    return asks
end

-- The names of the sbatch options that the owner gave, joined by commas, or nil if the plugin could not tell.
local function options_given(job_desc)
    local names = job_variable(job_desc, "HETERO_OPTIONS")
    return names and #names <= 2047 and names:match("^[%l%d,-]*$")
end

local function has_option(names, name)
    return ("," .. names .. ","):find("," .. name .. ",", 1, true)
end

-- job_desc has no deadline field. Without the options, the plugin looks on the command line, and this in the script.
local function has_deadline(job_desc)
    local names = options_given(job_desc)
    if names then
        return has_option(names, "deadline")
    end
    for line in job_desc.script:gmatch("\n#SBATCH([^\n]*)") do
        for word in line:gmatch("%-%-dea[%l-]*") do
            if ("--deadline"):sub(1, #word) == word then
                return true
            end
        end
    end
    return job_variable(job_desc, "HETERO_DEADLINE")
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

local function partitions_of(job_desc, part_list)
    for name, partition in pairs(not job_desc.partition and part_list or {}) do
        if partition.flag_default == 1 then
            return name
        end
    end
    return job_desc.partition
end

-- Whether the plugin's setting names all of a job's partitions, its account or all of its QOS.
local function is_named(job_desc, variable, own)
    local names = job_variable(job_desc, variable)
    if not names or names == "ALL" then
        return names
    end
    for name in (own or ""):gmatch("[^,]+") do
        if not has_option(names, name) then
            return false
        end
    end
    return (own or "") ~= ""
end

local function is_marked_by_site(job_desc, part_list)
    return (job_desc.script or "") ~= ""
        and (
            is_named(job_desc, "HETERO_DEFAULT_PARTITIONS", partitions_of(job_desc, part_list))
            or is_named(job_desc, "HETERO_DEFAULT_ACCOUNTS", job_desc.account or job_desc.default_account)
            or is_named(job_desc, "HETERO_DEFAULT_QOS", job_desc.qos or job_desc.default_qos)
        )
end

-- An interactive job comes with its node chosen. That holds only if the site's rules have left the job as it was tested.
local function steer(job_desc, part_list, fields)
    local advice = job_variable(job_desc, "HETERO_ADVICE") or ""
    local partition, own, excluded, node, digest = advice:match("^([^;]*);([^;]*);([^;]+);(" .. NAME .. ");(%x+)$")
    local is_as_tested = partition == partitions_of(job_desc, part_list) and own == (job_desc.exc_nodes or "")
    if node and is_as_tested and (job_desc.script or "") == "" and own:match("^[%w%[%],._-]*$") then
        local text = "until=%d;to=%s;excluded_before=%s;excluded_digest=%s"
        table.insert(fields, text:format(os.time(), node, own, digest))
        job_desc.exc_nodes = excluded
    end
end

-- Returns why the list cannot hold. `open_kinds` are those that the job's exclusions already keep to it.
local function keep_to_list(job_desc, list, open_kinds)
    local kinds, fault = listed_kinds(list), nil
    if not kinds then
        return "valid devices are cpu, gpu, phi, or a model such as gpu:a100"
    end
    if not kinds.cpu and not asks_for_one_of(job_desc, kinds) then
        local text = "a list without cpu needs one of its devices in the job's own request. "
        return text .. ("Add --gres=%s:1, or add cpu to the list"):format(list:sub(1, 3))
    end
    each_accelerator(job_desc, function(kind, model)
        local first = not has_option(list, kind) and list:match(kind .. ":(" .. NAME .. ")")
        if first and model and not has_option(list, kind .. ":" .. model) then
            local text = "the job's request has %s:%s, which is not in the list. Add it, or give --gres a listed model"
            fault = text:format(kind, model)
        end
        return not model and not has_option(open_kinds, kind) and first
    end)
    return fault
end

-- The plugin has made the list and --hetero-gpu-mem part of the request, but the site's rules have run since.
-- This holds with the kill switch off too. Returns why the job must be refused.
local function keep_to_limits(job_desc, part_list)
    local narrowed = job_variable(job_desc, "HETERO_NARROWED") or ""
    local open_kinds, able, excluded = narrowed:match("^([%l,]*);([^;]*);([%w%[%],._-]*)$")
    local own, partitions = job_desc.exc_nodes or "", (able or "") ~= "" and partitions_of(job_desc, part_list)
    if excluded and not own:find(excluded, 1, true) then
        job_desc.exc_nodes = own == "" and excluded or own .. "," .. excluded
    end
    local can_be_met = not partitions
    for name in (partitions or ""):gmatch("[^,]+") do
        can_be_met = can_be_met or has_option(able, name)
    end
    if not can_be_met then
        local text = "slurm-hetero: no node of partition %s has a device that meets the job's list or its GPU memory. "
        return (text .. "Give --partition one of %s"):format(partitions, able)
    end
    local list = job_variable(job_desc, "HETERO_AUTO") or job_variable(job_desc, "HETERO_LIST")
    local fault = list and list ~= NO_LIST and keep_to_list(job_desc, list, open_kinds or "")
    return fault and "--hetero-auto: " .. fault
end

-- Before a move, the service submits a test job as the owner, to learn what the site's rules make of it.
-- Returns the host from which the real job was submitted.
local function asks_for_terms(job_desc)
    return (job_desc.script or "") ~= "" and job_desc.environment.HETERO_TERMS
end

-- Shows the rules that host, and catches what they write to the environment, which Slurm's own table cannot list.
-- Returns terms in which `unknown` is set if the rules read something of the real job that a test job lacks.
local function watch_rules(job_desc, host)
    local terms, meta = {}, getmetatable(job_desc)
    local index, environment = meta.__index, setmetatable({}, { __index = function() terms.unknown = "environment" end })
    meta.__index = function(own, name)
        terms.unknown = name == "argv" and "arguments" or terms.unknown
        return name == "alloc_node" and host or name == "environment" and environment or index(own, name)
    end
    return terms
end

local function tell_terms(job_desc, terms)
    for name in TERMS:gmatch("%S+") do
        terms[name] = job_desc[name]
    end
    terms.script, terms.qos = #terms.script, terms.qos or job_desc.default_qos
    for name, value in pairs(job_desc.environment) do
        terms["environment." .. name:gsub("%W", "_")] = value
    end
    for name, value in pairs(terms) do
        local text = type(value) == "number" and ("%.0f"):format(value) or tostring(value)
        text = text:gsub("%W", function(byte) return ("%%%02x"):format(byte:byte()) end)
        slurm.log_user("slurm-hetero term %s=%s", name, text)
    end
    return slurm.ERROR
end

local function mark(job_desc, part_list)
    if asks_for_terms(job_desc) then
        return tell_terms(job_desc, {})
    end
    local refusal = keep_to_limits(job_desc, part_list)
    if refusal then
        slurm.log_user("%s", refusal)
        return slurm.ERROR
    end
    local list = job_variable(job_desc, "HETERO_AUTO")
    local is_marked = (job_desc.admin_comment or ""):find("hetero1:", 1, true)
    if not (list or is_marked_by_site(job_desc, part_list)) or is_marked or is_switched_off() then
        return slurm.SUCCESS
    end

    local fields = {}
    if list and list ~= NO_LIST then
        table.insert(fields, "devices=" .. list)
    end

    local app = job_variable(job_desc, "HETERO_APP")
    if app and #app <= 64 and app:match("^" .. NAME .. "$") then
        table.insert(fields, "app=" .. app)
    end
    local size = job_variable(job_desc, "HETERO_SIZE")
    if size and #size <= 32 and size:match("^[%d.eE+-]+$") and tonumber(size) then
        table.insert(fields, "size=" .. size)
    end
    local variants = list and job_variable(job_desc, "HETERO_VARIANTS")
    if variants and asks_for_one_of(job_desc, { gpu = true, phi = true }) then
        slurm.log_user("--hetero-variant is for a job that may be moved from a CPU, and this one asks for a device "
            .. "itself. Drop the variant, or the request for the device")
        return slurm.ERROR
    end
    if variants and #variants <= 1023 and variants:match("^[%w,:=+._-]+$") then
        table.insert(fields, "variants=" .. variants)
    end
    local models = job_variable(job_desc, "HETERO_GPU_MODELS")
    if models and #models <= 1023 and models:match("^[%w,._-]+$") then
        table.insert(fields, "gpu_models=" .. models)
    end
    local names = options_given(job_desc)
    if names then
        table.insert(fields, "options=" .. names)
    end
    -- The site's rules have run, and may have filled the partition in. A job that the site marks is never moved.
    if not list or (job_desc.partition and (not names or has_option(names, "partition"))) then
        table.insert(fields, "own_partition=1")
    end
    if job_desc.batch_features then
        table.insert(fields, "own_batch_node=1")
    end
    steer(job_desc, part_list, fields)
    local gate = may_gate(job_desc) and os.time() + hetero.gate_seconds
    if gate then
        table.insert(fields, string.format("gate=%d", gate))
    end

    if not list then
        job_desc.environment.SLURM_SPANK_HETERO_MARKED = "1" -- so that the agent may read its output
    end
    local before = job_desc.admin_comment and job_desc.admin_comment .. " " or ""
    job_desc.admin_comment = before .. "hetero1:" .. table.concat(fields, ";")
    if gate then
        job_desc.begin_time = gate
    end
    return slurm.SUCCESS
end

-- Returns slurm.SUCCESS, or slurm.ERROR for a request that cannot be met. A fault in here blocks no job.
function hetero.submit(job_desc, part_list)
    local worked, result = pcall(mark, job_desc, part_list)
    if worked then
        return result
    end
    slurm.log_info("slurm-hetero: job left unmarked: %s", tostring(result))
    return slurm.SUCCESS
end

local function is_refusal(verdict)
    return type(verdict) == "number" and verdict ~= slurm.SUCCESS
end

-- Puts the module behind the slurm_job_submit that the site has defined, if any. `settings` replace the defaults above.
function hetero.install(settings)
    for name, value in pairs(settings or {}) do
        hetero[name] = value
    end
    local sites_rules = slurm_job_submit
    function slurm_job_submit(job_desc, ...)
        local worked, host = pcall(asks_for_terms, job_desc)
        local terms = worked and host and watch_rules(job_desc, host)
        if terms then -- the rules do not see the job as it is, so whatever happens, it must never run
            local ran, verdict = pcall(sites_rules or function() end, job_desc, ...)
            if ran and not is_refusal(verdict) then
                pcall(tell_terms, job_desc, terms)
            end
            return slurm.ERROR
        end
        local verdict = sites_rules and sites_rules(job_desc, ...)
        local refused = is_refusal(verdict)
        if select(2, pcall(job_variable, job_desc, "HETERO_APP")) == DOCTORS_APP then
            local rules = not sites_rules and "absent" or refused and "refused" or "accepted"
            slurm.log_user("slurm-hetero: the module ran. Site's rules: %s", rules)
            return slurm.ERROR
        end
        return refused and verdict or hetero.submit(job_desc, ...)
    end
end

return hetero
