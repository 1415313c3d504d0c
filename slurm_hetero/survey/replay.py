"""Plays samples of a part under plain Slurm and under the service's own scheduler, and scales up what changed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.compare import play_marked, play_plain, usual_backfill_seconds
from slurm_hetero.simulate.hardware import Result
from slurm_hetero.simulate.scenario import Scenario
from slurm_hetero.simulate.service import SimulatedService
from slurm_hetero.simulate.slurm import packing
from slurm_hetero.survey.history import Floats, Integers
from slurm_hetero.survey.ranges import NORMAL_REACH, Range, change
from slurm_hetero.survey.samples import UNDER_WAY, Sample, Source

_FEWEST_JOBS, _MOST_JOBS = 30, 160  # of a sample
_LOOKS = 6000  # at a waiting job, in one replay. They are what takes the time.
_LOOKS_TO_DOUBLE, _IDLE_SECONDS = 250, 600
_NO_WAIT_SECONDS = 60
WAIT_FOR_LOAD = 4  # a queue grows by so many percent with each percent of load, at a load of three quarters


class Played(NamedTuple):
    """Each has an entry for each job. A lost attempt's hours and wait count too."""

    hours: Floats  # on each model
    waited: Floats  # seconds
    lost: Floats


class Figures(NamedTuple):
    hours_saved: Range
    wait: Range  # the mean, in seconds
    lost: Range


@dataclass
class _Effort:
    looks: int = 0


class _ThriftyService(SimulatedService):
    """Polls in which only time has passed grow rare once they have cost much. Each change still brings a poll."""

    def __init__(self, effort: _Effort, *world: Any) -> None:
        super().__init__(*world)
        self._effort = effort

    def want_poll(self, time: float = 0.0) -> None:
        if time:
            self._effort.looks += sum(job.pending for job in self.slurm.jobs())
            doublings = min(12, self._effort.looks / _LOOKS_TO_DOUBLE)
            time = max(time, self.timeline.now + _IDLE_SECONDS * (2**doublings - 1) / 8)
        super().want_poll(time)


def as_recorded(source: Source) -> Figures:
    history, jobs = source.part.history, source.part.all_jobs
    return Figures(
        Range.exactly(0), Range.exactly(float((history.start - history.submit)[jobs].mean())), source.losses.count
    )


def replay(
    source: Source, unpinned: bool, samples: int, settings: Settings, on_replay: Callable[[str], object]
) -> tuple[Figures, int]:
    """The figures with slurm-hetero, and how many jobs were played."""
    size = largest = min(_MOST_JOBS, max(_FEWEST_JOBS, math.ceil(len(source.part.jobs) / samples)))
    backfill, before, after, stretches = usual_backfill_seconds(settings), [], [], []
    for number in range(samples):
        on_replay(f"{source.part.name} jobs{', unpinned' * unpinned}: sample {number + 1} of {samples}")
        sample, effort = Sample(source, size, (number + 0.5) / samples, np.random.default_rng(number)), _Effort()
        plain, marked = sample.scenario(unpinned=False), sample.scenario(unpinned)
        before.append(played(plain, play_plain(plain, packing, backfill_seconds=backfill), sample.devices))
        ours = play_marked(marked, settings, backfill, partial(_ThriftyService, effort))
        after.append(played(marked, ours, sample.devices))
        stretches.append(sample.jobs)
        size = max(_FEWEST_JOBS, min(largest, size * _LOOKS // max(1, effort.looks)))
    return _scaled_up(source, before, after, stretches), sum(map(len, stretches))


def played(scenario: Scenario, result: Result, devices: Sequence[str]) -> Played:
    rows = {job: row for row, job in enumerate(job for job in scenario.work if job.app != UNDER_WAY)}
    hours, (waited, lost) = np.zeros((len(rows), len(devices))), np.zeros((2, len(rows)))
    for job, node, start, end, _, fate in (each for each in result.outcomes if each.job in rows):
        hours[rows[job], devices.index(node.device)] += (end - start) * job.slots / 3600
        waited[rows[job]] += start - (job.submit if fate.is_final else end + scenario.owners_notice)
        lost[rows[job]] += fate.is_loss
    return Played(hours, waited, lost)


def _scaled_up(source: Source, before: Sequence[Played], after: Sequence[Played], ran: Sequence[Integers]) -> Figures:
    """A replay's own waits and losses are not the site's, so its changes are brought to the site's scale."""
    part, now, count = source.part, as_recorded(source), len(source.part.jobs)
    sizes = [len(jobs) for jobs in ran]
    samples = np.repeat(range(len(sizes)), [len(each.lost) for each in before])
    weights = (np.mean(sizes) / np.array(sizes))[samples]
    plain, ours = (
        Played(*((np.concatenate(each).T * weights).T for each in zip(*side, strict=True))) for side in (before, after)
    )

    def changed(by: Floats, per: Floats, least_error: float = 0, common_error: float = 0) -> Range:
        """A few samples can agree by chance, so the error is at least that of the jobs one by one."""
        least = math.hypot(least_error, float(np.linalg.norm(by - per * by.sum() / per.sum())))
        sums = (np.bincount(samples, each, len(sizes)).astype(float) for each in (by, per))
        return change(next(sums), next(sums), min(1, sum(sizes) / count), least, common_error)

    hours, by_model = plain.hours.sum(axis=1), ours.hours.sum(axis=0)
    by_speeds = source.speeds.error_of(by_model - plain.hours.sum(axis=0) * by_model.sum() / hours.sum())
    recorded = np.mean(sizes) * sum((part.history.hours[jobs] / part.history.nodes[jobs]).mean() for jobs in ran)
    misfit = (hours.sum() - recorded) / NORMAL_REACH  # plain Slurm's replay should have taken the same
    saved = changed(hours - ours.hours.sum(axis=1), hours, common_error=math.hypot(by_speeds, misfit))

    # The site's waits change in proportion, as far as the replay has queues at all. But they may have causes that it
    # lacks, such as limits, so the range also has the replay's own change.
    queued = 1 + plain.waited.sum() / weights.sum() / _NO_WAIT_SECONDS
    scale = (1 + now.wait.value / _NO_WAIT_SECONDS) / queued
    by_load = WAIT_FOR_LOAD * by_speeds / hours.sum() * plain.waited.sum()
    longer = changed(ours.waited - plain.waited, weights, common_error=by_load)
    scales = min(scale, queued), min(scale, 1), scale
    waits = [longer.onto(now.wait.value, each * count / len(part.all_jobs), least=0) for each in scales]

    avoidable = source.losses.blame[part.jobs] @ (source.choices(part.jobs, unpinned=False).sum(axis=1) > 1)
    for_one = (avoidable + count / weights.sum()) / (plain.lost.sum() + 1)  # the site's losses, for one in a replay
    left = changed(ours.lost, weights, least_error=0.5).onto(0, weights.sum(), least=0)
    lost = left.onto(now.lost.value - avoidable, for_one)
    if not (plain.lost.any() or ours.lost.any()):  # the samples say nothing of them
        lost = Range(now.lost.value, now.lost.value - avoidable, max(now.lost.value, lost.high))
    return Figures(
        saved.onto(0, float(part.history.hours[part.jobs].sum())),
        Range(waits[0].value, min(each.low for each in waits), max(each.high for each in waits)),
        lost._replace(high=lost.high + now.lost.high - now.lost.value),
    )
