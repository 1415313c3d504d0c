"""docs/admins.md on a machine with systemd and cgroup v2. Each check starts on a fresh one."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from real.machine import BUILT, LONGEST_SECONDS, Machine
from real.manual import PROJECT, blocks

MIB = 1 << 20
ONLY_TLS = {"10.0.2.15:6380"}
SHADOW = """sed -i 's/^mode = "on"/mode = "shadow"/' /etc/slurm-hetero/service.toml"""
SPIN = "/usr/local/bin/spin"
SPIN_SOURCE = 'int main(void) { for (;;) __asm__(".fill 400, 1, 0x90"); }'  # no-ops, which are quick to emulate
OWN_RULES = """function slurm_job_submit(job) job.comment = "site" return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
return slurm.SUCCESS"""
MOVE_SLURM = """systemctl stop slurmd slurmctld
mkdir -p /opt/slurm/{bin,include}
mv /etc/slurm /opt/slurm/etc
mv /usr/include/slurm /opt/slurm/include/
mv $(dpkg --listfiles slurm-client | grep ^/usr/bin/) /opt/slurm/bin/
echo SlurmctldParameters=enable_configless >> /opt/slurm/etc/slurm.conf
echo SLURM_CONF=/opt/slurm/etc/slurm.conf > /etc/default/slurmctld
echo 'SLURMD_OPTIONS=--conf-server n001' > /etc/default/slurmd
for unit in slurmd slurmctld; do
    mkdir /etc/systemd/system/$unit.service.d
    printf '[Unit]\\nConditionPathExists=\\n' > /etc/systemd/system/$unit.service.d/moved.conf
done
echo 'PATH=$PATH:/opt/slurm/bin' > /etc/profile.d/slurm.sh
systemctl daemon-reload; systemctl start slurmctld; sleep 3; systemctl start slurmd"""


def page(heading):
    return blocks("admins.md", heading)


@pytest.fixture(scope="session")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "deploy").symlink_to(PROJECT / "deploy")
    environment = os.environ | {"PYTHON": "/usr/bin/python3"}
    subprocess.run(["bash", "-ec", *page("Make the kit")], cwd=folder, env=environment, check=True, timeout=900)
    return folder / "kit"


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        machine.run("ln -s hetero-users/nodes/n001.url")  # in place of copying it from the controller
        yield machine
        print(machine.run("journalctl --no-pager --lines 60 --unit 'slurm*'"))


def doctor(machine):
    machine.until("slurm-hetero doctor", 240)
    return machine.run("slurm-hetero doctor")


def check_a_marked_job(machine):
    job = machine.submit("echo $HETERO_DEVICE; cat /proc/self/cgroup", "--hetero-auto")
    machine.wait_for(job, "COMPLETED")
    device, cgroup = machine.run(f"cat ~ada/slurm-{job}.out").split()
    assert device == "cpu" and cgroup.startswith("0::/system.slice/") and "slurmstepd.scope" in cgroup
    decision = json.loads(machine.run(f"su ada --login --command 'slurm-hetero explain --json {job}'"))["decision"]
    assert decision["outcome"] in ("steered", "left"), decision
    return machine.job(job)


def readings(machine, script, first=":"):
    """From the agent under its unit, once the load has lasted two of its samples."""
    with machine.running(script) as job:
        machine.run(f"cd /sys/fs/cgroup/system.slice/*slurmstepd.scope/job_{job}; {first}; sleep 13")
        sample = machine.stored("node:n001:sample")
    assert {sample["sources"][name] for name in ("host", "processes", "cgroup", "pressure", "output")} == {"ok"}
    return sample["jobs"][job]["readings"]


def check_readings(machine):
    def near(value, by=0.1):
        return pytest.approx(value, abs=by)

    machine.run(f"""echo {shlex.quote(SPIN_SOURCE)} | cc -x c -o {SPIN} -
        sed -i 's/^# read_all_output/read_all_output/' /etc/slurm-hetero/agent.toml
        systemctl restart slurm-hetero-agent""")
    one = readings(machine, f"setsid --fork {SPIN}; sleep 1000")
    assert (one["cpu_cores"], one["waiting_cores"], one["psi_cpu_some"]) == (near(1), near(0), near(0))
    assert (one["allowed_cores"], one["active_threads"]) == (1, 1)
    two = readings(machine, f"{SPIN} & {SPIN}")
    assert (two["cpu_cores"], two["waiting_cores"], two["psi_cpu_some"]) == (near(1), near(1), near(1))
    assert two["active_threads"] == 2
    capped = readings(machine, SPIN, first="echo 30000 100000 > cpu.max")
    assert (capped["cpu_cores"], capped["throttled_cores"]) == (near(0.3), near(0.7))
    program = """import os, time
held, file, start = b"x" * (200 << 20), os.open("written", os.O_WRONLY | os.O_CREAT | os.O_SYNC), time.time()
for step in range(1, 10000):
    os.write(file, held[: 256 << 10])
    print(f"step {step}/10000", flush=True)
    time.sleep(max(0, start + step / 8 - time.time()))"""
    steady = readings(machine, f"python3 -c {shlex.quote(program)}")
    assert steady["memory_bytes"] / MIB == near(205, by=10)
    assert steady["io_write_bytes_per_second"] / MIB == near(2, by=0.3)
    assert steady["progress_printed"] > 20 and 9000 < steady["progress_printed_left"] < 10000


def check_removal(machine):
    machine.run(*page("Removing"))
    left = machine.run(
        "find /etc /opt /run /usr/l* /var/cache /var/lib -xdev -name '*hetero*' "
        "-not -path '*/dpkg/*' -not -path '/opt/first-release/*' -not -path '*/systemd/timers/*' "
        "-not -path '/etc/redis/*' -not -path '*/redis-server.service.d/*'"
    )
    assert set(left.split()) == {"/usr/lib/slurm-hetero", "/usr/lib/slurm-hetero/hetero.so"}
    machine.run("grep -r '^mode = ' /var/backups/slurm-hetero/*/etc/slurm-hetero/service.toml")
    assert machine.run("pgrep --full 'bin/slurm-heter[o]' || true") == ""
    for before in (":", "systemctl restart slurmctld; sleep 5"):
        machine.run(before)
        job = machine.submit("true", "--hetero-auto")
        machine.wait_for(job, "COMPLETED")
        assert "AdminComment" not in machine.job(job)


def test_a_first_install_measures_places_and_is_removed(machine, kit):
    machine.copy_in(kit)
    machine.run(
        f"echo {shlex.quote(OWN_RULES)} > /etc/slurm/job_submit.lua; "
        "echo JobSubmitPlugins=lua >> /etc/slurm/slurm.conf; scontrol reconfigure"
    )
    install, check, report = *page("Run the installer"), *page("The report")[:1]
    everything = "find /etc /opt /root /usr/local -type f -printf '%p %T@\\n' | sort | sha256sum"
    before = machine.run(everything)
    assert "would change" in machine.run("kit/install controller n001 --service head --dry-run")
    machine.run("redis-cli set theirs 1")
    assert "holds data" in machine.run(install, fails=True)
    assert machine.run(everything) == before
    machine.run("redis-cli del theirs")

    machine.run("umask 077\n" + install)
    machine.until(check, 240)
    assert machine.run(install).splitlines() == ["Nothing to change."] * 3
    assert machine.redis_listens_at() == ONLY_TLS
    check_readings(machine)
    machine.until(report)

    for block in page("Switching placement on"):
        machine.run(block)
    assert "they run first" in doctor(machine)
    assert check_a_marked_job(machine)["Comment"] == "site"
    machine.run("systemctl stop slurm-hetero-service")
    machine.wait_for(machine.submit("true", "--hetero-auto"), "COMPLETED")
    check_removal(machine)


def test_the_first_release_is_upgraded_with_jobs_waiting(machine, kit):
    machine.copy_in(kit)
    old = [each for heading in ("2. Install the package", "3. Start Redis and the service", "4. Start the agents",
                                "5. Install the plugin", "6. Switch placement on")
           for each in blocks(BUILT / "old/docs/install.md", heading)[:1]]  # fmt: skip
    machine.run("mv /opt/first-release /opt/slurm-hetero\n" + "".join(old))
    doctor(machine)
    learned = machine.submit("sleep 12", "--hetero-auto")
    machine.wait_for(learned, "COMPLETED")
    summary = machine.stored(f"summary:{learned}")
    running = machine.submit("until [ -e go ]; do sleep 2; done", "--hetero-auto")
    machine.wait_for(running, "RUNNING")
    waiting = [machine.submit("echo $HETERO_DEVICE", options) for options in ("--hetero-auto", "--hetero-auto=cpu", "")]
    machine.run("sleep 12")
    before = [machine.job(job) for job in waiting]
    assert [("hetero1:" in each.get("AdminComment", ""), each["JobState"]) for each in before] == [
        (True, "PENDING"), (True, "PENDING"), (False, "PENDING")]  # fmt: skip

    machine.run(*page("Upgrading"))
    doctor(machine)
    machine.run("grep -q +xdel /etc/redis/users.acl; grep -q hetero.install /usr/lib/slurm-hetero/hetero.lua")
    assert machine.stored(f"summary:{learned}") == summary, "it outlasts the restart of Redis"
    kept = ("JobState", "Priority", "AccrueTime", "SubmitTime")
    assert [[machine.job(job)[key] for key in kept] for job in waiting] == [
        [each[key] for key in kept] for each in before
    ]
    machine.run("touch ~ada/go")
    for job in (running, *waiting):
        machine.wait_for(job, "COMPLETED")
    assert machine.run(f"cat ~ada/slurm-{{{','.join(waiting)}}}.out").split() == ["cpu", "cpu"]
    assert "options=" in check_a_marked_job(machine)["AdminComment"], "only the new Lua module writes that"
    check_removal(machine)


def test_a_release_without_tls_is_upgraded_with_its_edits_and_no_node_cut_off(machine, kit):
    machine.copy_in(kit)
    machine.copy_in(BUILT / "plain/old-kit")
    machine.run(f"""mv /opt/first-release /opt/slurm-hetero
        old-kit/install build-plugin
        old-kit/install controller n001 --service head --placement
        old-kit/install node n001.url
        {SHADOW}; systemctl restart slurm-hetero-service
        sed -i 's/^RestartSec=2/RestartSec=7/' /etc/systemd/system/slurm-hetero-service.service""")
    doctor(machine)
    learned = machine.submit("sleep 12")
    machine.wait_for(learned, "COMPLETED")
    summary = machine.stored(f"summary:{learned}")

    controller = "kit/install controller n001 --placement"
    machine.run(f"kit/install build-plugin; {controller}")
    machine.run("redis-cli --no-auth-warning -u $(cat /etc/slurm-hetero/node.url) time | grep -x '[0-9]*'")
    doctor(machine)
    assert "Not yet seen there: n001" in machine.run(controller)
    machine.run("kit/install node n001.url")
    machine.until(f"! {controller} | grep 'stays open'")
    assert machine.redis_listens_at() == ONLY_TLS
    doctor(machine)
    assert machine.stored(f"summary:{learned}") == summary
    machine.run("""grep '^mode = "shadow"' /etc/slurm-hetero/service.toml
        systemctl show slurm-hetero-service --property RestartUSec | grep =7s""")

    # As at a boot whose network is slow.
    machine.run("""systemctl stop redis-server
        echo 'bind 10.0.2.15 10.0.2.17' >> /etc/redis/slurm-hetero.conf
        systemctl start redis-server || true; sleep 30; ip address add 10.0.2.17/32 dev lo""")
    machine.until("systemctl is-active redis-server")


def test_ansible_installs_on_a_configless_slurm_under_opt(machine, kit, tmp_path):
    machine.run(MOVE_SLURM + "\nmv /opt/first-release /opt/slurm-hetero")
    machine.until("sinfo --noheader --format %T | grep -x idle")
    shutil.copytree(kit, tmp_path / "kit", symlinks=True)
    (inventory,) = blocks("reference/install.md", "With Ansible", "ini")
    (tmp_path / "hosts.ini").write_text(f"""{inventory.replace("n[001:500]", "n001")}
[all:vars]
ansible_host=127.0.0.1
ansible_user=root
ansible_python_interpreter=/usr/bin/python3
ansible_ssh_args={shlex.join(machine.ssh_options)}
slurm_hetero_slurm_bin=/opt/slurm/bin
""")
    options = {"ANSIBLE_PIPELINING": "1", "ANSIBLE_GATHERING": "explicit", "ANSIBLE_HOME": str(tmp_path / "ansible")}

    def play(command):
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=os.environ | options, stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, timeout=LONGEST_SECONDS)  # fmt: skip
        print(done.stdout, done.stderr)
        assert done.returncode == 0 and "://hetero-" not in done.stdout
        return done.stdout

    shadow, placement = blocks("reference/install.md", "With Ansible")[0].splitlines()
    play(shadow + " --check")
    machine.run("test ! -e /root/slurm-hetero-kit -a ! -e /etc/slurm-hetero")
    play(shadow)
    doctor(machine)
    machine.run("ln -s slurm-hetero-kit kit; kit/install build-plugin")
    subprocess.run(
        ["scp", *machine.ssh_options, "-rq", "root@127.0.0.1:kit/plugin", tmp_path / "kit"], check=True, timeout=300
    )
    play(placement)
    assert play(placement).count("changed=0") == 3
    doctor(machine)
    check_a_marked_job(machine)
    machine.run(SHADOW)
    assert "is left so" in play(placement)
    machine.run("""grep '^mode = "shadow"' /etc/slurm-hetero/service.toml
        sed -i 's/^mode = "shadow"/mode = "on"/' /etc/slurm-hetero/service.toml""")

    # As on a standby, which has no slurm.conf of any kind.
    machine.run("""for unit in service release; do
            mkdir /etc/systemd/system/slurm-hetero-$unit.service.d
            printf '[Service]\\nInaccessiblePaths=/opt/slurm/etc /var/lib/slurm/slurmd\\n' > $_/hide.conf
        done
        SLURM_CONF_SERVER=n001 kit/install service; systemctl start slurm-hetero-release""")
    doctor(machine)
    check_a_marked_job(machine)
    check_removal(machine)
