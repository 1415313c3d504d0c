"""One pass over a snapshot. It returns an action for each job, reserves their slots, and sends nothing."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from slurm_hetero.model.job import Job, Update
from slurm_hetero.place import steering
from slurm_hetero.place.backlog import Backlog
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.demand import with_device
from slurm_hetero.place.limits import is_barred_from
from slurm_hetero.place.options import weigh
from slurm_hetero.place.placement import Placement, Step
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import Request, request_for
from slurm_hetero.place.slots import reserve_if_room, rooms_among
from slurm_hetero.scheduler import backlog
from slurm_hetero.scheduler.actions import Action, Move, Start, Wait, narrowing, put_back
from slurm_hetero.scheduler.blocked import Blocked
from slurm_hetero.scheduler.decisions import news_in
from slurm_hetero.scheduler.instructions import ReportFault
from slurm_hetero.scheduler.queues import Work
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

Stopwatch = Callable[[], Callable[[], None]]  # starts to time a decision, and returns what ends that
Refusals = Callable[[TrackedJob], Mapping[tuple[str, str], str]]
_USUAL_POLL_SECONDS = 4.0
_STARTING_SECONDS = 5  # Slurm starts a job that has room within this
_STALLED = "it did not start where it was steered to, so it was put back and Slurm chooses"


class Pass:
    def __init__(self, view: View, cluster: Cluster, work: Work, refusals: Refusals, stopwatch: Stopwatch) -> None:
        self._view, self._cluster, self._work, self._blocked = view, cluster, work, Blocked(view, cluster)
        self._refusals, self._stopwatch, self.faults = refusals, stopwatch, list[ReportFault]()
        self._actions: dict[TrackedJob, Action] = {}
        self._remainders: dict[TrackedJob, Action] = {}  # of arrays, to be updated after the tasks that are split off
        self._requested: dict[str, TrackedJob] = {}

    def for_queues(self, queues: Sequence[Sequence[TrackedJob]]) -> list[Action]:
        """The cluster must have no reservations. Jobs that are steered already get theirs first."""
        view, cluster, work = self._view, self._cluster, self._work
        large = view.large_jobs.nodes_wanted(work.waiting, cluster.now) if cluster.policy.keep_whole_nodes else {}
        cluster.backlog = Backlog(work.waiting, backlog.planned(work, cluster), view.pace.backfill_interval, large)
        cluster.backlog.confined = backlog.confined(view.jobs.pending, cluster)
        self._reserve_for_flights()
        queues = [self._unsettled(queue) for queue in queues]
        backlog.end_waits_in_the_way(work, cluster, view.period)
        for queue in queues:
            self._match([each for each in queue if each not in work.behind])
            self._place_alone(each for each in queue if each in work.behind)
        return self._with_blocked(work.blocked)

    def for_newcomers(self, new: Work) -> list[Action]:
        self._cluster.backlog.planned = backlog.planned(self._work, self._cluster)
        self._place_alone(self._unsettled(itertools.chain(*new.queues.values())))
        return self._with_blocked(new.blocked)

    @contextlib.contextmanager
    def _failing_open(self, tracked: TrackedJob) -> Iterator[None]:
        """A fault costs only the job that met it."""
        try:
            yield
        except Exception as error:
            self.faults.append(ReportFault("job", error))
            self._actions[tracked] = replace(put_back(tracked, self._cluster.now), failure="fault")
            with contextlib.suppress(Exception):  # the next pass releases it in any case
                self._cluster.release(tracked.job.id)

    def _reserve_for_flights(self) -> None:
        for action in (each.flight.action for each in self._view.jobs.sending if each.flight):
            try:
                if isinstance(action, Start) and not action.job.is_whole_array:
                    reserve_if_room(action.request, self._cluster, action.nodes)
                elif isinstance(action, Wait):
                    self._cluster.reserve_wait(action.job.id, action.node)
            except Exception as error:
                self.faults.append(ReportFault("pass", error))

    def _to_decide(self, jobs: Iterable[TrackedJob]) -> list[TrackedJob]:
        idle = [each for each in jobs if not each.is_busy]
        self._actions |= {
            each: action for each in idle if each.array and (action := self._blocked.wait_out_epilog(each))
        }
        return [each for each in idle if each not in self._actions]

    def _unsettled(self, queue: Iterable[TrackedJob]) -> list[TrackedJob]:
        """A job that has room where it is steered to keeps that slot: deciding again would race with Slurm."""
        queue = self._to_decide(queue)
        for tracked in (each for each in queue if steering.is_steered(each.job) and not each.job.edited):
            with self._failing_open(tracked):
                if action := self._in_its_slot(tracked):
                    self._actions[tracked] = action
        return [each for each in queue if each not in self._actions]

    def _in_its_slot(self, tracked: TrackedJob) -> Action | None:
        job, cluster = tracked.job, self._cluster
        assert job.mark
        if job.is_whole_array or len(job.mark.to) > job.node_count:
            rooms = list(itertools.islice(rooms_among(job, cluster, job.mark.to), job.node_count))
            may_start = len(rooms) == job.node_count and not (tracked.array and tracked.array.is_throttled(job))
            return self._if_stalled(tracked) if may_start else None
        request = self._request(tracked)
        if is_barred_from(request, cluster, job.mark.to):
            return None
        if not reserve_if_room(request, cluster, job.mark.to):
            if job.yields:
                cluster.reserve_wait(job.id, min(job.mark.to))
            return None
        # Any update asks for a scheduling pass, which a begin time of its owner's, or of a requeue, does not.
        has_own_begin = job.restarts > 0 or "begin" in (job.mark.options or ())
        has_begun = has_own_begin and 0 <= self._view.polled - (job.eligible or 0) < self._view.period
        update = steering.with_gate_opened(job, Update(mark=job.mark) if has_begun else None, cluster.now)
        return self._if_stalled(tracked) or Start(
            tracked, job, update, None, (), request, job.mark.to, self._passes(job)
        )

    def _if_stalled(self, tracked: TrackedJob) -> Action | None:
        """Only Slurm knows whether a job fits. One that a poll shows waiting after two of its passes is put back."""
        job, room, view = tracked.job, tracked.room, self._view
        if room is None or room.tasks != job.tasks:
            return None
        waited = view.polled - max(room.since, job.eligible or 0)
        by_backfill = room.by_backfill or tracked in self._work.behind or self._passes(job)
        # It may take another poll to get a job that waits out of its way.
        if waited <= (view.pace.backfill if by_backfill else view.pace.main) + min(view.period, _USUAL_POLL_SECONDS):
            return None
        return replace(put_back(tracked, self._cluster.now, _STALLED), stalled_seconds=waited)

    def _match(self, queue: Sequence[TrackedJob]) -> None:
        """If the matching meets a fault, each job that is left is placed by itself, so that only one pays for it."""
        try:
            requests = itertools.chain.from_iterable(map(self._requests, queue))
            self._take(iter(Plan(requests, self._cluster, self._view.period)))
        except Exception as error:
            self.faults.append(ReportFault("pass", error))
            decided = {each.submission for each in self._actions}
            self._place_alone(each for each in queue if each.submission not in decided)

    def _place_alone(self, jobs: Iterable[TrackedJob]) -> None:
        plan = Plan((), self._cluster)
        for tracked in jobs:
            with self._failing_open(tracked):
                place = plan.place_unmatched if tracked in self._work.behind else plan.place_newcomer
                self._take(map(place, self._requests(tracked)))

    def _take(self, placements: Iterator[Placement]) -> None:
        stop = self._stopwatch()
        for placement in placements:
            tracked = self._requested[placement.options.request.job.id]
            if action := self._action(tracked, placement):
                self._actions[tracked] = action
            stop()
            stop = self._stopwatch()

    def _with_blocked(self, blocked: Sequence[TrackedJob]) -> list[Action]:
        for tracked, is_weighed in self._blocked.in_turns(self._to_decide(blocked)):
            with self._failing_open(tracked):
                if is_weighed:
                    request = self._request(tracked)
                    action = self._blocked.keep_back(tracked, request) or self._blocked.steer_ahead(tracked, request)
                self._actions[tracked] = action if is_weighed else self._blocked.let_go(tracked)
        return [*self._actions.values(), *(each for own, each in self._remainders.items() if own not in self._actions)]

    def _requests(self, whole: TrackedJob) -> Iterator[Request]:
        job, array, behind = whole.job, whole.array, whole in self._work.behind
        if not (array and job.is_whole_array):
            yield self._request(whole)
            return

        def would_move(task: TrackedJob) -> bool:
            rooms = weigh(self._request(task, behind), self._cluster, may_wait=False).rooms
            return bool(rooms and rooms[0].pool.added)

        kept = self._blocked.keep_back(whole, self._request(whole)) if array.outlasts_throttle(job) else None
        rest: Job | None = job
        for task, rest in array.split(job, bool(kept), self._view.polled - 1.5 * self._view.period, would_move):  # noqa: B007
            yield self._request(task, behind)
        if rest and kept:
            self._remainders[whole] = replace(kept, job=rest)
        elif rest:
            yield replace(self._request(whole), job=rest)

    def _request(self, tracked: TrackedJob, behind: bool = False) -> Request:
        job, apps = tracked.job, self._view.apps
        request = request_for(job, app := apps.of(tracked), self._cluster, apps.catalogue_devices(app))
        until = request.until if request.until and self._is_passed_over(tracked, request.until) else None
        self._requested[job.id], behind = tracked, behind or tracked in self._work.behind
        return replace(request, until=until, behind=behind, refused=self._refusals(tracked))

    def _is_passed_over(self, tracked: TrackedJob, until: float) -> bool:
        """Whether a later job may have started in its place since its patience began."""
        job, since = tracked.job, until - self._cluster.policy.patience_seconds
        if job.yields or tracked.room:
            return True
        if tracked.array and job.is_whole_array:
            return tracked.array.passed_over(since)
        return any(self._view.jobs.last_start.get(each, 0) >= since for each in job.partitions)

    def _action(self, tracked: TrackedJob, placement: Placement) -> Action | None:
        request, nodes, slots, cluster = placement.options.request, placement.nodes, placement.slots, self._cluster
        job, decision, now = request.job, news_in(tracked, placement, cluster), cluster.now
        if placement.is_move:
            pool, moved = slots[0].pool, job.with_needs(slots[0].pool.needs)
            moved = replace(moved, request=with_device(moved.request, pool.added), partitions=(pool.partition.name,))
            until = request.until or now + cluster.policy.patience_seconds
            there, own_nodes = replace(request, job=moved, until=until), cluster.managed(job.partitions)
            return Move(tracked, job, None, decision, slots, there, nodes, False, own_nodes)
        update = narrowing(job, nodes, cluster, request.until, yields=placement.step is Step.PASS)
        # A job that cannot start before its gate lapses is not worth an update.
        if update or not placement.far_back or (job.tasks and not job.is_whole_array):
            update = steering.with_gate_opened(job, update, now)
        if placement.step is Step.START and job.id in cluster.reserved:
            return Start(tracked, job, update, decision, slots, request, nodes, self._passes(job))
        if update is None and tracked.room and now < tracked.room.since + _STARTING_SECONDS and not job.is_whole_array:
            return None  # it may have started between the poll's two reads, and be what fills its node
        if_left = placement.options.rooms_if_left
        lacks_room = len(if_left) < job.node_count and not placement.options.filtered.has_unseen_room
        if placement.step is Step.PASS:
            rooms = tuple((each.host.node.name, each.opening.holds.cores) for each in if_left)
            return Wait(tracked, job, update, decision, slots, min(nodes), rooms, lacks_room=lacks_room)
        return Action(tracked, job, update, decision, slots, lacks_room=lacks_room)

    def _passes(self, job: Job) -> bool:
        """Whether it goes by jobs that are made to wait."""
        return self._cluster.waits_in(job.partitions, but=job.id) > 0
