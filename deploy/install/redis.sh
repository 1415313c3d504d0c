# The controller's Redis: its users, its certificate, and where it listens.
users=/root/hetero-users redis_conf=/etc/redis/redis.conf
# The first is the installer's. The second is the admin's, and is read later, so it wins.
listen_conf=/etc/redis/slurm-hetero-listen.conf own_conf=/etc/redis/slurm-hetero.conf
everywhere='bind * -::*' tls_port=6380

includes() { grep -qxF "include $1" $redis_conf; }

check_redis() {
    [ -e $redis_conf ] || fail "there is no $redis_conf. Install Redis, or use: install service"
    if ! includes $own_conf; then
        [ "$(timeout 10 redis-cli info keyspace 2>&1 | tr -d '\r\n')" = "# Keyspace" ] ||
            fail "this host's Redis is stopped, has a password or holds data, and the install would lock its users out." \
                "Start an empty one, or use: install service"
    fi
    [ -e $users/service.url ] || [ ! -e $etc/service.url ] ||
        fail "$users is gone, and new passwords would lock the nodes out. Put it back, or use: install service"
    [ -z "$key" ] || [ -f "$key" ] || fail "there is no $key. Give the key's path as the nodes have it, and put the key there"
    # Up to 11bce34, Redis listened on every address, and without TLS.
    old_release=""
    ! includes $own_conf || includes $listen_conf || old_release=1
    former_url=$(sed -e 's|//[^@]*@|//|' -e 's|[?&]sentinel_username=.*||' $users/service.url 2>/dev/null) || true
    choose_url
    [[ $redis == *+sentinel://* ]] || find_addresses
}

host_of() { sed -E 's|^[^/]*//\[([^]]*)\].*|\1|; t; s|^[^/]*//([^:/?]*).*|\1|' <<<"$1"; }
port_of() { sed -E 's|^[^/]*//[^/?]*:([0-9]+)([/?].*)?$|\1|; t; s|.*|6379|' <<<"$1"; }

# Sets `redis` to a URL, and `tls` if TLS is the installer's to set up.
choose_url() {
    tls=""
    if [ -n "$redis" ]; then
        :
    elif [ -z "$former_url" ]; then
        redis=${service%:*}
    elif grep -qs '^\s*tls-port' $redis_conf $own_conf; then
        redis=$former_url
    elif [[ $former_url == rediss://*ssl_ca_data=* ]]; then
        redis=$(host_of "$former_url"):$(port_of "$former_url")
    elif [[ $former_url == redis://* && -n $old_release ]]; then
        redis=$(host_of "$former_url")
    else
        redis=$former_url
    fi
    [[ $redis != *://* ]] || return 0
    is_host "$redis" || fail "$redis is no HOST, HOST:PORT or URL"
    [[ $redis == *:* ]] || redis=$redis:$tls_port
    # The database stays, or what was learned would be out of sight.
    local database=0
    [[ ! $former_url =~ ^rediss?://[^/?]*/([0-9]+) ]] || database=${BASH_REMATCH[1]}
    tls=1 redis=rediss://$redis/$database
    command -v openssl >/dev/null || fail "Redis's certificate takes the command openssl. Install it"
    [[ $(redis-cli --help 2>&1) == *--tls* ]] ||
        fail "this Redis was built without TLS. Install another, or do without: --redis redis://$(host_of "$redis"):6379/0"
    [[ $former_url != redis://* || $(port_of "$former_url") != $(port_of "$redis") || -n $close ]] ||
        fail "the nodes use port $(port_of "$redis") without TLS. Give --redis another port"
}

# Sets `addresses` to those of this host that Redis's name leads to, or to none if the admin has chosen them.
find_addresses() {
    local host
    host=$(host_of "$redis") addresses=""
    ! grep -svxF "$everywhere" $own_conf | grep -q '^\s*bind\s' || return 0
    addresses=$("$python" "$deploy/install/own_addresses.py" "$host") ||
        fail "$addresses. Give the address at which the nodes reach this host, as: --redis ADDRESS"
}

install_redis() {
    local file
    redis_unit=redis
    [ "$(systemctl show --value --property LoadState redis-server)" != loaded ] || redis_unit=redis-server
    wanted+=("$redis_unit")
    # Redis's files outlast `install remove`, and the records do not.
    [ -e "$records/files/etc/redis/users.acl" ] || [ ! -e $users/users.acl ] || record $users/users.acl /etc/redis/users.acl
    for file in $listen_conf /etc/redis/slurm-hetero.{crt,key}; do
        [ -e "$records/files$file" ] || [ ! -e "$file" ] || record "$file" "$file"
    done
    draft_users
    restarting $redis_unit configure_redis
    url_file=$draft/service.url
}

# The passwords and the certificate are made aside, so that a wrong host list changes nothing.
draft_users() {
    draft=$scratch/users
    if [ -e $users ]; then cp -a $users/. "$draft"; else mkdir -m 700 "$draft"; fi
    if [ -n "$dry_run" ] && ! has_the_kits_package; then
        change "write the passwords in $users, and give them to Redis and the service" :
        return
    fi
    [ -n "$tls" ] && [ "$(host_of "$former_url")" = "$(host_of "$redis")" ] || rm -f "$draft"/tls.{crt,key}
    $prefix/bin/slurm-hetero config redis-users "$argument" "$draft" --url "$redis" ${tls:+--make-certificate} ${key:+--key "$key"} >/dev/null
}

configure_redis() {
    local kind
    put_once "$deploy/redis/slurm-hetero.conf" $own_conf -m 640 -g redis
    [[ $redis == *+sentinel://* ]] || configure_listening
    includes $own_conf || edit $redis_conf "add to $redis_conf: include $own_conf" append $redis_conf "include $own_conf"
    [ -e "$draft/users.acl" ] || return 0
    merge=merge_users put "$draft/users.acl" /etc/redis/users.acl -m 640 -g redis
    for kind in crt key; do
        [ ! -e "$draft/tls.$kind" ] || put "$draft/tls.$kind" /etc/redis/slurm-hetero.$kind -m 640 -g redis
    done
    [ ! -e $users/service.url ] || cmp --silent {$users,"$draft"}/service.url ||
        note "Redis has a new URL. On each node, run the installer with its new file from $users"
    [[ $redis != redis://* ]] || note "with $redis, passwords and measurements travel in the clear. For TLS, give: --redis HOST"
    diff -rq "$draft" $users >/dev/null 2>&1 || edit $users "write the passwords in $users" adopt_draft
}

adopt_draft() {
    [ -e "$draft/tls.crt" ] || rm -f $users/tls.{crt,key}
    cp -a "$draft/." $users
}

# Like merge_lines, but user by user, since an admin's line may stand right where a new node's goes.
merge_users() {
    awk '
        FILENAME == ARGV[1] { last[$2] = $0; next }
        FILENAME == ARGV[2] { new[$2] = $0; order[++count] = $2; next }
        { seen[$2] }
        $2 in last && $0 == last[$2] { if ($2 in new) print new[$2]; next }
        $2 in new && $0 != new[$2] && !($2 in last && last[$2] == new[$2]) { clash = 1 }
        { print }
        END {
            for (n = 1; n <= count; n++) if (!(order[n] in seen) && !(order[n] in last)) print new[order[n]]
            exit clash
        }' "$2" "$3" "$1"
}

configure_listening() {
    local lines=("# The installer writes this file. Your own settings go in $own_conf, which is read later.")
    find_old_way
    if [ -n "$old_way" ]; then
        lines+=("$everywhere")
    elif [ -n "$addresses" ]; then
        lines+=("bind $addresses")
    fi
    [ -z "$tls" ] || lines+=("port $plain_port" "tls-port $(port_of "$redis")" "tls-auth-clients no"
        "tls-cert-file /etc/redis/slurm-hetero.crt" "tls-key-file /etc/redis/slurm-hetero.key")
    write $listen_conf "$(printf '%s\n' "${lines[@]}")" -m 640 -g redis
    put "$deploy/redis/wait-for-network.conf" "$units/$redis_unit.service.d/slurm-hetero.conf"
    if [ -n "$old_release" ] && grep -qxF "$everywhere" $own_conf; then
        edit $own_conf "take out of $own_conf: $everywhere" sed -i --follow-symlinks '/^bind \* -::\*$/d' $own_conf
    fi
    includes $listen_conf || edit $redis_conf "add to $redis_conf: include $listen_conf" include_listen_conf
}

include_listen_conf() {
    if includes $own_conf; then
        sed -i --follow-symlinks "\|^include $own_conf$|i include $listen_conf" $redis_conf
    else
        append $redis_conf "include $listen_conf"
    fi
}

# No node is cut off by an upgrade: Redis goes on listening as it did, until each has been seen to come the new way.
# Sets `old_way` for as long, and `plain_port` to the port without TLS, or 0.
find_old_way() {
    local last=$records/files$listen_conf late
    old_way=$old_release
    ! grep -qsxF "$everywhere" "$last" || old_way=1
    plain_port=$(sed -n 's/^port //p' "$last" 2>/dev/null) || true
    [[ -z $tls || $former_url != redis://* ]] || old_way=1 plain_port=$(port_of "$former_url")
    if [ -n "$old_way" ] && [ -z "$close" ]; then
        # shellcheck disable=SC2086
        if late=$(ask_redis late $users/service.url $users/nodes "$(port_of "$redis")" $addresses 2>/dev/null) && [ -z "$late" ]; then
            old_way=""
        else
            note "Redis stays open as before, until all reach it at $(host_of "$redis"):$(port_of "$redis")." \
                "${late:+Not yet seen there: ${late:0:200}. }Run this again when they do, or with --close to do without them"
        fi
    fi
    [ -z "$close" ] || old_way=""
    [ -n "$old_way" ] && [ -n "$plain_port" ] || plain_port=0
}
