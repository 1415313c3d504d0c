-- Marks and gates jobs submitted with --hetero-auto, and those that the site marks by default. Then it keeps steering
-- and their owners' edits from harming each other. The one line of deploy/slurm/job_submit.lua installs it.
-- This runs under slurmctld's locks, so its only I/O is to look for one local file, for marked jobs.
-- The mark's format is in slurm_hetero/slurm/comment.py.

local hetero = { gate_seconds = 10, off_file = "/var/lib/slurm-hetero-control/off" }

local NO_LIST = "known"
local DOCTORS_APP = "slurm-hetero.doctor"
local NAME = "[A-Za-z0-9._-]+"
local ACCELERATORS = { gpu = "gpu", shard = "gpu", mps = "gpu", phi = "phi", mic = "phi" }
local ANY_ACCELERATOR = { gpu = true, phi = true }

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
        if kind ~= "cpu" and kind ~= "gpu" and kind ~= "phi" then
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

-- Slurm shows the same unset number in three widths.
local function is_given(value)
    return value ~= nil and value ~= slurm.NO_VAL and value ~= slurm.NO_VAL16 and value ~= slurm.NO_VAL64
end

-- Nextflow writes process.queue as `-p`, looks for the job with `squeue -p`, and takes it for dead if it is not there.
local function is_watched_in_its_partition(job_desc)
    local script = job_desc.script or ""
    return script:find("\nNXF_ENTRY=", 1, true) and script:find("\n#SBATCH -p ", 1, true)
end

local function may_move(job_desc, list)
    local kinds = listed_kinds(list or NO_LIST) or {}
    return kinds.cpu and (kinds.gpu or kinds.phi) and not asks_for_one_of(job_desc, ANY_ACCELERATOR)
end

-- A gate can make a job miss its deadline, of which only the options tell. It lets a held or dependent job gain age,
-- and such a job can be steered while it waits. Only a move needs the gate.
local function may_gate(job_desc, list)
    local names = options_given(job_desc)
    return names
        and not has_option(names, "deadline")
        and (job_desc.script or "") ~= ""
        and job_desc.het_job_offset == slurm.NO_VAL
        and job_desc.begin_time == 0
        and job_desc.priority ~= 0
        and ((job_desc.dependency or "") == "" or may_move(job_desc, list))
        and not is_given(job_desc.req_switch)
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

-- Returns why the list cannot hold. `open_kinds` are the kinds and GRES types that the job's exclusions already keep to it.
local function keep_to_list(job_desc, list, open_kinds)
    local kinds, fault = listed_kinds(list), nil
    if not kinds then
        return "valid devices are cpu, gpu, phi, or a model such as gpu:a100"
    end
    if not kinds.cpu and not asks_for_one_of(job_desc, kinds) then
        local text = "a list without cpu needs one of its devices in the job's own request. "
        return text .. ("Add --gres=%s:1, or add cpu to the list"):format(list:sub(1, 3))
    end
    local needs_cpu_model = kinds.cpu and not has_option(list, "cpu") and not asks_for_one_of(job_desc, kinds)
    if needs_cpu_model and not has_option(open_kinds, "cpu") then
        return "a model of CPU needs the command slurm-hetero, which did not answer. Use --constraint, and tell an admin"
    end
    each_accelerator(job_desc, function(kind, model)
        local first = not has_option(list, kind) and list:match(kind .. ":(" .. NAME .. ")")
        if first and model and not has_option(list .. "," .. open_kinds, kind .. ":" .. model) then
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
    local open_kinds, able, excluded = narrowed:match("^([%w,:._-]*);([^;]*);([%w%[%],._-]*)$")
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
    if variants and asks_for_one_of(job_desc, ANY_ACCELERATOR) then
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
    if list and job_variable(job_desc, "HETERO_RETRY") and (job_desc.script or "") ~= "" then
        table.insert(fields, "retry=1")
    end
    local names = options_given(job_desc)
    if names then
        table.insert(fields, "options=" .. names)
    end
    -- The site's rules have run, and may have filled the partition in. A job that the site marks is never moved.
    if not list or (job_desc.partition and (not names or has_option(names, "partition"))) then
        table.insert(fields, "own_partition=1")
    end
    if list and is_watched_in_its_partition(job_desc) then
        table.insert(fields, "watched=1")
    end
    if job_desc.batch_features then
        table.insert(fields, "own_batch_node=1")
    end
    steer(job_desc, part_list, fields)
    local gate = may_gate(job_desc, list) and os.time() + hetero.gate_seconds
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

-- A marked job's revision changes with each update. It is kept in wait4switch, which Slurm ignores in a job without
-- --switches, and which a plain user's edit can write. Its last digit says who wrote the job's exclusions, since Lua
-- cannot read them. Slurm cuts it to max_switch_wait, after which the count starts again.
local UNKNOWN, OURS, OWNERS = 1, 2, 3
local OWN_PARTITION = 3 -- is added to that digit once the owner has edited the partition
local REVISIONS = 300 -- the default of max_switch_wait
local IF_REVISION = 1000000000 -- our updates give this as wait4switch, plus the revision that they were decided on
local STALE = 2020 -- "Job can not be altered now, try again later"
local NO_NODES = " " -- Slurm takes "" from Lua as no change

-- An edit of any of these may need nodes that steering has excluded.
local FIT = [[contiguous core_spec cores_per_socket cpus_per_task cpus_per_tres features max_cpus max_nodes mem_per_tres
    min_cpus min_nodes ntasks_per_node num_tasks partition pn_min_cpus pn_min_memory pn_min_tmp_disk prefer req_nodes
    reservation shared sockets_per_node threads_per_core tres_per_job tres_per_node tres_per_socket tres_per_task]]
-- With one of these, the owner may mean a node that a learned limit has barred.
local CHOICE = "features partition prefer req_nodes reservation tres_per_job tres_per_node"

local function mark_in(comment)
    local word, fields = (" " .. (comment or "")):match(".*%shetero1:(%S*)"), {}
    for key, value in (word or ""):gmatch("([^;=]+)=([^;]*)") do
        fields[key] = value:gsub("%%(%x%x)", function(byte) return string.char(tonumber(byte, 16)) end)
    end
    return word and fields
end

-- Slurm hands one job_desc to each record of an array in turn. So what is changed for one record is noted, in a field
-- that an update ignores, and is taken back before the next. PySlurm, which cannot set wait4switch, sends such a note.
local function change(job_desc, name, value)
    local before = job_desc[name] and ("%.0f"):format(job_desc[name]) or ""
    job_desc.acctg_freq = ("%shetero.%s=%s;"):format(job_desc.acctg_freq or "", name, before)
    job_desc[name] = value
end

local function take_changes_back(job_desc)
    for name, before in (job_desc.acctg_freq or ""):gmatch("hetero%.([%w_]+)=(%d*);") do
        job_desc[name], job_desc.acctg_freq = before, ""
    end
end

local function revision_asked_for(job_desc)
    local revision = job_desc.wait4switch - IF_REVISION
    return revision >= 0 and revision < IF_REVISION and revision
end

local function is_stale(job_desc, job_rec)
    take_changes_back(job_desc)
    local revision = revision_asked_for(job_desc)
    return revision and (job_rec.req_switch > 0 or revision ~= job_rec.wait4switch % IF_REVISION)
end

local function changes_any(job_desc, names)
    for name in names:gmatch("%S+") do
        if is_given(job_desc[name]) then
            return true
        end
    end
end

-- Takes steering off in the same update as an edit that it could harm. Slurm would find the job unrunnable, and send it
-- to the back of the queue. Or it would start a half-moved job in the device's partition, without the device.
-- Returns whether the exclusions are still ours.
local function make_way(job_desc, job_rec, steering)
    local is_half_moved = steering.moved_to == job_rec.partition and not asks_for_one_of(job_rec, ANY_ACCELERATOR)
    if not (changes_any(job_desc, FIT) or is_half_moved and (job_desc.exc_nodes or job_desc.begin_time ~= 0)) then
        return
    end
    if is_half_moved and not job_desc.partition then
        change(job_desc, "partition", steering.partitions_before)
    end
    if not job_desc.exc_nodes then
        local own, barred = steering.excluded_before, not changes_any(job_desc, CHOICE) and steering.barred
        change(job_desc, "exc_nodes", own and barred and own .. "," .. barred or barred or own or NO_NODES)
        return barred
    end
end

local function revise(job_desc, job_rec)
    local steering, is_ours, revision = mark_in(job_rec.admin_comment), revision_asked_for(job_desc), job_rec.wait4switch
    if not (steering or is_ours) or job_rec.req_switch > 0 then
        return
    end
    local author, count = revision % 10, revision - revision % 10 + 10
    if author < UNKNOWN or author > OWNERS + OWN_PARTITION then
        author, count = UNKNOWN, 0
    end
    local own_partition = author > OWNERS and OWN_PARTITION or 0
    author = author - own_partition
    -- An update that brings a mark and no revision is from a service that has yet to be upgraded.
    local is_edit = not is_ours and not (job_desc.exc_nodes and mark_in(job_desc.admin_comment))
    own_partition = is_edit and job_desc.partition and OWN_PARTITION or own_partition
    local keeps_bars = false
    if is_edit and author == OURS and (steering.to or steering.barred) and job_rec.job_state % 256 == 0 then -- pending
        keeps_bars = make_way(job_desc, job_rec, steering)
    end
    if not (is_ours or job_desc.admin_comment) and job_desc.begin_time == tonumber(steering.gate or "") then
        change(job_desc, "begin_time", job_desc.begin_time + 1) -- or it would be taken for the gate, and opened
    end
    if job_desc.exc_nodes and not keeps_bars then
        author = is_ours and OURS or is_edit and OWNERS or UNKNOWN
    end
    if is_ours or not is_given(job_desc.wait4switch) then
        local gets_switches = is_given(job_desc.req_switch) and job_desc.req_switch > 0
        change(job_desc, "wait4switch", gets_switches and 0 or count % REVISIONS + author + own_partition)
    end
end

-- A fault in here blocks no update.
local function attempt(step, ...)
    local worked, result = pcall(step, ...)
    if not worked then
        slurm.log_info("slurm-hetero: update left unguarded: %s", tostring(result))
    end
    return worked and result
end

local function guarded(sites_rules)
    return function(job_desc, job_rec, ...)
        if attempt(is_stale, job_desc, job_rec) then
            return STALE
        end
        local verdict = sites_rules(job_desc, job_rec, ...)
        if not is_refusal(verdict) then
            attempt(revise, job_desc, job_rec)
        end
        return verdict
    end
end

-- A site that calls hetero.submit itself may define its slurm_job_modify before loading the module, or after.
local function guard_updates()
    local meta = getmetatable(_G)
    if rawget(_G, "slurm_job_modify") then
        slurm_job_modify = guarded(slurm_job_modify)
        return
    end
    local function define(globals, name, value)
        if name == "slurm_job_modify" and value then
            setmetatable(globals, meta)
            value = guarded(value)
        end
        rawset(globals, name, value)
    end
    setmetatable(_G, { __index = meta and meta.__index, __newindex = define })
end

if not package.loaded["slurm-hetero"] then -- it may be loaded for each job
    package.loaded["slurm-hetero"] = true
    guard_updates()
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
