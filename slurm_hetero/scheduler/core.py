"""The scheduler: events in, instructions out. docs/architecture.md follows one job through it."""

import math
from collections.abc import Callable

from slurm_hetero.model.holdout import HELD_OUT
from slurm_hetero.model.job import Job
from slurm_hetero.place import steering
from slurm_hetero.place.filter import why_left
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.scheduler import added_wait, decisions, events, holdout
from slurm_hetero.scheduler.admission import Admission
from slurm_hetero.scheduler.decide import Stopwatch
from slurm_hetero.scheduler.dry_run import dry_run
from slurm_hetero.scheduler.events import Event, Role
from slurm_hetero.scheduler.finished import FinishedJobs
from slurm_hetero.scheduler.instructions import AnswerDryRun, Continue, Instruction, Steps
from slurm_hetero.scheduler.invariants import validate
from slurm_hetero.scheduler.jobs import Changes
from slurm_hetero.scheduler.outbox import Outbox
from slurm_hetero.scheduler.passes import Passes
from slurm_hetero.scheduler.readiness import Readiness
from slurm_hetero.scheduler.refits import Refits
from slurm_hetero.scheduler.rescue import Rescues
from slurm_hetero.scheduler.running_rates import RunningRates
from slurm_hetero.scheduler.sender import Sender
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.scheduler.shadow import Shadow
from slurm_hetero.scheduler.view import View
from slurm_hetero.scheduler.watch import Watch

_CLOCK_STEP_SECONDS = 5


def _no_stopwatch() -> Callable[[], None]:
    return lambda: None


class Scheduler:
    """No call takes long: an event is only taken in, and the work is done in short steps, one at each `Tick`."""

    def __init__(self, settings: Settings, stopwatch: Stopwatch = _no_stopwatch) -> None:
        self._settings, self._stopwatch, self._outbox = settings, stopwatch, Outbox()
        self._refits = Refits(self._outbox)
        self._start_over(Role.STANDBY)

    def _start_over(self, role: Role) -> None:
        """All that a leader needs is in Slurm, in the marks and in the store, so nothing is carried over."""
        outbox, settings = self._outbox, self._settings
        self._knowledge: Knowledge = self._refits.knowledge
        self.view = view = View(settings, outbox, self._knowledge)
        view.use(self._knowledge)
        self.readiness = readiness = Readiness(outbox, view, role)
        self._unread: events.QueueRead | None = None  # a poll that is still being taken in
        self._after_poll: list[events.ChangesRead] = []  # what has come meanwhile
        self._round_is_due, self._rounds = False, 0  # a round does all that follows a pass, but decides nothing
        self._admission = admission = Admission(outbox, view)
        self._passes = Passes(outbox, view, readiness, admission, self._why_left, self._stopwatch)
        self._sender = Sender(outbox, view, admission, readiness, self._passes.decide_again)
        self._rescues = Rescues(outbox, view, self._why_left)
        self._shadow = Shadow(outbox, view, settings.canary)
        self._rates = RunningRates(view, self._refits)
        self._watch = Watch(outbox, view, readiness)
        self._finished = FinishedJobs(outbox, view, self._refits, self._shadow)

    def handle(self, event: Event, now: float) -> list[Instruction]:
        """`now` is in seconds since 1970, as Slurm's times are. It raises nothing: a fault is an instruction."""
        outbox, stepped_back = self._outbox, now < self._outbox.now - _CLOCK_STEP_SECONDS
        if stepped_back:  # every time that was noted is wrong
            outbox.now = now
            outbox.expire(everything=True)
            self._refits.forget_times()
            self._start_over(self.readiness.role)
        outbox.now, went_well = now, False
        with outbox.guard("pass"):
            self._take(event)
            went_well = True
        self._refits.ask_if_due(self._rates.runs)
        self.view.losses.is_loaded = self._refits.has_fitted
        if self._knowledge is not self._refits.knowledge:
            self._knowledge = self._refits.knowledge
            self.view.use(self._knowledge)
        has_work = self._unread or self._passes.has_work or self.view.is_behind or self._may_make_round
        if went_well and has_work:  # a lasting fault must not spin
            outbox.put(Continue())
        return outbox.take()

    @property
    def knowledge(self) -> Knowledge:
        return self._knowledge

    @property
    def passes(self) -> int:
        """How many passes and rounds have been made since this replica last began to lead."""
        return self._passes.count + self._rounds

    @property
    def _may_make_round(self) -> bool:
        return self._round_is_due and not self._passes.is_due and self.view.is_ready_for_pass()

    def validate(self) -> None:
        """For tests. Raises AssertionError."""
        validate(self.view, self._outbox, is_after_pass=not (self._passes.is_due or self._unread))

    def _take(self, event: Event) -> None:
        match event:
            case events.Tick():
                self._outbox.expire()
                if self._unread:
                    self._take_poll(self._unread)
                else:
                    self._work()
            case events.Answered(question, answer):
                self._outbox.answer(question, answer)
            case events.Unanswered(question, why):
                self._outbox.fail(question, why)
            case events.RoleChanged(role):
                self.readiness.note_role(role)
                if role is Role.STANDBY:
                    self._start_over(role)
            case events.EvidenceAdded():
                self._refits.note_evidence()
            case events.AppsForgotten(times):
                self._refits.forget_apps(times)
            case events.DryRunAsked():
                self._outbox.run(self._answer_dry_run(event), "dry_run")
            case _ if self.readiness.role is Role.STANDBY:
                pass
            case events.QueueRead() if event.asked > self.view.jobs.poll.asked:
                self._take_poll(event)
            case events.ChangesRead() if self._unread:
                self._after_poll.append(event)
            case events.ChangesRead():
                self._take_changes(event)
            case events.JobsSubmitted(asked, jobs) if asked >= self.view.polled:
                self._passes.add_newcomers(self.view.jobs.take_submitted(jobs, asked, self._outbox.now))
            case events.SamplesRead(samples):
                self.view.take_samples(samples)
                self._rates.take_samples(samples)
                self._watch.take_samples(samples)
            case events.HardwareRead(hardware):
                self.view.take_hardware(hardware)
            case events.PoliciesRead(policies, stored):
                if stored and stored != self.view.draws.holdout:
                    self.view.take_holdout(stored)
                    self._passes.sort_again()
                if self.view.take_policies(policies):
                    self._shadow.note_started(self.view.jobs.tracked.values())
            case events.StoreReached(switched_off):
                self.readiness.note_store(reached=True)
                self.readiness.switched_off = switched_off
            case events.StoreUnreachable():
                self.readiness.note_store(reached=False)

    def _take_poll(self, poll: events.QueueRead) -> None:
        self._unread = None
        if not self.view.jobs.read_on(poll, self._outbox.now):
            self._unread = poll
            return
        since_last = poll.asked - self.view.polled if self.view.polled > -math.inf else 0.0
        changes = self.view.take_poll(poll)
        self._passes.after_poll()
        self._note(changes, since_last)
        while self._after_poll:
            self._take_changes(self._after_poll.pop(0))

    def _take_changes(self, read: events.ChangesRead) -> None:
        """While a marked job waits, only a poll is followed by a pass: it may have been edited, or have started."""
        view = self.view
        if not -math.inf < view.polled < read.asked:
            return
        unknown = [job.id for job in read.jobs if job.id not in view.jobs.tracked]
        self._note(view.take_changes(read), read.asked - view.polled)
        # What has been sorted out for a pass that is due may no longer wait.
        if (read.jobs and self._passes.is_due) or not any(each.job.mark for each in view.jobs.pending):
            self._passes.after_poll()
        else:
            new = filter(None, map(view.jobs.tracked.get, unknown))
            self._passes.add_newcomers([each for each in new if steering.is_gated(each.job, self._outbox.now)])
            self._round_is_due = True

    def _note(self, changes: Changes, since_last: float) -> None:
        self._admission.after_poll([*changes.started, *changes.ended])
        self._shadow.note_started(changes.started)
        for tracked in changes.started:
            if not (job := tracked.job).batch and job.mark and job.mark.to:  # this was decided before it had an id
                why = "its node was chosen as it was submitted"
                decisions.record(self._outbox, tracked, decisions.with_no_slot(job, self._outbox.now, why, "steered"))
            added_wait.count_start(self._outbox, tracked, since_last)
            holdout.note_start(self._outbox, self.view, tracked)

    def _work(self) -> None:
        passes = self.passes
        actions = self._passes.work() if self._passes.has_work else []
        if self.passes == passes and self._may_make_round:
            self._rounds, self._round_is_due = self._rounds + 1, False
            self.view.catch_up()
        if self.passes > passes and self.readiness.can_place and self.view.cluster:
            actions += self._rescues.after_pass(self.view.cluster)
        for action in actions:
            with self._outbox.guard("updates"):
                self._sender.carry_out(action)
        if self.passes > passes and self.readiness.can_place and self.readiness.has_store:
            self._shadow.after_pass()
            self._finished.after_pass()
        if self.passes == passes and self.view.is_behind and not self._passes.has_queues_ready:
            self.view.catch_up()

    def _why_left(self, job: Job) -> str | None:
        if self.readiness.switched_off:
            return "an admin has switched slurm-hetero off"
        if not self._settings.canary.takes(job):
            return "it is outside the site's canary"
        return HELD_OUT if self.view.draws.hold_out(job) else why_left(job, self.view.partitions)

    def _answer_dry_run(self, asked: events.DryRunAsked) -> Steps[None]:
        decision = None
        try:
            if not asked.job.batch and (why := self._why_left(asked.job)):
                decision = decisions.with_no_slot(asked.job, self._outbox.now, why)
            else:
                decision = yield from dry_run(asked, self.view, self.readiness, self._admission)
        finally:
            self._outbox.put(AnswerDryRun(asked.ticket, decision))
