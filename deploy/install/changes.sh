# Every change to the host goes through `change`, so that it is printed, and is skipped in a dry run.
changes=0 backups=/var/backups/slurm-hetero
copies=$backups/$(date +%Y-%m-%d_%H.%M.%S)_$$

fail() {
    echo "install: $*" >&2
    exit 1
}

note() { echo "note: $*"; }

# change WHAT COMMAND...
change() {
    changes=$((changes + 1))
    echo "${dry_run:+would }change: $1"
    [ -n "$dry_run" ] || "${@:2}"
}

# keep PATH...: copies each as it was before this run.
keep() {
    local path
    [ -z "$dry_run" ] || return 0
    for path; do
        [ -e "$path" ] || [ -L "$path" ] || continue
        install -d -m 700 $backups
        mkdir -p "$(dirname "$copies/$path")"
        if [ ! -f "$path" ]; then
            cp -aT "$path" "$copies/$path"
        elif [ ! -e "$copies/$path" ]; then
            cp -pL "$path" "$copies/$path"
        fi
    done
}

# edit PATH WHAT COMMAND...: a change to what may hold an admin's work.
edit() {
    keep "$1"
    change "${@:2}"
}

# append FILE LINE, also where the file's last line has no end.
append() {
    [ -z "$(tail -c 1 "$1" 2>/dev/null)" ] || echo >>"$1"
    printf '%s\n' "$2" >>"$1"
}

# overwrite FILE PLACE [OPTIONS OF install]. An existing file keeps its owner and mode.
overwrite() {
    if [ -e "$2" ]; then cat "$1" >"$2"; else install -D -m 644 "${@:3}" "$1" "$2"; fi
}

delete() {
    keep "$@"
    discard "$@"
}

# Like delete, with no copy.
discard() {
    local path
    for path; do
        [ ! -e "$path" ] && [ ! -L "$path" ] || change "remove $path" rm -rf --one-file-system "$path"
    done
}

# restarting UNITS COMMAND...: if the command changes anything, start_daemons restarts those units.
# That is noted in a file, so that a run that is cut short is made good by the next.
restarts=/run/slurm-hetero-restarts
restarting() {
    local before=$changes
    "${@:2}"
    [ "$changes" = "$before" ] || [ -n "$dry_run" ] || echo "$1" >>"$restarts"
}

finish() {
    [ "$changes" != 0 ] || echo "Nothing to change."
}

# On every way out.
clean_up() {
    rm -rf "$scratch"
    [ ! -d "$copies" ] || note "what was changed or removed is copied in $copies"
}
