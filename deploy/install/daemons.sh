# The service and the agent, and the starting of every unit.
wanted=() unreached=""

# The file may be left out on a host that has one.
check_url_file() {
    url_file=${argument:-$etc/$1}
    grep -qs '://' "$url_file" || fail "$url_file has no address of Redis. Give this host's file from $users on the controller"
}

# The file's Redis user says which node it is for.
find_node_name() {
    local host
    host=$(uname -n)
    node_name=$(sed -n 's|.*://hetero-node-\([A-Za-z0-9._-]*\):.*|\1|p' "$url_file")
    if [ -z "$node_name" ] || [ "$node_name" = "${host%%.*}" ]; then
        ! grep -q ://hetero-service: "$url_file" || fail "$url_file is the service's. Give this node's own file"
        node_name=""
    elif [ ! -e $etc/agent.toml ] && ! ask scontrol show node "$node_name" | grep -qE "NodeHostName=${host%%.*}([. ]|$)"; then
        fail "$url_file is for the node $node_name, and Slurm does not say that this host, $host, is that node"
    fi
}

# What is in an image is on every node.
check_image() {
    local own
    grep -q ://hetero-node: "$url_file" ||
        fail "$url_file is one host's own. Give $users/node.url, which the controller's command writes with --key"
    own=$(grep -rlsE '://hetero-(node-|service)|^\s*node\s*=' $etc "$records" $backups $users | head -n 1) || true
    [ -z "$own" ] || fail "$own has one host's name or password. Start from an image that has never been a host"
    node_name="" restarts=$scratch/restarts
}

ask_redis() { timeout 60 $prefix/bin/python "$deploy/install/ask_redis.py" "$@"; }

# put_url NAME UNIT. A URL that does not work from here, as behind a firewall, replaces none.
put_url() {
    local why
    [ -n "$argument" ] || return 0
    if [ -z "$dry_run" ] && [ "$kind" != image ] && ! cmp --silent "$url_file" "$records/files$etc/$1" && ! why=$(ask_redis time "$url_file" 2>&1); then
        if [ -e "$etc/$1" ]; then
            unreached="$url_file does not work on this host, so $etc/$1 stays as it was. $why"
            return
        fi
        note "$url_file does not work on this host yet. $why"
    fi
    restarting "$2" put "$url_file" "$etc/$1" -m 600
}

install_service() {
    put_once "$deploy/service.toml" $etc/service.toml
    if [ "$kind" = service ]; then
        put_url service.url slurm-hetero-service
    elif [ -e "$url_file" ]; then
        restarting slurm-hetero-service put "$url_file" $etc/service.url -m 600
    fi
    wanted+=(slurm-hetero-service)
}

install_agent() {
    sed "${node_name:+/^redis_url_file/a node = \"$node_name\"}" "$deploy/agent.toml" >"$scratch/agent.toml"
    put_once "$scratch/agent.toml" $etc/agent.toml
    put_url node.url slurm-hetero-agent
    wanted+=(slurm-hetero-agent)
}

start_daemons() {
    local unit
    [ -n "$dry_run" ] || [ ! -e $restarts ] || systemctl daemon-reload
    # In the order of their names, Redis comes first.
    for unit in $(tr ' ' '\n' 2>/dev/null <$restarts | sort -u); do
        ! systemctl is-active --quiet "$unit" || change "restart $unit" systemctl restart "$unit"
    done
    [ -n "$dry_run" ] || rm -f $restarts
    for unit in "${wanted[@]}"; do
        start "$unit"
    done
}

enable_daemons() {
    local unit
    for unit in "${wanted[@]}"; do
        is_done "$unit" || change "enable $unit" systemctl enable --quiet "$unit"
        mark_done "$unit"
    done
}

start() {
    if ! is_done "$1"; then
        systemctl is-enabled --quiet "$1" 2>/dev/null && systemctl is-active --quiet "$1" ||
            change "enable and start $1" systemctl enable --quiet --now "$1"
        mark_done "$1"
    elif systemctl is-failed --quiet "$1" && systemctl is-enabled --quiet "$1"; then
        change "start $1, which had failed" systemctl start "$1"
    elif ! systemctl is-active --quiet "$1"; then
        note "$1 does not run, and is left so. To start it: systemctl enable --now $1"
    fi
}

check_the_way_to_redis() {
    local why
    if [ "$kind" = controller ] && [ -z "$dry_run" ] && systemctl is-active --quiet "$redis_unit"; then
        why=$(ask_redis time $etc/service.url 2>&1) || unreached="$etc/service.url does not work. $why"
    fi
    [ -z "$unreached" ] || fail "$unreached"
}

remove_daemons() {
    local unit
    # Before systemctl, which removes a unit that is a link.
    keep $units/slurm-hetero-*
    for unit in slurm-hetero-{service.service,agent.service,release.timer,release.service}; do
        [ ! -e $units/$unit ] || change "stop and disable $unit" systemctl disable --quiet --now $unit
    done
    discard $units/slurm-hetero-*
    [ -n "$dry_run" ] || systemctl daemon-reload
    # Releases up to 11bce34 mounted it, which lasts until a reboot.
    ! mountpoint -q /run/slurm-hetero || change "unmount /run/slurm-hetero" umount --lazy /run/slurm-hetero
    discard /run/slurm-hetero $restarts
    [ ! -e $users ] || note "Redis still holds what was learned, and $users its passwords. Remove both when you are sure"
}
