"""Many jobs of every sort, under random faults, edits and switches: none is lost, stranded or changed."""

import math
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace
from functools import partial

import pytest
from story_kit import UNDO_TIMER_SECONDS, USER, Story, cpu, gpu

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import STALE, ArrayTasks, Blocker, Job, Mark, State
from slurm_hetero.model.node import Ageing
from slurm_hetero.slurm.variants import read_variant

PATIENCE, CORES, MINUTES = 40, 4, 60
NEW = frozenset({"new"})
USERS = range(USER, USER + 4)
DEVICES = "cpu", "gpu:fast", "gpu:slow"
SECONDS = {"keen": (60, 6, 20), "easy": (20, 18, 19), "brief": (3, 3, 3), "noisy": (30, 25, 30)}
LISTED = Mark(("cpu", "gpu"))
VARIANT = read_variant("gpu,cpus=1,time=20")
FATES = (), (3,), (40,), (0, 0.5, 7), (0,), (0,)  # lost, late, very late, repeated, and on time
VERSIONS = (22, 5), (24, 11), (26, 5)
LONGEST_WITH_NO_NODE = 2 * UNDO_TIMER_SECONDS


def some_nodes(cpus):
    """Whatever an owner's edits ask for, two nodes of each device have it."""
    nodes = [cpu(f"cpu{n}", CORES) for n in range(cpus)]
    nodes += [gpu(f"{model}{n}", model, 2, CORES) for model in ("fast", "slow") for n in range(4)]
    return [node if node.name.endswith("3") else replace(node, features=NEW) for node in nodes]


@dataclass
class Asked:
    """The owner's last word on a submission's pending jobs."""

    job: Job
    begin: int
    runs_left: int
    was_edited: bool = False


class Witness:
    """Checks each job against its owner's words, as it is updated and as it starts."""

    def __init__(self, story):
        self.story, self.slurm = story, story.slurm
        self.asked, self.counts = {}, Counter()
        self._past = defaultdict(lambda: deque(maxlen=30))
        self._no_node_since = {}
        self._update, self.slurm.update = self.slurm.update, self._check_update
        self._start, self.slurm.on_start = self.slurm.on_start, self._check_start
        self._requeue, self.slurm.on_requeue = self.slurm.on_requeue, self._check_rescue
        self._failed_on = {}  # the model of each job that was rescued
        self.tasks_asked = {}  # of an array's task that has started: an edit reaches it only while it waits again

    def words_for(self, job):
        return self.tasks_asked.get(job.raw_id) or self.asked[job.submission]

    def note(self, job, what):
        self._past[job.submission].append(f"{self.story.now:.2f} {job.id}: {what}")

    def require(self, holds, job, fault):
        assert holds, "\n".join(
            [f"at {self.story.now:.2f}, job {job.id} {fault}", *self._past[job.submission], str(job)]
        )

    def check_for_stranded(self):
        now, since = self.story.now, self._no_node_since
        stuck = [j for j in self.slurm.jobs() if j.pending and len(self.slurm.allowed_nodes(j.id)) < j.node_count]
        self._no_node_since = {job.id: since.get(job.id, now) for job in stuck}
        for job in stuck:
            self.require(now - self._no_node_since[job.id] <= LONGEST_WITH_NO_NODE, job, "is stranded")

    def _check_update(self, seen, update):
        self.require(self.asked[seen.submission].job.mark, seen, "is unmarked, and was sent an update")
        refusal = self._update(seen, update)
        self.note(seen, f"{refusal or 'taken'}: {update}")
        self.counts["stale" if refusal == STALE else "updated"] += 1
        if (job := self.slurm.job(seen.id)) and job.pending:
            self._check_words(job, self.slurm.allowed_nodes(job.id))
            begin = self.words_for(job).begin
            is_kept = job.eligible in (begin, begin + 1)  # hetero.lua adds a second to one that equals the gate
            self.require(begin <= self.story.now or is_kept, job, "has lost its owner's begin time")
        return refusal

    def _check_start(self, job):
        asked = self.asked[job.submission]
        self.note(job, f"starts on {job.nodes}")
        self._check_words(job, job.nodes)
        self.require(self.words_for(job).begin <= self.story.now, job, "starts before its owner's begin time")
        self.require((job.partitions == ("gpu",)) == bool(job.request.gres), job, "starts half moved")
        self.require(asked.runs_left > 0, job, "runs once too often")
        is_back = job.batch_node[:4] == self._failed_on.get(job.raw_id) and not asked.was_edited
        self.require(not is_back, job, "starts on the model that it was rescued from")
        asked.runs_left -= 1
        if job.tasks:
            self.tasks_asked.setdefault(job.raw_id, replace(asked))
        self.counts["moved"] += job.request.gres != asked.job.request.gres
        self._start(job)

    def _check_rescue(self, job):
        asked = self.asked[job.submission]
        self.require(asked.job.mark and asked.job.mark.retry, job, "is requeued without its owner's consent")
        self.require(job.raw_id not in self._failed_on, job, "is rescued twice")
        self._failed_on[job.raw_id] = job.batch_node[:4]
        asked.runs_left += 1
        self.counts["rescued"] += 1
        self._requeue(job)

    def _check_words(self, job, nodes):
        own = self.words_for(job).job
        self.require(own.excluded.isdisjoint(nodes), job, "is let onto a node that its owner excluded")
        same = [getattr(job, name) == getattr(own, name) for name in ("user", "node_count", "features")]
        self.require(all(same), job, "has lost some of its request")
        is_listed, is_moved = own.mark and own.mark.devices, job.request.gres != own.request.gres
        self.require(is_listed or not (is_moved or job.partitions != own.partitions), job, "is moved with no list")
        self.require(len(job.request.gres) <= 1, job, "has two devices")
        needs = {(own.request.cores, own.time_limit)}
        if is_moved and own.mark.variants:  # its owner may have changed the cores since
            needs = {(cores, VARIANT.needs.seconds) for cores in (VARIANT.needs.cpus, own.request.cores)}
        self.require((job.request.cores, job.time_limit) in needs, job, "has other cores or time than it asked for")


class Soak:
    def __init__(self, seed, cpus, troubles_a_minute):
        self.chance = chance = random.Random(seed)
        self.story = story = Story(*some_nodes(cpus), backfill_seconds=5, patience_seconds=PATIENCE)
        self.slurm, self.witness = story.slurm, Witness(story)
        story.slurm.act_as(VERSIONS[seed % len(VERSIONS)])
        story.validates_every, story.ageing = 50, chance.choice(list(Ageing))
        story.allowed_faults.add("got no answer")
        for user in USERS:
            story.teach(
                *((app, *each) for app in SECONDS for each in zip(DEVICES, SECONDS[app], strict=True)), user=user
            )
            story.teach(("easy", "cpu", 60, "noisy"), user=user)
        story.speeds = {(app, d): own[0] / s for app, own in SECONDS.items() for d, s in zip(DEVICES, own, strict=True)}
        story.slowdowns = {("easy", "noisy"): 3}
        story.before_update = self._race_with
        self._jobs_a_second, self._troubles_a_second = cpus * CORES / 50, troubles_a_minute / 60
        self._pickies = 36 / cpus  # each holds a GPU for minutes, so more would leave none free for a move
        self._due = deque()  # the steps of a story let time pass, so none is taken from within the timeline
        self._recent, self._is_calm = deque(maxlen=40), False

    def run(self, jobs):
        """The load swings from an idle cluster to a backlog. At the end, the service is left as it happens to be."""
        story, counts = self.story, self.witness.counts
        while counts["jobs"] < jobs:
            rate = self._jobs_a_second * (0.9 + 0.85 * math.sin(story.now / 60))
            self._pass_time(self.chance.expovariate(rate + self._troubles_a_second))
            is_trouble = self.chance.uniform(0, rate + self._troubles_a_second) > rate
            self._cause_trouble() if is_trouble else self._submit()
        self._is_calm, last_start, left = True, story.now, None
        while waiting := [job for job in self.slurm.jobs() if not job.finished]:
            if left != (left := sum(each.runs_left for each in self.witness.asked.values())):
                last_start = story.now
            self.witness.require(story.now < last_start + 600, waiting[0], "never runs")
            self._pass_time(5)
        assert [number for number, each in self.witness.asked.items() if each.runs_left] == [], "these were lost"

    def _pass_time(self, seconds):
        story, end = self.story, self.story.now + seconds
        while story.timeline.step(end):
            while self._due:
                self._due.popleft()()
        story.wait(max(0, end - story.now))
        self.witness.check_for_stranded()
        story.told.clear()
        story.polled_before.clear()

    def _later(self, most_seconds, step):
        self.story.timeline.after(self.chance.uniform(0, most_seconds), lambda: self._due.append(step))

    def _submit(self):
        chance, story = self.chance, self.story
        forms = [{}, {"gpus": 1}, {"mark": LISTED}, {"mark": replace(LISTED, variants=(VARIANT,)), "cores": 2}]
        forms += [{"marked": False}, {"marked": False, "gpus": 1}, {"gpus": 1, "retry": True}]
        (form,) = chance.choices(forms, [25, 8, 35, 12, 16, 4, self._pickies])
        extras = {
            "depends_on": (0.12, tuple(self._recent)[-chance.randint(1, 5) :][:1]),
            "blocker": (0.04, Blocker.HOLD),
            "tasks": (0.06, ArrayTasks(0, (range(chance.randint(2, 12)),), chance.choice([None, 1, 2, 3]))),
            "eligible": (0.05, int(story.now) + chance.randint(2, 40)),
            "excluded": (0.08, self._a_few_nodes()),
            "node_count": (0.05, 2),
            "cores": (0.15, chance.randint(2, CORES)),
        }
        fields = {name: value for name, (share, value) in extras.items() if chance.random() < share} | form
        app = chance.choice([*SECONDS, "keen", "new"])
        if "retry" in form:  # an app of its own, or a bar would keep it from failing
            app = f"picky{self.witness.counts['jobs']}"
            story.fails_on |= {(app, each): Failure.GPU_MEMORY for each in DEVICES[1:] if chance.random() < 0.7}
        seconds = SECONDS.get(app, (15,))[0] * chance.uniform(0.5, 1.5)
        user, limit = chance.choice(USERS), 60 * MINUTES
        job = story.job(story.submit(app, seconds=seconds, user=user, time_limit=limit, wait=0, **fields))
        runs = job.tasks.count if job.tasks else 1
        self.witness.asked[job.submission] = Asked(job, fields.get("eligible", 0), runs)
        self.witness.note(job, f"submitted {app} {fields}")
        self.witness.counts["jobs"] += runs
        self._recent.append(job.submission)
        if job.blocker is Blocker.HOLD:
            self._later(60, partial(self.slurm.release, job.id))
        if chance.random() < 0.05:
            self._later(chance.choice([0.1, 2, 20]), partial(self._edit, job.submission))

    def _a_few_nodes(self):
        return frozenset(f"{name}{self.chance.randrange(4)}" for name in ("cpu", "fast", "slow"))

    def _race_with(self, question):
        """An owner, or an admin, acts between the scheduler's read and its update, or just after that."""
        if self._is_calm:
            return
        draw, edit = self.chance.random(), partial(self._edit, question.job.submission)
        if draw < 0.02:
            edit()
        elif draw < 0.04:
            self._due.append(edit)
        elif draw < 0.06 and (question.update.partitions or question.update.add_gres):
            self._due.append(self.chance.choice([self._release_all, self._switch_off, self._kill]))

    def _edit(self, submission):
        chance, asked, name = self.chance, self.witness.asked[submission], str(submission)
        edits = [
            {"eligible": int(self.story.now) + chance.randint(1, 30)},
            {"excluded": self._a_few_nodes()},
            {"node_count": 2},
            {"features": (NEW,)},
            {"cores": chance.randint(1, CORES)},
            {},
        ]
        edit, job = chance.choice(edits), self.slurm.job(name)
        if not (job and (job.pending or job.tasks)):
            return
        self.witness.note(job, f"edited {edit or 'hold'}")
        self.witness.counts["edited"] += 1
        asked.was_edited = True
        if not edit:
            self.slurm.hold(name)
            self._later(30, partial(self.slurm.release, name))
            return
        self.slurm.edit(name, **edit)
        tasks = (each for each in self.slurm.jobs() if each.pending and each.submission == job.submission)
        begin, cores = edit.pop("eligible", None), edit.pop("cores", None)
        for each in (asked, *map(self.witness.words_for, tasks)):
            request = each.job.request._replace(cores=cores or each.job.request.cores)
            each.begin, each.job = begin or each.begin, replace(each.job, request=request, **edit)

    def _cause_trouble(self):
        troubles = [self._meddle] * 4 + [self._drain, self._requeue, self._change_epilog] * 2
        self.chance.choice([*troubles, self._lose_store, self._kill, self._switch_off, self._release_all])()

    def _meddle(self):
        self.story.fates.extend(self.chance.choices(FATES, k=self.chance.randint(1, 40)))

    def _drain(self):
        self.slurm.drain(node := self.chance.choice(list(self.slurm.nodes)))
        self._later(90, partial(self.slurm.resume, node))

    def _requeue(self):
        if running := [job for job in self.slurm.jobs() if job.state is State.RUNNING and not job.tasks]:
            self.witness.note(job := self.chance.choice(running), "requeued")
            self.witness.asked[job.submission].runs_left += 1
            self.story.requeue(job.id)

    def _change_epilog(self):
        self.slurm.epilog_seconds = self.chance.choice([0, 0, 1, 5])

    def _lose_store(self):
        self.story.lose_store()
        self._later(30, self.story.regain_store)

    def _kill(self):
        self.story.kill_service()
        self._later(self.chance.choice([1, 10, 80]), lambda: self._is_calm or self.story.restart_service(wait=0))

    def _switch_off(self):
        self.story.switch(off=True, read_before=self.chance.choice([0, 0.02, 1]))
        self._later(20, partial(self.story.switch, off=False))

    def _release_all(self):
        self.story.release_all(read_before=self.chance.choice([0, 0.02, 1]))


def soak(seed, jobs, cpus, troubles_a_minute):
    (own := Soak(seed, cpus, troubles_a_minute)).run(jobs)
    counts = own.witness.counts
    print(dict(counts))
    assert counts["moved"] > jobs / 50 and counts["updated"] > jobs / 2 and counts["stale"], "too little was at stake"


@pytest.mark.parametrize("seed", range(len(VERSIONS)))
def test_a_hundred_jobs_on_each_slurm(seed):
    soak(seed, 120, cpus=6, troubles_a_minute=12)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_ten_thousand_jobs():
    soak(1, 10_000, cpus=28, troubles_a_minute=6)
