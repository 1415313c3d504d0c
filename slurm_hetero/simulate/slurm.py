"""A simulated slurmctld with hetero.lua: what each request does to a job.

Contract tests play the same cases on the real one.
"""

import functools
import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from slurm_hetero.model.ending import COMPLETED, Ending
from slurm_hetero.model.job import STALE, Blocker, Job, State, Update
from slurm_hetero.model.node import Node, Pace, Partition
from slurm_hetero.simulate import job_submit
from slurm_hetero.simulate.nodes import Nodes
from slurm_hetero.simulate.queue import Queue
from slurm_hetero.simulate.records import Record, Records, Submission
from slurm_hetero.simulate.timeline import Timeline
from slurm_hetero.simulate.versions import quirks_of

Rank = Callable[[Node], Any]  # of the nodes that a job fits on, it gets the least
BACKFILL_SECONDS = Pace().backfill_interval
REQUEUE_SECONDS = 121
_AFTER_AN_END, _AFTER_A_REQUEST = 0.1, 0.5  # until the main scheduler runs, with batch_sched_delay=0
_COMPLETED = Ending(COMPLETED)
_FINISHED, _STARTED = "Job has already finished", "Job is no longer pending execution"


def packing(node: Node) -> Any:
    return node.weight, node.free.cores


def least_loaded(node: Node) -> Any:
    return -node.free.cores / node.total.cores, node.weight


class SimulatedSlurm:
    def __init__(
        self,
        timeline: Timeline,
        nodes: Sequence[Node],
        partitions: Mapping[str, Partition],
        rank: Rank,
        backfill_seconds: float | None = BACKFILL_SECONDS,
        version: tuple[int, ...] = (22, 5),
    ) -> None:
        self._timeline, self._rank, quirks = timeline, rank, quirks_of(version)
        self._records, self._nodes = Records(quirks), Nodes(nodes, partitions)
        self._queue = Queue(timeline, self._nodes, quirks, self._start, lambda: self.on_change())
        self._queue.backfill_seconds = backfill_seconds
        self.pace = Pace(backfill_interval=backfill_seconds or math.inf)
        self.nodes, self.partitions = self._nodes.shown, partitions
        self.epilog_seconds = 0.0
        self.has_old_lua = False  # then updates are unconditional, and an owner's edit leaves our exclusion on
        self.on_start: Callable[[Job], None] = lambda _: None
        self.on_requeue: Callable[[Job], None] = lambda _: None  # of one that runs
        self.on_change: Callable[[], None] = lambda: None

    def jobs(self) -> list[Job]:
        self._records.forget_old(self._timeline.now)
        return [record.job for record in self._records.by_raw_id.values()]

    def job(self, job_id: str) -> Job | None:
        """For a task that still waits with its array, the record of them all."""
        record = self._records.find(job_id)
        return record.job if record else None

    def script(self, job: Job) -> str | None:
        record = self._records.by_raw_id.get(job.raw_id)
        return record.submission.script if record else None

    def gpus(self, job: Job) -> dict[str, tuple[int, ...]]:
        """Those that a running job has on each of its nodes."""
        return self._nodes.gpus(job)

    def allowed_nodes(self, job_id: str) -> frozenset[str]:
        """Those that a job could start on, were they empty and in service."""
        record = self._records.find(job_id)
        return self._nodes.allowed(record) if record else frozenset()

    def submit(self, job: Job, script: str) -> Job | None:
        """None if it fits on no node.

        `job.eligible` is the owner's begin time, `job.blocker` may be a hold, and `job.depends_on` is `afterany`.
        """
        records, now = self._records, self._now
        records.last_id = raw_id = records.last_id + 1
        limit = job.time_limit and 60.0 * math.ceil(job.time_limit / 60)
        tasks = job.tasks and replace(job.tasks, array=raw_id)
        given: dict[str, Any] = {"submitted": now, "eligible": job.eligible or (None if job.blocker else now)}
        given |= job_submit.gated(job, now)
        job = replace(job, raw_id=raw_id, id=str(raw_id), time_limit=limit, tasks=tasks, revision=0, **given)
        submission = Submission(script, tasks.most_running if tasks else None)
        record = Record(job, submission, job.excluded, job.priority, held=job.blocker is Blocker.HOLD)
        if len(self._nodes.allowed(record)) < job.node_count:
            return None
        for number in dict.fromkeys(job.depends_on):
            if (awaited := records.submissions.get(number)) and not awaited.is_over:
                awaited.dependents.append(submission)
                submission.awaited += (number,)
        records.add(record)
        self._try_afresh(record, _AFTER_A_REQUEST)
        return record.job

    def update(self, job: Job, update: Update) -> str | None:
        """`job` is as the sender saw it. Returns why the update is refused, for an array if by any of its tasks."""
        refusals = [self._update(record, job, update) for record in self._records.reached_by(job)]
        self._review_tasks(job.submission)
        return next(filter(None, refusals), None) if refusals else _FINISHED

    def edit(self, job_id: str, **fields: Any) -> None:
        """As its owner, with `cores` or a Job's own fields, such as `eligible`, `excluded` and `node_count`."""
        for record in self._pending(job_id):
            job, own = record.job, dict(fields)
            if cores := own.pop("cores", None):
                own["request"] = job.request._replace(cores=cores)
            if not self.has_old_lua:
                own = job_submit.guarded(job, own)
            if "excluded" in own:
                record.excluded, own["edited"] = own["excluded"], bool(job.mark and job.mark.excludes)
                if job.mark and job.mark.barred and job_submit.keeps_bars(fields):
                    record.excluded, own["edited"] = record.excluded | job.mark.barred, bool(job.mark.to)
            self._revise(record, replace(job, **own))

    def hold(self, job_id: str) -> None:
        for record in self._pending(job_id):
            record.held = True
            self._revise(record, record.job)

    def release(self, job_id: str) -> None:
        for record in self._pending(job_id):
            job, record.held = record.job, False
            self._revise(record, job if self._begins_later(job) else replace(job, eligible=None), _AFTER_AN_END)

    def raise_throttle(self, job_id: str, most: int) -> None:
        for record in self._pending(job_id.partition("_")[0]):
            job, record.submission.most_running = record.job, most
            tasks = replace(job.tasks, most_running=most) if job.tasks and job.is_whole_array else job.tasks
            self._revise(record, replace(job, tasks=tasks))

    def end(self, job_id: str, ending: Ending = _COMPLETED) -> None:
        """A pending job is cancelled so."""
        record = self._records.named(job_id)
        assert record and (record.job.pending or record.job.state is State.RUNNING)
        state, has_error = State.SUCCEEDED if ending.state == COMPLETED else State.FAILED, ending.state == "FAILED"
        ended = replace(record.job, state=state, end=self._now, has_error=has_error, ending=ending, blocker=None)
        self._leave(record, ended)

    def requeue(self, job_id: str) -> None:
        """One that runs, or has ended. It keeps its exclusion, and only in the first case do its dependents wait."""
        record = self._records.find(job_id)
        assert record and record.before_start and not record.job.pending
        job, times = record.job, dict[str, Any](submitted=self._now, eligible=self._now + REQUEUE_SECONDS)
        again = replace(record.before_start, mark=job.mark, revision=job.revision, restarts=job.restarts + 1, **times)
        if record.outcome:
            record.outcome = again
            return
        if job.state is State.RUNNING:
            self.on_requeue(job)
        self._leave(record, again)

    def drain(self, node: str) -> None:
        self._nodes.set_available(node, False)
        self._changed(_AFTER_A_REQUEST)

    def resume(self, node: str) -> None:
        self._nodes.set_available(node, True)
        self._changed(_AFTER_A_REQUEST)

    @property
    def _now(self) -> int:
        return int(self._timeline.now)

    def _begins_later(self, job: Job) -> bool:
        return (job.eligible or 0) > self._timeline.now

    def _pending(self, job_id: str) -> list[Record]:
        """An array's bare id names all of its tasks."""
        number = int(job_id.partition("_")[0])
        if "_" not in job_id and (submission := self._records.submissions.get(number)):
            return list(submission.pending.values())
        record = self._records.named(job_id)
        self._review_tasks(number)
        return [record] if record and record.job.pending else []

    def _update(self, record: Record, seen: Job, update: Update) -> str | None:
        job, excluded = record.job, record.excluded
        if job.finished or record.outcome:
            return _FINISHED
        if seen.revision not in (None, job.revision):
            return STALE
        if own := update.excluded:
            excluded = own.own | (own.among - own.but)
        if not job.pending:
            if excluded != record.excluded or update.partitions or update.add_gres or update.open_gate or update.gate:
                return _STARTED
            record.job = self._revised(replace(job, mark=update.mark or job.mark))
            return None
        record.excluded = excluded
        added, mark = (update.add_gres,) if update.add_gres else (), update.mark or job.mark
        edited = job.edited if own is None else bool(mark and mark.excludes) and update.mark is None
        needy = job.with_needs(update.needs)
        changed = replace(
            needy,
            mark=mark,
            partitions=update.partitions or job.partitions,
            request=needy.request._replace(gres=job.request.gres + added),
            eligible=self._now if update.open_gate else update.gate or job.eligible,
            excluded=mark.excluded_before if mark and mark.excludes and not edited else excluded,
            edited=edited and bool(mark and mark.excludes),
        )
        self._revise(record, changed)
        return None

    def _revise(self, record: Record, job: Job, delay: float = _AFTER_A_REQUEST) -> None:
        """A pending job has been updated, by anyone."""
        record.job = self._revised(job)
        self._try_afresh(record, delay)

    def _revised(self, job: Job) -> Job:
        return job if self.has_old_lua else job_submit.revised(job)

    def _try_afresh(self, record: Record, delay: float) -> None:
        if record.job.state is State.STUCK:
            record.job = replace(record.job, state=State.WAITING)
        self._review(record)
        if (begin := record.job.eligible or 0) > self._timeline.now:
            self._timeline.at(begin, functools.partial(self._note_begin, record.submission, begin))
        self._changed(delay)

    def _review(self, record: Record) -> None:
        """Shows what blocks a pending job, and queues it if nothing does."""
        job, submission = record.job, record.submission
        if record.held:
            blocker: Blocker | None = Blocker.HOLD
        else:
            blocker = (
                Blocker.DEPENDENCY if submission.awaited else Blocker.THROTTLE if submission.is_throttled else None
            )
        if blocker is None and job.state is State.STUCK:
            return
        self._queue.remove(record) if blocker else self._queue.add(record)
        # A job has no begin time while it is blocked, and gets the present one as it becomes free.
        keeps_begin = self._begins_later(job) or blocker in (None, Blocker.HOLD)
        eligible = (job.eligible if keeps_begin else None) or (None if blocker else self._now)
        if blocker is Blocker.THROTTLE and job.mark and job.is_whole_array:
            blocker = None  # as squeue is read
        state, priority = State.BLOCKED if blocker else State.WAITING, 0 if record.held else record.priority
        depends_on = submission.awaited
        shown = state, blocker, priority, eligible, depends_on
        if shown != (job.state, job.blocker, job.priority, job.eligible, job.depends_on):
            record.job = replace(
                job, state=state, blocker=blocker, priority=priority, eligible=eligible, depends_on=depends_on
            )

    def _review_tasks(self, array: int) -> None:
        if submission := self._records.submissions.get(array):
            self._review_all(submission)

    def _review_all(self, submission: Submission) -> None:
        for record in submission.pending.values():
            self._review(record)

    def _note_begin(self, submission: Submission, begin: int) -> None:
        if any(record.job.eligible == begin for record in submission.pending.values()):
            self._review_all(submission)
            self._changed(_AFTER_A_REQUEST)

    def _changed(self, delay: float) -> None:
        self._queue.run_main_in(delay)
        self.on_change()

    def _start(self, record: Record, nodes: Sequence[str]) -> None:
        if record.job.tasks and record.job.is_whole_array:
            record = self._records.split(record, record.job.tasks.indexes[0][0])
        job, submission = record.job, record.submission
        names = heapq.nsmallest(job.node_count, nodes, key=lambda name: (self._rank(self.nodes[name]), name))
        for name in names:
            holds = self._nodes.take(name, job, self._now)
        partition = next(each for each in job.partitions if names[0] in self.partitions[each].nodes)
        where: dict[str, Any] = {"nodes": tuple(names), "batch_node": names[0], "partitions": (partition,)}
        where |= {"request": holds, "planned_nodes": ()}
        record.before_start = job
        record.job = replace(job, state=State.RUNNING, start=self._now, excluded=frozenset(), edited=False, **where)
        self._queue.remove(record)
        del submission.pending[job.raw_id]
        submission.running += 1
        self._review_all(submission)
        self.on_change()
        self.on_start(record.job)

    def _leave(self, record: Record, outcome: Job) -> None:
        """The job stops running or waiting."""
        job, submission = record.job, record.submission
        self._queue.remove(record)
        submission.pending.pop(job.raw_id, None)
        submission.completing += 1
        record.outcome, epilog_nodes = outcome, job.nodes if job.state is State.RUNNING and self.epilog_seconds else ()
        if job.state is State.RUNNING:
            submission.running -= 1
            for name in job.nodes:
                self._nodes.give_back(name, job.raw_id)
        self._review_all(submission)
        if not epilog_nodes:
            self._complete(record, ())
            return
        for name in epilog_nodes:
            self._nodes.count_epilogs(name, +1)
        record.job = replace(job, state=State.BETWEEN, end=self._now)
        self._timeline.after(self.epilog_seconds, functools.partial(self._complete, record, epilog_nodes))
        self._changed(_AFTER_AN_END)

    def _complete(self, record: Record, epilog_nodes: Sequence[str]) -> None:
        assert record.outcome
        for name in epilog_nodes:
            self._nodes.count_epilogs(name, -1)
        submission = record.submission
        record.job, record.outcome = record.outcome, None
        submission.completing -= 1
        if record.job.pending:
            submission.pending[record.job.raw_id] = record
            self._try_afresh(record, _AFTER_AN_END)
        else:
            self._records.note_ended(record)
        while submission.is_over and submission.dependents:
            dependent = submission.dependents.pop()
            dependent.awaited = tuple(each for each in dependent.awaited if each != record.job.submission)
            self._review_all(dependent)
        self._changed(_AFTER_AN_END)
