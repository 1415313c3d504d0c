"""Carries out each action. Every update that the scheduler makes is made here, behind one precondition."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import replace

from slurm_hetero.model.job import STALE, Job, Update
from slurm_hetero.place import steering
from slurm_hetero.place.options import AWAITED
from slurm_hetero.place.score import Score
from slurm_hetero.scheduler import added_wait, arrays, decisions, moves
from slurm_hetero.scheduler.actions import Action, Move, PutBack, Rescue, Start, Wait
from slurm_hetero.scheduler.admission import Admission
from slurm_hetero.scheduler.instructions import ReadPending, RequeueJob, Steps, UpdateJob
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.queues import stops_slurm
from slurm_hetero.scheduler.readiness import Readiness
from slurm_hetero.scheduler.tracked import Flight, Room, TrackedJob
from slurm_hetero.scheduler.view import View

_OUT_OF_DATE_SECONDS = 10  # a placement whose checks took longer is made again
_SEND_SECONDS = 30  # an update that has waited so long to be sent is dropped
_NEW_GATE_SECONDS = 3  # a later gate could find the job free to start, and cost it its age
_REST_SECONDS = 600
_STEADY_SECONDS = 30  # so that a busy cluster costs a blocked job few updates
_FILLED = "it has just filled up"
_QUICKLY_READ_JOBS = 5000  # slurmctld sends every job, whichever are asked for


class Sender:
    def __init__(
        self,
        outbox: Outbox,
        view: View,
        admission: Admission,
        readiness: Readiness,
        decide_again: Callable[[TrackedJob], None],
    ) -> None:
        self._outbox, self._view, self._admission, self._readiness = outbox, view, admission, readiness
        self._decide_again = decide_again

    def carry_out(self, action: Action) -> None:
        tracked, outbox = action.tracked, self._outbox
        if isinstance(action, Rescue):
            outbox.run(self._rescue(Flight(action, outbox.now)), "rescue")
            return
        self._note(action)
        if action.update is None and not action.slots and not tracked.resets_age:
            decisions.record(outbox, tracked, action.decision)
            return
        self._view.jobs.begin_flight(tracked, flight := Flight(action, outbox.now))
        # A task must be split off before the rest of its array is updated.
        outbox.run(self._fly(flight), "updates", line=tracked.array)

    def _note(self, action: Action) -> None:
        tracked, now, room = action.tracked, self._outbox.now, action.tracked.room
        tracked.room = None
        if action.lacks_room:
            tracked.submission.lacked_room = now
        match action:
            case Start(job=job, update=update, request=request, passes_others=passes):
                if not room or room.tasks != job.tasks or isinstance(action, Move) or (update and update.excluded):
                    room = Room(now, job.tasks, False)
                tracked.room = room._replace(by_backfill=room.by_backfill or passes or request.behind)
                if passes:
                    added_wait.note_wait(tracked, now)
            case Wait(rooms=rooms) if rooms:
                added_wait.note_wait(tracked, now)
            case PutBack(failure=failure, stalled_seconds=stalled):
                if failure:
                    decisions.record_failure(self._outbox, tracked, failure)
                if stalled:
                    added_wait.count_put_back(self._outbox, tracked, stalled)
                if stalled or failure == "fault":
                    tracked.rests_until = now + _REST_SECONDS
            case Action(job=job, update=Update(excluded=excluded)) if excluded and job.blocker:
                tracked.steady_until = now + _STEADY_SECONDS

    def _fly(self, flight: Flight) -> Steps[None]:
        action, outbox = flight.action, self._outbox
        refusal: str | None = STALE
        try:
            for slot in action.slots:
                why = yield from self._admission.check(action.tracked, action.job, slot)
                if why := why or (yield from self._why_gone(action.job, slot)):
                    self._admission.refuse(action.tracked, slot, why)
                    action.tracked.room = action.tracked.decision = None  # its next decision has the reason
                    # Another task may only just have ended there, which the next poll will show.
                    array = action.tracked.array
                    waits = why == _FILLED and array and slot.host.node.name in array.nodes_moved_to()
                    return None if waits else self._decide_again(action.tracked)
            refusal = yield from self._sent(flight)
        finally:
            # An update to an array fails for the tasks that have just started, and reaches the rest.
            if refusal is None or (action.job.is_whole_array and flight.has_sent and refusal != STALE):
                decisions.record(outbox, action.tracked, action.decision)
            elif isinstance(action, Start | Wait):
                self._give_up(flight, refusal)
            self._view.jobs.end_flight(action.tracked, flight, outbox.now)

    def _rescue(self, flight: Flight) -> Steps[None]:
        """The mark goes first, so that no leader finds the job requeued and yet free to be rescued."""
        job, update, expires = (
            flight.action.job,
            flight.action.update or Update(),
            flight.decided + _OUT_OF_DATE_SECONDS,
        )
        if (yield from self._send(flight, job, update, expires)) is None and self._may_send(flight, update):
            with contextlib.suppress(NoAnswer):  # the next pass tries again, if the job still runs
                yield from RequeueJob(job, expires).ask()

    def _give_up(self, flight: Flight, refusal: str) -> None:
        tracked, job = flight.action.tracked, flight.action.job
        if refusal != STALE and steering.is_gated(job, self._outbox.now):
            decisions.record_failure(self._outbox, tracked, "refused")
        if self._view.cluster:
            self._view.cluster.release(job.id)

    def _sent(self, flight: Flight) -> Steps[str | None]:
        action, send = flight.action, functools.partial(self._send, flight)
        if isinstance(action, Move):
            return (yield from moves.move(self._outbox, send, action))
        if action.update is None and not action.tracked.resets_age:
            return None
        job = yield from arrays.with_tasks_left(action.job, action.tracked.job)
        return (yield from send(job, action.update or Update(), math.inf)) if job else STALE

    def _send(self, flight: Flight, job: Job, update: Update, expires: float) -> Steps[str | None]:
        tracked, now = flight.action.tracked, self._outbox.now
        if not self._may_send(flight, update):
            return STALE
        if update.open_gate:  # once the gate has lapsed, a new begin time would cost the job its age
            expires = min(expires, job.eligible or expires)
        elif update.gate and not job.tasks:
            expires = max(self._view.polled + _NEW_GATE_SECONDS, job.eligible or 0)
        flight.has_sent, update = True, replace(update, reset_age=True) if tracked.resets_age else update
        try:
            refusal = yield from UpdateJob(job, update, min(expires, now + _SEND_SECONDS)).ask()
        except NoAnswer as error:
            refusal = str(error)
        tracked.resets_age &= refusal == STALE or not update.reset_age
        return refusal

    def _may_send(self, flight: Flight, update: Update) -> bool:
        """The precondition. The Lua module checks again, under slurmctld's lock, that nobody has changed the job."""
        tracked, readiness = flight.action.tracked, self._readiness
        is_open = (
            tracked in self._view.jobs.rescuable if isinstance(flight.action, Rescue) else tracked.flight is flight
        )
        if not is_open or not (flight.has_sent or tracked.job.revision == flight.action.job.revision):
            return False
        is_current = self._outbox.now <= flight.decided + _OUT_OF_DATE_SECONDS
        return not update.steers or (readiness.can_place and not readiness.switched_off and is_current)

    def _why_gone(self, job: Job, slot: Score) -> Steps[str | None]:
        """Looks again where a slot that has gone since the poll would do lasting harm."""
        view, partition = self._view, slot.pool.partition
        try:
            if slot.pool.added and view.cluster and len(view.jobs.tracked) <= _QUICKLY_READ_JOBS:
                names = [name for name in view.partitions if view.cluster.overlap(partition.name, [name])]
                pending = yield from ReadPending(names).ask()
                new = [each for each in pending if view.jobs.is_unweighed(each) and each.submission != job.submission]
                waiting = (each for each in new if stops_slurm(each, self._outbox.now))
                if view.cluster and view.cluster.is_behind_others(job, partition.name, waiting):
                    return AWAITED
            if (slot.pool.added or partition.preempts) and not (yield from moves.is_free(slot)):
                return _FILLED
        except NoAnswer as error:
            return f"it could not be looked at again ({error})"
        return None
