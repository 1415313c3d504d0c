"""A small campus on real Slurm, beside its simulation: `python benchmarks/campus_live.py`. It takes 12 minutes.

The models are stand-ins. Each job sleeps for as long as its node's model would take, or fails as it would there.
No job slows another, and about one app in four has --hetero-retry. Real Slurm looks at time limits only every 30 s, so
a job that is a little late can finish there, and is lost in the simulation.
"""

import argparse
import heapq
import math
import statistics
import time
import zlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from campus import scenario_of

from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.device import CPU, kind_of
from slurm_hetero.model.policy import Policy
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate import owners
from slurm_hetero.simulate.compare import play_marked, play_plain
from slurm_hetero.simulate.examples import campus
from slurm_hetero.simulate.figures import figures
from slurm_hetero.simulate.hardware import Result
from slurm_hetero.simulate.scenario import Arrival, Fate, Scenario
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.slurm import packing

PATIENCE_SECONDS, BACKFILL_SECONDS, POLL_SECONDS, MOST_SECONDS = 15, 2, 1, 900
ONE_APP_IN = 4  # has --hetero-retry
V100, _, A100, H100 = campus.GPUS
BROADWELL, _, TURIN = campus.CPUS
GPUS = V100._replace(nodes=2), A100._replace(nodes=1), H100._replace(nodes=1)
CPUS = BROADWELL._replace(nodes=1), TURIN._replace(nodes=1)
SCALE = campus.Scale(
    kinds=(
        campus.Kind("gpu", GPUS, slots=4, sizes={1: 85, 2: 15}, programs=20, apps=10, jobs=100),
        campus.Kind("cpu", CPUS, slots=8, sizes={1: 3, 2: 2, 4: 1}, programs=12, apps=8, jobs=60),
    ),
    median_seconds=16,
    spread_of_apps=0.4,
    spread_in_an_app=0.5,
    limits=(60,),  # Slurm's are whole minutes
    seconds_in_a_burst=0.5,
)
FAILURES = {"gpu": "echo 'RuntimeError: CUDA out of memory.' >&2; exit 1", CPU: "sh -c 'kill -ILL $$'; exit"}
PRINTS = {"nothing": ":", "count": 'echo "step $step"', "fraction": 'echo "step $step/$steps"'}
ENDS = {Fate.COMPLETED: "exit 0", Fate.FAILED: "exit 1", Fate.CANCELLED: "scancel $SLURM_JOB_ID; pause 60"}


class Played(NamedTuple):
    turnaround: float
    lost: int
    rescued: int


def small_campus(seed: int) -> Scenario:
    """As it can be acted: by one user, with no GPU whose memory could be read, and by jobs that slow no other."""
    scenario = scenario_of(SCALE, seed)
    nodes = [replace(node, one_device=False, interferes=False, gpu_mib=None) for node in scenario.nodes]
    work = {
        replace(job, user=1000, retry=zlib.crc32(job.app.encode()) % ONE_APP_IN == 0): amount
        for job, amount in scenario.work.items()
    }
    return replace(scenario, nodes=nodes, work=work, gpu_mib={}, fails_after=4, owners_notice=30)


def layout_of(scenario: Scenario) -> Layout:
    nodes = []
    for core, (node, shown) in enumerate(zip(scenario.nodes, Site(scenario).nodes, strict=True)):
        kind, _, model = node.device.partition(":")
        own = NodeLayout(node.name, kind, core, slots=node.slots, weight=shown.weight)
        if kind == CPU:
            nodes.append(replace(own, features=model, agent={"cpu_model": model}))
        else:
            nodes.append(replace(own, gres=f"{node.device}:{node.slots}"))
    return Layout(tuple(nodes), PATIENCE_SECONDS)


def script_of(scenario: Scenario, job: Arrival, done: Path) -> str:
    seconds, counts = scenario.seconds_alone(job), scenario.work[job] / job.step
    steps, branches = math.floor(counts), []
    for device in scenario.devices[job]:
        if device in seconds:
            each = seconds[device] / counts
            acts = f"each={each:.3f} rest={max(0.001, seconds[device] - steps * each):.3f}"
        else:
            acts = f"pause {scenario.fails_after}; {FAILURES[kind_of(device)]}"
        branches.append(f"{'|'.join(node.name for node in scenario.nodes if node.device == device)}) {acts};;")
    return f"""#!/bin/bash
exec 9<> <(:)
pause() {{ read -r -t "$1" -u 9 || :; }}  # it starts no process, which would take time on a busy machine
case $SLURMD_NODENAME in {" ".join(branches)} esac
steps={steps}
for ((step = 1; step <= steps; step++)); do pause $each; {PRINTS[job.shows]}; done
pause $rest
touch {done}
{ENDS[job.ends or Fate.COMPLETED]}
"""


def options_of(job: Arrival, marked: bool) -> list[str]:
    kind, _, model = job.device.partition(":")
    options = [f"--partition={kind}", f"--cpus-per-task={job.slots}", f"--time={math.ceil((job.limit or 0) / 60)}"]
    options += [f"--constraint={model}"] * bool(model) if kind == CPU else [f"--gres={job.device}:{job.slots}"]
    return options + ["--hetero-auto", f"--hetero-app={job.app}", *["--hetero-retry"] * job.retry] * marked


def play_live(scenario: Scenario, marked: bool) -> Played:
    with PrivateCluster(layout_of(scenario)) as cluster:
        zero, devices = time.time(), {node.name: node.device for node in scenario.nodes}
        due = [(zero + job.submit, number, job, job) for number, job in enumerate(scenario.work)]  # a heap
        in_slurm: dict[int, tuple[int, Arrival, Arrival]] = {}  # by raw id, each as in `due`
        turnarounds, lost, rescued, next_poll = list[float](), 0, 0, zero
        while due or in_slurm:
            if (now := time.time()) > zero + MOST_SECONDS:
                raise SystemExit(f"{len(in_slurm)} jobs had not ended after {MOST_SECONDS} s")
            if due and due[0][0] <= now:
                _, number, job, asked = heapq.heappop(due)
                script = script_of(scenario, job, cluster.folder / f"done-{number}")
                options = [*options_of(asked, marked), f"--chdir={cluster.folder}"]
                in_slurm[int(cluster.slurm.submit(script, options))] = number, job, asked
            elif next_poll <= now:
                next_poll = now + POLL_SECONDS
                for ended in (each for each in cluster.slurm.poll_jobs() if each.finished and each.raw_id in in_slurm):
                    (number, job, asked), rescued = in_slurm.pop(ended.raw_id), rescued + ended.restarts
                    if (done := cluster.folder / f"done-{number}").exists():
                        turnarounds.append(done.stat().st_mtime - zero - job.submit)
                    else:
                        lost, again = lost + 1, owners.after_loss(scenario, job, asked, devices[ended.nodes[0]])
                        heapq.heappush(due, ((ended.end or now) + scenario.owners_notice, number, job, again))
            else:
                time.sleep(min(next_poll, due[0][0] if due else math.inf) - now)
    return Played(statistics.fmean(turnarounds), lost, rescued)


def as_played(scenario: Scenario, result: Result) -> Played:
    own = figures(scenario, result)
    return Played(own.turnaround, own.lost_jobs, sum(each.fate is Fate.REQUEUED for each in result.outcomes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    scenario = small_campus(parser.parse_args().seed)
    settings = Settings(poll_seconds=POLL_SECONDS, policy=Policy(patience_seconds=PATIENCE_SECONDS))
    simulated = {
        "--hetero-auto": play_marked(scenario, settings, BACKFILL_SECONDS),
        "plain Slurm": play_plain(scenario, packing, backfill_seconds=BACKFILL_SECONDS),
    }
    print("real, and simulated | turnaround s | apart (aim: within 15%) | lost jobs | rescued jobs")
    for name, result in simulated.items():
        real, twin = play_live(scenario, name != "plain Slurm"), as_played(scenario, result)
        times = f"{real.turnaround:.1f}, {twin.turnaround:.1f} | {real.turnaround / twin.turnaround - 1:+.0%}"
        print(f"{name} | {times} | {real.lost}, {twin.lost} | {real.rescued}, {twin.rescued}", flush=True)


if __name__ == "__main__":
    main()
