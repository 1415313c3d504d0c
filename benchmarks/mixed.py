"""Small marked jobs among unmarked ones that take whole nodes: `python benchmarks/mixed.py`.

Each stream is played twice on the simulated Slurm, which packs: without the flag, and with it and the real scheduler.
The site starts with no history.
"""

import argparse
import itertools
import math
import random
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Resources
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.hardware import Hardware
from slurm_hetero.simulate.scenario import Arrival, SimNode
from slurm_hetero.simulate.service import SimulatedService
from slurm_hetero.simulate.slurm import SimulatedSlurm, packing
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import EPOCH, Timeline

NODES, CORES, APPS, LARGE_SHARE = 16, 8, 8, 0.12
NAMES = [f"n{number:02}" for number in range(NODES)]


class Submission(NamedTuple):
    time: float
    app: str
    job: Job
    seconds: float


class Figures(NamedTuple):
    utilisation: float  # of the cores, while jobs arrive
    large_wait: float
    small_turnaround: float


def stream(seed: int, count: int, load: float) -> list[Submission]:
    """The large jobs take one node, two or four, and bring about half of the work."""
    chance, drawn = random.Random(seed), []
    for _ in range(count):
        seconds, is_large = chance.lognormvariate(math.log(3600), 0.8), chance.random() < LARGE_SHARE
        request = Resources(CORES if is_large else chance.choice([1, 1, 2, 4]))
        job = Job(0, "", 1000, State.WAITING, ("all",), request, time_limit=seconds * chance.uniform(2, 4))
        job = replace(job, node_count=chance.choice([1, 1, 2, 4]), exclusive=True) if is_large else job
        drawn.append(Submission(0, f"app{chance.randrange(APPS)}", job, seconds))
    work = sum(each.seconds * each.job.request.cores * each.job.node_count for each in drawn)
    gaps = (chance.expovariate(count * load * NODES * CORES / work) for _ in drawn)
    return [each._replace(time=EPOCH + time) for each, time in zip(drawn, itertools.accumulate(gaps), strict=True)]


def slowdown(each_adds: float, app: str, device: str, neighbours: Sequence[str], same_device: bool = True) -> float:
    """Half of the apps are hungry for memory, and slow each other."""
    hungry = [name for name in (app, *neighbours) if int(name[3:]) % 2]
    return 1 + each_adds * (len(hungry) - 1) if app in hungry else 1


def play(submissions: Sequence[Submission], each_adds: float, marked: bool) -> Figures:
    timeline, settings = Timeline(), Settings(policy=Policy(mode="on"))
    nodes = [Node(name, Resources(CORES), Resources(CORES)) for name in NAMES]
    slurm = SimulatedSlurm(timeline, nodes, {"all": Partition("all", frozenset(NAMES))}, packing)
    store = SimulatedStore(timeline, settings.keep_seconds)
    service = SimulatedService(timeline, slurm, store, settings)
    submitted, starts, ends = dict[int, Submission](), dict[int, float](), dict[int, float]()
    nodes_of: dict[int, str] = {}

    def end(raw_id: int) -> None:
        ends[raw_id] = timeline.now
        hardware.end(raw_id, nodes_of.pop(raw_id))
        slurm.end(str(raw_id))

    agents = SimulatedAgents(timeline, store) if marked else None
    hardware = Hardware(
        timeline, [SimNode(name, "cpu", CORES) for name in NAMES], partial(slowdown, each_adds), agents, end
    )

    def start(job: Job) -> None:
        each, starts[job.raw_id] = submitted[job.raw_id], timeline.now
        nodes_of[job.raw_id] = job.nodes[0]
        hardware.start(job.raw_id, job.nodes[0], Arrival(job.id, 0, each.app, job.time_limit), each.seconds)

    def submit(each: Submission) -> None:
        mark = Mark() if marked and not each.job.exclusive else None
        job = slurm.submit(replace(each.job, mark=mark), f"#!/bin/sh\n{each.app}\n")
        assert job
        submitted[job.raw_id] = each
        if mark:
            service.nudge(job.user)

    slurm.on_start = start
    if marked:
        service.start()
    for each in submissions:
        timeline.at(each.time, partial(submit, each))
    while len(hardware.result.outcomes) < len(submissions) and timeline.step():
        pass
    last, ran = submissions[-1].time, [(each, starts[key], ends[key]) for key, each in submitted.items()]
    used = sum(e.job.request.cores * e.job.node_count * max(0, min(last, stop) - go) for e, go, stop in ran)
    return Figures(
        used / (NODES * CORES * (last - EPOCH)),
        statistics.fmean(go - each.time for each, go, _ in ran if each.job.exclusive),
        statistics.fmean(stop - each.time for each, _, stop in ran if not each.job.exclusive),
    )


def both(count: int, load: float, each_adds: float, seed: int) -> tuple[Figures, Figures]:
    submissions = stream(seed, count, load)
    return play(submissions, each_adds, False), play(submissions, each_adds, True)


def with_error(values: Sequence[float], unit: str) -> str:
    return f"{statistics.fmean(values):+.1f}{unit} ± {statistics.stdev(values) / math.sqrt(len(values)):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1500)
    parser.add_argument("--streams", type=int, default=10)
    parser.add_argument("--loads", type=float, nargs="+", default=[0.7, 1.0])
    args = parser.parse_args()
    print("load | each hungry neighbour adds | utilisation: plain, change | large jobs' wait | small jobs' turnaround")
    with ProcessPoolExecutor() as pool:
        for load, each_adds in itertools.product(args.loads, (0, 0.15)):
            pairs = list(pool.map(partial(both, args.jobs, load, each_adds), range(args.streams)))
            plain = Figures(*map(statistics.fmean, zip(*(first for first, _ in pairs), strict=True)))
            changes = [[100 * (b - a) for a, b in zip(*pair, strict=True)] for pair in pairs]
            used, *times = zip(*changes, strict=True)
            cells = [f"{load}", f"{each_adds:.0%}", f"{plain.utilisation:.1%}, {with_error(used, ' points')}"]
            for seconds, own in zip(plain[1:], times, strict=True):
                cells.append(f"{seconds:,.0f} s, {with_error([each / seconds for each in own], '%')}")
            print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
