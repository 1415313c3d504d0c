"""A simulated slurmctld with hetero.lua. A contract test plays the same cases on the real one.

It starts jobs in the order of submission, obeys exclusions and begin times, stops at the first job of a partition
that cannot start, and backfills now and then.
"""

import bisect
import functools
import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.model.job import GATE_SECONDS, Job, State, Update
from slurm_hetero.model.node import Node, Pace, Partition
from slurm_hetero.model.resources import Resources
from slurm_hetero.simulate.timeline import Alarm, Timeline

Rank = Callable[[Node], Any]  # of the nodes that a job fits on, it gets the least
BACKFILL_SECONDS = Pace().backfill_interval
_MIN_JOB_AGE = 300
_AFTER_AN_END, _AFTER_A_REQUEST = 0.1, 0.5  # until the main scheduler runs, with batch_sched_delay=0
_MOST_BACKFILL_TESTS = 500


def packing(node: Node) -> Any:
    return node.weight, node.free.cores


def least_loaded(node: Node) -> Any:
    return -node.free.cores / node.total.cores, node.weight


@dataclass(slots=True)
class _Record:
    job: Job  # as squeue shows it
    script: str
    excluded: frozenset[str]


class SimulatedSlurm:
    def __init__(
        self,
        timeline: Timeline,
        nodes: Sequence[Node],
        partitions: Mapping[str, Partition],
        rank: Rank,
        backfill_seconds: float | None = BACKFILL_SECONDS,
    ) -> None:
        self._timeline, self._rank, self._backfill_seconds = timeline, rank, backfill_seconds
        self.pace = Pace(backfill_interval=backfill_seconds or math.inf)
        self.nodes, self.partitions = {node.name: node for node in nodes}, partitions
        self.on_start: Callable[[Job], None] = lambda _: None
        self.on_change: Callable[[], None] = lambda: None
        self._free = {node.name: node.total for node in nodes}
        self._with_room = dict.fromkeys(self.nodes)
        self._records: dict[int, _Record] = {}
        self._queues: dict[tuple[str, ...], list[int]] = {}  # of pending jobs, by their partitions
        self._running: dict[str, dict[int, Resources]] = {node.name: {} for node in nodes}
        self._ended: deque[int] = deque()
        self._last_id = 0
        self._main, self._backfill = Alarm(timeline, self._run_main), Alarm(timeline, self._run_backfill)

    def jobs(self) -> list[Job]:
        while self._ended and (self._records[self._ended[0]].job.end or 0) + _MIN_JOB_AGE < self._timeline.now:
            del self._records[self._ended.popleft()]
        return [record.job for record in self._records.values()]

    def job(self, job_id: str) -> Job | None:
        record = self._records.get(int(job_id))
        return record.job if record else None

    def script(self, job: Job) -> str | None:
        record = self._records.get(job.raw_id)
        return record.script if record else None

    def allowed_nodes(self, job_id: str) -> set[str]:
        """Those that a job could start on, were they empty."""
        record = self._records[int(job_id)]
        return {name for name, node in self.nodes.items() if self._fits(record, name, node.total)}

    def submit(self, job: Job, script: str) -> Job | None:
        """`job.eligible` is the owner's begin time. None if it fits on no node."""
        self._last_id = raw_id = self._last_id + 1
        now, mark = int(self._timeline.now), job.mark
        if mark and job.eligible is None:
            mark = replace(mark, gate=now + GATE_SECONDS)
        eligible, limit = job.eligible or (mark and mark.gate) or now, job.time_limit
        limit = limit and 60.0 * math.ceil(limit / 60)
        job = replace(job, raw_id=raw_id, id=str(raw_id), mark=mark, submitted=now, eligible=eligible, time_limit=limit)
        record = _Record(job, script, job.excluded)
        if not self._has_any_node(record):
            return None
        self._records[raw_id] = record
        self._queues.setdefault(job.partitions, []).append(raw_id)
        if eligible > now:
            self._timeline.at(eligible, lambda: self._note_begin(record, eligible))
        self._changed(_AFTER_A_REQUEST)
        return job

    def update(self, job_id: str, update: Update) -> str | None:
        """Returns why it is refused."""
        record = self._records.get(int(job_id))
        if record is None or record.job.finished:
            return "Job has already finished"
        job, excluded = record.job, record.excluded
        if own := update.excluded:
            excluded = own.own | (own.among - own.but)
        if not job.pending:
            if excluded != record.excluded or update.partitions or update.add_gres or update.open_gate or update.gate:
                return "Job is no longer pending execution"
            record.job = replace(job, mark=update.mark or job.mark)
            return None
        record.excluded = excluded
        added, mark = (update.add_gres,) if update.add_gres else (), update.mark or job.mark
        edited = job.edited if own is None else bool(mark and mark.to) and update.mark is None
        job = job.with_needs(update.needs)
        if update.gate:
            self._timeline.at(update.gate, functools.partial(self._note_begin, record, update.gate))
        changed = replace(
            job,
            mark=mark,
            partitions=update.partitions or job.partitions,
            request=job.request._replace(gres=job.request.gres + added),
            eligible=int(self._timeline.now) if update.open_gate else update.gate or job.eligible,
            excluded=mark.excluded_before if mark and mark.to and not edited else excluded,
            edited=edited and bool(mark and mark.to),
        )
        self._dequeue(job)
        bisect.insort(self._queues.setdefault(changed.partitions, []), job.raw_id)
        record.job = changed
        if (state := State.WAITING if self._has_any_node(record) else State.STUCK) is not changed.state:
            record.job = replace(changed, state=state)
        self._changed(_AFTER_A_REQUEST)
        return None

    def end(self, job_id: str, state: State = State.SUCCEEDED, has_error: bool = False) -> None:
        record = self._records[int(job_id)]
        job = record.job
        if job.pending:
            self._dequeue(job)
        for node in job.nodes:
            self._set_free(node, self._free[node].with_back(self._running[node].pop(job.raw_id)))
        record.job = replace(job, state=state, end=int(self._timeline.now), has_error=has_error)
        self._ended.append(job.raw_id)
        self._changed(_AFTER_AN_END)

    def _note_begin(self, record: _Record, begin: int) -> None:
        if record.job.pending and record.job.eligible == begin:
            self._changed(_AFTER_A_REQUEST)

    def _changed(self, delay: float) -> None:
        self._main.set(self._timeline.now + delay)
        self.on_change()

    def _dequeue(self, job: Job) -> None:
        queue = self._queues[job.partitions]
        del queue[bisect.bisect_left(queue, job.raw_id)]

    def _eligible(self, closed: set[tuple[str, ...]]) -> Iterator[_Record]:
        """Oldest first, and no more from a queue once it is in `closed`."""
        heads = sorted((queue[0], key) for key, queue in self._queues.items() if queue)
        while heads:
            raw_id, key = heapq.heappop(heads)
            record = self._records[raw_id]
            if record.job.state is State.WAITING and (record.job.eligible or 0) <= self._timeline.now:
                yield record
            queue = self._queues[key]
            if key not in closed and (index := bisect.bisect_right(queue, raw_id)) < len(queue):
                heapq.heappush(heads, (queue[index], key))

    def _run_main(self) -> None:
        closed, withheld = set[tuple[str, ...]](), set[str]()
        for record in self._eligible(closed):
            if not self._with_room:
                return
            nodes = [name for name in self._rooms_for(record) if name not in withheld]
            if len(nodes) >= record.job.node_count:
                self._start(record, nodes)
            else:
                closed.add(record.job.partitions)
                withheld.update(*(self.partitions[name].nodes for name in record.job.partitions))
        if closed and (seconds := self._backfill_seconds):
            self._backfill.set((self._timeline.now // seconds + 1) * seconds)

    def _run_backfill(self) -> None:
        """Each job that cannot start reserves the nodes that free first. A later one must end before that."""
        now, reserved = self._timeline.now, dict[str, tuple[float, float]]()  # from, and until
        tested = [record for record, _ in zip(self._eligible(set()), range(_MOST_BACKFILL_TESTS), strict=False)]
        while tested and not self._rooms_for(tested[-1]):
            tested.pop()
        for record in tested:
            limit = record.job.time_limit or math.inf
            nodes = [n for n in self._rooms_for(record) if n not in reserved or now + limit < reserved[n][0]]
            if len(nodes) >= record.job.node_count:
                self._start(record, nodes)
            elif self._with_room:
                starts = ((self._frees_at(record, name), name) for name in self.allowed_nodes(record.job.id))
                starts = ((max(start, reserved.get(name, (0, 0))[1]), name) for start, name in starts)
                start, _ = (first := heapq.nsmallest(record.job.node_count, starts))[-1]
                for _, name in first:
                    reserved[name] = min(start, reserved.get(name, (start,))[0]), start + limit
                if record.job.planned_nodes != (planned := tuple(name for _, name in first)):
                    record.job = replace(record.job, planned_nodes=planned)

    def _frees_at(self, record: _Record, name: str) -> float:
        """If every job there runs to its limit."""
        free, time, running = self._free[name], self._timeline.now, self._running[name]
        jobs = (self._records[raw_id].job for raw_id in running)
        for end, raw_id in sorted(((job.start or 0) + (job.time_limit or math.inf), job.raw_id) for job in jobs):
            if self._fits(record, name, free):
                break
            free, time = free.with_back(running[raw_id]), max(time, end)
        return time

    def _has_any_node(self, record: _Record) -> bool:
        names = (name for each in record.job.partitions for name in self.partitions[each].nodes - record.excluded)
        return any(self._fits(record, name, self.nodes[name].total) for name in names)

    def _rooms_for(self, record: _Record) -> list[str]:
        names = [name for name in self._with_room if name not in record.excluded]
        return [name for name in names if self._fits(record, name, self._free[name])]

    def _fits(self, record: _Record, name: str, free: Resources) -> bool:
        job = record.job
        return (
            name not in record.excluded
            and any(name in self.partitions[each].nodes for each in job.partitions)
            and free.holds(job.request)
            and not (job.exclusive and free.cores < self.nodes[name].total.cores)
        )

    def _start(self, record: _Record, nodes: Sequence[str]) -> None:
        job = record.job
        names = heapq.nsmallest(job.node_count, nodes, key=lambda name: (self._rank(self.nodes[name]), name))
        self._dequeue(job)
        for name in names:
            holds = job.request._replace(cores=self.nodes[name].total.cores) if job.exclusive else job.request
            self._running[name][job.raw_id] = holds
            self._set_free(name, self._free[name].without(holds))
        partition = next(each for each in job.partitions if names[0] in self.partitions[each].nodes)
        where: dict[str, Any] = {"nodes": tuple(names), "batch_node": names[0], "partitions": (partition,)}
        where |= {"request": holds, "planned_nodes": ()}
        record.job = replace(job, state=State.RUNNING, start=int(self._timeline.now), excluded=frozenset(), **where)
        self.on_change()
        self.on_start(record.job)

    def _set_free(self, name: str, free: Resources) -> None:
        self._free[name], node = free, self.nodes[name]
        if free.cores > 0:
            self._with_room[name] = None
        else:
            self._with_room.pop(name, None)
        # As sinfo is read: shares in use are not shown.
        shown = (
            total if total.name in SHARE_NAMES else own for total, own in zip(node.total.gres, free.gres, strict=True)
        )
        self.nodes[name] = replace(node, free=free._replace(gres=tuple(shown)))
