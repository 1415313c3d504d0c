"""What pinning costs: jobs that wait for their model, while whole nodes of another stand idle."""

from dataclasses import dataclass

import numpy as np

from slurm_hetero.survey.history import Floats, History
from slurm_hetero.survey.parts import Part

_STEPS = 20_000


@dataclass(frozen=True)
class Pinning:
    waited: float  # the hours of all pinned jobs
    beside_idle: float  # those of them in which a node that the job fits on, but may not use, was idle
    wanted: float  # the idle hours, in the part's unit, that waiting jobs could have filled
    times: Floats
    waiting: Floats  # the slots that pinned jobs ask for, at each of those
    idle: Floats  # the slots of idle nodes, likewise


def pinning_of(part: Part) -> Pinning:
    history = part.history
    times = np.linspace(history.submit.min(), history.end.max(), _STEPS)
    hours = (times[1] - times[0]) / 3600
    idle = np.zeros((len(part.kinds), _STEPS))
    for node in part.nodes:
        idle[node.model] += node.slots * _is_idle(history, node.name, times)
    jobs = np.flatnonzero(part.pinned)
    waits = (history.start - history.submit) / 3600
    waiting, could_fill, beside_idle = np.zeros(_STEPS), np.zeros(_STEPS), 0.0
    is_wanted = np.zeros_like(idle, dtype=bool)
    barred, groups = np.unique(part.fits[jobs] & ~part.allowed[jobs], axis=0, return_inverse=True)
    for group, models in enumerate(barred):
        own, room = jobs[groups.ravel() == group], idle[models].sum(axis=0)
        so_far = np.concatenate([[0], (room > 0)[:-1].cumsum()]) * hours
        beside_idle += (
            np.interp(history.start[own], times, so_far) - np.interp(history.submit[own], times, so_far)
        ).sum()
        asked = _at(times, history.submit[own], history.start[own], history.slots[own])
        waiting, could_fill = waiting + asked, could_fill + np.minimum(asked, room)
        is_wanted[models] |= asked > 0
    wanted = np.minimum(could_fill, (idle * is_wanted).sum(axis=0)).sum() * hours
    return Pinning(float(waits[jobs].sum()), float(beside_idle), float(wanted), times, waiting, idle.sum(axis=0))


def _is_idle(history: History, node: str, times: Floats) -> Floats:
    """Before its first job and after its last, it may not have been there."""
    jobs = history.jobs_on(node)
    start, end = history.start[jobs], history.end[jobs]
    is_there = (times > start.min()) & (times < end.max())
    return np.where(is_there & (_at(times, start, end, np.ones(len(jobs))) == 0), 1.0, 0.0)


def _at(times: Floats, since: Floats, until: Floats, amounts: Floats) -> Floats:
    """The sum of the amounts whose spans hold each time."""
    begun, over = (np.bincount(times.searchsorted(each), amounts, len(times) + 1) for each in (since, until))
    return (begun - over).cumsum()[:-1].astype(float)
