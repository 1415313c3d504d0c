"""Slurm shows an array's waiting tasks as one job. Here they become what the rest of the scheduler knows: tasks that
may start, each a job of its own, and a remainder that is blocked by its throttle.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from slurm_hetero.model.job import ArrayTasks, Blocker, Job, State
from slurm_hetero.place import steering
from slurm_hetero.scheduler.instructions import ReadJob, Steps
from slurm_hetero.scheduler.phases import Phase
from slurm_hetero.scheduler.tracked import Submission, TrackedJob

_FEW_TASKS = 4  # an array of no more is placed task by task, which lets its tasks be spread out
_TASKS_A_PASS = 64
_EPILOG_SECONDS = 4  # a longer one is not waited for


@dataclass(slots=True, eq=False)
class Array:
    submission: Submission = field(default_factory=Submission)
    shown: dict[str, TrackedJob] = field(default_factory=dict)  # the records that Slurm has
    unsplit: dict[str, TrackedJob] = field(default_factory=dict)  # the tasks that have been decided, and have none yet
    last_task: str = ""  # its id, once it has the array's own record to itself
    flights: int = 0
    throttle: float = math.inf  # which a task's own record does not show
    last_start: int = 0
    epilog_seen: float = math.inf  # the first of the polls in a row that showed one where its tasks were moved to

    def note(self, job: Job) -> None:
        if job.tasks and job.is_whole_array:
            self.throttle = job.tasks.most_running or math.inf
        elif job.raw_id == job.submission:
            self.last_task = job.id
        if not job.pending:
            self.last_start = max(self.last_start, job.start or 0)

    def throttled_last_task(self, last_pass: float) -> Job | None:
        """Slurm shows that the last task is throttled only at its first pass after the others have started."""
        last = self.shown[self.last_task].job if self.last_task in self.shown else None
        if last is None or last.state is not State.WAITING or self.tasks_allowed() >= 0:
            return None
        is_starting = any(each.pending and each is not last and steering.is_steered(each) for each in self._jobs())
        throttled = replace(last, state=State.BLOCKED, blocker=Blocker.THROTTLE)
        return throttled if is_starting or self.last_start >= last_pass else None

    def is_changing(self, job: Job) -> bool:
        """An update of one task changes the record of those that wait, which the last task inherits."""
        return self.flights > 0 and job.raw_id == job.submission

    def tasks_allowed(self) -> float:
        """How many more its throttle lets start. Only an array with none can have a great many records."""
        counted = self._jobs() if self.throttle < math.inf else ()
        return self.throttle - sum(not (each.finished or each.is_whole_array) for each in counted)

    def is_throttled(self, job: Job) -> bool:
        return job.is_whole_array and self.tasks_allowed() <= 0

    def passed_over(self, since: float) -> bool:
        return self.tasks_allowed() > 0 and self.last_start <= since

    def nodes_moved_to(self) -> set[str]:
        """Of the tasks that have been given a device, and have yet to free it."""
        moved = (job for job in self._jobs() if steering.is_moved(job) and not job.finished)
        return {name for job in moved if job.mark for name in job.nodes or job.mark.to}

    def awaits_epilog(self, completing: Collection[str], polled: float) -> bool:
        """Whether an epilog has just begun where its tasks were moved to. Slurm starts nothing there until it ends."""
        recent = (job for job in self._jobs() if (job.end or math.inf) > polled - _EPILOG_SECONDS)
        is_seen = completing and any(job.batch_node in completing and steering.is_moved(job) for job in recent)
        self.epilog_seen = min(self.epilog_seen, polled) if is_seen else math.inf
        return self.epilog_seen <= polled < self.epilog_seen + _EPILOG_SECONDS

    def outlasts_throttle(self, whole: Job) -> bool:
        """Whether some of its tasks must wait for others to end."""
        return bool(whole.tasks and whole.tasks.can_be_named and whole.tasks.count > self.tasks_allowed())

    def split(
        self, whole: Job, is_kept_back: bool, last_poll: float, would_move: Callable[[TrackedJob], bool]
    ) -> Iterator[tuple[TrackedJob, Job | None]]:
        """The tasks to place one by one, each with the rest of the array after it.

        A device is added task by task, so any array gives up its next task for as long as that would be moved.
        """
        assert whole.tasks
        is_small = whole.tasks.count <= _FEW_TASKS and not whole.tasks.most_running and not steering.is_steered(whole)
        # A task that starts between a poll's two reads is counted twice, so its device only seems taken.
        only_moves = self._has_moved_task(last_poll) if is_kept_back else not is_small
        rest: Job | None = whole
        for _ in range(int(max(0, min(_TASKS_A_PASS, self.tasks_allowed())))):
            if not (rest and rest.tasks and rest.tasks.can_be_named):
                return
            task, rest = _first_task(rest)
            tracked = self.unsplit.setdefault(task.id, TrackedJob(task, Phase.READY, self.submission, self))
            tracked.job = task
            if only_moves and not would_move(tracked):
                return
            yield tracked, rest

    def _has_moved_task(self, since: float) -> bool:
        waiting = (each for each in self.shown.values() if each.job.pending and steering.is_moved(each.job))
        return any(each.room and each.room.since > since for each in waiting)

    def _jobs(self) -> Iterator[Job]:
        return (each.job for each in self.shown.values())


def with_tasks_left(job: Job, polled: Job) -> Steps[Job | None]:
    """If an update names only some of the tasks that wait together, Slurm makes a record for each of them."""
    if not job.is_whole_array or polled.tasks == job.tasks:
        return job
    shown = yield from ReadJob(job.id).ask()
    return replace(job, id=shown.id, tasks=shown.tasks) if shown and shown.pending else None


def _first_task(whole: Job) -> tuple[Job, Job | None]:
    assert whole.tasks
    first, *others = whole.tasks.indexes
    task = replace(whole, id=f"{whole.tasks.array}_{first[0]}", tasks=ArrayTasks(whole.tasks.array, (first[:1],)))
    if whole.mark and whole.yields:  # the array has waited for its throttle, which is not the task's patience
        task = replace(task, mark=replace(whole.mark, until=None, yields=False))
    rest = tuple(filter(None, itertools.chain([first[1:]], others)))
    return task, replace(whole, tasks=replace(whole.tasks, indexes=rest)) if rest else None
