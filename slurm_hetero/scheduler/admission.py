"""Whether Slurm would let a job have a slot. An administrator's update skips the checks that a submission gets."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from slurm_hetero.model.allocation import FOR_ONE_JOB, Allocation
from slurm_hetero.model.job import Job
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.variant import Variant
from slurm_hetero.place.demand import with_device
from slurm_hetero.place.score import Score
from slurm_hetero.scheduler.actions import Move
from slurm_hetero.scheduler.instructions import CheckAdmission, Steps
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_KEEP_SECONDS = 30  # a waiting job is decided at every pass, and each check is a call to slurmctld
_BURST_SECONDS = 2  # a new job shares only the verdicts that are so recent
_Place = tuple[str, str]  # a partition and a device


class _Verdict(NamedTuple):
    found: float
    refusal: str | None


class Admission:
    def __init__(self, outbox: Outbox, view: View) -> None:
        self._outbox, self._view = outbox, view
        self._verdicts: dict[tuple[Hashable, ...], dict[_Place, _Verdict]] = {}  # for jobs that ask alike
        self._asking: dict[Hashable, CheckAdmission] = {}

    def refusals(self, tracked: TrackedJob) -> dict[_Place, str]:
        own = (tracked.submission.refused or {}).items()
        shared = {place: each.refusal for place, each in self._known(tracked.job).items() if each.refusal}
        return shared | {place: why for place, (until, why) in own if self._view.polled < until}

    def refuse(self, tracked: TrackedJob, slot: Score, why: str) -> None:
        """For this job, at least until the next poll."""
        until = self._outbox.now + (_KEEP_SECONDS if why.startswith(FOR_ONE_JOB) else 1e-3)
        tracked.submission.refused = {**(tracked.submission.refused or {}), place_of(slot): (until, why)}

    def check(self, tracked: TrackedJob, job: Job, slot: Score) -> Steps[str | None]:
        """Returns why not."""
        if not _needs_check(job, slot):
            return None
        key, place = _asks(job), place_of(slot)
        if slot.pool.added:  # a move is final, so that it was allowed a moment ago is not enough
            refusal = yield from _verdict(self._question(tracked, job, slot))
        elif known := self._known(job).get(place):
            return known.refusal
        else:
            question = self._asking.get((key, place)) or self._question(tracked, job, slot)
            refusal = yield from _verdict(self._asking.setdefault((key, place), question))
            self._asking.pop((key, place), None)
        if not (refusal and refusal.startswith(FOR_ONE_JOB)):
            self._verdicts.setdefault(key, {})[place] = _Verdict(self._outbox.now, refusal)
        return refusal

    def check_without_trace(self, draft: TrackedJob, slot: Score) -> Steps[str | None]:
        if not _needs_check(draft.job, slot):
            return None
        return (yield from _verdict(self._question(draft, draft.job, slot)))

    def after_poll(self, started_or_ended: Iterable[TrackedJob]) -> None:
        """Those change what their users and accounts have left under a limit."""
        changed = {name for each in started_or_ended for name in (each.job.user, each.job.account)} - {None}
        oldest = self._outbox.now - _KEEP_SECONDS
        self._verdicts = {
            key: own
            for key, own in self._verdicts.items()
            if changed.isdisjoint(key[:2]) and any(each.found > oldest for each in own.values())
        }

    def _known(self, job: Job) -> dict[_Place, _Verdict]:
        oldest = max(self._outbox.now - _KEEP_SECONDS, (job.submitted or 0) - _BURST_SECONDS)
        known = self._verdicts.get(_asks(job), {}) if self._verdicts else {}
        return {place: each for place, each in known.items() if each.found > oldest}

    def _question(self, tracked: TrackedJob, job: Job, slot: Score) -> CheckAdmission:
        partitions, added = self._view.partitions, slot.pool.added
        others = {each.job.id: each for each in self._about_to_start(tracked) if each.job.id != job.id}
        own, allocation = [partitions[name] for name in job.partitions if name in partitions], _allocation(job, slot)
        submitted_as = with_device(allocation.job.request, added)
        return CheckAdmission(allocation, submitted_as, added is not None, [*others.values()], own)

    def _about_to_start(self, tracked: TrackedJob) -> Iterator[Allocation]:
        """The marks show the moves of every replica. One that only seems to have failed counts until the next poll."""
        jobs, partitions = self._view.jobs, self._view.partitions
        for job in (each.job for each in jobs.moved if each.job.partitions[0] in partitions):
            yield Allocation(job, partitions[job.partitions[0]], job.request)
        for earlier in itertools.takewhile(lambda each: each is not tracked, jobs.sending):
            if earlier.flight and isinstance(move := earlier.flight.action, Move):
                yield _allocation(move.job, move.slots[0])


def place_of(slot: Score) -> _Place:
    return slot.pool.partition.name, slot.pool.device


def _verdict(question: CheckAdmission) -> Steps[str | None]:
    try:
        return (yield from question.ask())
    except NoAnswer as error:
        return f"its limits could not be checked ({error})"


def _needs_check(job: Job, slot: Score) -> bool:
    """Slurm has itself checked the job as it was submitted. But an untyped request escapes the limits on a model."""
    return slot.pool.added is not None or len(job.partitions) > 1 or _with_model(slot) != slot.pool.wanted


def _asks(job: Job) -> tuple[Hashable, ...]:
    """The request tells a move from a job that asks for the device itself."""
    variants, has_no_age = (job.mark.variants, job.eligible == job.mark.gate) if job.mark else ((), False)
    size = job.request, job.shape, job.node_count, job.exclusive, job.time_limit, variants
    return job.user, job.account, job.group, job.qos, job.partitions, job.features, has_no_age, *size


def _allocation(job: Job, slot: Score) -> Allocation:
    if job.mark and job.mark.variants and (added := slot.pool.added):  # the check knows a device only by its GRES
        variants = (Variant(added.device, slot.pool.needs),) if slot.pool.needs else ()
        job = replace(job, mark=replace(job.mark, variants=variants))
    return Allocation(job.with_needs(slot.pool.needs), slot.pool.partition, _with_model(slot))


def _with_model(slot: Score) -> Resources:
    return slot.host.node.typed(slot.pool.wanted, slot.opening.gpus)
