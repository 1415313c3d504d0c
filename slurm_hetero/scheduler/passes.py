"""When jobs are decided: the queue after each poll, and new jobs in between. And what is done when they cannot be."""

from collections.abc import Callable, Iterable, Sequence

from slurm_hetero.model.job import Job
from slurm_hetero.place import steering
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.placer import Placer
from slurm_hetero.scheduler.queues import Queue, Work, sort_out
from slurm_hetero.scheduler.readiness import Readiness
from slurm_hetero.scheduler.steerer import Steerer
from slurm_hetero.scheduler.view import View

_WINDOWS_DECIDED = 2
_JOBS_AT_ONCE = 60
_PASS_WAITS_SECONDS = 0.5  # for scripts
_JOB_WAITS_SECONDS = 5  # for its own script, and is then placed as an unknown app
_UNDONE = "its steering was undone, so Slurm chooses"


class Passes:
    def __init__(
        self,
        outbox: Outbox,
        view: View,
        readiness: Readiness,
        placer: Placer,
        steerer: Steerer,
        why_left: Callable[[Job], str | None],
        lookahead: int,
    ) -> None:
        self._outbox, self._view, self._readiness, self._why_left = outbox, view, readiness, why_left
        self._placer, self._steerer, self._depth = placer, steerer, _WINDOWS_DECIDED * max(1, lookahead)
        self.count = 0
        self._is_due = False
        self._queues: list[Queue] | None = None  # of the pass that is due, once they are sorted out
        self._work = Work()
        self._newcomers: dict[str, tuple[Job, bool]] = {}  # and whether each may be made to wait
        self._undid_all = False

    def after_poll(self) -> None:
        self._is_due, self._queues = True, None
        shown = self._view.jobs.by_raw_id
        self._newcomers = {key: each for key, each in self._newcomers.items() if each[0].raw_id not in shown}

    def add_newcomers(self, jobs: Iterable[Job]) -> None:
        now = self._outbox.now
        gated = (job for job in jobs if steering.is_gated(job, now) and not steering.is_steered(job))
        for queue in self._sort_out(gated, 0).queues.values():
            self._put_off(queue.front, queue.behind)

    @property
    def has_work(self) -> bool:
        if self._is_due and (self._queues is None or self._readiness.must_fail_open):
            return True
        if self._readiness.must_fail_open:
            return bool(self._newcomers)
        return self._readiness.can_place and (self._pass_can_start() or any(self._ready_newcomers()))

    @property
    def has_queues_ready(self) -> bool:
        """Whether the next step is a pass, which brings the view up to date itself."""
        return self._readiness.can_place and self._pass_can_start()

    def work(self) -> None:
        """One short step."""
        if self._is_due and self._queues is None:
            work = self._sort_out(self._view.jobs.pending.values(), self._depth)
            self._queues, self._work = list(work.queues.values()), work
            self._view.apps.fetch(job for queue in self._queues for job in queue.jobs())
            self._view.apps.fetch(work.blocked[: self._depth])
        elif self._readiness.must_fail_open:
            self._fail_open()
        elif self._readiness.can_place and (cluster := self._view.cluster):
            self._undid_all = False
            if self._pass_can_start():
                self._pass(cluster)
            else:
                self._place_newcomers(cluster)

    def _sort_out(self, jobs: Iterable[Job], depth: int) -> Work:
        now = self._outbox.now
        work = sort_out(jobs, now, depth, self._why_left, self._steerer.is_in_flight)
        for job in work.due_back:
            if not (steering.is_parked(job, now) and self._readiness.can_place) or self._why_left(job):
                self._steerer.leave(job, steering.put_back(job, now), job.unsteerable or _UNDONE)
        for job in work.gated_for_nothing:
            self._steerer.leave(job, None, job.unsteerable or _UNDONE)
        return work

    def _pass_can_start(self) -> bool:
        if self._queues is None or not self._view.is_ready_for_pass():
            return False
        awaited = self._view.apps.is_awaited
        return not any(awaited(job, _PASS_WAITS_SECONDS) for each in self._queues for job in each.front[: self._depth])

    def _pass(self, cluster: Cluster) -> None:
        """A burst of new jobs, and any whose script is late, are left to be placed one by one."""
        queues, late = self._end_pass(), self._view.apps.is_awaited
        for queue in queues:
            put_off = {
                job.id
                for index, job in enumerate(queue.jobs())
                if (index >= max(self._depth, _JOBS_AT_ONCE) or late(job, _JOB_WAITS_SECONDS))
                and not steering.is_steered(job)
            }
            self._put_off(*([job for job in jobs if job.id in put_off] for jobs in (queue.front, queue.behind)))
            for jobs in (queue.front, queue.behind):
                jobs[:] = [job for job in jobs if job.id not in put_off]
                for job in jobs:
                    self._newcomers.pop(job.id, None)
        self._placer.place_queues(queues, self._work, cluster)

    def _end_pass(self) -> list[Queue]:
        queues, self._queues, self._is_due = self._queues or [], None, False
        self.count += 1
        return queues

    def _put_off(self, front: Sequence[Job], behind: Sequence[Job]) -> None:
        self._newcomers |= {job.id: (job, True) for job in front} | {job.id: (job, False) for job in behind}
        self._view.apps.fetch([*front, *behind])

    def _ready_newcomers(self) -> Iterable[Job]:
        return (job for job, _ in self._newcomers.values() if not self._view.apps.is_awaited(job, _JOB_WAITS_SECONDS))

    def _place_newcomers(self, cluster: Cluster) -> None:
        # The newest come first: when slurmctld is slow, starting with the oldest would be too late for every one.
        newest, queue = sorted(self._ready_newcomers(), key=lambda job: job.raw_id)[-_JOBS_AT_ONCE:], Queue()
        for job in newest:
            _, may_wait = self._newcomers.pop(job.id)
            # One whose gate has lapsed since it was read may have started.
            if not (job.mark and job.mark.gate == job.eligible) or steering.is_gated(job, self._outbox.now):
                (queue.front if may_wait else queue.behind).append(job)
        self._placer.place_newcomers(queue, cluster)

    def _fail_open(self) -> None:
        """Gates open at once. Steering is undone only after a long outage, and patience goes on running."""
        queued = [job for queue in self._end_pass() for job in queue.jobs()] if self._is_due else []
        jobs, self._newcomers = [*queued, *(job for job, _ in self._newcomers.values())], {}
        # Only once in an outage: Redis may be out of reach for this replica alone, with another one steering.
        undo_all = self._readiness.is_long_outage and not self._undid_all
        self._undid_all |= undo_all and bool(queued)
        for job in (job for job in jobs if not self._steerer.is_in_flight(job)):
            if steering.is_steered(job) and undo_all:
                self._steerer.leave(job, steering.undo(job), _UNDONE)
            elif steering.is_gated(job, self._outbox.now) and not steering.is_steered(job):
                self._steerer.fail_open(job, "no_state")
