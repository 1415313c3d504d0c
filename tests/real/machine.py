"""A Debian machine under QEMU, on a scratch copy of the disk that scripts/test-machine builds."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import time
from pathlib import Path

from slurm_hetero.demo.ports import free_ports

BUILT = Path(os.environ.get("MACHINE", ""))
LONGEST_SECONDS = 3600


class Machine:
    def __init__(self, folder):
        self.folder, self.port = folder, free_ports(1)[0]
        self.ssh_options = [
            *("-F", "/dev/null", "-i", str(BUILT / "key"), "-o", f"Port={self.port}", "-o", "LogLevel=ERROR"),
            *("-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"),
            *("-o", "ControlMaster=auto", "-o", "ControlPersist=600", "-o", f"ControlPath={folder}/ssh"),
        ]

    def __enter__(self):
        # The guest's clock counts its instructions. So a busy host changes none of its timeouts and readings.
        # NumPy's wheels need SSE 4.2, which QEMU's default processor lacks.
        command = f"""qemu-system-x86_64 -accel tcg -cpu Nehalem -icount shift=0 -rtc clock=vm -m 2048
            -nodefaults -display none -serial file:{self.folder}/console -device virtio-rng-pci
            -nic user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-10.0.2.15:22
            -drive file={BUILT}/disk,format=raw,if=virtio,snapshot=on -kernel {BUILT}/vmlinuz -initrd {BUILT}/initrd.img
            -append 'root=/dev/vda rw console=ttyS0 mitigations=off'"""
        self.qemu = subprocess.Popen(shlex.split(command), stdin=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + LONGEST_SECONDS
            while self._ssh("true", "-o", "ConnectTimeout=30").returncode:
                assert self.qemu.poll() is None and time.monotonic() < deadline, f"see {self.folder}/console"
                time.sleep(2)
            self.until("sinfo --noheader --format %T | grep -x idle")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.wait()

    def _ssh(self, script, *options, stdin=subprocess.DEVNULL):
        command = ["ssh", *self.ssh_options, *options, "root@127.0.0.1", f"bash -lec {shlex.quote(script)} 2>&1"]
        return subprocess.run(command, stdin=stdin, stdout=subprocess.PIPE, text=True, timeout=LONGEST_SECONDS)

    def run(self, script, fails=False, **options):
        """In a login shell of root's."""
        done = self._ssh(script, **options)
        print(f"# {script.strip()}\n{done.stdout}", end="", flush=True)
        assert bool(done.returncode) == fails, done.stdout
        return done.stdout.strip()

    def until(self, script, seconds=120):
        give_up = f'[ $SECONDS -lt {seconds} ] || {{ echo "$said"; exit 1; }}'
        return self.run(f'until said=$(exec 2>&1; {script}); do {give_up}; sleep 3; done; echo "$said"')

    def copy_in(self, folder):
        with subprocess.Popen(["tar", "-C", folder.parent, "-c", folder.name], stdout=subprocess.PIPE) as tar:
            self.run("tar -x -m", stdin=tar.stdout)

    def submit(self, script, options=""):
        command = f"cd; sbatch --parsable {options} --wrap {shlex.quote(script)}"
        return self.run(f"su ada --login --command {shlex.quote(command)}")

    def job(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self._ssh(f"scontrol --oneliner show job {job}").stdout))

    def wait_for(self, job, state):
        self.until(f"scontrol show job {job} | grep JobState={state}")

    def stored(self, key):
        """From Redis, with the service's password."""
        ask = f"""url=$(cat /etc/slurm-hetero/service.url)
            redis-cli --no-auth-warning --cacert /root/hetero-users/tls.crt -u "${{url%%[?]*}}" get hetero:1:{key}"""
        return json.loads(self.until(f"{ask} | grep '^{{'"))

    def redis_listens_at(self):
        return set(self.run("ss -Hltnp | awk '/redis-server/ { print $4 }'").split())

    @contextlib.contextmanager
    def running(self, script, options=""):
        job = self.submit(script, options)
        self.wait_for(job, "RUNNING")
        yield job
        self.run(f"scancel {job}")
        self.wait_for(job, "CANCELLED")
