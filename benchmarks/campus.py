"""The gain on the campus example of `simulate`, over several seeds: `python benchmarks/campus.py`."""

import argparse
import gc
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.compare import OURS, PINNED, compare, play_marked
from slurm_hetero.simulate.examples import campus, write_tables
from slurm_hetero.simulate.figures import figures
from slurm_hetero.simulate.folder import read_scenario
from slurm_hetero.simulate.hardware import Outcome, Result
from slurm_hetero.simulate.scenario import Scenario

SETTINGS, WITH_RETRY = ("pack", "least-loaded"), "with retry"
GROUPS: dict[str, Callable[[Outcome], bool]] = {
    "all jobs": lambda each: True,
    "GPU jobs": lambda each: each.job.device == "gpu",
    "CPU jobs": lambda each: each.job.device == "cpu",
    "jobs that take half a node or more": lambda each: 2 * each.job.slots >= each.node.slots,
    "the first 100 jobs": lambda each: int(each.job.name) <= 100,
}
Row = dict[str, float]


def scenario_of(scale: campus.Scale, seed: int) -> Scenario:
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(Path(scratch), campus.tables(seed, scale))
        return read_scenario(Path(scratch))


def row_of(scenario: Scenario, result: Result) -> Row:
    own = figures(scenario, result)
    hours = {
        name: statistics.fmean(each.end - each.job.submit for each in result.finished if takes(each)) / 3600
        for name, takes in GROUPS.items()
    }
    return hours | {"lost": own.lost_jobs, "wasted": own.wasted_hours}


def play(load: float, with_retry: bool, seed: int) -> dict[str, Row]:
    gc.set_threshold(200_000)
    scenario = scenario_of(campus.FULL_SCALE._replace(load=load), seed)
    rows = {name: row_of(scenario, result) for name, result in compare(scenario, Settings()).items()}
    if with_retry:
        scenario = replace(scenario, work={replace(job, retry=True): work for job, work in scenario.work.items()})
        rows[WITH_RETRY] = row_of(scenario, play_marked(scenario, Settings()))
    return rows


def gain(seeds: Sequence[dict[str, Row]], ours: str, other: str, group: str) -> str:
    """The geometric mean over the seeds, its standard error, and the range."""
    ratios = [rows[other][group] / rows[ours][group] for rows in seeds]
    mean = statistics.geometric_mean(ratios)
    error = mean * statistics.stdev(map(math.log, ratios)) / math.sqrt(len(ratios))
    return f"{mean:.2f} ± {error:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8, help="how many; at least two")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--load", type=float, default=campus.FULL_SCALE.load)
    parser.add_argument("--retry", action="store_true", help="also play every job with --hetero-retry")
    parser.add_argument("--processes", type=int)
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("the noise takes at least two seeds to tell")
    with ProcessPoolExecutor(args.processes) as pool:
        numbers = range(args.first_seed, args.first_seed + args.seeds)
        seeds = list(pool.map(partial(play, args.load, args.retry), numbers))

    def mean(policy: str, figure: str) -> float:
        return statistics.fmean(rows[policy][figure] for rows in seeds)

    print("policy | turnaround h | lost jobs | wasted node-hours")
    for name in seeds[0]:
        print(f"{name} | {mean(name, 'all jobs'):.1f} | {mean(name, 'lost'):.0f} | {mean(name, 'wasted'):.0f}")
    best = min(SETTINGS, key=lambda name: mean(name, "all jobs"))
    for ours in (OURS, *[WITH_RETRY] * args.retry):
        print(f"\n{ours}, gain for | over {best}, Slurm's best setting | over users who pin")
        for group in GROUPS:
            print(f"{group} | {gain(seeds, ours, best, group)} | {gain(seeds, ours, PINNED, group)}")


if __name__ == "__main__":
    main()
