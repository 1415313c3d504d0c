# The parts inside Slurm: the plugin, the Lua module and the undo timer.
library=/usr/lib/slurm-hetero

ask() { timeout 120 "$@"; }
setting() { sed -n "s/^$1 *= *//p" <<<"$slurm_settings"; }

# Slurm is where this shell finds it, or else where an earlier run did. `slurm_conf` is empty on a configless host.
find_slurm() {
    local name value path
    while IFS='=' read -r name value; do
        case $name in
        PATH) PATH=$PATH:$value ;;
        SLURM_CONF | SLURM_CONF_SERVER) [ -n "$own_way_to_slurm" ] || export "$name=$value" ;;
        esac
    done < <(cat $etc/environment 2>/dev/null)
    command -v scontrol >/dev/null || fail "scontrol is not on PATH. Add the folder of Slurm's commands to it"
    if [ "$kind" = image ]; then # where no daemon answers
        slurm_settings=$(sed -nE 's/^\s*PlugStackConfig\s*=\s*([^# ]+).*/PlugStackConfig=\1/Ip' "${SLURM_CONF:-/etc/slurm/slurm.conf}" 2>/dev/null) || true
    else
        slurm_settings=$(ask scontrol show config) ||
            fail "scontrol got no answer. Start slurmctld, or set SLURM_CONF or SLURM_CONF_SERVER"
    fi
    slurm_conf=""
    for path in "${SLURM_CONF:-}" "$(setting SLURM_CONF)" /etc/slurm/slurm.conf; do
        if [ -f "$path" ] && [[ $(readlink -f "$path") != */conf-cache/* ]]; then
            slurm_conf=$path
            break
        fi
    done
    plugstack=$(setting PlugStackConfig)
    [ "${plugstack:-(null)}" != "(null)" ] || plugstack=plugstack.conf
    [[ $plugstack == /* ]] || plugstack=${slurm_conf:+$(dirname "$slurm_conf")/$plugstack}
    job_submit=${slurm_conf:+$(dirname "$slurm_conf")/job_submit.lua}
}
own_way_to_slurm=${SLURM_CONF:-}${SLURM_CONF_SERVER:-}

# For the units, which see nothing of this shell.
slurm_environment() {
    local name
    echo "PATH=$(dirname "$(command -v scontrol)"):/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
    for name in SLURM_CONF SLURM_CONF_SERVER; do
        [ -z "${!name:-}" ] || echo "$name=${!name}"
    done
}

build_plugin() {
    local sbatch
    sbatch=$(command -v sbatch) || sbatch=/usr/bin/sbatch
    export SLURM_INCLUDE=${SLURM_INCLUDE:-$(dirname "$(dirname "$(readlink -f "$sbatch")")")/include}
    [ -e "$SLURM_INCLUDE/slurm/spank.h" ] ||
        fail "Slurm's headers are not in $SLURM_INCLUDE. Install them, or set SLURM_INCLUDE to the folder that has slurm/spank.h"
    change "build the plugin into $kit/plugin" build_plugin_now
}

build_plugin_now() {
    local make=(make --silent -C "$kit/spank" OUT="$kit/plugin.new" SLURM_INCLUDE="$SLURM_INCLUDE")
    rm -rf "$kit/plugin.new"
    mkdir "$kit/plugin.new"
    if command -v dpkg-deb >/dev/null; then
        "$deploy/debian/build" "$kit/plugin.new" >/dev/null
        dpkg-deb --fsys-tarfile "$kit"/plugin.new/*.deb | tar -x -C "$kit/plugin.new" --strip-components 3 ".$library"
    else
        "${make[@]}" install DESTDIR="$kit/plugin.new/root"
        [ ! -e /usr/include/CL/cl_layer.h ] || "${make[@]}" install-layer DESTDIR="$kit/plugin.new/root"
        mv "$kit/plugin.new/root$library" "$kit/plugin.new/"
        rm -r "$kit"/plugin.new/{root,*.so}
    fi
    rm -rf "$kit/plugin"
    mv "$kit/plugin.new" "$kit/plugin"
}

install_plugin() {
    local file before=$changes packages=("$kit"/plugin/*.deb)
    if [ ! -d "$kit/plugin" ]; then
        [ ! -e $library/hetero.lua ] || note "this kit has no plugin, so the installed one stays. See: install build-plugin"
    elif has_the_kits_plugin; then
        :
    elif [ -e "${packages[0]}" ] && command -v dpkg >/dev/null; then
        edit $library "install the package slurm-hetero-plugin" quietly dpkg --install "${packages[0]}"
    else
        edit $library "write the plugin in $library" install -D -m 644 -t $library "$kit"/plugin/slurm-hetero/*
    fi
    for file in "$kit"/plugin/slurm-hetero/*; do
        [ ! -e "$file" ] || record "$file" "$library/${file##*/}"
    done
    [ "$changes" = "$before" ] || reload_lua
    [ ! -d "$kit/plugin" ] && [ ! -e $library/hetero.lua ] || name_the_plugin
}

# Also if it has been edited since.
has_the_kits_plugin() {
    local file place
    for file in "$kit"/plugin/slurm-hetero/*; do
        place=$library/${file##*/}
        [ -e "$place" ] && { cmp --silent "$file" "$place" || cmp --silent "$file" "$records/files$place"; } || return 1
    done
}

quietly() { "$@" >/dev/null; }

reload_lua() {
    ! grep -qs 'hetero\.lua' "$job_submit" || change "touch $job_submit, so that slurmctld reads it again" touch "$job_submit"
}

# plugstack.conf, or the file of plugstack.conf.d, that has the plugin's line.
file_of_the_line() {
    [ -z "$plugstack" ] || grep -ls '^[^#]*hetero\.so' "$plugstack" "$plugstack".d/*.conf | head -n 1 || true
}

names_service() { grep -qE "^[^#]*hetero\.so.* service=$2( |$)" "$1"; }

name_the_plugin() {
    local file before=$changes line="optional $library/hetero.so service=$service"
    file=$(file_of_the_line)
    if [ -z "$plugstack" ]; then
        return # a configless host gets the controller's file
    elif [ -n "$file" ] && names_service "$file" "$service"; then
        :
    elif is_done plugstack && { [ -z "$file" ] || ! names_service "$file" "$(cat "$records/done/plugstack")"; }; then
        note "${file:-$plugstack} stays as you edited it, without: $line"
        return
    elif [ -z "$file" ]; then
        edit "$plugstack" "add to $plugstack: $line" append "$plugstack" "$line"
    else
        edit "$file" "in $file, set service=$service" sed -i --follow-symlinks \
            "/^[^#]*hetero\.so/{s/ service=[^ ]*//;s/hetero\.so/& service=$service/}" "$file"
    fi
    mark_done plugstack "$service"
    [ "$changes" = "$before" ] || send_to_configless_hosts
}

send_to_configless_hosts() {
    [[ $(setting SlurmctldParameters) != *enable_configless* ]] ||
        change "scontrol reconfigure, which sends the file to configless hosts" ask scontrol reconfigure
}

runs_lua() { [[ ,$(setting JobSubmitPlugins), == *[,/]lua,* ]]; }

check_placement() {
    local folder found=""
    [ -d "$kit/plugin" ] || [ -e $library/hetero.lua ] || fail "--placement needs the plugin. First run: install build-plugin"
    [ -n "$slurm_conf" ] || fail "this host has no slurm.conf. Give --placement only where slurmctld runs"
    ! is_done lua || return 0
    grep -qs 'hetero\.lua' "$job_submit" || rules=$(rules_with_our_line) ||
        fail "$job_submit has a return outside any function. Above it, put the line in $deploy/slurm/job_submit.lua"
    ! runs_lua || return 0
    for folder in $(setting PluginDir | tr : ' '); do
        [ ! -e "$folder/job_submit_lua.so" ] || found=1
    done
    [ -n "$found" ] || fail "this Slurm has no job_submit_lua.so. Build it with Lua"
    ! grep -sv -e 'hetero\.lua' -e '^\s*--' -e '^\s*$' "$job_submit" | grep -q . ||
        fail "$job_submit has rules that slurmctld does not run now. Move it away, or add lua to JobSubmitPlugins yourself"
    [ "$(setting JobSubmitPlugins)" = "(null)" ] || grep -qi '^\s*JobSubmitPlugins=' "$slurm_conf" ||
        fail "JobSubmitPlugins is set in a file that $slurm_conf includes. Add lua to it there, with $deploy/slurm/job_submit.lua as $job_submit"
}

# Lua allows nothing after a return, with which Slurm's own example ends. So the line goes above a last one.
rules_with_our_line() {
    cat "$job_submit" 2>/dev/null | OURS=$(cat "$deploy/slurm/job_submit.lua") awk '
        { lines[NR] = $0 }
        !/^[ \t\r]*(--.*)?$/ { last = NR }
        /^return/ { unindented = NR }
        /^(end|function)/ { unindented = 0 }
        END {
            above = lines[last] ~ /^[ \t]*return[ \t]*[A-Za-z0-9_.]*;?[ \t\r]*(--.*)?$/ ? last : 0
            if (unindented && !above) exit 1
            for (n = 1; n <= NR; n++) { if (n == above) print ENVIRON["OURS"]; print lines[n] }
            if (!above) print ENVIRON["OURS"]
        }' || [ "${PIPESTATUS[1]}" = 0 ]
}

switch_placement_on() {
    local user
    user=$(setting SlurmUser)
    [ "${user%(*}" = slurm ] ||
        restarting slurm-hetero-release.timer write $units/slurm-hetero-release.service.d/user.conf "[Service]"$'\n'"User=${user%(*}"
    # The timer bounds a steered job's wait, so it comes before any steering.
    [ -n "$dry_run" ] || systemctl daemon-reload
    start slurm-hetero-release.timer
    if ! is_done lua; then
        load_the_module
        mark_done lua
    elif ! runs_lua || ! grep -v '^\s*--' "$job_submit" 2>/dev/null | grep 'hetero\.lua' >/dev/null; then
        note "slurmctld no longer loads the Lua module, and is left so. No job is marked. See: slurm-hetero doctor"
    fi
    [ "$kind" = login ] || leave_shadow_mode
}

load_the_module() {
    if [ -n "${rules:-}" ]; then
        printf '%s\n' "$rules" >"$scratch/rules"
        edit "$job_submit" "write $job_submit" overwrite "$scratch/rules" "$job_submit"
    fi
    if ! runs_lua; then
        edit "$slurm_conf" "in $slurm_conf, add lua to JobSubmitPlugins" add_lua
        change "scontrol reconfigure" ask scontrol reconfigure
        [[ $(setting SlurmctldParameters) == *enable_configless* ]] || note "copy $slurm_conf to the other hosts, as usual"
    fi
}

# Only the shipped line is changed, and to one with another comment. So a mode that an admin set is told from it,
# even in a standby's copy of the file.
leave_shadow_mode() {
    local config=$etc/service.toml shipped
    shipped=$(grep '^mode = ' "$deploy/service.toml")
    # A dry run has not written the shipped file.
    if ! is_done mode && { [ ! -e $config ] || grep -qxF "$shipped" $config; }; then
        restarting slurm-hetero-service edit $config "in $config, set mode = \"on\"" \
            sed -i --follow-symlinks "s/^$shipped$/mode = \"on\" # \"shadow\" changes no job/" $config
    elif ! grep -qsE "^\s*(policy\.)?mode\s*=\s*[\"']on[\"']" $config; then
        note "$config does not say mode = \"on\", and is left so. To steer jobs, write that under [policy], and restart the service"
    fi
    mark_done mode
}

add_lua() {
    if grep -qi '^\s*JobSubmitPlugins=[^ #]' "$slurm_conf"; then
        grep -qiE '^\s*JobSubmitPlugins=([^ #]*[,/])?lua\b' "$slurm_conf" ||
            sed -i --follow-symlinks -E 's/^\s*JobSubmitPlugins=[^ #]*/&,lua/I' "$slurm_conf"
    else
        append "$slurm_conf" JobSubmitPlugins=lua
    fi
}

# A steered job that is requeued keeps its excluded nodes, and only the timer would remove them.
stop_steering() {
    local marks steered
    systemctl is-enabled --quiet slurm-hetero-release.timer 2>/dev/null || return 0
    change "switch placement off, and release the waiting jobs" $prefix/bin/slurm-hetero switch off ||
        change "release the waiting jobs without Redis" $prefix/bin/slurm-hetero release --all
    marks=$(ask squeue --all --noheader --states=running,suspended,configuring --Format=JobID:20,admin_comment:0)
    steered=$(awk '/hetero1:(.*;)?to=/ { print $1 }' <<<"$marks" | xargs)
    [ -z "$steered" ] || fail "placement is off, but steered jobs still run, and need the undo timer if they are requeued." \
        "Run this again when they have ended: ${steered:0:200}"
}

# hetero.so stays, or sbatch would refuse each script that says --hetero-auto. So does the line of Lua, which does
# nothing without the module: slurmctld would not start with a job_submit.lua that defines nothing.
remove_plugin() {
    local file
    [ -e $library/hetero.lua ] || return 0
    if [ "$(dpkg-query -W -f '${db:Status-Status}' slurm-hetero-plugin 2>/dev/null)" = installed ]; then
        edit $library "remove the package slurm-hetero-plugin" quietly dpkg --remove slurm-hetero-plugin
    else
        delete $library/hetero.lua $library/hetero-opencl.so
    fi
    reload_lua
    file=$(file_of_the_line)
    if [ -n "$file" ] && grep -q 'hetero\.so.* service=' "$file"; then
        edit "$file" "in $file, take service= out" sed -i --follow-symlinks '/hetero\.so/s/ service=[^ ]*//' "$file"
        send_to_configless_hosts
    fi
}
