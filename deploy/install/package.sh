# What every host gets: the Python package, the units, and the way to the service.
prefix=/opt/slurm-hetero etc=/etc/slurm-hetero profile=/etc/profile.d/slurm-hetero.sh units=/etc/systemd/system
control=/var/lib/slurm-hetero-control

check_kit() {
    [ -d "$kit/wheels" ] || fail "$kit is no kit. Make one with deploy/make-kit, and run its install"
    python=$(cat "$kit/python")
    "$python" -c 'import ensurepip' 2>/dev/null ||
        fail "the kit needs $python with its venv module. Install them, or make the kit with this host's Python"
    # A node gets only some of the packages. But no host loses what it has, since it may be a login node too.
    if [[ $kind == @(node|image) ]] && ! compgen -G "$prefix/lib/python3*/site-packages/sklearn" >/dev/null; then
        mapfile -t wheel_names <"$kit/node-wheels"
    else
        mapfile -t wheel_names < <(cd "$kit/wheels" && printf '%s\n' *.whl)
    fi
}

is_host() { [[ $1 =~ ^[A-Za-z0-9][A-Za-z0-9._-]*(:[0-9]+)?$ ]]; }
remembered_service() { sed -n 's|^export HETERO_URL=http://||p' "$profile" 2>/dev/null || true; }

find_service() {
    [ -n "$service" ] || service=$(remembered_service)
    [ -n "$service" ] || fail "name the host of the service, such as: --service head"
    is_host "$service" || fail "$service is no HOST or HOST:PORT"
    [[ $service == *:* ]] || service=$service:9787
}

profile_text() { echo "export HETERO_URL=http://$service"; }
environment_text() { slurm_environment && echo "HETERO_URL=http://$service"; }

install_package() {
    restarting "slurm-hetero-service slurm-hetero-agent" install_files
    [ -e /usr/local/bin/slurm-hetero ] ||
        edit /usr/local/bin/slurm-hetero "link /usr/local/bin/slurm-hetero" ln -sf $prefix/bin/slurm-hetero /usr/local/bin/
    write $profile "$(profile_text)"
}

wheels() { (cd "$kit/wheels" && sha256sum "${wheel_names[@]/#/./}"); }
has_the_kits_package() { [ "$(cat $prefix/wheels.sha256 2>/dev/null)" = "$(wheels)" ]; }

install_files() {
    local unit
    has_the_kits_package || change "install the package in $prefix" install_wheels
    for unit in "$deploy"/systemd/*; do
        put "$unit" "$units/${unit##*/}"
    done
    write $etc/environment "$(environment_text)"
}

install_wheels() {
    # pip stays outside, since it would be a sixth of a node's install.
    local pip=("$scratch/pip/bin/python" -m pip --python "$prefix/bin/python" install --quiet --no-index --no-deps --disable-pip-version-check)
    "$python" -m venv "$scratch/pip"
    keep_edits_to_the_package
    # After an upgrade of the system's Python, nothing in there is of use.
    [ -x "$prefix/bin/$python" ] || "$python" -m venv --clear --without-pip $prefix
    "${pip[@]}" "${wheel_names[@]/#/"$kit"/wheels/}"
    # Two builds can have one version number.
    "${pip[@]}" --force-reinstall "$kit"/wheels/slurm_hetero-*.whl
    wheels >$prefix/wheels.sha256
}

keep_edits_to_the_package() {
    local edited
    [ -e $prefix/wheels.sha256 ] || return 0
    mapfile -d '' edited < <(find $prefix/ -type f -newer $prefix/wheels.sha256 -not -name '*.pyc' -not -name wheels.sha256 -print0)
    keep "${edited[@]}"
}

remove_package() {
    keep_edits_to_the_package
    delete $profile /usr/local/bin/slurm-hetero $etc /var/lib/slurm-hetero $control
    discard $prefix /var/cache/slurm-hetero "$records"
}
