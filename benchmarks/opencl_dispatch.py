"""The dispatcher beside each fixed device, alone and among co-runners: `python benchmarks/opencl_dispatch.py`.

It runs as a job on a private one-node cluster, whose agent reports the co-runners, which are other jobs there. The ways
take turns in short blocks, so that all see the same machine. The dispatcher starts with no timings, and its learning is
timed with the rest.
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from opencl_kernels import SOURCE, Plain, Way, dispatched, tasks
from scale import report, wait_for

from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.fairness import fairness
from slurm_hetero.opencl import dispatch
from slurm_hetero.opencl.neighbours import read_neighbours

NODE, OURS, ROUNDS, BLOCK_SECONDS, REST_SECONDS = "node", "dispatcher", 8, 0.06, 0.05
# What each co-runner does. Half of the cores are taken, and then all.
SCENARIOS = {"computing": ("compute",), "streaming": ("stream",), "both": ("compute", "stream")}


@dataclass
class Result:
    """One way with one kernel."""

    seconds: float = 0.0
    launches: Counter[cl.Device] = field(default_factory=Counter)
    pieces: Any = 0.0  # of each co-runner's work, meanwhile

    @property
    def each(self) -> float:
        return self.seconds / self.launches.total()


Results = dict[str, dict[str, Result]]  # by kernel and way


def co_runner(kind: str, path: str, slot: str) -> None:
    """Counts equal pieces of work in a shared file."""
    counts, rows = np.memmap(path, np.int64), np.ones((1024 if kind == "stream" else 1, 1 << 15))
    while True:
        for row in rows:
            np.sqrt(row, out=row) if kind == "compute" else np.negative(row, out=row)
            counts[int(slot)] += 1


def race(ways: dict[str, dict[str, Way]], blocks: dict[str, int], counts: Any, rounds: int) -> tuple[Results, Any]:
    """Also returns the co-runners' pieces a second with nothing beside them."""
    results: Results = defaultdict(lambda: defaultdict(Result))
    rests = []
    for turn in range(rounds):
        for task, by_name in ways.items():
            names = list(by_name)
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                (launch, finish), result = by_name[name], results[task][name]
                before, started = np.array(counts), time.perf_counter()
                events = [launch() for _ in range(blocks[task])]
                finish()
                result.seconds += time.perf_counter() - started
                result.pieces += counts - before
                result.launches.update(event.command_queue.device for event in events)
                del events  # freeing them takes a while
            if len(counts):
                before, started = np.array(counts), time.perf_counter()
                time.sleep(REST_SECONDS)
                rests.append((counts - before) / (time.perf_counter() - started))
    return results, np.mean(rests, axis=0) if rests else counts


def show(title: str, results: Results, alone: Results, rates: Any, names: dict[cl.Device, str]) -> None:
    def slowdowns(task: str, way: str) -> list[float]:
        """As in placement, its own is against the same devices with nothing beside them."""
        result = results[task][way]
        undisturbed = sum(count * alone[task][names[device]].each for device, count in result.launches.items())
        return [result.seconds / undisturbed if len(rates) else 1.0, *(rates * result.seconds / result.pieces)]

    fixed = list(names.values())
    print(f"\n{title}\n{'µs a launch, and fairness':<32}" + "".join(f"{way:>17}" for way in (*fixed, OURS)) + "  chose")
    for task, by_way in results.items():
        cells = (f"{by_way[way].each * 1e6:>12,.1f} {fairness(slowdowns(task, way)):.2f}" for way in (*fixed, OURS))
        [(device, count)] = by_way[OURS].launches.most_common(1)
        print(f"{task:<32}{''.join(cells)}  {names[device]} {count / by_way[OURS].launches.total():.0%}")

    picks: dict[str, Callable[[str], str]] = {way: lambda _, way=way: way for way in (*fixed, OURS)}  # type: ignore[misc]
    picks["fastest in hindsight"] = lambda task: min(fixed, key=lambda way: results[task][way].seconds)
    if len(rates):
        picks["fastest when alone"] = lambda task: min(fixed, key=lambda way: alone[task][way].seconds)
        picks["fairest in hindsight"] = lambda task: max(fixed, key=lambda way: fairness(slowdowns(task, way)))
    seconds, fair = {}, {}
    print(f"{'all kernels':<32}{'seconds':>10}{'fairness':>10}{'own slowdown':>14}{'co-runners':>12}")
    for name, pick in picks.items():
        each = [slowdowns(task, pick(task)) for task in results]
        seconds[name] = sum(results[task][pick(task)].seconds for task in results)
        fair[name] = statistics.fmean(map(fairness, each))
        own, theirs = statistics.fmean(own for own, *_ in each), statistics.fmean(max(rest or [1]) for _, *rest in each)
        print(f"{name:<32}{seconds[name]:>10.2f}{fair[name]:>10.2f}{own:>14.2f}{theirs:>12.2f}")
    if len(rates):
        fastest = max(fair["fastest in hindsight"], fair["fastest when alone"])
        report("fairness, beside that of the fastest device", f"{fair[OURS]:.2f} and {fastest:.2f}", "higher")
    else:
        report("speed over hindsight's", f"{seconds['fastest in hindsight'] / seconds[OURS]:.1%}", "90%")
        report(
            "speed over the best fixed device's", f"{min(map(seconds.__getitem__, fixed)) / seconds[OURS]:.1%}", "100%"
        )


def sbatch(cores: str, *arguments: str) -> list[str]:
    """A private node's jobs inherit one core, and these need the machine's."""
    command = shlex.join(["taskset", "--cpu-list", cores, sys.executable, str(Path(__file__).resolve()), *arguments])
    return ["sbatch", "--parsable", f"--nodelist={NODE}", "--output=/dev/null", f"--wrap={command}"]


def job(folder: str) -> None:
    queue, told = dispatch.Dispatcher(cache_dir=folder), Path(os.environ["HETERO_NEIGHBOURS"])
    names = {device: f"device {number}" for number, device in enumerate(queue.devices, 1)}
    for device, name in names.items():
        print(f"{name}: {device.name}, {device.max_compute_units} compute units, driver {device.driver_version}")
    program, plains = dispatch.Program(queue, SOURCE).build(), {names[device]: Plain(device) for device in names}
    ways = {
        task.name: {name: plain.way(task) for name, plain in plains.items()} | {OURS: dispatched(queue, program, task)}
        for task in tasks()
    }
    # The driver's first launches compile. Then blocks are sized so that each kernel counts about as much.
    nobody, only_plain = np.zeros(0), {task: {name: ways[task][name] for name in plains} for task in ways}
    race(only_plain, dict.fromkeys(ways, 1), nobody, 1)
    trial = race(only_plain, dict.fromkeys(ways, 5), nobody, 2)[0]
    blocks = {task: max(2, round(BLOCK_SECONDS / min(way.each for way in trial[task].values()))) for task in ways}
    alone = race(ways, blocks, nobody, ROUNDS)[0]
    show("Alone", alone, alone, nobody, names)

    cores = sorted(os.sched_getaffinity(0))
    for title, kinds in SCENARIOS.items():
        kinds *= max(1, len(cores) // 2)
        counts = np.memmap(f"{folder}/{title}", np.int64, "w+", shape=len(kinds))
        commands = [
            sbatch(str(cores[-1 - n]), "co_runner", k, f"{folder}/{title}", str(n)) for n, k in enumerate(kinds)
        ]
        jobs = [subprocess.check_output(command, text=True, timeout=30).strip() for command in commands]
        wait_for(lambda: counts.all() and (seen := read_neighbours(told)) and seen.cores > 0.8 * len(counts), 60, 0.1)  # noqa: B023
        time.sleep(1)
        results, rates = race(ways, {task: -(-count // 2) for task, count in blocks.items()}, counts, ROUNDS * 3 // 4)
        subprocess.run(["scancel", *jobs], check=True, timeout=30)
        show(f"Beside co-runners on {len(kinds)} of {len(cores)} cores: {title}", results, alone, rates, names)


def main() -> None:
    os.environ.setdefault("POCL_DEVICES", "pthread basic")
    # Left to itself, a kernel may keep PoCL's threads on one core, and then the two devices are one.
    os.environ.setdefault("POCL_AFFINITY", "1")
    cores = os.sched_getaffinity(0)
    layout = Layout(
        (NodeLayout(NODE, "cpu", 0, slots=2 * len(cores) + 1),),
        undo_timer=False,
        slurm_conf={"DefMemPerCPU": 1},
        service={"poll_seconds": 10},
    )
    with PrivateCluster(layout) as cluster, tempfile.TemporaryDirectory() as folder:
        os.sched_setaffinity(cluster.pid(f"agent-{NODE}"), cores)
        command = [
            *sbatch(",".join(map(str, cores)), "job", folder),
            "--hetero-auto",
            "--wait",
            f"--output={folder}/out",
        ]
        done = subprocess.run(command, env=cluster.environment, stdout=subprocess.DEVNULL, timeout=1200)
        print(Path(folder, "out").read_text())
    sys.exit(done.returncode)


if __name__ == "__main__":
    roles: dict[str, Callable[..., None]] = {"job": job, "co_runner": co_runner}
    roles[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
