"""A host for the whole installer: this machine's files behind overlays, with a network of its own and a real Redis.

Scripts stand in for systemctl and Slurm's commands, and the project's own environment for the installed package.
scripts/test-machine has the real ones.
"""

import contextlib
import subprocess
import sys

import psutil
from waiting import eventually

from slurm_hetero.demo.machine import shipped

HEAD = "10.0.0.1"
REDIS_CONF = "bind 127.0.0.1\ndir /run/redis\nlogfile log\npidfile /run/redis/pid\ndaemonize yes\nsave ''\n"
SYSTEMCTL = """#!/bin/bash
unit=${*: -1}; unit=/run/units/${unit%.service}
start() {
    touch $unit.active
    [[ $unit == */redis ]] || return 0
    [ ! -e /run/redis/pid ] || kill $(cat /run/redis/pid)
    timeout 20 sh -c 'while [ -e /run/redis/pid ]; do sleep .02; done'
    : >/run/redis/log
    redis-server /etc/redis/redis.conf && timeout 20 sh -c 'until grep -q "Ready to" /run/redis/log; do sleep .02; done'
}
case $1 in
is-enabled | is-active | is-failed) [ -e $unit.${1#is-} ] ;;
enable) touch $unit.enabled; [ -e $unit.active ] || start ;;
disable) rm -f $unit.* ;;
start | restart) start ;;
esac
"""
SCONTROL = """#!/bin/bash
[ "$*" = "show config" ] || exit 0
[ ! -e /run/no-slurmctld ] || exit 1
echo "JobSubmitPlugins = $(sed -n 's/^JobSubmitPlugins=//p' /etc/slurm/slurm.conf | grep . || echo '(null)')"
printf '%s\\n' "PlugStackConfig = (null)" "PluginDir = /run/plugins" "SlurmUser = slurm(64030)"
"""


class Host:
    def __init__(self, folder, pid):
        self.folder, self._pid = folder, pid

    def enter(self, *command):
        return [
            "nsenter",
            f"--target={self._pid}",
            "--mount",
            "--net",
            "--uts",
            "--pid",
            f"--wdns={self.folder}",
            *command,
        ]

    def run(self, script, fails=False):
        environment = {"PATH": f"{self.folder}/bin:/usr/sbin:/usr/bin", "HOME": "/root"}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
        done = subprocess.run(self.enter("bash", "-ec", script), env=environment, **options)
        assert bool(done.returncode) == fails, done.stdout
        return done.stdout

    def redis_listens_at(self):
        return {line.split()[3] for line in self.run("ss -Hltn").splitlines()}

    def add_kit(self, name, deploy):
        self.run(f"""mkdir -p {name}/{{wheels,plugin/slurm-hetero}}; cp -r {deploy} {name}/deploy; cd {name}
            ln -s deploy/install/main install; echo {sys.executable} > python; touch wheels/slurm_hetero-0.whl
            ls wheels > node-wheels
            echo '-- module' | tee plugin/slurm-hetero/hetero.{{lua,so}}""")


@contextlib.contextmanager
def started(folder):
    (folder / "bin").mkdir()
    for name, text in {"systemctl": SYSTEMCTL, "scontrol": SCONTROL, "squeue": "#!/bin/sh"}.items():
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)
    (folder / "redis.conf").write_text(REDIS_CONF)
    set_up = f"""
        for top in etc opt root usr var; do
            mkdir -p layers/$top/{{upper,work}}
            mount -t overlay -o lowerdir=/$top,upperdir=layers/$top/upper,workdir=layers/$top/work overlay /$top
        done
        mount -t tmpfs run /run; mkdir /run/{{units,redis,plugins}}; touch /run/plugins/job_submit_lua.so
        hostname n1; ip link set lo up; ip address add {HEAD}/32 dev lo
        rm -rf /etc/{{slurm,slurm-hetero,redis}} /opt/slurm-hetero /root/hetero-users /usr/lib/slurm-hetero
        mkdir -p /etc/{{slurm,redis}} /opt/slurm-hetero/bin
        printf '127.0.0.1 localhost\\n127.0.1.1 n1\\n{HEAD} head\\n' > /etc/hosts
        cp redis.conf /etc/redis; echo ClusterName=test > /etc/slurm/slurm.conf
        cd /opt/slurm-hetero
        printf '#!/bin/sh\\nexec {sys.executable} "$@"' > bin/python
        printf '#!/bin/sh\\n[ $1 = switch ] || exec {sys.executable} -m slurm_hetero "$@"' > bin/slurm-hetero
        chmod +x bin/*; sha256sum < /dev/null | sed 's|-$|./slurm_hetero-0.whl|' > wheels.sha256
        touch {folder}/ready; exec sleep infinity"""
    command = ["unshare", "--mount", "--net", "--uts", "--pid", "--kill-child", "bash", "-ec", set_up]
    with subprocess.Popen(command, cwd=folder) as holder:
        try:
            eventually(lambda: (folder / "ready").exists() or holder.poll() is not None)
            assert holder.poll() is None
            (child,) = psutil.Process(holder.pid).children()
            host = Host(folder, child.pid)
            host.add_kit("kit", shipped("deploy"))
            host.run("systemctl enable redis")
            yield host
        finally:
            holder.kill()
