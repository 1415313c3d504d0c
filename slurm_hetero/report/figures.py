"""The report's figures, from finished jobs and their runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slurm_hetero.model.fairness import Span, fairness_over_time
from slurm_hetero.model.run import UNKNOWN_APP, JobSummary, Run
from slurm_hetero.predict.estimate import Estimate
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor

_MOST_PAIRS_ASKED = 5000


class Loss(NamedTuple):
    """One job's hours."""

    job: JobSummary
    hours: float
    measured: float
    predicted: float  # only where nothing was measured


class Pair(NamedTuple):
    app: str
    neighbour: str
    device: str
    same_device: bool
    runs: int
    slowdown: Estimate


def losses(jobs: Iterable[JobSummary]) -> list[Loss]:
    found = []
    for job in (job for job in jobs if job.start and job.end > job.start):
        hours, slowdown = (job.end - (job.start or 0)) / 3600, job.slowdown or job.predicted_slowdown or 1
        lost = hours * (1 - 1 / slowdown)
        found.append(Loss(job, hours, *((lost, 0.0) if job.slowdown else (0.0, lost))))
    return found


def fairness_by_node(jobs: Iterable[JobSummary]) -> dict[str, tuple[float, float]]:
    """Each shared node's mean fairness, and the seconds for which it was shared."""
    spans: dict[str, list[Span]] = defaultdict(list)
    for job in jobs:
        if job.start and (slowdown := job.slowdown or job.predicted_slowdown):
            spans[job.node].append(Span(job.start, job.end, slowdown))
    return {node: each for node, own in spans.items() if (each := fairness_over_time(own))[1]}


def worst_pairs(runs: Sequence[Run], predictor: Predictor, count: int) -> list[Pair]:
    """Of the pairs that have run together, those that are most surely slow."""
    together = Counter(
        (run.app, neighbour, run.device, bool(run.neighbours))
        for run in runs
        if run.owner is None
        for neighbour in set(run.neighbours or run.host_neighbours) - {UNKNOWN_APP}
    )
    pairs = [
        Pair(app, other, device, same, seen, predictor.slowdown(app, device, [Neighbour(other, same_device=same)]))
        for (app, other, device, same), seen in together.most_common(_MOST_PAIRS_ASKED)
    ]
    return sorted((pair for pair in pairs if pair.slowdown.low > 1), key=lambda pair: -pair.slowdown.low)[:count]
