"""Carries out each placement, and remembers it until a poll can show its effect."""

import math
from dataclasses import dataclass, replace

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.job import Job, State, Update
from slurm_hetero.place import steering
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.demand import with_device
from slurm_hetero.place.options import AWAITED
from slurm_hetero.place.placement import Placement, Step
from slurm_hetero.place.plan import Plan, refused
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import Score
from slurm_hetero.place.slots import reserve_if_room
from slurm_hetero.scheduler import updates
from slurm_hetero.scheduler.added_wait import AddedWait
from slurm_hetero.scheduler.admission import Admission
from slurm_hetero.scheduler.decisions import Decisions, Failure
from slurm_hetero.scheduler.instructions import ReadJob, ReadPending, Steps
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.queues import stops_slurm
from slurm_hetero.scheduler.readiness import Readiness
from slurm_hetero.scheduler.view import View

_STARTING_SECONDS = 5  # Slurm starts a job that has room within this
_OUT_OF_DATE_SECONDS = 10  # a placement whose check took longer is made again
_REGATE_SECONDS = 3  # a later gate could find the job free to start, and cost it its age
_QUICKLY_READ_JOBS = 5000  # slurmctld sends every job, whichever are asked for


@dataclass(slots=True)
class _InFlight:
    submission: int
    reserves: tuple[Request, frozenset[str]] | None = None
    awaits: str | None = None  # the node that it is made to wait for
    sent: bool = False
    done: float = math.inf


class Steerer:
    def __init__(
        self,
        outbox: Outbox,
        view: View,
        admission: Admission,
        decisions: Decisions,
        added_wait: AddedWait,
        readiness: Readiness,
    ) -> None:
        self._outbox, self._view, self._admission, self._readiness = outbox, view, admission, readiness
        self._decisions, self._added_wait = decisions, added_wait
        self._in_flight: dict[str, _InFlight] = {}
        self._arrays: set[int] = set()  # with a task among those
        self._starting_until: dict[str, float] = {}

    def is_in_flight(self, job: Job) -> bool:
        """Whether Slurm's record of it, as we have it, may be older than an update."""
        if job.id in self._in_flight:
            return True
        if job.submission not in self._arrays:
            return False
        # An array's last task keeps the array's record.
        return job.is_whole_array or (job.raw_id == job.submission and str(job.raw_id) in self._in_flight)

    def after_poll(self) -> None:
        self._in_flight = {job: each for job, each in self._in_flight.items() if each.done >= self._view.polled}
        self._arrays = {each.submission for each in self._in_flight.values()}
        self._starting_until = {job: until for job, until in self._starting_until.items() if until > self._outbox.now}

    def reserve_again(self, cluster: Cluster) -> None:
        """For the jobs in flight, at the start of a pass."""
        for job, each in self._in_flight.items():
            if each.reserves and not self._has_started(*each.reserves):
                with self._outbox.guard("pass"):
                    reserve_if_room(each.reserves[0], cluster, each.reserves[1])
            if each.awaits in cluster.positions:
                cluster.awaited[cluster.positions[each.awaits]] = job

    def carry_out(self, placement: Placement, cluster: Cluster) -> None:
        decision = self._decisions.news_in(placement, cluster)
        job, entry = placement.options.request.job, _InFlight(placement.options.request.job.submission)
        self._hold_place(entry, placement)
        self._start(job, entry, self._placing(entry, placement, decision, self._outbox.now))

    def leave(self, job: Job, update: Update | None, why: str | None) -> None:
        """Opens its gate too. Without a reason, its last decision stands."""
        entry = _InFlight(job.submission)
        self._start(job, entry, self._sending(entry, job, update, self._decisions.left(job, why) if why else None))

    def regate(self, job: Job) -> None:
        if not self.is_in_flight(job):
            entry, polled = _InFlight(job.submission, sent=True), self._view.polled
            expires = max(polled + _REGATE_SECONDS, job.eligible or 0)
            self._start(job, entry, updates.tell(self._outbox, job, steering.regate(job, polled), expires))

    def regate_array(self, rest: Job, is_due: bool, why: str) -> None:
        self._decisions.record(self._decisions.steered(rest, why))
        if is_due or steering.is_steered(rest):
            entry = _InFlight(rest.submission, sent=True)
            self._start(rest, entry, self._regating(rest, self._view.polled))

    def park(self, rest: Job, node: str, cluster: Cluster, why: str) -> None:
        """For an array, on a node that has no room."""
        now, patience, entry = self._outbox.now, cluster.policy.patience_seconds, _InFlight(rest.submission)
        update = steering.narrow(rest, frozenset([node]), cluster.managed(rest.partitions), now + patience, yields=True)
        update = update or steering.renew(rest, now + patience, now, patience)
        self._start(rest, entry, self._sending(entry, rest, update, self._decisions.steered(rest, why)))

    def _regating(self, rest: Job, polled: float) -> Steps[None]:
        if job := (yield from self._with_tasks_left(rest)):
            yield from updates.tell(self._outbox, job, steering.regate(job, polled), polled + _OUT_OF_DATE_SECONDS)

    def _with_tasks_left(self, job: Job) -> Steps[Job | None]:
        """If an update names only some of the tasks that wait together, Slurm makes a record for each of them."""
        polled = self._view.jobs.pending.get(job.raw_id)
        if not job.is_whole_array or (polled and polled.tasks == job.tasks):
            return job
        shown = yield from ReadJob(job.id).ask()
        return replace(job, id=shown.id, tasks=shown.tasks) if shown and shown.pending else None

    def fail_open(self, job: Job, failure: Failure) -> None:
        self._decisions.failed_open(job, failure)
        self.leave(job, steering.undo(job) if steering.is_steered(job) else None, None)

    def _start(self, job: Job, entry: _InFlight, steps: Steps[None]) -> None:
        def tracked() -> Steps[None]:
            try:
                yield from steps
            finally:
                entry.done = self._outbox.now
                self._admission.end_move(job)
                if not entry.sent and self._in_flight.get(job.id) is entry:
                    del self._in_flight[job.id]

        self._in_flight[job.id] = entry
        if job.tasks:
            self._arrays.add(job.submission)
        # A task must be split off before the rest of its array is updated.
        self._outbox.run(tracked(), "updates", line=job.submission if job.tasks else None)

    def _hold_place(self, entry: _InFlight, placement: Placement) -> None:
        request, cluster = placement.options.request, self._view.cluster
        if placement.is_move and placement.best:
            pool, job = placement.best.pool, request.job.with_needs(placement.best.pool.needs)
            moved = replace(job, request=with_device(job.request, pool.added), partitions=(pool.partition.name,))
            request = replace(request, job=moved)
        starts = placement.step is Step.START and not request.job.is_whole_array
        entry.reserves = (request, placement.nodes) if starts else None
        entry.awaits = min(placement.nodes) if placement.step is Step.PASS else None
        if entry.awaits and cluster:
            cluster.awaited[cluster.positions[entry.awaits]] = request.job.id

    def _give_place_up(self, entry: _InFlight, job: Job) -> None:
        entry.reserves = entry.awaits = None
        if self._view.cluster:
            self._view.cluster.cancel(job.id)

    def _placing(
        self, entry: _InFlight, placement: Placement, decision: Decision | None, decided: float
    ) -> Steps[None]:
        job = placement.options.request.job
        while True:
            narrower = yield from self._without_refused_slot(placement)
            cluster, now = self._view.cluster, self._outbox.now
            if cluster is None or not self._readiness.can_place or now > decided + _OUT_OF_DATE_SECONDS:
                return self._give_place_up(entry, job)
            if narrower is None:
                break
            self._give_place_up(entry, job)
            placement = Plan((), cluster, refusal=self._admission.known_refusal).place_newcomer(narrower)
            decision, decided = self._decisions.news_in(placement, cluster), now
            self._hold_place(entry, placement)
        request = placement.options.request
        until = now + cluster.policy.patience_seconds if request.until is None else request.until
        if placement.is_move and placement.best:
            entry.sent = True
            moved = yield from updates.move(self._outbox, job, placement.best, until)
            self._note_outcome(entry, job, decision, moved)
        else:
            yield from self._narrowing(entry, placement, decision, cluster, until)
        return None

    def _without_refused_slot(self, placement: Placement) -> Steps[Request | None]:
        """None if Slurm refuses none of its slots."""
        request = placement.options.request
        for slot in placement.slots:
            why = yield from self._admission.check(request.job, slot)
            if why := why or (yield from self._why_out_of_date(request.job, slot)):
                return refused(request, slot, why)
        return None

    def _why_out_of_date(self, job: Job, slot: Score) -> Steps[str | None]:
        """Looks again where a slot that has gone since the poll would do lasting harm."""
        view, partition = self._view, slot.pool.partition
        try:
            if partition.preempts and not slot.pool.added and not (yield from updates.is_free(slot)):
                return "it has just filled up, and the job would preempt another there"
            if slot.pool.added and view.cluster and len(view.jobs.by_raw_id) <= _QUICKLY_READ_JOBS:
                names = [name for name in view.partitions if view.cluster.overlap(partition.name, [name])]
                pending = yield from ReadPending(names).ask()
                new = (each for each in pending if each.raw_id not in view.jobs.pending and not self.is_in_flight(each))
                waiting = [each for each in new if stops_slurm(each, self._outbox.now)]
                if view.cluster and view.cluster.is_behind_others(job, partition.name, waiting):
                    return AWAITED
        except NoAnswer as error:
            return f"it could not be looked at again ({error})"
        return None

    def _narrowing(
        self, entry: _InFlight, placement: Placement, decision: Decision | None, cluster: Cluster, until: float
    ) -> Steps[None]:
        job, now, yields = placement.options.request.job, self._outbox.now, placement.step is Step.PASS
        update = steering.narrow(job, placement.nodes, cluster.managed(job.partitions), until, yields)
        if update is None and not yields and placement.nodes:
            update = steering.renew(job, until, now, cluster.policy.patience_seconds)
        if yields and placement.options.could_start:
            self._added_wait.note_wait(job)
        if entry.reserves:
            self._starting_until[job.id] = now + _STARTING_SECONDS
        # Unless it has started between the poll's two reads, and is what fills its node.
        elif update is None and not steering.is_gated(job, now) and job.id in self._starting_until:
            return
        # A job that cannot start before its gate lapses is not worth an update.
        if update is None and placement.far_back and not (job.tasks and not job.is_whole_array):
            self._decisions.record(decision)
        else:
            yield from self._sending(entry, job, update, decision)

    def _sending(self, entry: _InFlight, job: Job, update: Update | None, decision: Decision | None) -> Steps[None]:
        open_gate = job.state is State.WAITING and steering.is_gated(job, self._outbox.now)
        entry.sent = update is not None or open_gate
        if entry.sent and job.is_whole_array:
            job = (yield from self._with_tasks_left(job)) or job
        taken = not entry.sent or (yield from updates.send(self._outbox, job, update or Update(), open_gate))
        if decision or entry.reserves:
            self._note_outcome(entry, job, decision, taken)

    def _note_outcome(self, entry: _InFlight, job: Job, decision: Decision | None, taken: bool | None) -> None:
        # An update to an array fails for the tasks that have just started, and reaches the rest.
        if taken or job.is_whole_array:
            self._decisions.record(decision)
            return
        self._give_place_up(entry, job)
        if taken is not None and steering.is_gated(job, self._outbox.now):
            self._decisions.failed_open(job, "refused")

    def _has_started(self, request: Request, nodes: frozenset[str]) -> bool:
        jobs = self._view.jobs
        if request.job.tasks:  # a task gets its raw id as it is split off
            return any(each.id == request.job.id for node in nodes for each in jobs.running_on[node].values())
        return request.job.raw_id in jobs.by_raw_id and request.job.raw_id not in jobs.pending
