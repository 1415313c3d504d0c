# What the installer last wrote and did on this host. Whatever differs from that is an admin's edit, and stays.
records=/var/lib/slurm-hetero-installer

open_records() {
    if [ -n "$dry_run" ]; then
        [ ! -d $records ] || cp -a $records "$scratch/records"
        records=$scratch/records
    fi
    [ ! -d "$records" ] || return 0
    rm -rf "$records.new"
    install -d -m 700 "$records.new"
    records=$records.new infer_records
    mv "$records.new" "$records"
}

# Releases up to 11bce34 kept no records. But their package has the units as they were shipped.
infer_records() {
    local file former
    for file in "$prefix"/lib/python3*/site-packages/slurm_hetero/deploy/systemd/*; do
        [ -e "$file" ] || return 0
        record "$file" "$units/${file##*/}"
    done
    former=$(remembered_service)
    record <(service=$former profile_text) $profile
    record <(service=$former environment_text) $etc/environment
    [ ! -e $etc/node.url ] || { record $etc/node.url $etc/node.url && mark_done slurm-hetero-agent; }
    [ ! -e $etc/service.url ] || { record $etc/service.url $etc/service.url && mark_done slurm-hetero-service; }
    [ ! -e $users/service.url ] || record $users/service.url $etc/service.url
    if systemctl is-enabled --quiet slurm-hetero-release.timer 2>/dev/null || [ -e $control/released ]; then
        for file in slurm-hetero-release.timer lua mode; do mark_done $file; done
    fi
    if is_done lua || grep -qs 'hetero\.so' "$plugstack" "$plugstack".d/*.conf; then
        mark_done plugstack "$former"
    fi
}

# record FILE PLACE
record() {
    mkdir -p "$(dirname "$records/files$2")"
    cat "$1" >"$records/files$2"
}

# A step that is done is never taken again, since only an admin can have undone it.
is_done() { [ -e "$records/done/$1" ]; }

# mark_done STEP [TEXT]
mark_done() {
    mkdir -p "$records/done"
    echo "${2:-}" >"$records/done/$1"
}

# put FILE PLACE [OPTIONS OF install]. Into a file that has been edited, what is new is merged.
put() {
    local last=$records/files$2 wanted=$1
    [ -e "$last" ] || last=/dev/null
    if [ -e "$2" ] && ! cmp --silent "$1" "$2" && ! cmp --silent "$last" "$2"; then
        wanted=$scratch/merged
        "${merge:-merge_lines}" "$2" "$last" "$1" >"$wanted" || edit "$2.new" "write $2.new" overwrite "$1" "$2.new" "${@:3}"
    fi
    cmp --silent "$wanted" "$2" || edit "$2" "write $2" overwrite "$wanted" "$2" "${@:3}"
    record "$1" "$2"
    [ ! -e "$2.new" ] || note "your edits to $2 stay, and clash with the installer's $2.new. Merge the two, and delete that"
}

# merge_lines EDITED LAST NEW: prints what to write, and fails if that lacks some of what is new.
merge_lines() {
    local clash=0
    diff3 --merge --show-overlap "$1" "$2" "$3" >"$scratch/lines" || clash=1
    if [ $clash = 0 ]; then cat "$scratch/lines"; else cat "$1"; fi
    return $clash
}

# Like put, for a file that is the admin's from then on.
put_once() {
    [ -e "$2" ] || change "write $2" overwrite "$@"
}

# write PLACE TEXT [OPTIONS OF install]
write() {
    printf '%s\n' "$2" >"$scratch/text"
    put "$scratch/text" "$1" "${@:3}"
}
