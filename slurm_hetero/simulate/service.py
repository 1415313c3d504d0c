"""The simulated world around the scheduler. It does what `service/` does, with a simulated Slurm and store."""

import math
from typing import Any

from slurm_hetero.model.holdout import share_in_force
from slurm_hetero.model.job import State
from slurm_hetero.scheduler import events, instructions
from slurm_hetero.scheduler.core import Scheduler
from slurm_hetero.scheduler.events import Event
from slurm_hetero.scheduler.instructions import Fitted, Instruction, Question
from slurm_hetero.scheduler.polling import PollSchedule
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.slurm import SimulatedSlurm
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import Alarm, Timeline

CALL_SECONDS = 0.01  # that Slurm and the store take to answer
_IDLE_POLLS_A_PATIENCE = 6


class SimulatedService:
    def __init__(self, timeline: Timeline, slurm: SimulatedSlurm, store: SimulatedStore, settings: Settings) -> None:
        self.timeline, self.slurm, self.store, self.settings = timeline, slurm, store, settings
        self.scheduler, self._schedule = Scheduler(settings), PollSchedule(settings.poll_seconds)
        self._next_poll, self._next_tick = Alarm(timeline, self._poll), Alarm(timeline, self._tick)

    def start(self) -> None:
        self._schedule.due, self.store.new_samples = self.timeline.now, dict(self.store.samples)
        self.slurm.on_change = self.store.on_news = self.want_poll
        self.handle(events.RoleChanged(events.Role.LEADER))
        self.read_policies()
        self.want_poll()

    def nudge(self, user: int) -> None:
        now = self.timeline.now
        self._skip_polls_until(now)
        if self._schedule.answers_a_nudge(now):
            self._next_poll.set(now + CALL_SECONDS)
        else:
            self.deliver(
                events.JobsSubmitted(now, [job for job in self.slurm.jobs() if job.user == user and job.pending])
            )

    def want_poll(self, time: float = 0.0) -> None:
        """The first poll that is due from then on is made. Those in which nothing would have changed are skipped."""
        due, period = self._schedule.due, self._schedule.period
        self._next_poll.set(due + period * max(0, math.ceil((max(time, self.timeline.now) - due) / period)))

    def deliver(self, event: Event) -> None:
        self.timeline.after(CALL_SECONDS, lambda: self.handle(event))

    def handle(self, event: Event) -> None:
        for instruction in self.scheduler.handle(event, self.timeline.now):
            self.carry_out(instruction)

    def read_policies(self) -> None:
        store, own = self.store, {name: self.store.policies.get(name) for name in self.slurm.nodes}
        if (share := share_in_force(self.settings.policy, own.values())) != store.holdout.share:
            store.holdout = store.holdout.with_share(share, self.timeline.now, store.holdout.key)
        self.deliver(events.PoliciesRead(own, store.holdout))

    def read_samples(self) -> None:
        if samples := self.store.new_samples:
            self.store.new_samples = {}
            self.deliver(events.SamplesRead(samples))

    def carry_out(self, instruction: Instruction) -> None:
        match instruction:
            case instructions.Continue():
                self._next_tick.set(self.timeline.now)
            case instructions.RecordDecision(decision):
                self.store.decisions[decision.job] = decision
            case Question():
                self.deliver(events.Answered(instruction, self.answer(instruction)))
            case instructions.ReportFault(_, error):
                raise error

    def answer(self, question: Question[Any]) -> object:
        match question:
            case instructions.UpdateJob(job=job, update=update, expires=expires):
                self.want_poll()
                return self.slurm.update(job, update) if self.timeline.now < expires else "it waited too long"
            case instructions.RequeueJob(job=job, expires=expires):
                shown = self.slurm.job(job.id)
                if shown and shown.state is State.RUNNING and self.timeline.now < expires:
                    self.slurm.requeue(job.id)
                return None
            case instructions.CheckAdmission():
                return None  # a scenario has no limits
            case instructions.ReadJob(job=job_id):
                return self.slurm.job(job_id)
            case instructions.ReadNode(node=node):
                self.want_poll()
                return self.slurm.nodes.get(node)
            case instructions.ReadPending(partitions=names):
                return [job for job in self.slurm.jobs() if job.pending and not set(names).isdisjoint(job.partitions)]
            case instructions.FetchScripts(jobs=jobs):
                return list(map(self.slurm.script, jobs))
            case instructions.FetchGpus(job=job):
                return self.slurm.gpus(job)
            case instructions.FetchRecords():
                return self.store.records(question)
            case instructions.StoreFinished():
                return self.store.add_finished(question)
            case instructions.SendNotice(notice=notice, channel=channel):
                self.store.notices.setdefault(
                    (notice.job.submission, notice.job.submitted, notice.trouble, channel), notice
                )
                return None
            case instructions.Fit(running=running, may_fit=may_fit):
                return Fitted(self.store.learner.refit(self.timeline.now, running, may_fit), 0.0)
        raise TypeError(f"the simulated world cannot answer {type(question).__name__}")

    def _tick(self) -> None:
        self.handle(events.Tick())

    def _skip_polls_until(self, now: float) -> None:
        schedule = self._schedule
        schedule.due += schedule.period * max(0, math.ceil((now - schedule.due) / schedule.period - 1e-6))

    def _poll(self) -> None:
        now, period, jobs = self.timeline.now, self._schedule.period, self.slurm.jobs()
        self._skip_polls_until(now)
        self._schedule.note_start(now)
        self.read_samples()
        slurm = self.slurm
        self.deliver(events.QueueRead(now, period, jobs, dict(slurm.nodes), slurm.partitions, pace=slurm.pace))
        # While a marked job waits, the passing of time is a change too.
        if marks := [job.mark for job in jobs if job.mark and job.start is None and job.end is None]:
            ends = [mark.until - period for mark in marks if mark.to and mark.until]
            self.want_poll(min([now + self.settings.policy.patience_seconds / _IDLE_POLLS_A_PATIENCE, *ends]))
