"""1,000 jobs that owners edit and admins release, while every part is killed, paused, emptied or fed rubbish."""

import contextlib
import itertools
import math
import os
import random
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import psutil
import pytest
import redis
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.demo.machine import shipped
from slurm_hetero.model.job import State
from slurm_hetero.place import steering
from slurm_hetero.store.connection import PREFIX

pytestmark = [pytest.mark.cluster, pytest.mark.long, pytest.mark.timeout(900)]

JOBS, SEED = int(os.environ.get("FAULT_JOBS", "1000")), int(os.environ.get("FAULT_SEED", "6"))
SITES_REDIS = (shipped("deploy") / "redis/slurm-hetero.conf").read_text().splitlines()
LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", features="cpu1", core=0, slots=6),
        NodeLayout("cpu2", "cpu", features="cpu2", core=1, slots=6),
        NodeLayout("gpu1", "gpu", features="gpu1", core=0, slots=4, gres="gpu:fast:2"),
        NodeLayout("gpu2", "gpu", features="gpu2", core=1, slots=4, gres="gpu:slow:2"),
    ),
    patience_seconds=10,
    redis_lines=tuple(line for line in SITES_REDIS if line.startswith("append")),
    slurm_conf={"MinJobAge": 3600, "MessageTimeout": 30},
)
KINDS = (
    ["--hetero-auto", "--hetero-app=b"],
    ["--hetero-auto", "--hetero-app=c", "--cpus-per-task=2"],
    ["--hetero-auto", "--hetero-app=c", "--exclude=cpu1"],
    ["--hetero-auto", "--hetero-app=b", "--array=1-3"],
    ["--hetero-auto=cpu,gpu", "--hetero-app=a"],
    ["--hetero-auto=cpu,gpu", "--hetero-app=a", "--exclude=cpu1"],
    ["--hetero-auto", "--hetero-app=a", "--partition=gpu", "--gres=gpu:1"],
    ["--hetero-auto", "--hetero-app=b", "--partition=gpu", "--gres=gpu:1"],
)
RUBBISH = (b"", b"\xff\x00", b"[]", b'{"time": NaN}', b'{"time": 1, "cores": -1, "jobs": {"1": {}}}', b"[" * 2**21)


class Faults:
    """Each method starts one fault, and its generator ends it."""

    def __init__(self, site, generator):
        self.site, self.random = site, generator
        self.redis = redis.Redis.from_url(site.cluster.redis_url, socket_timeout=10, protocol=2)
        self.stored = set()  # every run that Redis has been seen to hold since it was emptied

    def runs(self):
        return {(key, fields[b"json"]) for key, fields in self.redis.xrange(f"{PREFIX}:runs")}

    def kill(self, name):
        if name == "redis":
            self.stored |= self.runs()
        if name == "slurmctld":
            self.let_slurm_save()
        self.site.kill(name)
        yield from self.start_again(name)

    def let_slurm_save(self):
        """slurmctld saves its state every few seconds. Killed in between, it would itself lose or repeat jobs."""
        for partition in ("cpu", "gpu"):
            self.site.run("scontrol", "update", f"PartitionName={partition}", "State=DOWN")
        eventually(lambda: not self.site.run("squeue", "--noheader", "--states=running,completing").stdout)
        for _ in range(2):  # one save may be under way
            now, state = time.time(), self.site.folder / "state/job_state"
            self.site.run("scancel", self.site.submit("--hold"))
            eventually(lambda now=now, state=state: state.exists() and state.stat().st_mtime > now)

    def restart(self, name):
        if name == "slurmctld":  # Slurm 22.05 never frees some of the GPUs whose jobs end while it is down
            self.let_slurm_save()
        process = psutil.Process(self.site.cluster.pid(name))
        process.terminate()
        process.wait(60)
        yield from self.start_again(name)

    def start_again(self, name):
        yield
        self.site.cluster.start(name)
        if is_up := {"redis": self.site.connection.ping, "slurmctld": self.site.cluster.slurm.partitions}.get(name):
            self.site.cluster.wait_until_up(name, is_up)

    def pause(self, name):
        os.kill(self.site.cluster.pid(name), signal.SIGSTOP)
        yield
        os.kill(self.site.cluster.pid(name), signal.SIGCONT)

    def empty(self, _):
        self.redis.flushall()
        self.stored.clear()
        yield

    def corrupt(self, _):
        for _, node in itertools.product(range(10), LAYOUT.nodes):
            for key in ("sample", "policy", f"report:{self.random.randrange(JOBS)}"):
                self.redis.set(f"{PREFIX}:node:{node.name}:{key}", self.random.choice(RUBBISH))
            time.sleep(0.05)
        self.redis.set(f"{PREFIX}:lease", "rubbish")
        yield

    def switch_off(self, _):
        yield from self.beside("switch", "off")
        self.site.hetero("switch", "on")

    def release_all(self, _):
        yield from self.beside("release", "--all")

    def beside(self, *arguments):
        """Runs the command while jobs come in, so that it meets updates and moves under way."""
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(self.site.hetero, *arguments)
            yield
            done.result()


@dataclass
class Wishes:
    """What a job's owner has asked for, at submission or since."""

    options: list[str]
    excluded: str = ""
    not_before: int = 0
    node_count: int = 1
    node: str | None = None


class Owners:
    """They edit every third job, most often just as the service decides on it."""

    def __init__(self, site, generator):
        self.site, self.random = site, generator
        self.wishes, self.unedited, self.held, self.edits = {}, [], [], Counter()

    def submit(self, count):
        for _ in range(count):
            options = self.random.choice(KINDS)
            name = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
            script = f"echo {name} >> ran; sleep {self.random.uniform(0.2, 2):.1f}"
            job = self.site.submit(*options, "--time=5", "-o/dev/null", script=script)
            for name in [f"{job}_{task}" for task in (1, 2, 3)] if "--array=1-3" in options else [job]:
                self.wishes[name] = Wishes(options, "cpu1" if "--exclude=cpu1" in options else "")
                self.unedited.append(name)
            if self.random.random() < 1 / 3:
                time.sleep(self.random.uniform(0, 0.1))
                self.edit(
                    self.unedited.pop(self.random.choice((-1, self.random.randrange(-12, 0))) % len(self.unedited))
                )

    def edit(self, name):
        wishes, node, later = self.wishes[name], self.random.choice("12"), int(time.time()) + self.random.randint(3, 12)
        node = f"gpu{node}" if "--partition=gpu" in wishes.options else f"cpu{node}"
        edits = [(f"StartTime=uts{later}", {"not_before": later}), (f"ExcNodeList={node}", {"excluded": node})]
        edits.append(("Priority=0", {}))
        if wishes.options[0] == "--hetero-auto" and not wishes.excluded:  # a listed job may have been moved by now
            edits += [("NumNodes=2", {"node_count": 2}), (f"Features={node}", {"node": node})]
        field, wished = self.random.choice(edits)
        if self.site.run("scontrol", "update", f"JobId={name}", field, check=False).returncode == 0:
            self.wishes[name] = replace(wishes, **wished)
            self.edits[field.partition("=")[0]] += 1
            self.held += [name] * (field == "Priority=0")

    def release_holds(self):
        while self.held:
            if self.site.show(name := self.held.pop())["JobState"] == "PENDING":
                self.wishes[name].not_before = int(time.time())
            self.site.run("scontrol", "release", name, check=False)  # it may have ended


def faults_of(job, wishes):
    own_gpu, listed = "--gres=gpu:1" in wishes.options, wishes.options[0] != "--hetero-auto"
    has_gpu = job.request.accelerator is not None
    holds = {
        "its end": job.state is State.SUCCEEDED and not job.restarts,
        "its device": has_gpu == own_gpu or listed,
        "its partition": job.partitions == (("gpu",) if has_gpu else ("cpu",)),
        "its exclusion": wishes.excluded not in job.nodes,
        "its begin time": job.start >= wishes.not_before,
        "its nodes": len(job.nodes) == wishes.node_count and wishes.node in (None, *job.nodes),
        "its time limit": job.time_limit == 300,
    }
    return [what for what, is_right in holds.items() if not is_right]


def updates_of(site, names):
    lines = (site.folder / "slurmctld.log").read_text().splitlines()
    return "\n".join(line for name in names for line in lines if re.search(rf"JobId={name}\b", line))


def test_every_job_runs_once_as_its_owner_wished_none_stays_steered_and_no_run_is_lost(site):
    generator = random.Random(SEED)
    site.teach(("a", "cpu", 3), ("a", "gpu:fast", 1), ("a", "gpu:slow", 9), ("b", "cpu", 1), ("b", "gpu:slow", 1))
    faults, owners, slurm = Faults(site, generator), Owners(site, generator), site.cluster.slurm
    parts = ("service", "redis", "slurmctld", "agent-cpu1")
    plan = [*itertools.product((faults.kill, faults.pause, faults.restart), parts), *[(faults.corrupt, "redis")] * 2]
    plan += [(faults.switch_off, None), (faults.release_all, None)] * 4
    generator.shuffle(plan)
    plan.insert(0, (faults.empty, "redis"))

    for fault, name in plan:
        share = math.ceil(JOBS / len(plan))
        owners.submit(before := share if name == "slurmctld" else share // 2)
        for _ in fault(name):
            owners.submit(share - before)
            time.sleep(generator.uniform(1, 4))
        owners.release_holds()
        # In a long queue, a new job is neither steered nor moved, and an edit of it would meet no update.
        with contextlib.suppress(AssertionError):
            eventually(lambda: len(site.run("squeue", "--noheader", "--states=pending").stdout.splitlines()) < 10, 10)

    with contextlib.suppress(AssertionError):
        eventually(lambda: not site.run("squeue", "--noheader").stdout, 150)
    wishes, stranded = owners.wishes, site.run("squeue", "--noheader", "--array", "--format=%i %r").stdout
    assert not stranded, stranded + updates_of(site, stranded.split()[::2])
    assert Counter((site.folder / "ran").read_text().split()) == dict.fromkeys(wishes, 1)
    jobs = [job for job in slurm.poll_jobs() if job.id in wishes]
    harmed = {job.id: (found, wishes[job.id]) for job in jobs if (found := faults_of(job, wishes[job.id]))}
    assert not harmed, updates_of(site, harmed)
    steered, moved = sum(map(steering.is_steered, jobs)), sum(map(steering.is_moved, jobs))
    print(f"{len(jobs)} jobs, {steered} steered, {moved} moved. Edits: {dict(owners.edits)}")
    assert len(jobs) == len(wishes) >= JOBS and len(owners.edits) == 5
    assert steered > JOBS / 20 and moved, "the service was at work between the faults"
    assert len(faults.stored) > 0 and faults.stored <= faults.runs()

    # Slurm cannot clear a job that has started. Requeued, each must come back as its owner left it.
    site.run("scontrol", "requeuehold", ",".join(wishes), check=False)
    eventually(
        lambda: not any(map(steering.is_from_earlier_run, filter(steering.is_steered, slurm.pending_jobs()))), 60
    )
    site.hetero("switch", "off")  # a held job is steered anew, ahead of time
    shown = site.run("squeue", "--noheader", "--array", "--format=%i|%x").stdout.splitlines()
    excluded = {name: nodes.strip() for name, nodes in (line.split("|") for line in shown)}
    changed = [name for name, each in wishes.items() if excluded[name] != each.excluded]
    assert not changed, updates_of(site, changed)
