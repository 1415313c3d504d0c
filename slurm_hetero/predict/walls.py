"""An app's time alone on a device, from its jobs' wall times. Their inputs vary, so it takes many to say much."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from slurm_hetero.model.run import TIMEOUT, Run
from slurm_hetero.predict.estimate import Z90, LogEstimate
from slurm_hetero.predict.evidence import Unit, cell_of, heard_by
from slurm_hetero.predict.measures import Slowdown, SoloTime, slowdown_of
from slurm_hetero.predict.sizes import Laws, excess_of

_LATEST = 40  # jobs on each device
_PAST_THE_LIMIT = math.log(1.5)
_PRIOR_VARIANCE, _PRIOR_JOBS = 0.3**2, 2
_MOST_OF_ONE_USER, _MOST_GAP = 30, 3.0
_JOBS_FOR_DRIFT = 20  # that show half of it
_ODD_INPUT = 0.8  # a variance: a lone job may be far larger than the others
_OF_TIMEOUTS = 0.1  # a variance: how far past its limit a job would have run is not known


class Wall(NamedTuple):
    """A job's log seconds, as if it had been alone and of its app's usual size."""

    seconds: float
    doubt: float  # of the slowdown that was taken off, as a variance
    time: float | None
    timed_out: bool


class Noise(NamedTuple):
    """Among the log wall times of one app on one device."""

    variance: float = _PRIOR_VARIANCE
    drift: float = 0.0  # the share of that which a sweep's jobs have in common, so that it does not average out


Walls = Mapping[Unit, Sequence[Wall]]


def walls_of(units: Mapping[Unit, Sequence[Run]], laws: Laws, slowdown: Slowdown) -> Walls:
    def wall(unit: Unit, run: Run) -> Wall:
        slowed, larger = slowdown_of(unit, run, slowdown), excess_of(laws, run.owner, run.app, run.size, run.limit)
        seconds = math.log(run.seconds) - slowed.centre - larger
        return Wall(seconds, (slowed.reach / Z90) ** 2, run.time, run.source == TIMEOUT)

    return {unit: [wall(unit, run) for run in runs[-_LATEST:]] for unit, runs in units.items()}


def noise_of(walls: Walls) -> Noise:
    """Over the site's apps. No user counts for more than a few dozen jobs."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for unit, own in walls.items():
        if len(done := _done(own)) > 1 and heard_by(unit.owner, unit.app) is None:
            step = statistics.fmean([min(_MOST_GAP, abs(after - before)) for before, after in pairwise(done)])
            steps = (len(done) - 1) * step**2 * math.pi / 4
            sums[unit.app.partition("/")[0]].update({"jobs": len(done) - 1, "squares": _squares(done), "steps": steps})
    jobs, squares, steps = (
        _PRIOR_JOBS * prior + sum(own[name] * min(1.0, _MOST_OF_ONE_USER / own["jobs"]) for own in sums.values())
        for name, prior in (("jobs", 1), ("squares", _PRIOR_VARIANCE), ("steps", _PRIOR_VARIANCE))
    )
    return Noise(squares / jobs, max(0.0, 1 - steps / squares) * jobs / (jobs + _JOBS_FOR_DRIFT))


def wall_times(walls: Walls, noise: Noise) -> Iterator[SoloTime]:
    apps: dict[tuple[int | None, str], dict[Unit, Sequence[Wall]]] = defaultdict(dict)
    for unit, own in walls.items():
        apps[unit.owner, unit.app][unit] = own
    for units in apps.values():
        done = {unit: values for unit, own in units.items() if (values := _done(own))}
        squares = sum(map(_squares, done.values())) + _PRIOR_JOBS * noise.variance
        spread = squares / (sum(len(values) - 1 for values in done.values()) + _PRIOR_JOBS)
        anywhere = [value for values in done.values() for value in values]
        for unit, own in units.items():
            usual = statistics.median(done.get(unit) or anywhere or [-math.inf])
            cell = cell_of([(each.time, past(each.seconds, usual) if each.timed_out else each.seconds) for each in own])
            doubt, timeouts = statistics.fmean([each.doubt for each in own]), 1 - len(done.get(unit, ())) / len(own)
            # Errors about the app's own slowdown do not average out.
            variance = (spread + doubt) / cell.runs + min(each.doubt for each in own) / 2 + _OF_TIMEOUTS * timeouts
            time = LogEstimate(cell.centre, Z90 * math.sqrt(spread + variance))
            variance += spread * noise.drift + _ODD_INPUT / cell.runs**2
            # Jobs that all run until they are stopped say nothing of their devices.
            yield SoloTime(unit, cell.runs, time, variance if anywhere else 1e3)


def past(bound: float, usual: float) -> float:
    """The log seconds that a job would have taken, if it was stopped at `bound` and those that finish take `usual`."""
    return max(bound + _PAST_THE_LIMIT, usual)


def _done(walls: Iterable[Wall]) -> list[float]:
    return [each.seconds for each in walls if not each.timed_out]


def _squares(values: Sequence[float]) -> float:
    """As if about their mean, but from their distances to the median, which an odd job moves less."""
    middle = statistics.median(values)
    return sum(min(_MOST_GAP, abs(each - middle)) for each in values) ** 2 / len(values) * math.pi / 2
