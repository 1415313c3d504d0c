"""Made-up apps, runs and samples, for the benchmarks of speed."""

import random
from collections.abc import Iterator, Sequence
from typing import get_args

from slurm_hetero.agent.config import SourceName
from slurm_hetero.model.run import Run
from slurm_hetero.model.sample import JobSample, NodeSample

APPS = [f"app{index}" for index in range(200)]
MODELS = ("cpu", "gpu:old", "gpu:new")
_JOB_READINGS, _NODE_READINGS = 36, 30  # about as many as an agent with every source sends


def synthetic_runs(count: int, prefix: str = "", devices: Sequence[str] = MODELS) -> Iterator[Run]:
    """Each app has a length, a gain from each newer device, a sensitivity and a pressure."""
    chance = random.Random(1)
    apps = {
        prefix + app: (chance.lognormvariate(8, 1), 3 * chance.random(), chance.random(), chance.random())
        for app in APPS
    }
    names = list(apps)
    for _ in range(count):
        app, device = chance.choice(names), chance.choice(devices)
        neighbours = tuple(chance.choices(names, k=chance.choice((0, 1, 1, 1, 2, 3))))
        length, gain, sensitivity, _ = apps[app]
        slowdown = 1 + 0.3 * sensitivity * sum(apps[each][3] for each in neighbours)
        yield Run(
            app,
            device,
            length / (1 + gain) ** MODELS.index(device) * slowdown * chance.lognormvariate(0, 0.05),
            neighbours,
        )


def sample_of(jobs: Sequence[int], chance: random.Random) -> NodeSample:
    def filler(count: int) -> dict[str, float]:
        return {f"some_other_reading_{index}": round(chance.random(), 6) for index in range(count)}

    readings = {job: {"cpu_cores": 2 * chance.random(), **filler(_JOB_READINGS)} for job in jobs}
    node = {"cores": 2.0 * len(jobs) + 4, **filler(_NODE_READINGS)}
    samples = {job: JobSample(command="python some/script.py", readings=own) for job, own in readings.items()}
    return NodeSample(readings=node, jobs=samples, sources=dict.fromkeys(get_args(SourceName), "ok"))
