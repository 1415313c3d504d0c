"""The service's speed beside a real slurmctld and Redis: `python benchmarks/scale.py --nodes 10000`.

The nodes are cloud nodes that never finish booting, so Slurm allocates jobs to them and launches nothing. Their samples
and the stored runs are synthetic. Run it as root, so that the queue can belong to another user than the burst does.
"""

import argparse
import os
import pwd
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from synthetic import APPS, MODELS, sample_of, synthetic_runs

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.draft import Draft
from slurm_hetero.model.job import State
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.run import Run
from slurm_hetero.slurm.host_lists import fold_without
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore

BURST, _SPLIT_AT_ONCE = 1000, 10_000
_BURST_WHEN_FULL = 50  # slurmctld itself then takes about a second for each
_PAUSE_SECONDS, _LONGEST_REFIT_SECONDS = 150, 900
EAGER = "batch_sched_delay=0"  # the strictest comparison on an idle cluster
# With a long queue, that would keep slurmctld scheduling all the time.
SPARING = "defer,sched_interval=3,sched_min_interval=2000000,bf_interval=120,bf_yield_interval=200000"


def report(what: str, figure: str, target: str = "") -> None:
    print(f"{what:<58} {figure:>24}   {target}", flush=True)


def wait_for(condition: Callable[[], object], seconds: float, pause: float = 1.0) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"still waiting after {seconds} s")
        time.sleep(pause)


class Bench:
    def __init__(self, cluster: PrivateCluster) -> None:
        self.cluster, connection = cluster, Connection(cluster.redis_url)
        self.history, self.live = History(connection, 86400), LiveStore(connection)

    def run(self, *command: str, stdin: str = "", user: str | None = None) -> str:
        environment, folder = self.cluster.environment, self.cluster.folder
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            check=True,
            env=environment,
            cwd=folder,
            timeout=600,
            user=user,
        ).stdout

    def submit(self, *options: str, script: str = "true") -> str:
        return self.run("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap={script}").strip()

    def calls(self) -> dict[str, int]:
        return {name: int(count) for name, count in re.findall(r"(REQUEST_\w+) .*count:(\d+)", self.run("sdiag"))}

    def metric(self, name: str) -> dict[str, float]:
        lines = re.findall(rf"^{name}(\S*) (\S+)$", ServiceClient(self.cluster.url).metrics(), flags=re.MULTILINE)
        return {labels: float(value) for labels, value in lines}

    def service(self) -> list[psutil.Process]:
        process = psutil.Process(self.cluster.pid("service"))
        return [process, *(child for child in process.children() if "python" in child.name())]


def idle_cluster(bench: Bench) -> None:
    """Marked and plain take turns, so that both see the same machine."""
    submits: dict[bool, list[float]] = {False: [], True: []}
    starts: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(40):
        marked, stamp = bool(turn % 2), bench.cluster.folder / f"started-{turn}"
        time.sleep(random.random())
        before = time.time()
        bench.submit(*["--hetero-auto"] * marked, script=f"touch {stamp}")
        wait_for(stamp.exists, 30, 0.05)
        starts[marked].append(stamp.stat().st_mtime - before)
    for turn in range(400):
        before = time.perf_counter()
        bench.submit("--hold", *["--hetero-auto"] * (turn % 2))
        submits[bool(turn % 2)].append(time.perf_counter() - before)
    bench.run("scancel", "--me")
    plain, marked_seconds = map(statistics.median, submits.values())
    report(
        "sbatch --hetero-auto beside plain sbatch", f"{marked_seconds / plain:.2f}× of {plain * 1000:.1f} ms", "1.1×"
    )
    plain, marked_seconds = map(statistics.fmean, starts.values())
    report("submit to start, beside plain Slurm", f"{marked_seconds - plain:+.2f} s on {plain:.2f} s", "+1 s")


def fill(bench: Bench, nodes: int, running: int, pending: int) -> None:
    """As arrays, which is quick. Slurm gives each task a record of its own when it starts or is updated."""
    chance, wide = random.Random(1), ("--partition=big", "--time=600")
    every = frozenset(f"n{number + 1:05}" for number in range(nodes))
    memory = f"--mem={240_000 // -(-running // nodes)}"  # so that Slurm spreads them over all nodes
    for rack, app in enumerate(chance.choices(APPS, k=100)):
        # Slurm chooses faster among few nodes.
        others = fold_without(every, (f"n{rack * nodes // 100 + index + 1:05}" for index in range(nodes // 100)))
        bench.submit(
            *wide,
            memory,
            f"--exclude={others}",
            "--hetero-auto",
            f"--hetero-app={app}",
            "--begin=now",
            f"--array=1-{running // 100}",
            "-c2",
        )
    cores = f"{2 * running}/"
    wait_for(lambda: bench.run("sinfo", "-h", "-p", "big", "-o", "%C").startswith(cores), 1200, 3)
    array = bench.submit(*wide, "--partition=full", "--hetero-auto", "--begin=now", "-c2", f"--array=0-{pending + 40}")
    for first in range(100, pending + 41, _SPLIT_AT_ONCE):
        last = min(first + _SPLIT_AT_ONCE - 1, pending + 40)
        bench.run("scontrol", "update", f"JobId={array}_[{first}-{last}]", "Comment=split")


def teach(bench: Bench, runs: int) -> None:
    owners = {os.geteuid(), pwd.getpwnam("nobody").pw_uid}
    bench.history.add_runs(
        [run for owner in owners for run in synthetic_runs(runs // len(owners), f"{owner}/", MODELS[:1])]
    )


def publish_samples(bench: Bench) -> None:
    chance = random.Random(2)
    jobs: dict[str, list[int]] = {}
    for job in bench.cluster.slurm.poll_jobs():
        if job.state is State.RUNNING:
            jobs.setdefault(job.nodes[0], []).append(job.raw_id)
    for node, ids in jobs.items():
        bench.live.publish(node, sample_of(ids, chance), NodePolicy(), 3600)


@contextmanager
def counting(bench: Bench) -> Iterator[dict[str, int]]:
    before, counts = bench.calls(), dict[str, int]()
    yield counts
    counts |= {name: count - before.get(name, 0) for name, count in bench.calls().items()}


def at_rest(bench: Bench, seconds: int = 120) -> None:
    process = bench.service()[0]
    before = sum(process.cpu_times()[:4])
    with counting(bench) as calls:
        time.sleep(seconds)
    report(
        "the service's CPU at rest, with squeue and sinfo",
        f"{(sum(process.cpu_times()[:4]) - before) / seconds:.2f} cores",
    )
    report("reads of the whole queue at rest, in a minute", str(calls.get("REQUEST_JOB_INFO", 0) * 60 // seconds))


def longest_pause(bench: Bench) -> None:
    """A dry run is a decision like any other. They are asked for without end, through polls and a whole refit."""
    app = f"new{time.time():.0f}"
    client, draft = (
        ServiceClient(bench.cluster.url, bench.cluster.environment),
        Draft(partitions=("big",), cores=2, claimed=app),
    )
    publish_samples(bench)
    bench.history.add_runs([Run(f"{os.geteuid()}/{app}", "cpu", 100)])
    polls, pauses, known = bench.calls()["REQUEST_JOB_INFO"], list[float](), False
    began = answered = time.monotonic()
    until = began + _LONGEST_REFIT_SECONDS
    while time.monotonic() < until:
        with suppress(HeteroError):
            chosen = client.dry_run(draft).chosen
            pauses.append(time.monotonic() - answered)
            if not known and (known := bool(chosen and chosen.seconds and abs(chosen.seconds / 100 - 1) < 0.5)):
                until = max(began + _PAUSE_SECONDS, time.monotonic() + 30)
            time.sleep(0.06)  # to stay under the API's limit for one user
            answered = time.monotonic()
    assert known, "no refit has ended in that time"
    reads = bench.calls()["REQUEST_JOB_INFO"] - polls
    report(f"longest wait for a decision, over a refit and {reads} reads", f"{max(pauses):.2f} s", "1 s")


def burst(bench: Bench, loops: int, count: int = BURST) -> None:
    """From so many sbatch loops side by side."""
    apps = random.Random(3).choices(APPS, k=count)
    sbatch = ("sbatch", "--parsable", "--hetero-auto", "--partition=big", "--time=600", "--output=/dev/null", "--wrap")
    user = "nobody" if os.geteuid() == 0 else None  # `squeue --user=0` makes slurmctld send every job
    before = bench.metric("hetero_decision_seconds_bucket")
    with counting(bench) as calls:
        began = time.monotonic()
        ids = bench.run("xargs", "-n1", f"-P{loops}", *sbatch, stdin=" ".join(apps), user=user).split()
        seconds = time.monotonic() - began
        time.sleep(15)
    jobs = {job.id: job for job in bench.cluster.slurm.poll_jobs()}
    waits, missed = [], []
    for job in map(jobs.__getitem__, ids):
        # Only steering writes `until`, and it stays if the steering is later undone.
        if job.mark and job.mark.until and job.mark.gate and job.eligible and job.eligible < job.mark.gate:
            waits.append(job.eligible - job.mark.gate + 10)
        else:
            missed.append(job)
    figure = f"{len(waits)}, within {max(waits, default=0)} s"
    report(f"of {count:,} jobs submitted in {seconds:.0f} s, steered inside the gate", figure, "all")
    for job in missed[:5]:
        decision = bench.history.decision(job.id)
        print(f"  job {job.id}, {job.state.name.lower()}: {decision.why if decision else 'no decision'}")
    report("job updates for each marked job", f"{calls.get('REQUEST_UPDATE_JOB', 0) / count:.2f}", "3")
    report(
        "reads of the whole queue meanwhile, in a minute",
        f"{calls.get('REQUEST_JOB_INFO', 0) * 60 / (seconds + 15):.0f}",
    )
    counts = {key: count - before[key] for key, count in bench.metric("hetero_decision_seconds_bucket").items()}
    quick = counts['{le="0.003"}'] / counts['{le="+Inf"}']
    report("decisions within 3 ms, while sbatch and slurmctld compete", f"{quick:.1%}")
    report("the service's peak memory, with its fitting process", peak_memory(bench), "600 MiB")


def peak_memory(bench: Bench) -> str:
    peaks = [re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text()) for each in bench.service()]
    each = [int(peak[1]) >> 10 for peak in peaks if peak]
    return f"{' + '.join(map(str, each))} = {sum(each)} MiB"


def layout(nodes: int, running: int, scheduling: str) -> Layout:
    names = f"n[00001-{nodes:05}]"
    settings = {
        "SchedulerParameters": scheduling,
        **dict.fromkeys(("SuspendProgram", "ResumeProgram"), "/bin/true"),
        **dict.fromkeys(("SuspendTime", "ResumeTimeout"), 60_000),
        "ResumeRate": 0,
        "PrivateData": "cloud",
        "MessageTimeout": 90,
        "MaxJobCount": 200_000,
        "MaxArraySize": 200_001,
    }
    cores = 2 * -(-running // nodes) + max(4, 4 * BURST // nodes)
    lines: tuple[str, ...] = (
        f"NodeName={names} CPUs={cores} RealMemory=256000 State=CLOUD",
        f"PartitionName=big Nodes={names}",
    )
    lines += "NodeName=f[01-10] CPUs=8 RealMemory=256000 State=CLOUD", "PartitionName=full Nodes=f[01-10]"
    real = tuple(NodeLayout(f"cpu{number}", "cpu", number) for number in (1, 2))
    return Layout(real, 1800, undo_timer=False, slurm_conf=settings, slurm_lines=lines, service={"poll_seconds": 4})


@contextmanager
def started(nodes: int, running: int, scheduling: str) -> Iterator[Bench]:
    with PrivateCluster(layout(nodes, running, scheduling)) as cluster:
        cluster.folder.chmod(0o711)
        bench = Bench(cluster)
        bench.run("scontrol", "update", f"NodeName=n[00001-{nodes:05}],f[01-10]", "State=power_up")
        yield bench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("nodes", 10_000), ("running", 40_000), ("pending", 100_000), ("runs", 200_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", choices=("empty", "full"))
    asked = parser.parse_args()
    if asked.only != "full":
        on_an_empty_cluster(asked)
    if asked.only != "empty":
        on_a_full_cluster(asked)


def on_an_empty_cluster(asked: argparse.Namespace) -> None:
    with started(asked.nodes, asked.running, EAGER) as bench:
        idle_cluster(bench)
    print("A burst on the empty cluster")
    with started(asked.nodes, asked.running, SPARING) as bench:
        time.sleep(10)
        burst(bench, loops=8)


def on_a_full_cluster(asked: argparse.Namespace) -> None:
    print(f"With {asked.running:,} jobs running and {asked.pending:,} pending")
    with started(asked.nodes, asked.running, SPARING) as bench:
        cluster = bench.cluster
        bench.service()[0].terminate()
        fill(bench, asked.nodes, asked.running, asked.pending)
        teach(bench, asked.runs)
        publish_samples(bench)
        cluster.start("service")
        cluster.wait_until_up("service", cluster.service_is_ready)
        wait_for(lambda: any(bench.metric("hetero_model_runs").values()), 600)
        time.sleep(15)
        at_rest(bench)
        longest_pause(bench)
        burst(bench, loops=1, count=_BURST_WHEN_FULL)


if __name__ == "__main__":
    main()
