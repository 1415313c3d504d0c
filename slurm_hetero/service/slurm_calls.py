"""Answers the scheduler's questions for Slurm. Updates go in batches, and never wait behind a read."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.events import Answered, Unanswered
from slurm_hetero.scheduler.instructions import (
    CheckAdmission,
    FetchGpus,
    FetchScripts,
    Question,
    ReadJob,
    ReadNode,
    ReadPending,
    RequeueJob,
    UpdateJob,
)
from slurm_hetero.service.leadership import Leadership
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.service.workers import Post, WorkQueue, answer
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.limits import Limits, accrue_limit, broken_limit, broken_submit_limit

log = logging.getLogger(__name__)
_LIMITS_SECONDS = 2
_READS_AT_ONCE, _NODES_A_READ = 3, 1000


class SlurmCalls:
    def __init__(
        self,
        slurm: Slurm,
        leadership: Leadership,
        metrics: Metrics,
        outage: Outage,
        post: Post,
        is_switched_off: Callable[[], bool],
    ) -> None:
        self._is_switched_off = is_switched_off
        self._slurm, self._leadership, self._metrics, self._post = slurm, leadership, metrics, post
        self._updates = WorkQueue("updates", self._update, outage, batch=slurm.batch_size)
        self._scripts = WorkQueue("scripts", self._read, outage)
        self._reads = WorkQueue("reads", self._read, outage, threads=_READS_AT_ONCE)
        self._nodes = WorkQueue("reads", self._read_nodes, outage, batch=_NODES_A_READ)
        self._limits = -math.inf, Limits("", {})  # when they were read, and what they were

    def ask(self, question: Question[Any]) -> None:
        if isinstance(question, UpdateJob):
            self._updates.put(question)
        elif isinstance(question, ReadNode):
            self._nodes.put(question)
        else:
            calls = self._scripts if isinstance(question, FetchScripts) else self._reads
            calls.put((time.monotonic() + question.timeout, question))

    def _read(self, asked: Sequence[tuple[float, Question[Any]]]) -> None:
        ((deadline, question),) = asked
        if time.monotonic() < deadline:
            self._post(answer(question, lambda: self._find(question)))

    def _read_nodes(self, asked: Sequence[ReadNode]) -> None:
        """Each read makes slurmctld send every node. So all that were asked for before it began share one."""
        try:
            shown = {node.name: node for node in self._slurm.nodes(*dict.fromkeys(each.node for each in asked))}
        except SlurmError as error:
            for question in asked:
                self._post(Unanswered(question, str(error)))
            return
        for question in asked:
            self._post(Answered(question, shown.get(question.node)))

    def _find(self, question: Question[Any]) -> object:
        match question:
            case FetchScripts(jobs=jobs):
                return self._slurm.scripts(jobs)
            case FetchGpus(job=job):
                return self._slurm.gpus(job)
            case ReadJob(job=job_id):
                return self._slurm.job(job_id)
            case ReadPending(partitions=partitions):
                return self._slurm.pending_in(partitions)
            case RequeueJob():
                return self._requeue(question)
            case CheckAdmission():
                return self._why_refused(question)
        raise TypeError(f"{type(question).__name__} is no question for Slurm")

    def _requeue(self, question: RequeueJob) -> str | None:
        if not self._leadership.leads or self._is_switched_off() or time.time() >= question.expires:
            return "it came too late, or this replica may no longer send it"
        refusal = self._slurm.requeue(question.job)
        log.info(
            "job %s: %.200s", question.job.id, f"not requeued: {refusal}" if refusal else "requeued, to be rescued"
        )
        return refusal

    def _why_refused(self, question: CheckAdmission) -> str | None:
        slurm, (job, partition, _), own = self._slurm, question.allocation, question.own_partitions
        in_doubt = question.is_move or (len(job.partitions) > 1 and slurm.can_act_as(job.user))
        if in_doubt and (refusal := slurm.why_not_submitted(job, partition, question.submitted_as, question.is_move)):
            return refusal
        read, limits = self._limits
        if question.is_move or time.monotonic() > read + _LIMITS_SECONDS:
            limits = slurm.limits()
            self._limits = time.monotonic(), limits
        limit = broken_limit(limits, question.allocation, question.about_to_start)
        if limit := limit or broken_submit_limit(limits, question.allocation, own):
            return f"it would break the limit {limit}"
        leaves_partition = question.is_move and job.partitions != (partition.name,)
        if leaves_partition and (limit := accrue_limit(limits, job, [*own, partition])) and slurm.has_age(job):
            return f"under the limit {limit}, a change of partition would erase the job's age"
        return None

    def _update(self, questions: Sequence[UpdateJob]) -> None:
        sendable = []
        for question in questions:
            if why := self._why_not_sent(question):
                self._post(Answered(question, why))
            else:
                sendable.append(question)
        try:
            refusals = self._slurm.update([(each.job, each.update) for each in sendable]) if sendable else []
        except SlurmError as error:
            self._metrics.updates.labels("refused").inc(len(sendable))
            log.info("%d jobs may not have been updated: %.200s", len(sendable), error)
            for question in sendable:
                self._post(Unanswered(question, str(error)))
            return
        for question, refusal in zip(sendable, refusals, strict=True):
            self._metrics.updates.labels("refused" if refusal else "applied").inc()
            if refusal:
                log.info("job %s: not updated: %.200s", question.job.id, refusal)
            self._post(Answered(question, refusal))

    def _why_not_sent(self, question: UpdateJob) -> str | None:
        """The scheduler may not have heard yet that the lease is gone, or of the kill switch."""
        if not (self._leadership.leads if question.update.steers else self._leadership.may_fail_open):
            return "this replica no longer leads"
        if question.update.add_gres and self._is_switched_off():  # the one step that cannot be undone
            return "slurm-hetero has been switched off"
        return "it waited too long to be sent" if time.time() >= question.expires else None
