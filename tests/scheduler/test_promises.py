"""Whatever is lost, late, repeated, down, restarted, edited or switched off, the product's first five promises hold."""

from dataclasses import replace

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from slurm_kit import REQUEUE_SECONDS
from story_kit import UNDO_TIMER_SECONDS, USER, Story, cpu, gpu

from slurm_hetero.model.job import GATE_SECONDS, Blocker, Mark, State
from slurm_hetero.model.node import Ageing
from slurm_hetero.place import steering
from slurm_hetero.scheduler import events, instructions
from slurm_hetero.slurm.variants import read_variant

PATIENCE, GPUS_A_USER = 20, 2
NODES = cpu("cpu1"), cpu("cpu2"), gpu("fast1", "fast", 2), gpu("slow1", "slow")
SECONDS = {"keen": (900, 30, 800), "easy": (100, 90, 95), "brief": (3, 3, 3)}
LOST, LATE, VERY_LATE, REPEATED, ON_TIME = (), (3,), (40,), (0, 0.5, 7), (0,)
LISTED = {"devices": ("cpu", "gpu")}
WITH_VARIANT = {"mark": Mark(("cpu", "gpu"), variants=(read_variant("gpu,cpus=1,time=20"),)), "cores": 2}
SLOW = instructions.CheckAdmission, instructions.ReadJob, instructions.ReadNode, instructions.UpdateJob


class Promises(RuleBasedStateMachine):
    @initialize(
        backfill=st.sampled_from([None, 5]), lookahead=st.sampled_from([0, 2, 6]), ageing=st.sampled_from(Ageing)
    )
    def start(self, backfill, lookahead, ageing):
        self.story = story = Story(*NODES, backfill_seconds=backfill, patience_seconds=PATIENCE, lookahead=lookahead)
        devices = "cpu", "gpu:fast", "gpu:slow"
        story.teach(*((app, *each) for app, own in SECONDS.items() for each in zip(devices, own, strict=True)))
        story.gpus_a_user, story.before_update = GPUS_A_USER, self.check_update
        story.ageing = ageing
        story.teach(("brief", "gpu:fast", 3), user=USER + 1)
        story.wait(1)  # for a poll that shows the ageing
        self.submitted, self.yields_until = {}, {}
        self.dependent, self.begins = set(), {}
        self.came_back = {}  # when a job was last released or requeued

    @rule(
        app=st.sampled_from([*SECONDS, "new"]),
        form=st.sampled_from([{}, LISTED, LISTED, {"gpus": 1}, WITH_VARIANT]),
        words=st.sampled_from([{}, {}, {"excluded": frozenset({"cpu1", "slow1"})}, {"marked": False}]),
        begins_in=st.sampled_from([None, None, 8]),
        wait=st.sampled_from([0, 0.03, 0.06, 2]),
    )
    def submit(self, app, form, words, begins_in, wait):
        story = self.story
        job = story.submit(app, **form, **words, eligible=begins_in and int(story.now) + begins_in, wait=0)
        self.submitted[int(job)] = story.job(job)
        story.wait(wait)

    @rule(form=st.sampled_from([{}, LISTED, WITH_VARIANT]), index=st.integers(0, 9))
    def submit_after_another(self, form, index):
        if others := self.jobs(State.RUNNING, State.WAITING, State.BLOCKED):
            self.submit("keen", form, {"depends_on": (others[index % len(others)].submission,)}, None, 0.1)
            self.dependent.add(str(max(self.submitted)))

    @rule(form=st.sampled_from([{}, LISTED, LISTED]), at_once=st.sampled_from([1, 2]))
    def submit_a_sweep(self, form, at_once):
        job = self.story.sweep("keen", 4, at_once, **form, wait=0)
        self.submitted[int(job)] = self.story.job(job)

    @rule()
    def submit_one_that_may_wait_for_the_fast_gpu(self):
        for _ in range(self.story.slurm.nodes["fast1"].free.accelerator.count):
            self.submit("brief", {"gpus": 1}, {"marked": False, "user": USER + 1, "on": "fast1"}, None, 2)
        self.submit("keen", {"gpus": 1}, {}, None, 2)

    @rule(index=st.integers(0, 9))
    def hold_or_release(self, index):
        if pending := self.jobs(State.WAITING, State.BLOCKED):
            job, slurm = pending[index % len(pending)], self.story.slurm
            (slurm.release if job.blocker is Blocker.HOLD else slurm.hold)(job.id)
            self.came_back[job.id] = self.story.now
            self.yields_until.pop(job.id, None)

    @rule(index=st.integers(0, 9), what=st.sampled_from(["begin", "excluded", "node_count"]))
    def edit(self, index, what):
        if not (
            pending := [job for job in self.jobs(State.WAITING, State.BLOCKED) if not job.tasks and not job.restarts]
        ):
            return
        job, asked = (job := pending[index % len(pending)]), self.submitted[job.submission]
        if what == "begin":
            fields = {"eligible": int(self.story.now) + 15}
            self.begins[job.id] = fields["eligible"]
        elif what == "excluded":
            fields = {"excluded": frozenset({"cpu2", "slow1"})}
        elif not (asked.excluded or job.request.gres):
            fields = {"node_count": 2}
        else:
            return
        if what != "excluded" or job.node_count == 1:
            self.story.slurm.edit(job.id, **fields)
            self.submitted[job.submission] = replace(asked, **fields)

    @rule(what=st.sampled_from(["off", "on", "on", "release"]), read_before=st.sampled_from([0, 0.03, 1]))
    def switch_or_release(self, what, read_before):
        self.story.release_all(read_before) if what == "release" else self.story.switch(what == "off", read_before)
        self.yields_until.clear()

    @rule(index=st.integers(0, 9))
    def requeue(self, index):
        if running := [job for job in self.jobs(State.RUNNING) if not job.tasks]:
            self.story.requeue((job := running[index % len(running)]).id)
            self.came_back[job.id] = self.story.now
            self.yields_until.pop(job.id, None)

    @rule(index=st.integers(0, 9))
    def end_a_job(self, index):
        if running := self.jobs(State.RUNNING):
            self.story.end(running[index % len(running)].id, wait=0.3)

    @rule(seconds=st.sampled_from([0.02, 1, 6, 25]))
    def wait(self, seconds):
        self.story.wait(seconds)

    @rule(first=st.integers(0, 3), step=st.sampled_from([1, 2]), late=st.sampled_from([0, 0, 0.05, 2]))
    def read_some_jobs_between_polls(self, first, step, late):
        story = self.story
        jobs = story.slurm.jobs()[first::step]
        read = events.ChangesRead(story.now, jobs, {name: story.slurm.nodes[name] for j in jobs for name in j.nodes})
        story.timeline.after(late, lambda: story.service.handle(read))

    @rule(fates=st.lists(st.sampled_from([LOST, LATE, VERY_LATE, REPEATED, ON_TIME, ON_TIME]), max_size=15))
    def meddle_with_events(self, fates):
        self.story.fates.extend(fates)
        self.story.allowed_faults.add("got no answer")

    @rule(
        kind=st.sampled_from(SLOW),
        seconds=st.sampled_from([2, 8, 12]),
        rivals=st.sampled_from([0, 3]),
        meanwhile=st.sampled_from([None, None, "begin", "excluded", "node_count", "off", "release"]),
    )
    def answer_slowly_during_a_move(self, kind, seconds, rivals, meanwhile):
        self.story.allowed_faults.add(f"{kind.__name__} got no answer")
        with self.story.slow(kind):
            self.submit("keen", {"devices": ("cpu", "gpu")}, {}, None, 0.2)
            for _ in range(rivals):
                self.submit("new", {"gpus": 1}, {"marked": False, "user": USER + 1}, None, 0)
            if meanwhile:
                self.switch_or_release(meanwhile, 0) if meanwhile in ("off", "release") else self.edit(
                    -1 - rivals, meanwhile
                )
            self.story.wait(seconds)

    @rule(up=st.booleans())
    def lose_or_regain_the_store(self, up):
        self.story.regain_store() if up else self.story.lose_store()

    @rule(how=st.sampled_from(["kill", "restart", "restart", "stand by"]))
    def change_the_leader(self, how):
        if how == "stand by":
            self.story.service.handle(events.RoleChanged(events.Role.STANDBY))
        else:
            self.story.kill_service() if how == "kill" else self.story.restart_service(wait=0.1)

    def jobs(self, *states):
        return [job for job in self.story.slurm.jobs() if job.state in states]

    def check_update(self, question):
        story, update = self.story, question.update
        job = story.job(question.job.id)
        if story.now >= question.expires or job.revision != question.job.revision:  # so it is refused
            return
        assert self.submitted[job.submission].mark, "5: an unmarked job is never changed"
        if update.gate:
            assert update.gate <= story.now + GATE_SECONDS, "1: a gate lapses soon"
            assert not (job.is_whole_array and story.ageing is Ageing.LAST_BEGIN and not question.job.blocker), "2: age"
        assert (
            not update.open_gate
            or job.eligible == job.mark.gate > story.now
            or not job.pending
            or (job.eligible < job.mark.gate)
        ), "2: its age and its begin time are kept"
        if update.add_gres and job.pending:
            assert "gpu" in job.mark.devices, "3: without a list, nothing is billed more"
            moved = [each for each in self.jobs(State.WAITING, State.RUNNING) if steering.is_moved(each)]
            *_, polled = (
                time for check, time in story.polled_before.items() if check.allocation.job.id == question.job.id
            )
            # One that its owner brings back during the move is as unforeseeable as a new job.
            known = [each for each in moved if each.start or self.came_back.get(each.id, 0) < polled]
            assert sum(each.user == USER for each in known) < GPUS_A_USER, "3: no limit is passed"
            node = story.slurm.nodes[min(job.mark.to)]
            seen = any(each.node == node.name for each in story.all_told(instructions.ReadNode))
            just_taken = any(
                each.nodes == (node.name,) and each.start > story.now - 6 for each in self.jobs(State.RUNNING)
            )
            assert seen and (node.free.accelerator.count or just_taken), "4: a device is added only while it is free"

    @invariant()
    def the_owners_words_win(self):
        for job in self.jobs(State.WAITING, State.STUCK, State.RUNNING, State.BLOCKED):
            asked = self.submitted[job.submission]
            has_variant = asked.mark and asked.mark.variants
            assert job.state is not State.STUCK or steering.is_half_moved(job)
            assert asked.excluded.isdisjoint(job.nodes or self.story.slurm.allowed_nodes(job.id))
            needs = (1, 1200) if has_variant and job.request.gres else (asked.request.cores, asked.time_limit)
            assert (job.request.cores, job.time_limit, job.user) == (*needs, asked.user)
            if not (asked.mark and asked.mark.devices):
                assert (job.partitions, job.request) == (asked.partitions, asked.request)
            assert job.node_count == asked.node_count
            if job.id in self.begins and not job.restarts:
                assert (job.start or job.eligible or self.story.now) >= self.begins[job.id]
            elif job.eligible is None:
                assert job.blocker or job.is_whole_array
            elif job.restarts:
                assert job.eligible >= job.submitted + REQUEUE_SECONDS
            elif job.eligible <= self.story.now and (job.tasks or job.id in self.came_back or job.id in self.dependent):
                assert (asked.mark and asked.mark.gate) or job.eligible >= (asked.eligible or 0), "new once it is free"
            elif asked.mark and asked.mark.gate:
                assert job.eligible <= (self.story.now if job.mark.late_gate else asked.submitted) + GATE_SECONDS
            else:
                assert job.eligible == asked.eligible

    @invariant()
    def every_wait_is_bounded(self):
        for job in (job for job in self.jobs(State.WAITING) if steering.is_steered(job)):
            # A requeue brings back the steering of its last run, which is due back from then on.
            due = job.mark.until if job.mark.restarts == job.restarts else job.submitted + 1
            assert -UNDO_TIMER_SECONDS - 1 <= due - self.story.now <= PATIENCE + 1
            if job.yields and not job.is_whole_array:
                assert job.mark.until <= self.yields_until.setdefault(job.id, job.mark.until)

    def teardown(self):
        """Promise 1: in whatever state the service is left, every job runs."""
        if not hasattr(self, "story"):
            return
        story = self.story
        count = sum(job.tasks.count if job.tasks else 1 for job in self.submitted.values())
        deadline = story.now + REQUEUE_SECONDS + (count + 1) * (PATIENCE + UNDO_TIMER_SECONDS + GATE_SECONDS)
        for job in self.jobs(State.BLOCKED):
            story.slurm.release(job.id)
            self.came_back[job.id] = story.now
        while self.jobs(State.WAITING, State.STUCK, State.BLOCKED):
            assert story.now < deadline
            for job in self.jobs(State.RUNNING):
                story.end(job.id, wait=0)
            story.wait(3)


TestPromises = Promises.TestCase
# Shrinking a failure takes longer than a test may.
TestPromises.settings = settings(max_examples=80, stateful_step_count=30, phases=[Phase.generate])
