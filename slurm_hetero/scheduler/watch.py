"""Keeps each running job's outlook, and has a notice sent of a trouble that lasts. It never acts on a job."""

from collections import Counter
from collections.abc import Mapping

from slurm_hetero.model.job import Job
from slurm_hetero.model.outlook import Channel, End, Notice, Outlook, Trouble
from slurm_hetero.model.sample import DONE, PRINTED, QUIET, STRAY_GPUS, NodeSample, Readings
from slurm_hetero.place.host import Stay
from slurm_hetero.scheduler import outlook
from slurm_hetero.scheduler.events import Role
from slurm_hetero.scheduler.instructions import SendNotice, Steps
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.readiness import Readiness
from slurm_hetero.scheduler.tracked import TrackedJob
from slurm_hetero.scheduler.view import View

_LEAST_IDLE_SECONDS = 120  # a program takes a while to reach its GPU
# Of a job's limit: for so long must a trouble last, if that is less than the site's `after_seconds`.
_SHARES = {Trouble.MISSES_LIMIT: 0.05, Trouble.STALLED: 0.1, Trouble.GPU_IDLE: 0.1}
_AT_ONCE, _RETRY_SECONDS = 16, 30  # for each channel
_NO_SAMPLE, _NOTHING = NodeSample(), Outlook()


class Watch:
    def __init__(self, outbox: Outbox, view: View, readiness: Readiness) -> None:
        self._outbox, self._view, self._readiness, self._settings = outbox, view, readiness, view.settings.notices
        self._open, self._rests_until = Counter[Channel](), dict[Channel, float]()

    def take_samples(self, samples: Mapping[str, NodeSample | None]) -> None:
        """A job that is suspended, or whose node falls silent, starts afresh."""
        outlooks = self._view.outlooks
        for node, sample in samples.items():
            before = outlooks.pop(node, {})
            with self._outbox.guard("outlook"):
                if found := self._on_node(node, sample or _NO_SAMPLE, before):
                    outlooks[node] = found

    def _on_node(self, node: str, sample: NodeSample, before: Mapping[int, Outlook]) -> dict[int, Outlook]:
        found, seem_late, has_gpus = {}, self._seem_late(node), STRAY_GPUS in sample.readings
        for tracked in self._view.jobs.running_on.get(node, ()):
            job = tracked.job
            readings = seen.readings if (seen := sample.jobs.get(job.raw_id)) else {}
            if has_gpus or PRINTED in readings or QUIET in readings or job.raw_id in seem_late:
                last = before.get(job.raw_id, _NOTHING)
                own = self._outlook(job, node, readings, sample.readings, seem_late.get(job.raw_id), last)
                found[job.raw_id] = own
                for trouble in own.troubles if own.since else ():
                    self._tell_if_due(tracked, node, own, trouble)
        return found

    def _seem_late(self, node: str) -> dict[int | None, Stay]:
        """By the lengths that placement has worked out anyway. Only these are worth a look at their history."""
        if not (cluster := self._view.cluster) or node not in cluster.positions:
            return {}
        return {
            each.job: stay
            for stay in cluster.host(node).stays
            if (each := stay.occupant).time_limit and each.solo.estimate and each.solo.estimate.low > each.time_limit
        }

    def _outlook(
        self, job: Job, node: str, readings: Readings, of_node: Readings, late: Stay | None, last: Outlook
    ) -> Outlook:
        now, last = self._outbox.now, last if last.start == job.start else _NOTHING
        done = pause = stalled = end = None
        if node == job.home_node:  # where its output is written
            done, pause = readings.get(DONE), outlook.pause_of(readings)
            stalled = outlook.has_stalled(job, pause, now) if pause else None
            end = None if stalled else outlook.end_by_progress(job, readings, now) or self._by_history(job, late)
        idle = outlook.idle_gpus(job, readings, of_node)
        idle = min(idle, last.idle_gpus) if idle and last.idle_gpus else idle
        signs = end and end.misses(outlook.limit_end(job, self._view.partitions)), stalled, idle
        since = {each: last.since.get(each, now) for each, shows in zip(Trouble, signs, strict=True) if shows}
        has_lasted = now - since.get(Trouble.GPU_IDLE, now) >= min(_LEAST_IDLE_SECONDS, self._settings.after_seconds)
        return Outlook(job.start, done, end, pause, stalled, idle, False if idle == 0 else has_lasted or None, since)

    def _by_history(self, job: Job, stay: Stay | None) -> End | None:
        if stay is None:
            return None
        known = stay.occupant.app, stay.occupant.device, stay.slowdown, self._view.knowledge
        return outlook.end_by_history(job, *known, self._outbox.now)

    def _tell_if_due(self, tracked: TrackedJob, node: str, own: Outlook, trouble: Trouble) -> None:
        job, now, most = tracked.job, self._outbox.now, self._settings.after_seconds
        if now - own.since[trouble] < min(most, _SHARES[trouble] * job.time_limit if job.time_limit else most):
            return
        if self._readiness.switched_off or self._readiness.role is not Role.LEADER:
            return
        if trouble is Trouble.MISSES_LIMIT and outlook.means_to_stop_at_its_limit(job):
            return
        for channel in self._channels(job):
            has_room = self._open[channel] < _AT_ONCE and now >= self._rests_until.get(channel, now)
            if has_room and (trouble, channel) not in tracked.submission.noticed:
                notice = Notice(trouble, job, node, own, outlook.limit_end(job, self._view.partitions), now)
                self._outbox.run(self._send(tracked, SendNotice(notice, channel)), "notices")

    def _channels(self, job: Job) -> list[Channel]:
        mail, is_on = self._settings.mail, self._view.settings.policy.mode == "on"
        channels: list[Channel] = ["command"] if self._settings.command else []
        return [*channels, "mail"] if mail == "all" or (mail == "marked" and is_on and job.mark) else channels

    def _send(self, tracked: TrackedJob, question: SendNotice) -> Steps[None]:
        """The store sees to it that none goes twice, so asking again is safe. An array's tasks share one."""
        channel, submission = question.channel, tracked.submission
        submission.noticed |= (key := {(question.notice.trouble, channel)})
        self._open[channel] += 1
        try:
            yield from question.ask()
        except NoAnswer:
            submission.noticed -= key
            self._rests_until[channel] = self._outbox.now + _RETRY_SECONDS
            raise
        finally:
            self._open[channel] -= 1
