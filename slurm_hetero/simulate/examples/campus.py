"""A site like most: whole GPUs of several models, shared nodes of several CPU generations, and limits that kill.

The models' speeds are rounded from what others measured: Lambda (github.com/lambdal/deeplearning-benchmark), Mila
(github.com/mila-iqia/milabench), and Jiajie Chen's unofficial runs of SPEC CPU 2017 (github.com/jiegec/blog-source).
Jobs' lengths, limits, bursts, GPU counts and endings are modelled on the trace of MIT's Supercloud (Samsi et al., HPEC
2021). The shares of apps that print their progress are those of a small, model-labelled sample of real output.

The rest is assumed: the load, the programs that need a newer CPU or are hungry for memory, the one job in ten that is
unlike its app, and GPU memory. Here 18% of programs are too large for the L40S, and 30% for the V100. In milabench,
36% are too large for the L40S, but it seeks out large batches.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_HOUR, _GIB = 3600, 1024
Row = Sequence[object]


class Model(NamedTuple):
    device: str
    nodes: int
    seconds: float  # for the median program
    spread: float  # of the log of that, between programs
    gpu_mib: int | None = None


class Kind(NamedTuple):
    name: str
    models: tuple[Model, ...]  # oldest first
    slots: int  # of a node
    sizes: dict[int, int]  # the slots that an app asks for, with their odds
    programs: int
    apps: int
    jobs: int


class _Program(NamedTuple):
    """What a job really does. The scheduler knows only its app's name."""

    name: str
    seconds: dict[str, float]  # on each device that it can use
    gpu_mib: int | None
    is_hungry: bool  # for memory bandwidth


class _App(NamedTuple):
    name: str
    user: str
    program: _Program
    slots: int
    usual_seconds: float
    limit: int
    shows: str


class Scale(NamedTuple):
    """The size of the site, and of its jobs. The spreads are of logs."""

    kinds: tuple[Kind, ...]
    median_seconds: float = 1.5 * _HOUR
    spread_of_apps: float = 1.6
    spread_in_an_app: float = 1.2
    limits: tuple[int, ...] = (_HOUR, 4 * _HOUR, 24 * _HOUR, 72 * _HOUR, 168 * _HOUR)
    limit_over_usual: float = 15  # at least
    seconds_in_a_burst: float = 30  # between its jobs
    load: float = 0.65  # at 1, the jobs are all that the cluster can carry if they land at random


GPUS = (
    Model("gpu:v100", 3, 300, 0.4, 32 * _GIB),
    Model("gpu:l40s", 2, 130, 0.4, 45 * _GIB),
    Model("gpu:a100", 2, 100, 0.0, 80 * _GIB),
    Model("gpu:h100", 2, 59, 0.1, 80 * _GIB),
)
CPUS = (Model("cpu:broadwell", 4, 100, 0.0), Model("cpu:rome", 2, 86, 0.2), Model("cpu:turin", 2, 47, 0.2))
FULL_SCALE = Scale(
    (
        Kind("gpu", GPUS, slots=4, sizes={1: 85, 2: 14, 4: 1}, programs=60, apps=130, jobs=1000),
        Kind("cpu", CPUS, slots=32, sizes={1: 3, 4: 2, 8: 2, 16: 1, 32: 1}, programs=24, apps=130, jobs=1000),
    )
)
_SHOWS = {"nothing": 54, "count": 33, "fraction": 13}
_ENDS = {"completed": 70, "cancelled": 19, "failed": 11}
_APPS_A_USER, _MOST_OF_A_LIMIT = 2, 0.9
_MEDIAN_GPU_MIB, _SPREAD_OF_GPU_MIB, _MOST_GPU_MIB = 20 * _GIB, 0.9, 78 * _GIB
_NEEDS_A_NEWER_CPU, _HUNGRY, _HUNGRY_PAIR_SLOWDOWN = 0.1, 1 / 3, 1.05
_OTHER_INPUT, _OTHER_STEP_SPREAD = 0.1, 0.7
_BURST_SHAPE, _LARGEST_BURST = 1.5, 50


def tables(seed: int, scale: Scale = FULL_SCALE) -> dict[str, list[Row]]:
    chance = random.Random(seed)
    nodes: list[Row] = [("node", "device", "slots", "shared", "gpu_mib")]
    truth: list[Row] = [("app", "device", "neighbours", "seconds", "gpu_mib")]
    jobs: list[tuple[float, Row]] = []
    for kind in scale.kinds:
        for model in kind.models:
            names = (f"{model.device.partition(':')[2]}-{number + 1}" for number in range(model.nodes))
            nodes += [
                (name, model.device, kind.slots, "no" if model.gpu_mib else "yes", model.gpu_mib) for name in names
            ]
        programs = [_program(chance, kind, number) for number in range(kind.programs)]
        truth += _runs(programs)
        jobs += _stream(chance, scale, kind, programs)
    header = "job", "submit", "app", "work", "limit", "user", "device", "slots", "shows", "step", "case", "ends"
    jobs.sort(key=lambda job: job[0])
    rows = [(number, round(submit), *rest) for number, (submit, rest) in enumerate(jobs, 1)]
    return {"cluster.csv": nodes, "jobs.csv": [header, *rows], "truth.csv": truth}


def _program(chance: random.Random, kind: Kind, number: int) -> _Program:
    if kind.name == "gpu":
        mib = round(min(_MOST_GPU_MIB, _MEDIAN_GPU_MIB * chance.lognormvariate(0, _SPREAD_OF_GPU_MIB)))
        models = tuple(model for model in kind.models if mib <= (model.gpu_mib or 0))
    else:
        mib, models = None, kind.models[chance.random() < _NEEDS_A_NEWER_CPU :]
    seconds = {model.device: round(model.seconds * chance.lognormvariate(0, model.spread), 1) for model in models}
    return _Program(f"{kind.name}-case{number + 1}", seconds, mib, not mib and chance.random() < _HUNGRY)


def _runs(programs: Sequence[_Program]) -> Iterator[Row]:
    for program in programs:
        for device, seconds in program.seconds.items():
            yield program.name, device, "", seconds, program.gpu_mib
            for other in () if program.gpu_mib else programs:
                slowdown = _HUNGRY_PAIR_SLOWDOWN if program.is_hungry and other.is_hungry else 1
                yield program.name, device, other.name, round(seconds * slowdown, 2), None


def _app(chance: random.Random, scale: Scale, kind: Kind, programs: Sequence[_Program], number: int) -> _App:
    usual = scale.median_seconds * chance.lognormvariate(0, scale.spread_of_apps)
    limit = next((each for each in scale.limits if each >= scale.limit_over_usual * usual), scale.limits[-1])
    (slots,) = chance.choices(list(kind.sizes), list(kind.sizes.values()))
    name, user = f"{kind.name}-app{number + 1}", f"{kind.name}-user{number // _APPS_A_USER + 1}"
    return _App(name, user, chance.choice(programs), slots, usual, limit, _one_of(chance, _SHOWS))


def _stream(chance: random.Random, scale: Scale, kind: Kind, programs: Sequence[_Program]) -> list[tuple[float, Row]]:
    """Bursts of one app's jobs, at random times. A few apps bring most of them."""
    apps = [_app(chance, scale, kind, programs, number) for number in range(kind.apps)]
    odds = list(itertools.accumulate(1 / rank for rank in range(2, len(apps) + 2)))
    jobs, slot_seconds = list[tuple[float, float, Row]](), 0.0
    while len(jobs) < kind.jobs:
        (app,), moment = chance.choices(apps, cum_weights=odds), chance.random()
        for place in range(min(_LARGEST_BURST, math.floor(chance.paretovariate(_BURST_SHAPE)))):
            seconds = min(
                app.usual_seconds * chance.lognormvariate(0, scale.spread_in_an_app), _MOST_OF_A_LIMIT * app.limit
            )
            slot_seconds += seconds * app.slots
            jobs.append((moment, place * scale.seconds_in_a_burst, _job(chance, kind, programs, app, seconds)))
    span = slot_seconds / sum(model.nodes * kind.slots for model in kind.models) / scale.load
    return [(moment * span + delay, row) for moment, delay, row in jobs[: kind.jobs]]


def _job(chance: random.Random, kind: Kind, programs: Sequence[_Program], app: _App, seconds: float) -> Row:
    """It takes `seconds` at the mean speed of the nodes that it can use."""
    is_other = chance.random() < _OTHER_INPUT
    program = chance.choice(programs) if is_other else app.program
    nodes = {model.device: model.nodes for model in kind.models if model.device in program.seconds}
    speed = sum(count / program.seconds[device] for device, count in nodes.items()) / sum(nodes.values())
    step = chance.lognormvariate(0, _OTHER_STEP_SPREAD * is_other) * speed
    asked = app.limit, app.user, kind.name, app.slots
    return app.name, f"{seconds * speed:.5g}", *asked, app.shows, f"{step:.5g}", program.name, _one_of(chance, _ENDS)


def _one_of(chance: random.Random, odds: dict[str, int]) -> str:
    return chance.choices(list(odds), list(odds.values()))[0]
