"""What the simulated slurmctld knows of its jobs, which is more than squeue shows."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

from slurm_hetero.model.job import ArrayTasks, Job
from slurm_hetero.simulate.versions import Quirks

_MIN_JOB_AGE = 300

Turn = tuple[int, float, int]


@dataclass(slots=True, eq=False)
class Submission:
    """What one sbatch made: a job, or an array."""

    script: str
    most_running: int | None = None
    awaited: tuple[int, ...] = ()  # the submissions that must end first
    dependents: list["Submission"] = field(default_factory=list)
    records: dict[int | None, "Record"] = field(default_factory=dict)  # by index; None for a job or a whole array
    pending: dict[int, "Record"] = field(default_factory=dict)  # by raw id
    running: int = 0
    completing: int = 0

    @property
    def is_over(self) -> bool:
        return not (self.pending or self.running or self.completing)

    @property
    def is_throttled(self) -> bool:
        return self.most_running is not None and self.running >= self.most_running


@dataclass(slots=True, eq=False)
class Record:
    job: Job  # as squeue shows it
    submission: Submission
    excluded: frozenset[str]  # by anyone
    priority: int  # while it is not held
    held: bool = False
    before_start: Job | None = None  # as it was last shown pending
    outcome: Job | None = None  # how it will be shown, once its epilog has ended

    @property
    def index(self) -> int | None:
        job = self.job
        return job.tasks.indexes[0][0] if job.tasks and not job.is_whole_array else None

    @property
    def turn(self) -> Turn:
        """An array's tasks that have a record of their own go before the rest."""
        index = self.index
        return self.job.submission, math.inf if index is None else index, self.job.raw_id


class Records:
    def __init__(self, quirks: Quirks) -> None:
        self._quirks = quirks
        self.by_raw_id: dict[int, Record] = {}
        self.submissions: dict[int, Submission] = {}
        self.last_id = 0
        self._ended: deque[tuple[Record, Job]] = deque()

    def add(self, record: Record) -> None:
        job, submission = record.job, record.submission
        self.by_raw_id[job.raw_id] = submission.pending[job.raw_id] = submission.records[record.index] = record
        self.submissions[job.submission] = submission

    def find(self, job_id: str) -> Record | None:
        """For a task that still waits with its array, the record of them all."""
        number, _, index = job_id.partition("_")
        if not index:
            return self.by_raw_id.get(int(number))
        records = submission.records if (submission := self.submissions.get(int(number))) else {}
        whole = records.get(None)
        return whole if whole and _has(whole.job.tasks, int(index)) else records.get(int(index))

    def named(self, job_id: str) -> Record | None:
        """Naming one task among several gives it a record of its own."""
        record = self.find(job_id)
        if record and "_" in job_id and record.job.pending and record.job.tasks and record.job.tasks.count > 1:
            return self.split(record, int(job_id.partition("_")[2]))
        return record

    def reached_by(self, seen: Job) -> list[Record]:
        """An update of an array names its tasks, some of which may have left its record since."""
        if not (seen.tasks and seen.is_whole_array):
            return [record] if (record := self.named(seen.id)) else []
        records = submission.records if (submission := self.submissions.get(seen.submission)) else {}
        if (whole := records.get(None)) and whole.job.tasks and whole.job.tasks.indexes == seen.tasks.indexes:
            return [whole]
        return [record for index, record in records.items() if index is None or _has(seen.tasks, index)]

    def split(self, whole: Record, index: int) -> Record:
        """The last task keeps the array's raw id, and is shown as a job of its own as soon as it is alone."""
        array = whole.job
        assert array.tasks
        rest = tuple(part for span in array.tasks.indexes for part in _without(span, index) if part)
        own = whole
        if rest:
            self.last_id += 1
            self.add(own := replace(whole, job=replace(_task(array, index), raw_id=self.last_id)))
        fewest = 1 if self._quirks.keeps_last_task_in_array and whole.submission.most_running else 2
        if sum(map(len, rest)) >= fewest:
            whole.job = replace(array, tasks=replace(array.tasks, indexes=rest))
        else:
            whole.job = _task(array, rest[0][0] if rest else index)
            whole.submission.records[whole.index] = whole.submission.records.pop(None)
        return own

    def note_ended(self, record: Record) -> None:
        self._ended.append((record, record.job))

    def forget_old(self, now: float) -> None:
        while self._ended and (self._ended[0][1].end or 0) + _MIN_JOB_AGE < now:
            record, job = self._ended.popleft()
            if record.job is job and self.by_raw_id.get(job.raw_id) is record:  # or it was requeued
                del self.by_raw_id[job.raw_id], record.submission.records[record.index]
                if not record.submission.records:
                    del self.submissions[job.submission]


def _task(array: Job, index: int) -> Job:
    """squeue shows the throttle only for the tasks that wait together."""
    tasks = ArrayTasks(array.submission, (range(index, index + 1),))
    return replace(array, id=f"{array.submission}_{index}", tasks=tasks)


def _has(tasks: ArrayTasks | None, index: int) -> bool:
    return tasks is not None and any(index in span for span in tasks.indexes)


def _without(span: range, index: int) -> tuple[range, ...]:
    return (span[: span.index(index)], span[span.index(index) + 1 :]) if index in span else (span,)
