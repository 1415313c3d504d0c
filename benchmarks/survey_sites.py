"""Synthetic exports of sacct for the survey's benchmark, each with a truth that the survey is not told."""

import heapq
import math
import random
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.simulate import owners
from slurm_hetero.simulate.examples import campus, write_tables
from slurm_hetero.simulate.folder import read_scenario
from slurm_hetero.simulate.hardware import Result
from slurm_hetero.simulate.scenario import Arrival, Fate, Scenario
from slurm_hetero.slurm.past import COLUMNS

HEADER, ZERO, DAY = COLUMNS.replace(",", "|") + "\n", 1_790_000_000, 86400
TIMES = {"gpu": {"h100": 0.6, "a100": 1, "v100": 2.2}, "cpu": {"turin": 0.6, "rome": 0.85, "broadwell": 1}}
_SLOTS = {"gpu": 4, "cpu": 8}  # of a node. One of a CPU node has four cores.
STATES = {Fate.TIMED_OUT: "TIMEOUT", Fate.UNFIT: "FAILED"}


class Site(NamedTuple):
    jobs: int
    nodes: int  # of each model
    apps: int
    differs: bool = True  # or else all models are alike, and no job fails for its model
    pinned: float = 0.3  # the share of apps
    load: float = 0.7  # were every model as fast as the A100 or Broadwell


def row(
    job: int,
    app: str,
    user: str,
    times: list[float],
    state: str,
    limit: float,
    node: str,
    device: str,
    slots: int,
    pinned: bool,
) -> str:
    kind, _, model = device.partition(":")
    dates = (f"{datetime.fromtimestamp(ZERO + round(each), UTC):%FT%T}" for each in times)
    asked = held = f"cpu={slots},mem={4 * slots}G,node=1"
    if kind == "gpu":
        held = f"{asked},gres/gpu:{model}={slots},gres/gpu={slots}"
        asked = held if pinned else f"{asked},gres/gpu={slots}"
    minutes, constraint = math.ceil(limit / 60), model * (pinned and kind == "cpu")
    cells = job, app, user, kind, *dates, state, f"{minutes // 60}:{minutes % 60:02}:00", node, asked, held, constraint
    return "|".join(map(str, cells)) + "|00:00:00\n"


def large_export(site: Site, seed: int, lost: list[str]) -> Iterator[str]:
    """Jobs take the first free slot, in bursts. The kind of each job that is lost to its model is added to `lost`."""
    chance, mean_seconds = random.Random(seed), 3600 * math.exp((1 + 0.5**2) / 2)
    free = {
        model: [(0.0, slot) for slot in range(site.nodes * _SLOTS[kind])] for kind in TIMES for model in TIMES[kind]
    }
    apps = [_app(chance, site, "gpu" if number % 3 == 0 else "cpu") for number in range(site.apps)]
    span, arrivals = (
        site.jobs * mean_seconds / sum(map(len, free.values())) / site.load,
        list[tuple[float, int, float, str]](),
    )
    while len(arrivals) < site.jobs:
        app, submit, size = (
            int(site.apps * chance.random() ** 1.5),
            span * chance.random(),
            chance.lognormvariate(0, 0.4),
        )
        for _ in range(min(site.jobs - len(arrivals), chance.choice((1, 1, 1, 2, 3, 10)))):
            arrivals.append(
                (
                    submit + 60 * chance.random(),
                    app,
                    apps[app].seconds * size * chance.lognormvariate(0, 0.3),
                    apps[app].pin,
                )
            )
    heapq.heapify(arrivals)
    yield HEADER
    for job in range(1, site.jobs + 1):
        submit, number, work, pin = heapq.heappop(arrivals)
        kind, times, unfit, _, limit, _ = apps[number]
        model = pin or min(times, key=lambda model: max(submit, free[model][0][0]))
        start, seconds, state = max(submit, free[model][0][0]), work * times[model], "COMPLETED"
        if model == unfit or chance.random() < 0.05:
            seconds, state = 30, "FAILED"
        elif seconds > limit:
            seconds, state = limit, "TIMEOUT"
        _, slot = heapq.heapreplace(free[model], (start + seconds, free[model][0][1]))
        best = min(times, key=times.__getitem__)
        if model == unfit or (state == "TIMEOUT" and work * times[best] <= limit):
            heapq.heappush(arrivals, (start + seconds + 3600, number, work, best))
            lost.append(kind)
        where = f"{model}-{slot // _SLOTS[kind]}", f"{kind}:{model}", 1 if kind == "gpu" else 4
        yield row(
            job, f"app{number}", f"user{number // 2}", [submit, start, start + seconds], state, limit, *where, bool(pin)
        )


class _App(NamedTuple):
    kind: str
    times: dict[str, float]
    unfit: str  # the model on which it fails, if any
    seconds: float
    limit: float
    pin: str


def _app(chance: random.Random, site: Site, kind: str) -> _App:
    *newer, oldest = TIMES[kind]
    times = {model: time * chance.lognormvariate(0, 0.15) if site.differs else 1 for model, time in TIMES[kind].items()}
    seconds, unfit = 3600 * chance.lognormvariate(0, 1), oldest * (site.differs and chance.random() < 0.15)
    if unfit:
        times[unfit] = 2 * max(times.values())  # so that it is nobody's best
    return _App(
        kind,
        times,
        unfit,
        seconds,
        seconds * chance.choice((4, 8, 16)),
        chance.choice(newer) * (chance.random() < site.pinned),
    )


def small_campus(seed: int, kind: int, jobs: int) -> Scenario:
    """The GPUs or the CPUs of the campus example, with shorter jobs. They print nothing, and one app in four pins."""
    own = campus.FULL_SCALE.kinds[kind]._replace(jobs=jobs, apps=30)
    scale = campus.Scale(
        (own,), median_seconds=1200, spread_of_apps=1, spread_in_an_app=0.6, limit_over_usual=5, load=0.5
    )
    with tempfile.TemporaryDirectory() as folder:
        write_tables(Path(folder), campus.tables(seed, scale))
        scenario = read_scenario(Path(folder))
    pinned = {job: asked for job, asked in owners.pinned(scenario).items() if int(job.app.rpartition("p")[2]) % 4 == 0}
    work = {replace(pinned.get(job, job), shows="nothing"): amount for job, amount in scenario.work.items()}
    return replace(scenario, work=work, packs=True)


def export_of(scenario: Scenario, result: Result) -> Iterator[str]:
    yield HEADER
    again: dict[Arrival, tuple[Arrival, float]] = {}
    for number, each in enumerate(result.outcomes, 1):
        asked, submit = again.get(each.job, (each.job, each.job.submit))
        again[each.job] = (
            owners.after_loss(scenario, each.job, asked, each.node.device),
            each.end + scenario.owners_notice,
        )
        ran = (
            [submit, each.start, max(each.end, each.start + 1)],
            STATES.get(each.fate, each.fate.upper()),
            asked.limit or 0,
        )
        yield row(
            number,
            asked.app,
            f"user{asked.user}",
            *ran,
            each.node.name,
            each.node.device,
            asked.slots,
            ":" in asked.device,
        )
