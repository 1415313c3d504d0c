"""A site like most: whole GPUs of several models, shared nodes of several CPU generations, and limits that kill.

docs/simulation.md says which of these numbers are published, and by whom, and which are assumed.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_HOUR, _GIB = 3600, 1024
Row = Sequence[object]


class _Model(NamedTuple):
    device: str
    nodes: int
    seconds: float  # for the median program
    spread: float  # of the log of that, between programs
    gpu_mib: int | None = None


class _Kind(NamedTuple):
    name: str
    models: tuple[_Model, ...]  # oldest first
    slots: int  # of a node
    sizes: dict[int, int]  # the slots that an app asks for, with their odds
    programs: int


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


_GPUS = (
    _Model("gpu:v100", 3, 300, 0.4, 32 * _GIB),
    _Model("gpu:l40s", 2, 130, 0.4, 45 * _GIB),
    _Model("gpu:a100", 2, 100, 0.0, 80 * _GIB),
    _Model("gpu:h100", 1, 59, 0.1, 80 * _GIB),
)
_CPUS = (_Model("cpu:broadwell", 4, 100, 0.0), _Model("cpu:rome", 2, 86, 0.2), _Model("cpu:turin", 2, 47, 0.2))
_KINDS = (
    _Kind("gpu", _GPUS, 4, {1: 85, 2: 14, 4: 1}, 60),
    _Kind("cpu", _CPUS, 32, {1: 3, 4: 2, 8: 2, 16: 1, 32: 1}, 24),
)
_JOBS_A_KIND, _APPS_A_KIND, _APPS_A_USER, _LOAD = 1000, 130, 2, 0.65
_SHOWS = {"nothing": 54, "count": 33, "fraction": 13}
_ENDS = {"completed": 70, "cancelled": 19, "failed": 11}
_MEDIAN_SECONDS, _SPREAD_OF_APPS, _SPREAD_IN_AN_APP = 1.5 * _HOUR, 1.6, 1.2  # the spreads are of logs
_LIMITS, _LIMIT_OVER_USUAL, _MOST_OF_A_LIMIT = (_HOUR, 4 * _HOUR, 24 * _HOUR, 72 * _HOUR, 168 * _HOUR), 15, 0.9
_MEDIAN_GPU_MIB, _SPREAD_OF_GPU_MIB, _MOST_GPU_MIB = 20 * _GIB, 0.9, 78 * _GIB
_NEEDS_A_NEWER_CPU, _HUNGRY, _HUNGRY_PAIR_SLOWDOWN = 0.1, 1 / 3, 1.05
_OTHER_INPUT, _OTHER_STEP_SPREAD = 0.1, 0.7
_BURST_SHAPE, _LARGEST_BURST, _SECONDS_IN_A_BURST = 1.5, 50, 30


def tables(seed: int) -> dict[str, list[Row]]:
    chance = random.Random(seed)
    nodes: list[Row] = [("node", "device", "slots", "shared", "gpu_mib")]
    truth: list[Row] = [("app", "device", "neighbours", "seconds", "gpu_mib")]
    jobs: list[tuple[float, Row]] = []
    for kind in _KINDS:
        for model in kind.models:
            names = (f"{model.device.partition(':')[2]}-{number + 1}" for number in range(model.nodes))
            nodes += [
                (name, model.device, kind.slots, "no" if model.gpu_mib else "yes", model.gpu_mib) for name in names
            ]
        programs = [_program(chance, kind, number) for number in range(kind.programs)]
        truth += _runs(programs)
        jobs += _stream(chance, kind, programs)
    header = "job", "submit", "app", "work", "limit", "user", "device", "slots", "shows", "step", "case", "ends"
    jobs.sort(key=lambda job: job[0])
    rows = [(number, round(submit), *rest) for number, (submit, rest) in enumerate(jobs, 1)]
    return {"cluster.csv": nodes, "jobs.csv": [header, *rows], "truth.csv": truth}


def _program(chance: random.Random, kind: _Kind, number: int) -> _Program:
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


def _app(chance: random.Random, kind: _Kind, programs: Sequence[_Program], number: int) -> _App:
    usual = _MEDIAN_SECONDS * chance.lognormvariate(0, _SPREAD_OF_APPS)
    limit = next((each for each in _LIMITS if each >= _LIMIT_OVER_USUAL * usual), _LIMITS[-1])
    (slots,) = chance.choices(list(kind.sizes), list(kind.sizes.values()))
    name, user = f"{kind.name}-app{number + 1}", f"{kind.name}-user{number // _APPS_A_USER + 1}"
    return _App(name, user, chance.choice(programs), slots, usual, limit, _one_of(chance, _SHOWS))


def _stream(chance: random.Random, kind: _Kind, programs: Sequence[_Program]) -> list[tuple[float, Row]]:
    """Bursts of one app's jobs, at random times. A few apps bring most of them."""
    apps = [_app(chance, kind, programs, number) for number in range(_APPS_A_KIND)]
    odds = list(itertools.accumulate(1 / rank for rank in range(2, len(apps) + 2)))
    jobs, slot_seconds = list[tuple[float, float, Row]](), 0.0
    while len(jobs) < _JOBS_A_KIND:
        (app,), moment = chance.choices(apps, cum_weights=odds), chance.random()
        for place in range(min(_LARGEST_BURST, math.floor(chance.paretovariate(_BURST_SHAPE)))):
            seconds = min(app.usual_seconds * chance.lognormvariate(0, _SPREAD_IN_AN_APP), _MOST_OF_A_LIMIT * app.limit)
            slot_seconds += seconds * app.slots
            jobs.append((moment, place * _SECONDS_IN_A_BURST, _job(chance, kind, programs, app, seconds)))
    span = slot_seconds / sum(model.nodes * kind.slots for model in kind.models) / _LOAD
    return [(moment * span + delay, row) for moment, delay, row in jobs[:_JOBS_A_KIND]]


def _job(chance: random.Random, kind: _Kind, programs: Sequence[_Program], app: _App, seconds: float) -> Row:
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
