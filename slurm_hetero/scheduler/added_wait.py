"""Counts what steering has cost: the wait that it added, the jobs put back, and the room that stood idle meanwhile."""

from collections.abc import Iterable

from slurm_hetero.model.job import GATE_SECONDS
from slurm_hetero.model.run import Harm
from slurm_hetero.scheduler.actions import Action, Wait
from slurm_hetero.scheduler.instructions import CountAddedWait, CountFailOpen, CountIdleRoom, CountPutBack
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.tracked import Cost, TrackedJob

_RECENT_SECONDS = 300  # a new leader counts the jobs that began so long before, which nobody may have seen
_AT_ONCE_SECONDS = 90  # a job that starts this soon after its gate lapses was waiting for nothing else


class IdleRoom:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._since = outbox, 0.0
        self._idle: dict[str, tuple[Cost, int]] = {}  # by node, at the last pass: for whom, and how many cores

    def count(self, actions: Iterable[Action], polled: float) -> None:
        """Call it at each pass. A room that several jobs let go counts once."""
        idle, seconds, self._idle, self._since = self._idle.values(), polled - self._since, {}, polled
        for cost, cores in idle:
            cost.idle_core_seconds += cores * seconds
        if idle:
            self._outbox.put(CountIdleRoom(sum(cores for _, cores in idle) * seconds))
        for wait in (each for each in actions if isinstance(each, Wait)):
            if room := next((each for each in wait.rooms if each[0] not in self._idle), None):
                self._idle[room[0]] = _cost(wait.tracked), room[1]


def note_wait(tracked: TrackedJob, now: float) -> None:
    """The job could have started, but for steering."""
    cost = _cost(tracked)
    cost.waits_since = cost.waits_since or now


def count_put_back(outbox: Outbox, tracked: TrackedJob, stalled_seconds: float) -> None:
    cost = _cost(tracked)
    cost.put_back, cost.wait_seconds = True, cost.wait_seconds + stalled_seconds
    outbox.put(CountPutBack())
    outbox.put(CountAddedWait("stall", stalled_seconds))


def count_start(outbox: Outbox, tracked: TrackedJob, since_last_poll: float) -> None:
    job, cost, submission = tracked.job, tracked.cost, tracked.submission
    if not job.mark or (start := job.start or 0) < outbox.now - max(_RECENT_SECONDS, 2 * since_last_poll):
        return
    if cost and cost.waits_since:
        cost.wait_seconds += (waited := max(0.0, start - cost.waits_since))
        outbox.put(CountAddedWait("slot", waited))
    if (gate := job.mark.gate) and not submission.gate_is_counted:
        submission.gate_is_counted = True
        if (seconds := _gate_seconds(tracked)) is not None:
            outbox.put(CountAddedWait("gate", seconds))
        if job.eligible == gate and not submission.is_decided and start <= gate + _AT_ONCE_SECONDS:
            outbox.put(CountFailOpen("gate_lapsed"))


def harm_to(tracked: TrackedJob) -> Harm | None:
    """None for an unmarked job."""
    cost = tracked.cost or Cost()
    wait = cost.wait_seconds + (_gate_seconds(tracked) or 0)
    harm = Harm(wait_seconds=wait, idle_core_seconds=cost.idle_core_seconds, put_back=cost.put_back)
    return harm if tracked.job.mark else None


def _cost(tracked: TrackedJob) -> Cost:
    tracked.cost = tracked.cost or Cost()
    return tracked.cost


def _gate_seconds(tracked: TrackedJob) -> float | None:
    """Since it last lacked room. None if it had no gate, or if a hold, a dependency or a requeue kept it longer."""
    job = tracked.job
    if job.mark and job.mark.gate and job.eligible and job.submitted and job.eligible <= job.mark.gate:
        since = job.mark.gate - GATE_SECONDS if job.mark.late_gate else job.submitted
        return max(0, job.eligible - max(since, tracked.submission.lacked_room))
    return None
