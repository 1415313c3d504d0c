"""Each model's speed, from batches of like jobs that Slurm spread over several models.

People send their long jobs to the fast model, and accounting does not show every way of doing so, such as --nodelist.
So a job is compared only with those that were submitted with it, under the same name and with the same request.
"""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from slurm_hetero.accounting.export import SHORTEST_SECONDS, Accounted
from slurm_hetero.model.device import kind_of
from slurm_hetero.model.warm_start import Ended, Speed
from slurm_hetero.predict.speeds import Measure, Measures, SiteSpeeds
from slurm_hetero.predict.walls import past

_BATCH_GAP_SECONDS = 600
_BATCHES_AN_APP, _APPS_A_USER = 20, 5
_MOST_ERROR, _RARE = 0.2, 0.02  # of a log ratio, and as a share of the comparisons
_PRIOR_VARIANCE, _PRIOR_JOBS = 1.0, 4  # of like jobs' log times


class _Timed(NamedTuple):
    submit: float
    device: str
    log_seconds: float
    timed_out: bool


_Batch = dict[str, list[float]]  # log seconds, by device


class Batches:
    def __init__(self) -> None:
        self._apps: dict[tuple[str, str, str], dict[Hashable, list[_Timed]]] = defaultdict(lambda: defaultdict(list))

    def add(self, job: Accounted, device: str, seconds: int, ended: Ended, hides_type: bool) -> None:
        """Where accounting hides the type of GPU that a job asked for, only an array's tasks surely asked alike."""
        array, is_task, _ = job.id.partition("_")
        if hides_type and not is_task:
            return
        if job.submit and job.demands and seconds >= SHORTEST_SECONDS and ended in (Ended.COMPLETED, Ended.TIMEOUT):
            app, held = (kind_of(device), job.user, re.sub(r"\d+", "#", job.app)), job.allocation
            size = job.limit, held.unit, held.amount, held.memory_mb, len(job.nodes)
            request = job.partition, job.demands, size, hides_type and array
            self._apps[app][request].append(_Timed(job.submit, device, math.log(seconds), ended is Ended.TIMEOUT))

    def speeds(self) -> Iterator[dict[str, Speed]]:
        """In groups of models that have been compared. The first of each is its best known."""
        batches = {
            app: [batch for jobs in requests.values() for batch in _on_several_devices(jobs)][-_BATCHES_AN_APP:]
            for app, requests in self._apps.items()
        }
        kinds, taken = defaultdict[str, list[Measures]](list), Counter[tuple[str, str]]()
        for (kind, user, _), own in sorted(batches.items(), key=lambda each: -len(each[1])):
            if own and taken[kind, user] < _APPS_A_USER:
                taken[kind, user] += 1
                kinds[kind].append(_measures(own))
        for _, apps in sorted(kinds.items()):
            yield from _groups(apps)


def _on_several_devices(jobs: list[_Timed]) -> Iterator[_Batch]:
    jobs.sort()
    first = 0
    for after in range(1, len(jobs) + 1):
        if after < len(jobs) and jobs[after].submit - jobs[after - 1].submit <= _BATCH_GAP_SECONDS:
            continue
        members, first = jobs[first:after], after
        done = [each.log_seconds for each in members if not each.timed_out]
        # Jobs that all run until they are stopped say nothing of their devices.
        if done and len({each.device for each in members}) > 1:
            batch, usual = defaultdict[str, list[float]](list), statistics.median(done)
            for each in members:  # without its timeouts, a slow model would look fast
                batch[each.device].append(past(each.log_seconds, usual) if each.timed_out else each.log_seconds)
            yield batch


def _measures(batches: Sequence[_Batch]) -> Measures:
    cells = [(statistics.fmean(values), values) for batch in batches for values in batch.values()]
    squares = sum((value - mean) ** 2 for mean, values in cells for value in values)
    variance = (squares + _PRIOR_JOBS * _PRIOR_VARIANCE) / (sum(len(values) - 1 for _, values in cells) + _PRIOR_JOBS)
    return [
        {device: Measure(statistics.fmean(values), variance / len(values)) for device, values in batch.items()}
        for batch in batches
    ]


def _groups(apps: Sequence[Measures]) -> list[dict[str, Speed]]:
    """None while a usual model is in doubt. A rough speed does harm, and a model without one is taken for middling."""
    counts = Counter(device for own in apps for batch in own for device in batch)
    site, left, groups = SiteSpeeds(counts, apps), [device for device, _ in counts.most_common()], []
    usual = site.of_all_apps
    while left:
        first = left[0]
        group = {
            each: Speed(usual.log_seconds(each) - usual.log_seconds(first), variance)
            for each in left
            if (variance := usual.variance(each, first)) <= _MOST_ERROR**2
        }
        left = [each for each in left if each not in group]
        if len(group) > 1:
            groups.append(group)
        elif counts[first] > _RARE * counts.total():
            return []
    return groups
