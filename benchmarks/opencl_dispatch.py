"""The dispatcher beside each fixed device, alone and among co-runners: `python benchmarks/opencl_dispatch.py`.

It runs as a job on a private one-node cluster, whose agent reports the co-runners, which are other jobs there. The ways
take turns in short blocks, and the co-runners are paused between rounds for the times alone, so that all see the same
machine. The dispatcher starts with no timings, and its learning is timed with the rest. Arguments choose the scenarios.
"""

import contextlib
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyopencl as cl
from opencl_kernels import SOURCE, Plain, Way, dispatched, tasks
from scale import report, wait_for

from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.fairness import fairness
from slurm_hetero.opencl import dispatch

NODE, OURS, ROUNDS, BLOCK_SECONDS = "node", "dispatcher", 12, 0.04
AGENT_SECONDS, NOTICE_SECONDS, REST_SECONDS = 0.5, 1.3, 0.02
# What the co-runners do, on each pair of cores.
SCENARIOS = {"alone": (), "computing": ("compute",), "streaming": ("stream",), "both": ("compute", "stream")}


@dataclass
class Result:
    """One way with one kernel."""

    seconds: float = 0.0
    launches: Counter[cl.Device] = field(default_factory=Counter)
    pieces: Any = 0.0  # of each co-runner's work, meanwhile

    @property
    def each(self) -> float:
        return self.seconds / self.launches.total()


class Race:
    """`counts` are the co-runners' pieces of work so far."""

    def __init__(self, ways: dict[str, dict[str, Way]], blocks: dict[str, int], counts: Any = ()) -> None:
        self._ways, self._blocks, self._counts, self._random = ways, blocks, counts, random.Random(1)
        self.results: dict[str, dict[str, Result]] = defaultdict(lambda: defaultdict(Result))  # by kernel and way
        self.rest = Result()  # the co-runners with nothing beside them

    def round(self) -> None:
        for task, ways in self._ways.items():
            for name in self._random.sample(list(ways), len(ways)):
                (launch, finish), result = ways[name], self.results[task][name]
                with self._counted(result):
                    events = [launch() for _ in range(self._blocks[task])]
                    finish()
                result.launches.update(event.command_queue.device for event in events)
                events.clear()
            with self._counted(self.rest):
                time.sleep(REST_SECONDS * bool(len(self._counts)))

    @contextlib.contextmanager
    def _counted(self, result: Result) -> Iterator[None]:
        before, started = np.array(self._counts), time.perf_counter()
        yield
        result.seconds += time.perf_counter() - started
        result.pieces += np.array(self._counts) - before


def co_runner(kind: str, path: str, slot: str) -> None:
    """Counts equal pieces of work in a shared file, whose second row has the process ids."""
    shared, rows = np.memmap(path, np.int64).reshape(2, -1), np.ones((1024 if kind == "stream" else 1, 1 << 15))
    shared[1, int(slot)] = os.getpid()
    while True:
        for row in rows:
            np.sqrt(row, out=row) if kind == "compute" else np.negative(row, out=row)
            shared[0, int(slot)] += 1


def show(race: Race, alone: Race, names: dict[cl.Device, str]) -> None:
    results, fixed, rates = race.results, list(names.values()), race.rest.pieces / race.rest.seconds

    def slowdowns(task: str, way: str) -> list[float]:
        """As in placement, its own is against the same devices with nothing beside them."""
        if not len(rates):
            return [1.0]
        result, by_way, prefix = results[task][way], alone.results[task], f"{OURS} on " * (way == OURS)
        undisturbed = sum(count * by_way[prefix + names[each]].each for each, count in result.launches.items())
        return [result.seconds / undisturbed, *(rates * result.seconds / result.pieces)]

    print(f"{'µs a launch, and fairness':<32}" + "".join(f"{way:>17}" for way in (*fixed, OURS)) + "  chose")
    for task, by_way in results.items():
        cells = (f"{by_way[way].each * 1e6:>12,.1f} {fairness(slowdowns(task, way)):.2f}" for way in (*fixed, OURS))
        [(device, count)] = by_way[OURS].launches.most_common(1)
        print(f"{task:<32}{''.join(cells)}  {names[device]} {count / by_way[OURS].launches.total():.0%}")

    picks = {way: dict.fromkeys(results, way) for way in (*fixed, OURS)}
    picks["fastest in hindsight"] = {task: min(fixed, key=lambda way: by[way].each) for task, by in results.items()}
    if len(rates):
        picks["fastest alone"] = {task: min(fixed, key=lambda way: by[way].each) for task, by in alone.results.items()}
        picks["fairest in hindsight"] = {
            task: max(fixed, key=lambda way: fairness(slowdowns(task, way))) for task in results
        }
    seconds, fair = {}, {}
    print(f"{'all kernels':<32}{'seconds':>10}{'fairness':>10}{'own slowdown':>14}{'worst other':>13}")
    for name, pick in picks.items():
        each = [slowdowns(task, way) for task, way in pick.items()]
        seconds[name] = sum(results[task][way].seconds for task, way in pick.items())
        fair[name] = statistics.fmean(map(fairness, each))
        own, other = statistics.fmean(own for own, *_ in each), statistics.fmean(max(rest or [1]) for _, *rest in each)
        print(f"{name:<32}{seconds[name]:>10.2f}{fair[name]:>10.2f}{own:>14.2f}{other:>13.2f}")
    if len(rates):
        for rival in ("fastest alone", "fastest in hindsight"):
            report(f"fairness, and that of the device {rival}", f"{fair[OURS]:.2f} and {fair[rival]:.2f}", "higher")
    else:
        best_fixed = min(seconds[way] for way in fixed)
        report("speed over hindsight's", f"{seconds['fastest in hindsight'] / seconds[OURS]:.1%}", "90%")
        report("speed over the best fixed device's", f"{best_fixed / seconds[OURS]:.1%}", "100%")


def sbatch(cores: Iterable[int], *arguments: str) -> list[str]:
    """A private node's jobs inherit one core, and these need the machine's."""
    script = [sys.executable, str(Path(__file__).resolve()), *arguments]
    command = shlex.join(["exec", "taskset", "--cpu-list", ",".join(map(str, cores)), *script])
    return ["sbatch", "--parsable", f"--nodelist={NODE}", "--output=/dev/null", f"--wrap={command}"]


@contextlib.contextmanager
def co_runners(kinds: Sequence[str], cores: Sequence[int], path: str) -> Iterator[tuple[Any, list[psutil.Process]]]:
    """Each has a core of its own, from the last one down."""
    if not kinds:
        yield (), []
        return
    shared = np.memmap(path, np.int64, "w+", shape=(2, len(kinds)))
    commands = [sbatch([cores[-1 - slot]], "--co-runner", kind, path, str(slot)) for slot, kind in enumerate(kinds)]
    jobs = [subprocess.check_output(command, text=True, timeout=30).strip() for command in commands]
    try:
        wait_for(shared.all, 60, 0.1)
        yield shared[0], [psutil.Process(int(pid)) for pid in shared[1]]
    finally:
        subprocess.run(["scancel", *jobs], check=True, timeout=30)


def stray_seconds(ours: Sequence[psutil.Process]) -> float:
    """The CPU time of everything else on the machine, and what a hypervisor took."""
    times = psutil.cpu_times()
    return float(sum(times) - times.idle - times.iowait - sum(sum(each.cpu_times()[:2]) for each in ours))


def job(folder: str, *scenarios: str) -> None:
    queue, cores = dispatch.Dispatcher(cache_dir=folder), sorted(os.sched_getaffinity(0))
    names = {device: f"device {number}" for number, device in enumerate(queue.devices, 1)}
    for device, name in names.items():
        print(f"{name}: {device.name}, {device.max_compute_units} compute units, driver {device.driver_version}")
    program, plains = dispatch.Program(queue, SOURCE).build(), {names[device]: Plain(device) for device in names}
    ways = {
        task.name: {name: plain.way(task) for name, plain in plains.items()} | {OURS: dispatched(queue, program, task)}
        for task in tasks()
    }
    fixed = {task: {name: ways[task][name] for name in plains} for task in ways}
    for device, name in names.items():  # so that its overhead is not taken for slowdown
        single = dispatch.Dispatcher([device], cache_dir=f"{folder}/{name}")
        program = dispatch.Program(single, SOURCE).build()
        for task in tasks():
            fixed[task.name][f"{OURS} on {name}"] = dispatched(single, program, task)
    # The driver's first launches compile. Then blocks are sized so that each kernel counts about as much.
    Race(fixed, dict.fromkeys(ways, 1)).round()
    (sizing := Race(fixed, dict.fromkeys(ways, 5))).round()
    blocks = {task: round(BLOCK_SECONDS / min(way.each for way in sizing.results[task].values())) or 1 for task in ways}

    os.sched_setaffinity(0, cores[:1])  # only this thread, which is also the one of PoCL's single-threaded device
    for title in scenarios:
        kinds = SCENARIOS[title] * max(1, len(cores) // 2)
        with co_runners(kinds, cores, f"{folder}/{title}") as (counts, others):
            race, ours = Race(ways, blocks, counts), [psutil.Process(), *others]
            alone, stray, started = Race(fixed, blocks) if kinds else race, stray_seconds(ours), time.monotonic()
            for _ in range(ROUNDS):
                if kinds:
                    for each in others:
                        each.suspend()
                    alone.round()
                    for each in others:
                        each.resume()
                    time.sleep(NOTICE_SECONDS)
                race.round()
            stray = (stray_seconds(ours) - stray) / (time.monotonic() - started)
        print(f"\n{title}: co-runners on {len(kinds)} of {len(cores)} cores. Other processes took {stray:.2f} cores.")
        show(race, alone, names)


def main(*scenarios: str) -> None:
    if not SCENARIOS.keys() >= set(scenarios):
        sys.exit(f"the scenarios are {', '.join(SCENARIOS)}")
    os.environ.setdefault("POCL_DEVICES", "pthread basic")
    # Left to itself, Linux may keep PoCL's threads on one core, and then the two devices are one.
    os.environ.setdefault("POCL_AFFINITY", "1")
    cores = os.sched_getaffinity(0)
    layout = Layout(
        (NodeLayout(NODE, "cpu", 0, slots=2 * len(cores) + 1),),
        undo_timer=False,
        slurm_conf={"DefMemPerCPU": 1},
        service={"poll_seconds": 10},
        agent={"interval_seconds": AGENT_SECONDS},
    )
    with PrivateCluster(layout) as cluster, tempfile.TemporaryDirectory() as folder:
        os.sched_setaffinity(cluster.pid(f"agent-{NODE}"), cores)
        command = sbatch(cores, "--job", folder, *(scenarios or SCENARIOS))
        command += ["--hetero-auto", "--wait", f"--output={folder}/out"]
        done = subprocess.run(command, env=cluster.environment, stdout=subprocess.DEVNULL, timeout=1800)
        print(Path(folder, "out").read_text())
    sys.exit(done.returncode)


if __name__ == "__main__":
    roles: dict[str, Callable[..., None]] = {"--job": job, "--co-runner": co_runner}
    roles[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in roles else main(*sys.argv[1:])
