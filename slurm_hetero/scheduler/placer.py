"""Asks `place` what to do with the marked jobs: for the front of each queue together, and for a new job by itself."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from slurm_hetero.model.job import Job, Update
from slurm_hetero.place import steering
from slurm_hetero.place.backlog import Backlog
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.options import weigh
from slurm_hetero.place.placement import Placement, Step
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import Request, request_for
from slurm_hetero.place.slots import reserve_if_room, rooms_among
from slurm_hetero.scheduler.added_wait import AddedWait
from slurm_hetero.scheduler.admission import Admission
from slurm_hetero.scheduler.gates import Gates
from slurm_hetero.scheduler.instructions import ReportFault
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.queues import Queue, Work, first_task
from slurm_hetero.scheduler.stalls import Stalls
from slurm_hetero.scheduler.steerer import Steerer
from slurm_hetero.scheduler.sweeps import Sweeps
from slurm_hetero.scheduler.view import View
from slurm_hetero.scheduler.way import Way

Stopwatch = Callable[[], Callable[[], None]]  # starts to time a decision, and returns what ends that
_FEW_TASKS = 4  # an array of no more is placed task by task, which lets its tasks be spread out
_MOVES_A_PASS = 64  # of one array
_REST_SECONDS = 600  # in which a job that has stalled, or has met a fault, is left to Slurm


class Placer:
    def __init__(
        self,
        outbox: Outbox,
        view: View,
        admission: Admission,
        steerer: Steerer,
        gates: Gates,
        added_wait: AddedWait,
        stopwatch: Stopwatch,
    ) -> None:
        self._outbox, self._view, self._admission = outbox, view, admission
        self._steerer, self._added_wait, self._stopwatch = steerer, added_wait, stopwatch
        self._way, self._stalls, self._gates, self._sweeps = (
            Way(view),
            Stalls(view),
            gates,
            Sweeps(view, steerer, gates),
        )
        self._kept_back: list[tuple[Job, bool]] = []  # arrays, to be updated after any tasks that are split off them
        self._rests_until: dict[str, float] = {}
        self._behind: set[str] = set()
        self._waits: list[Placement] = []  # of this pass

    def place_queues(self, queues: Sequence[Queue], work: Work, cluster: Cluster) -> None:
        """A pass. Steered jobs hold their places first."""
        waiting, blocked, self._waits = work.waiting, work.blocked, []
        cluster.now = now = self._outbox.now
        self._view.start_pass()
        whole_nodes = self._view.large_jobs.nodes_wanted(waiting, now) if cluster.policy.keep_whole_nodes else {}
        planned = _planned(waiting, self._view.jobs.partitions_awaited(), cluster)
        cluster.backlog = Backlog(waiting, planned, whole_nodes=whole_nodes)
        cluster.backlog.backfill_interval = self._view.pace.backfill_interval
        self._steerer.reserve_again(cluster)
        self._gates.start_pass(blocked, waiting, cluster)
        for job in blocked:
            if steering.is_parked(job, now) and not self._steerer.is_in_flight(job):
                with self._outbox.guard("job"):
                    self._sweeps.keep_last(self._request(job, cluster), cluster)
        self._rests_until = {job: until for job, until in self._rests_until.items() if until > now}
        self._behind = {job.id for queue in queues for job in queue.behind}
        jobs = [job for queue in queues for job in queue.jobs()]
        settled = {job.id for job in jobs if self._is_settled(job, cluster)}
        unsteered = {job.id: job for job in (*waiting, *jobs) if not steering.is_steered(job)}
        self._way.clear_partitions(work.left, cluster)
        self._way.clear_nodes(unsteered.values(), cluster)
        for queue in queues:
            front, behind = ([job for job in jobs if job.id not in settled] for jobs in (queue.front, queue.behind))
            self._match(front, cluster)
            for job in behind:
                self._place_alone(job, cluster, may_wait=False)
        self._stalls.keep_only(cluster.reserved.keys() | settled)
        self._added_wait.count_idle_room(self._waits, self._view.polled)
        self._keep_arrays_back(cluster)

    def place_newcomers(self, queue: Queue, cluster: Cluster) -> None:
        cluster.now = self._outbox.now
        cluster.backlog.planned = _planned(cluster.backlog.waiting, self._view.jobs.partitions_awaited(), cluster)
        self._behind |= {job.id for job in queue.behind}
        for jobs, may_wait in ((queue.front, True), (queue.behind, False)):
            for job in (job for job in jobs if not self._is_settled(job, cluster)):
                self._place_alone(job, cluster, may_wait)
        self._keep_arrays_back(cluster)

    def _keep_arrays_back(self, cluster: Cluster) -> None:
        arrays, self._kept_back = self._kept_back, []
        for array, has_split in arrays:
            with self._outbox.guard("job"):
                self._sweeps.keep_back(array, cluster, has_split)

    def _match(self, jobs: Sequence[Job], cluster: Cluster) -> None:
        """If the matching meets a fault, each job that is left is placed by itself, so that only one pays for it."""
        placed: set[int] = set()
        try:
            requests = itertools.chain.from_iterable(self._requests(job, cluster) for job in jobs)
            plan = Plan(requests, cluster, self._view.period, self._admission.known_refusal)
            for job in self._carry_out(iter(plan), cluster) if jobs else ():
                placed.add(job.raw_id)
        except Exception as error:
            self._outbox.put(ReportFault("pass", error))
            for job in (job for job in jobs if job.raw_id not in placed):
                self._place_alone(job, cluster, may_wait=True)

    def _place_alone(self, job: Job, cluster: Cluster, may_wait: bool) -> None:
        plan = Plan((), cluster, refusal=self._admission.known_refusal)
        place = plan.place_newcomer if may_wait else plan.place_unmatched
        try:
            list(self._carry_out(map(place, self._requests(job, cluster)), cluster))
        except Exception as error:
            self._fail_open(job, cluster, error)

    def _carry_out(self, placements: Iterator[Placement], cluster: Cluster) -> Iterator[Job]:
        while True:
            stop = self._stopwatch()
            if (placement := next(placements, None)) is None:
                return
            job = placement.options.request.job
            if placement.step is Step.PASS:
                self._waits.append(placement)
            elif placement.step is Step.START and job.id in cluster.reserved:
                self._note_room(job, cluster)
            self._steerer.carry_out(placement, cluster)
            stop()
            yield job

    def _fail_open(self, job: Job, cluster: Cluster, error: Exception) -> None:
        self._outbox.put(ReportFault("job", error))
        self._rests_until[job.id] = self._outbox.now + _REST_SECONDS
        self._steerer.fail_open(job, "fault")
        with self._outbox.guard("job"):
            cluster.cancel(job.id)

    def _request(self, job: Job, cluster: Cluster) -> Request:
        apps = self._view.apps
        app = apps.of(job)
        request = request_for(job, app, cluster, apps.catalogue_devices(app))
        request = replace(request, behind=True) if job.id in self._behind else request
        return request if request.until is None or self._passed_over(job, cluster) else replace(request, until=None)

    def _requests(self, whole: Job, cluster: Cluster) -> Iterable[Request]:
        """A device is added task by task, so an array gives up its next task for as long as that would be moved."""
        job: Job | None = whole
        if whole.tasks and whole.is_whole_array and whole.tasks.can_be_named:
            few = whole.tasks.count <= _FEW_TASKS and not whole.tasks.most_running and not steering.is_steered(whole)
            is_sweep = self._sweeps.takes(self._request(whole, cluster), cluster)
            allowed = int(max(0, min(_MOVES_A_PASS, self._view.jobs.tasks_allowed(whole))))
            only_moves = self._sweeps.waits_a_poll(whole) if is_sweep and allowed else not few
            for _ in range(allowed):
                if job is None:
                    break
                task, rest = first_task(job)
                request = self._request(task, cluster)
                if only_moves and not any(each.pool.added for each in weigh(request, cluster, 1, False).rooms[:1]):
                    break
                job = rest
                yield request
            if job and is_sweep:
                self._kept_back.append((job, job is not whole))
                return
        if job:
            yield self._request(job, cluster)

    def _is_settled(self, job: Job, cluster: Cluster) -> bool:
        """Whether it needs no decision now."""
        try:
            if job.id in self._rests_until or self._steerer.is_in_flight(job):
                return True
            return self._keeps_its_slot(job, cluster) or self._sweeps.keeps_early_task(job, cluster.now)
        except Exception as error:
            self._fail_open(job, cluster, error)
            return True

    def _keeps_its_slot(self, job: Job, cluster: Cluster) -> bool:
        to = job.mark.to if job.mark else frozenset()
        if not to or job.edited:
            return False
        if job.is_whole_array or len(to) > job.node_count:
            may_start = not job.is_whole_array or self._view.jobs.tasks_allowed(job) > 0
            has_room = (
                may_start
                and len(list(itertools.islice(rooms_among(job, cluster, to), job.node_count))) >= job.node_count
            )
            return has_room and self._is_put_back(job, cluster)
        if not reserve_if_room(self._request(job, cluster), cluster, to):
            if job.yields and min(to) in cluster.positions:
                cluster.awaited[cluster.positions[min(to)]] = job.id
            return False
        if self._is_put_back(job, cluster):
            return True
        if steering.is_gated(job, cluster.now):
            self._steerer.leave(job, None, None)
        elif self._has_just_begun(job):  # any update asks for a scheduling pass, which a begin time does not
            self._steerer.leave(job, Update(mark=job.mark), None)
        return True

    def _has_just_begun(self, job: Job) -> bool:
        """By a begin time of its owner's, or of a requeue."""
        has_own = job.mark is not None and (job.restarts > 0 or "begin" in (job.mark.options or ()))
        return has_own and 0 <= self._view.polled - (job.eligible or 0) < self._view.period

    def _note_room(self, job: Job, cluster: Cluster) -> None:
        if passes := cluster.waits_in(job.partitions, but=job.id) > 0:
            self._added_wait.note_wait(job)
        self._stalls.note_room(job, cluster.now, by_backfill=passes or job.id in self._behind)

    def _is_put_back(self, job: Job, cluster: Cluster) -> bool:
        """For a job that has room."""
        self._note_room(job, cluster)
        if (seconds := self._stalls.seconds_stalled(job)) is None:
            return False
        self._rests_until[job.id] = cluster.now + _REST_SECONDS
        self._added_wait.note_put_back(job, seconds)
        why = "it did not start where it was steered to, so it was put back and Slurm chooses"
        self._steerer.leave(job, steering.put_back(job, cluster.now), why)
        return True

    def _passed_over(self, job: Job, cluster: Cluster) -> bool:
        """Whether a later job may have started in its place since its patience began."""
        if job.mark is None or job.mark.until is None or job.yields:
            return job.yields
        since = job.mark.until - cluster.policy.patience_seconds
        return job.id in self._stalls or self._view.jobs.passed_over(job, since)


def _planned(waiting: Sequence[Job], awaited: set[str], cluster: Cluster) -> tuple[int, ...]:
    names = (name for job in waiting if not steering.is_steered(job) for name in job.planned_nodes)
    positions = {cluster.positions[name] for name in names if name in cluster.positions}
    if (flagged := cluster.columns.planned).any():
        # A node keeps its flag until the next backfill, long after the job that it was kept for has started.
        for name in awaited & cluster.members.keys():
            positions.update((flagged & cluster.members[name]).nonzero()[0].tolist())
    return tuple(sorted(positions))
