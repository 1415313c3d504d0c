"""Whether Slurm would let a job have a slot. An administrator's update skips the checks that a submission gets."""

import math
from collections.abc import Hashable

from slurm_hetero.model.allocation import FOR_ONE_JOB, Allocation
from slurm_hetero.model.job import Job
from slurm_hetero.model.resources import Resources
from slurm_hetero.place.demand import with_device
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import Score
from slurm_hetero.scheduler.instructions import CheckAdmission, Steps
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.view import View

_KEEP_SECONDS = 30  # a waiting job is decided at every pass, and each check is a call to slurmctld


class Admission:
    def __init__(self, outbox: Outbox, view: View) -> None:
        self._outbox, self._view = outbox, view
        self._verdicts: dict[Hashable, tuple[float, str | None]] = {}  # until when, and the refusal
        self._asking: dict[Hashable, CheckAdmission] = {}
        self._moving: dict[str, tuple[float, Allocation]] = {}  # and when each was done, until a poll can show its mark
        self._counted: set[str] = set()  # the moves that a verdict may rest on

    def known_refusal(self, request: Request, slot: Score) -> str | None:
        if not self._verdicts or not _needs_check(request.job, slot):
            return None
        key = _key(request.job, slot)
        known = (self._verdicts.get(each, (0.0, None)) for each in (key, (key, request.job.submission)))
        return next((refusal for until, refusal in known if refusal and until > self._outbox.now), None)

    def check(self, job: Job, slot: Score) -> Steps[str | None]:
        """Returns why not. A move that passes counts against later ones from here on, so end it with `end_move`."""
        key, is_move = _key(job, slot), slot.pool.added is not None
        until, refusal = self._verdicts.get(key, (0.0, None))
        # A move is final, so that it was allowed a moment ago is not enough.
        if not _needs_check(job, slot) or (until > self._outbox.now and not is_move):
            return refusal
        question = self._question(job, slot)
        if is_move:
            self._moving[job.id] = math.inf, question.allocation
        else:
            question = self._asking.setdefault(key, question)
        self._counted.update(each.job.id for each in question.about_to_start)
        refusal = yield from _verdict(question)
        self._asking.pop(key, None)
        holds_for = (key, job.submission) if is_move and refusal and refusal.startswith(FOR_ONE_JOB) else key
        self._verdicts[holds_for] = self._outbox.now + _KEEP_SECONDS, refusal
        if refusal:
            self._moving.pop(job.id, None)
        return refusal

    def check_without_trace(self, job: Job, slot: Score) -> Steps[str | None]:
        return (yield from _verdict(self._question(job, slot))) if _needs_check(job, slot) else None

    def end_move(self, job: Job) -> None:
        """Even one that seemed to fail counts until the next poll: its answer may only have been lost."""
        if job.id in self._moving:
            self._moving[job.id] = self._outbox.now, self._moving[job.id][1]

    def after_poll(self) -> None:
        self._moving = {job: each for job, each in self._moving.items() if each[0] >= self._view.polled}
        if not self._counted <= self._about_to_start().keys():  # one that has started may have been counted twice
            self._verdicts, self._counted = {}, set()
        self._verdicts = {key: each for key, each in self._verdicts.items() if each[0] > self._outbox.now}

    def _question(self, job: Job, slot: Score) -> CheckAdmission:
        others = [allocation for other, allocation in self._about_to_start().items() if other != job.id]
        job = job.with_needs(slot.pool.needs)
        allocation = Allocation(job, slot.pool.partition, _with_model(slot))
        own = [self._view.partitions[name] for name in job.partitions if name in self._view.partitions]
        added = slot.pool.added
        return CheckAdmission(allocation, with_device(job.request, added), added is not None, others, own)

    def _about_to_start(self) -> dict[str, Allocation]:
        """The marks say which jobs have been moved, whichever replica moved them."""
        partitions = self._view.partitions
        moved = (job for job in self._view.jobs.moved.values() if job.partitions[0] in partitions)
        claims = {job.id: Allocation(job, partitions[job.partitions[0]], job.request) for job in moved}
        return claims | {job: allocation for job, (_, allocation) in self._moving.items()}


def _verdict(question: CheckAdmission) -> Steps[str | None]:
    try:
        return (yield from question.ask())
    except NoAnswer as error:
        return f"its limits could not be checked ({error})"


def _needs_check(job: Job, slot: Score) -> bool:
    """Slurm has itself checked the job as it was submitted. But an untyped request escapes the limits on a model."""
    return slot.pool.added is not None or len(job.partitions) > 1 or _with_model(slot) != slot.pool.wanted


def _key(job: Job, slot: Score) -> Hashable:
    who = job.user, job.group, job.account, job.qos
    has_no_age = bool(job.mark and job.eligible == job.mark.gate)
    move = slot.pool.added and (job.partitions, has_no_age)
    return (
        *who,
        move,
        slot.pool.time_limit(job),
        job.node_count,
        job.exclusive,
        job.features,
        slot.pool.partition.name,
        _with_model(slot),
    )


def _with_model(slot: Score) -> Resources:
    wanted, model = slot.pool.wanted, slot.device.partition(":")[2] or None
    accelerator = wanted.accelerator
    return wanted._replace(
        gres=tuple(each._replace(model=model) if each is accelerator else each for each in wanted.gres)
    )
