"""GPUs of two models, each shared by two jobs. The speeds come from a formula, and say nothing of real hardware."""

import itertools
import math
import random
from collections.abc import Sequence

_DEVICES = ("gpu:old", "gpu:new")
# How much of a GPU's arithmetic and of its memory bandwidth each app uses, and its gain on the newer model.
_APPS = {
    "dense": (0.9, 0.2, 3.0),
    "stencil": (0.3, 0.9, 2.0),
    "sparse": (0.2, 0.7, 1.3),
    "solver": (0.6, 0.5, 2.2),
    "sampler": (0.2, 0.1, 1.1),
    "loader": (0.1, 0.2, 1.0),
}
_NODES_EACH, _JOBS, _MEAN_GAP_SECONDS = 4, 300, 420


def tables(seed: int) -> dict[str, list[Sequence[object]]]:
    chance, clock, jobs = random.Random(seed), 0.0, []
    for number in range(1, _JOBS + 1):
        clock += chance.expovariate(1 / _MEAN_GAP_SECONDS)
        work = 40 * chance.lognormvariate(0, 0.7)
        jobs.append(
            (
                number,
                round(clock),
                chance.choice(list(_APPS)),
                round(work, 2),
                math.ceil(work * chance.uniform(300, 600)),
            )
        )
    truth = [(*key, round(_seconds(*key), 2)) for key in itertools.product(_APPS, _DEVICES, ("", *_APPS))]
    runs = "app", "device", "neighbours", "seconds"
    nodes = [(f"{device[4:]}{number}", device, 2) for device in _DEVICES for number in range(1, _NODES_EACH + 1)]
    return {
        "cluster.csv": [("node", "device", "slots"), *nodes],
        "jobs.csv": [("job", "submit", "app", "work", "limit"), *jobs],
        "truth.csv": [runs, *truth],
        "history.csv": [runs, *(run for run in truth if not run[2])],
    }


def _seconds(app: str, device: str, neighbour: str) -> float:
    """Two apps slow down as far as they together ask too much of one resource."""
    *uses, gain = _APPS[app]
    slowdown = 1.0
    if neighbour:
        overloads = (max(1.0, own + other) ** 1.5 - 1 for own, other in zip(uses, _APPS[neighbour], strict=False))
        slowdown = 1.03 + sum(overload * own for overload, own in zip(overloads, uses, strict=True))
    return 100 * slowdown / (gain if device == _DEVICES[1] else 1)
