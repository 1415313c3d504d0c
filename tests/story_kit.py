"""Tells a story about the real scheduler, on the simulated Slurm, in milliseconds.

    story = Story(cpu("cpu1"), gpu("fast1", "fast"))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:fast", 60))
    job = story.submit("solver", devices=("cpu", "gpu"))
    assert story.node_of(job) == "fast1"

Each step lets a little simulated time pass. A job runs until the story ends it, unless it is given `seconds`.
A fault that the scheduler reports fails the story, unless the story has asked for it in `allowed_faults`.
"""

import contextlib
from collections import deque
from dataclasses import replace

from slurm_kit import Slurm

from slurm_hetero.model.device import CPU, kind_of
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import ArrayTasks, Job, Mark, State
from slurm_hetero.model.node import Ageing, Node, Partition
from slurm_hetero.model.policy import DeviceOffer, Policy
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.run import Run
from slurm_hetero.place import steering
from slurm_hetero.scheduler import events, instructions
from slurm_hetero.scheduler.events import Role
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.scenario import Arrival, Fate, SimNode
from slurm_hetero.simulate.service import CALL_SECONDS, SimulatedService
from slurm_hetero.simulate.slurm import packing
from slurm_hetero.simulate.slurmd import Slurmd
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import Timeline

USER = 1000
UNDO_TIMER_SECONDS = 30
STORE_ERROR = "Redis: timeout"
STORE_QUESTIONS = (instructions.FetchRecords, instructions.StoreFinished, instructions.Fit)


def cpu(name, cores=2, model=None):
    return Node(name, Resources(cores), Resources(cores), cpu_model=model)


def gpu(name, model, count=1, cores=None):
    total = Resources(cores or count, gres=(Gres("gpu", model, count),))
    return Node(name, total, total)


def device_of(node):
    return node.device_for(Resources(1, gres=node.total.gres[:1]))


def _hardware_of(node, gpu_mib):
    gpus = sum(each.count for each in node.total.gres if each.name == "gpu")
    return SimNode(node.name, device_of(node), gpus or node.total.cores, one_device=False, gpu_mib=gpu_mib)


class Replica(SimulatedService):
    """Polls and ticks as often as the real service does, and suffers what its story has in store for it."""

    def __init__(self, story):
        super().__init__(story.timeline, story.slurm, story.store, story.settings)
        self.story, self.is_alive, self.events = story, True, 0

    def start(self):
        super().start()
        self.deliver(events.AppsForgotten(dict(self.story.forgotten)))
        self._each_second()

    def _each_second(self):
        if self.is_alive:
            self.timeline.after(1, self._each_second)
            self.want_poll()
            self.handle(events.StoreReached(self.story.is_off) if self.story.store_is_up else events.StoreUnreachable())
            self.read_policies()
            self.handle(events.Tick())

    def read_policies(self):
        if self.story.store_is_up:
            super().read_policies()

    def read_samples(self):
        if self.story.store_is_up:
            super().read_samples()

    def deliver(self, event):
        fates = self.story.fates
        for delay in fates.popleft() if fates else (0,):
            self.timeline.after(CALL_SECONDS + delay, lambda: self.handle(event))

    def handle(self, event):
        if self.is_alive:
            super().handle(replace(event, ageing=self.story.ageing) if isinstance(event, events.QueueRead) else event)
            self.events += 1
            if self.events % self.story.validates_every == 0:
                self.scheduler.validate()

    def carry_out(self, instruction):
        story = self.story
        story.told.append(instruction)
        if isinstance(instruction, instructions.CheckAdmission):
            story.polled_before.setdefault(instruction, self.scheduler.view.polled)
        if isinstance(instruction, story.hanging):
            story.unanswered.append(instruction)
        elif isinstance(instruction, STORE_QUESTIONS) and not story.store_is_up:
            self.deliver(events.Unanswered(instruction, STORE_ERROR))
        elif isinstance(instruction, instructions.ReportFault):
            if not any(words in str(instruction.error) for words in story.allowed_faults):
                raise AssertionError(f"the scheduler reported a fault in `{instruction.part}`") from instruction.error
            story.faults.append(instruction)
        else:
            super().carry_out(instruction)

    def answer(self, question):
        if isinstance(question, instructions.CheckAdmission):
            return self.story.why_refused(question)
        if isinstance(question, instructions.UpdateJob):
            self.story.before_update(question)
        if isinstance(question, instructions.Fit):  # a new replica's fitter would come to the same model
            self.story.knowledge = super().answer(question).knowledge or self.story.knowledge
            return instructions.Fitted(self.story.knowledge, 0.0)
        return super().answer(question)


class Story:
    def __init__(
        self,
        *nodes,
        backfill_seconds=30,
        canary=None,
        poll_seconds=1,
        partitions=None,
        mode="on",
        gpu_mib=None,
        **policy,
    ):
        """A node's partition is its kind of device. A GPU is billed so dearly that only a device list gets one.

        `gpu_mib` has the memory of each GPU, by the name of its node.
        """
        policy |= {"mode": mode} if mode else {}
        kinds = {node.name: kind_of(device_of(node)) for node in nodes}
        own_settings = partitions or {}
        partitions = {
            kind: Partition(
                kind, frozenset(n for n in kinds if kinds[n] == kind), billing_weights={"cpu": 1, "gres/gpu": 1e6}
            )
            for kind in sorted(set(kinds.values()))
        }
        partitions = {name: replace(each, **own_settings.get(name, {})) for name, each in partitions.items()}
        offers = {kind: DeviceOffer(partition=kind, gres=f"{kind}:1") for kind in partitions if kind != CPU}
        self.settings = Settings(
            poll_seconds=poll_seconds, policy=Policy(**policy), devices=offers, canary=canary or {}
        )
        self.timeline = Timeline()
        self.slurm = Slurm(self.timeline, nodes, partitions, packing, backfill_seconds)
        self.store = SimulatedStore(self.timeline, self.settings.keep_seconds)
        self.slowdowns = {}  # the true ones, by app and neighbour
        self.speeds = {}  # likewise, by app and device
        hardware = [_hardware_of(node, (gpu_mib or {}).get(node.name)) for node in nodes]
        agents = SimulatedAgents(self.timeline, self.store, hardware)
        agents.follows_jobs = True
        self._slurmd = Slurmd(
            self.timeline,
            self.slurm,
            hardware,
            lambda app, device, neighbours, _=True: (
                max([1, *(self.slowdowns.get((app, n), 1) for n in neighbours)]) / self.speeds.get((app, device), 1)
            ),
            agents,
        )
        self._work = {}
        self.crashes_on = set()  # the apps and nodes for which a job ends with an error
        self.fails_on = {}  # by app and device, the Failure with which a job ends after a minute there
        self.enforces_limits = False  # on the jobs that are submitted from then on
        self.slurm.on_start = self._start
        self.told, self.faults, self.unanswered = [], [], []
        self.polled_before = {}  # for each check of admission, the time of the last poll that the service had seen
        self.allowed_faults = set()  # words from the message of each error that the scheduler may report
        self.store_is_up, self.is_off, self.hanging = True, False, ()
        self.fates = deque()  # for each of the next events, the delays after which it arrives: none, one or several
        self.knowledge, self.ageing = None, Ageing.FIXED
        self.forgotten, self.validates_every = {}, 1
        self.gpus_a_user = None  # a QOS limit
        self.before_update = lambda question: None
        self.service = Replica(self)
        self.service.start()
        self._undo_timer()
        self.wait(0.1)

    def _start(self, job):
        arrival, seconds, gpu_mib = self._work[job.submission]
        if (arrival.app, job.batch_node) in self.crashes_on:
            arrival, seconds = replace(arrival, ends=Fate.FAILED), 0.1
        failure = self.fails_on.get((arrival.app, device_of(self.slurm.nodes[job.batch_node])))
        self._slurmd.start(job, arrival, failure or seconds, None if failure else gpu_mib)

    @property
    def now(self):
        return self.timeline.now

    def wait(self, seconds):
        self.timeline.run_for(seconds)

    def teach(self, *rows, user=USER):
        """Imports runs of a user's apps, as (app, device, seconds, neighbours...)."""
        own = f"{user}/{{}}".format
        self.store.import_runs(
            [Run(own(app), device, s, tuple(map(own, beside))) for app, device, s, *beside in rows] * 5
        )
        self.service.handle(events.EvidenceAdded())
        self.wait(0.1)

    def forget(self, app):
        """As `apps forget` does."""
        times = {f"{USER}/{app}": self.now}
        self.store.learner.forget(times)
        self.forgotten |= times
        self.service.handle(events.AppsForgotten(times))

    def submit(
        self,
        app="app",
        devices=(),
        marked=True,
        gpus=0,
        cores=1,
        on=None,
        seconds=1e7,
        wait=2,
        shows="nothing",
        gpu_mib=None,
        retry=False,
        **fields,
    ):
        """Returns its id. `on` is the one node that its owner allows, and `gpu_mib` what it uses of each GPU."""
        request = Resources(cores, gres=(Gres("gpu", None, gpus),) * bool(gpus))
        job = Job(
            0,
            "",
            USER,
            State.WAITING,
            ("gpu" if gpus else CPU,),
            request,
            mark=Mark(devices, retry=retry) if marked else None,
        )
        others = frozenset(self.slurm.nodes) - {on} if on else frozenset()
        job = self.slurm.submit(replace(job, **{"excluded": others} | fields), f"#!/bin/sh\n{app}\n")
        ends = Fate.COMPLETED if self.enforces_limits else None
        self._work[job.submission] = Arrival(job.id, 0, app, None, shows=shows, ends=ends), seconds, gpu_mib
        if marked:
            self.service.nudge(job.user)
        self.wait(wait)
        return job.id

    def occupy(self, node, app="other", **fields):
        """With an unmarked job that takes all of it, unless `cores` says otherwise."""
        total = self.slurm.nodes[node].total
        whole = {"cores": total.cores, "gpus": sum(each.count for each in total.gres)}
        return self.submit(app, marked=False, on=node, **whole | fields)

    def end(self, job, wait=3):
        self._slurmd.finish(self.job(job).raw_id)
        self.wait(wait)

    def fail(self, job, failure=Failure.OWN, hidden=False, wait=3):
        """If it is `hidden`, Slurm shows a success. With `retry`, a job that its device fails lingers for a while."""
        self._slurmd.fail(self.job(job).raw_id, failure, hidden)
        self.wait(wait)

    def time_out(self, job, wait=3):
        self._slurmd.time_out(self.job(job).raw_id)
        self.wait(wait)

    def sweep(self, app, tasks, at_once, **fields):
        return self.submit(app, tasks=ArrayTasks(0, (range(tasks),), at_once), **fields)

    def requeue(self, job):
        self.end(job, wait=0)
        self.slurm.requeue(job)

    def job(self, job):
        return self.slurm.job(job)

    def node_of(self, job):
        """None while it waits."""
        return self.job(job).batch_node

    def steered_to(self, job):
        """Its node, if it was allowed no other. Use this wherever Slurm might have picked that node by itself."""
        shown = self.job(job)
        return shown.batch_node if shown.mark.to == self.slurm.allowed_nodes(job) == {shown.batch_node} else None

    def is_gated(self, job):
        return steering.is_gated(self.job(job), self.now)

    def decision(self, job):
        return self.store.decisions.get(job)

    def reasons(self, job):
        """Why it did not get other nodes."""
        return [each.reason for each in self.decision(job).rejected]

    def all_told(self, kind):
        return [each for each in self.told if isinstance(each, kind)]

    def dry_run(self, app, devices=(), **fields):
        job = Job(0, "0", USER, State.WAITING, (CPU,), Resources(1), mark=Mark(devices))
        self.service.handle(events.DryRunAsked(None, replace(job, **fields), app))
        self.wait(0.1)
        return self.all_told(instructions.AnswerDryRun)[-1].decision

    def kill_service(self):
        self.service.is_alive = False

    def restart_service(self, wait=2):
        """It knows only what Slurm and the store hold."""
        self.kill_service()
        self.service = Replica(self)
        self.service.start()
        self.wait(wait)

    def store_outage(self, seconds):
        self.lose_store()
        self.wait(seconds)
        self.regain_store()

    def lose_store(self):
        """The lease lapses four seconds later, as the real one does."""
        self.store_is_up = False
        self.allowed_faults.add(STORE_ERROR)
        self.timeline.after(4, lambda: self.store_is_up or self.service.handle(events.RoleChanged(Role.NO_LEASE)))

    def regain_store(self):
        self.store_is_up = True
        self.service.handle(events.RoleChanged(Role.LEADER))

    @contextlib.contextmanager
    def slow(self, *kinds):
        """Questions of these kinds are answered only at the end of the block."""
        self.hanging = kinds
        yield
        self.hanging, asked, self.unanswered = (), self.unanswered, []
        for question in asked:
            self.service.carry_out(question)
        self.wait(2)

    def why_refused(self, check):
        """As Slurm does, it counts only the jobs that run, and those that it is told are about to."""
        user = check.allocation.job.user
        held = [job.request for job in self.slurm.jobs() if job.state is State.RUNNING and job.user == user]
        held += [each.request for each in (check.allocation, *check.about_to_start) if each.job.user == user]
        gpus = sum(each.accelerator.count for each in held if each.accelerator)
        return "it would break the limit MaxTRESPU" if self.gpus_a_user and gpus > self.gpus_a_user else None

    def release_all(self, read_before=0):
        """As `release --all` does, whose first updates may come so many seconds after its read."""
        jobs = self.slurm.jobs()
        self.wait(read_before)
        self._release(jobs, everything=True)

    def switch(self, off, read_before=0):
        self.is_off = off
        if off:
            self.release_all(read_before)

    def _release(self, jobs, everything):
        for shown in (jobs, None):
            for job in shown or self.slurm.jobs():
                if update := steering.release(job, self.now, everything, self.service.is_alive):
                    self.slurm.update(job, update)

    def _undo_timer(self):
        self._release(None, everything=self.is_off)
        self.timeline.after(UNDO_TIMER_SECONDS, self._undo_timer)


def two_gpus(cores=1, **settings):
    """A fast and a slow GPU. `keen` gains much from the fast one, `easy` hardly anything, and `brief` ends soon."""
    story = Story(
        cpu("cpu1"), gpu("fast1", "fast", cores=cores), gpu("slow1", "slow"), **{"patience_seconds": 60} | settings
    )
    seconds = {"keen": (100, 2000), "easy": (100, 101), "brief": (3, 3)}
    story.teach(
        *((app, f"gpu:{m}", s) for app, own in seconds.items() for m, s in zip(("fast", "slow"), own, strict=True))
    )
    return story
