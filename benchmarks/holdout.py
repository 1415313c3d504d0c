"""Whether the measured gain holds the true one, and is none where there is none: `python benchmarks/holdout.py`.

One stream is played several times through the scheduler, each time with another draw. So nearly every job is seen both
placed and held out, which no site can do, and the mean of that difference is the true gain. Those pairs are then drawn
anew for a month of jobs, many times over, with a look each day.
"""

import argparse
import gc
import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np

from slurm_hetero.model.holdout import Holdout, Period
from slurm_hetero.model.job import Job
from slurm_hetero.model.policy import Policy
from slurm_hetero.predict.comparison import (
    MEASURES,
    Effect,
    Entrant,
    Entrants,
    Measure,
    as_change,
    effects_in,
    table_of,
)
from slurm_hetero.predict.features import Array
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.compare import own_rank, play_jobs, play_marked, play_plain
from slurm_hetero.simulate.examples import campus, shared_gpus, write_tables
from slurm_hetero.simulate.folder import read_scenario
from slurm_hetero.simulate.hardware import Result
from slurm_hetero.simulate.scenario import Arrival, Fate, Scenario
from slurm_hetero.simulate.service import SimulatedService
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.slurm import BACKFILL_SECONDS, SimulatedSlurm
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import Timeline

DAYS, JOBS_A_DAY = 30, 300
_SMALL_AND_FAST = campus.Model("gpu:small", 4, 80, 0.2, 24 << 10)  # Slurm prefers it, and many programs do not fit
_LARGE = campus.Model("gpu:large", 6, 100, 0.0, 80 << 10)
Tables = Mapping[str, Sequence[Sequence[object]]]


def small_campus(seed: int, models: tuple[campus.Model, ...], load: float) -> Tables:
    """Its GPUs alone, with a few users and shorter jobs."""
    kind = campus.FULL_SCALE.kinds[0]._replace(models=models, apps=24, jobs=300)
    return campus.tables(seed, campus.FULL_SCALE._replace(kinds=(kind,), median_seconds=600, load=load))


def two_tastes(seed: int) -> Tables:
    """The shared GPUs, where two apps are faster on the old model. No weights of Slurm's can suit every app."""
    tables, other = shared_gpus.tables(seed), dict[object, str]({"gpu:old": "gpu:new", "gpu:new": "gpu:old"})
    for name in ("truth.csv", "history.csv"):
        tables[name] = [
            (app, other[on] if app in ("dense", "sparse") else on, *rest) for app, on, *rest in tables[name]
        ]
    return tables


SITES: dict[str, Callable[[int], Tables]] = {
    "shared-gpus": shared_gpus.tables,
    "two-tastes": two_tastes,
    "small-gpus": lambda seed: small_campus(seed, (_SMALL_AND_FAST, _LARGE), 0.15),
    "one-model": lambda seed: small_campus(seed, (_LARGE,), 0.3),
}


def scenario_of(tables: Tables) -> Scenario:
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(Path(scratch), tables)
        return read_scenario(Path(scratch))


def play(scenario: Scenario, share: float, key: str) -> dict[Arrival, Entrant]:
    """Each job's first submission, as the service has stored it."""
    site, timeline, settings = Site(scenario), Timeline(), Settings(policy=Policy(holdout=share))
    slurm = SimulatedSlurm(timeline, site.nodes, site.partitions, own_rank(scenario), BACKFILL_SECONDS)
    store = SimulatedStore(timeline, settings.keep_seconds)
    store.holdout = Holdout(key=key, periods=(Period(0, share),))
    store.import_runs(site.history())
    (service := SimulatedService(timeline, slurm, store, site.settings(settings))).start()
    ids: dict[Arrival, int] = {}

    def submit(job: Arrival) -> Job | None:
        if (submitted := slurm.submit(site.marked_job(job), site.script(job))) and job in scenario.work:
            ids[job] = submitted.raw_id
        service.nudge(job.user)
        return submitted

    agents = SimulatedAgents(timeline, store, scenario.nodes)
    agents.follows_jobs = scenario.loses_jobs
    play_jobs(scenario, timeline, slurm, agents, submit, {})
    timeline.run_for(60)  # for the last job to be stored
    return {job: each for job, raw_id in ids.items() for each in Entrants([store.summaries[raw_id]]).all}


def pairs_in(plays: Sequence[Mapping[Arrival, Entrant]]) -> tuple[Array, Array]:
    """Rows of the same job, placed and held out. Each job has as many, so that each counts alike."""
    placed, held_out = list[Entrant](), list[Entrant]()
    for job in plays[0]:
        groups = [[each[job] for each in plays if each[job].held_out == group] for group in (False, True)]
        for rows, own in zip((placed, held_out), groups, strict=True) if all(groups) else ():
            rows += (own[turn % len(own)] for turn in range(len(plays) ** 2))
    table = table_of([*placed, *held_out])
    return table[: len(placed)], table[len(placed) :]


def true_effects(placed: Array, held_out: Array) -> dict[Measure, float]:
    differences = np.nanmean(placed[:, -len(MEASURES) :] - held_out[:, -len(MEASURES) :], axis=0)
    return {each: as_change(each, value) for each, value in zip(MEASURES, differences.tolist(), strict=True)}


def month(placed: Array, held_out: Array, share: float, chance: np.random.Generator) -> list[dict[Measure, Effect]]:
    """What an admin sees each day."""
    jobs = chance.integers(len(placed), size=DAYS * JOBS_A_DAY)
    is_held_out = chance.random(len(jobs)) < share
    table = np.where(is_held_out[:, None], held_out[jobs], placed[jobs])
    table[:, 0], table[:, 1] = is_held_out, share
    return [effects_in(table[: day * JOBS_A_DAY]) for day in range(1, DAYS + 1)]


def whole_site(scenario: Scenario) -> dict[Measure, float]:
    """With every job placed, less with none. A job's billing follows its run time at these sites."""

    def outcomes(result: Result) -> Array:
        first = {each.job: each for each in reversed(result.outcomes)}
        attempts = (first[job] for job in scenario.work)
        return np.array(
            [[math.nan if a.fate is Fate.UNFIT else math.log(a.end - a.start), a.fate.is_loss] for a in attempts]
        )

    ours, slurms = play_marked(scenario, Settings()), play_plain(scenario, own_rank(scenario))
    time, lost = np.nanmean(outcomes(ours) - outcomes(slurms), axis=0).tolist()
    return {"run_time": math.expm1(time), "lost_jobs": lost, "billing": math.expm1(time)}


def shown(measure: Measure, value: float) -> str:
    return f"{100 * value:+.1f} points" if measure == "lost_jobs" else f"{value:+.1%}"


def holds(effects: Mapping[Measure, Effect], measure: Measure, truth: float) -> bool:
    return measure not in effects or effects[measure].low <= truth <= effects[measure].high


def report(name: str, scenario: Scenario, plays: Sequence[Mapping[Arrival, Entrant]], args: argparse.Namespace) -> None:
    (placed, held_out), chance = pairs_in(plays), np.random.default_rng(args.seed)
    truths, whole = true_effects(placed, held_out), whole_site(scenario)
    alone = [effects_in(table_of(each.values())) for each in plays]
    together = effects_in(table_of([entrant for each in plays for entrant in each.values()]))
    months = [month(placed, held_out, args.month_share, chance) for _ in range(args.months)]
    idle = [month(held_out, held_out, args.month_share, chance) for _ in range(args.months)]
    for measure, truth in truths.items():
        first_clear = [next((n for n, day in enumerate(m, 1) if not holds(day, measure, 0)), math.inf) for m in months]
        row = (
            shown(measure, whole[measure]),
            shown(measure, truth),
            "{} ({} to {})".format(*(shown(measure, each) for each in together[measure])),
            f"{sum(measure in each and holds(each, measure, truth) for each in alone)} of {len(plays)}",
            f"{np.mean([all(holds(day, measure, truth) for day in each) for each in months]):.1%}",
            f"{day}" if math.isfinite(day := sorted(first_clear)[len(months) // 2]) else "never",
            f"{np.mean([not all(holds(day, measure, 0) for day in each) for each in idle]):.1%}",
        )
        print(name, measure, *row, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", choices=SITES, default=list(SITES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plays", type=int, default=8, help="of each stream, through the scheduler")
    parser.add_argument("--share", type=float, default=0.25, help="that is held out in those")
    parser.add_argument("--months", type=int, default=100, help=f"of {DAYS} days of {JOBS_A_DAY} jobs, drawn anew")
    parser.add_argument("--month-share", type=float, default=0.1, help="that is held out in those")
    args = parser.parse_args()
    gc.set_threshold(200_000)
    print(
        "site | measure | all placed, against none | true gain | measured, over all plays | plays that hold it"
        " | months that hold it every day | median day on which it is clear | months with a false finding"
    )
    for name in args.sites:
        scenario = scenario_of(SITES[name](args.seed))
        report(name, scenario, [play(scenario, args.share, f"{args.seed} {turn}") for turn in range(args.plays)], args)


if __name__ == "__main__":
    main()
