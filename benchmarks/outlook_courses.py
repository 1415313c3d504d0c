"""Simulated agents whose jobs print their progress unevenly, hang, or leave their GPUs idle. All of that is assumed."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from slurm_hetero.agent.course import Course
from slurm_hetero.model import sample
from slurm_hetero.model.sample import JobSample, Readings
from slurm_hetero.simulate.agents import GpuUse, SimulatedAgents
from slurm_hetero.simulate.scenario import Arrival, SimNode
from slurm_hetero.simulate.service import SimulatedService

_HANGS, _IGNORES_ITS_GPU, _WARM_UP = 0.05, 0.05, 0.05
# A site reads every 5 s. To save time, older jobs are read less often, which only makes warnings later.
_LEAST_SECONDS, _MOST_TO_READ, _MOST_TO_PUBLISH = 5, 30, 300
_OF_THE_COURSE = {sample.DONE, sample.EARLIEST_END, sample.LATEST_END, sample.QUIET, sample.LONGEST_PAUSE}


class Shape:
    """How a job's steps are spread over its seconds. It changes nothing of how long the job takes."""

    def __init__(self, chance: random.Random, seconds: float, is_uneven: bool) -> None:
        self.steps, self._seconds = round(10 ** chance.uniform(2, 5)), seconds
        self.hangs_at = chance.random() if chance.random() < _HANGS else math.inf
        self.ignores_its_gpu = chance.random() < _IGNORES_ITS_GPU
        self._start = is_uneven * min(0.2 * seconds, 60 * chance.lognormvariate(0, 1))
        self._span = seconds - self._start - is_uneven * min(0.1 * seconds, 30 * chance.lognormvariate(0, 1.5))
        self._period = 1800 * chance.lognormvariate(0, 1)
        self._pause = is_uneven * chance.choice((0, 1)) * min(0.2 * self._period, 60 * chance.lognormvariate(0, 1))
        self._warm_up = is_uneven * chance.choice((0, _WARM_UP))
        self._drift = is_uneven * chance.gauss(0, 0.15) or 1e-6

    def at(self, share: float) -> tuple[int | None, bool]:
        """The count that it has printed with that share of its time gone, and whether it is at work on its steps."""
        seconds = min(share, self.hangs_at) * self._seconds - self._start
        if seconds < 0:
            return None, False
        done = min(1.0, self._worked(seconds) / self._worked(self._span))
        done = (done - min(done, self._warm_up) / 2) / (1 - self._warm_up / 2)
        is_at_work = share < self.hangs_at and done < 1 and seconds % self._period < self._period - self._pause
        return int(self.steps * math.expm1(self._drift * done) / math.expm1(self._drift)), is_at_work

    def _worked(self, seconds: float) -> float:
        rounds, rest = divmod(seconds, self._period)
        return rounds * (self._period - self._pause) + min(rest, self._period - self._pause)


@dataclass
class Attempt:
    job: Arrival
    start: float
    work: float
    gpus: int
    read: float
    end: float = math.inf
    shape: Shape | None = None
    share: float = 0.0
    speed: float = 0.0  # in shares a second
    hung: float | None = None
    course: Course = field(default_factory=Course)
    printed: Readings = field(default_factory=dict)
    on_gpus: Readings = field(default_factory=dict)

    def read_until(self, now: float) -> None:
        while self.shape and self.read < now:
            seconds = min(now - self.read, max(_LEAST_SECONDS, min(_MOST_TO_READ, (self.read - self.start) / 20)))
            self.read, self.share = self.read + seconds, self.share + self.speed * seconds
            count, is_at_work = self.shape.at(self.share)
            self.hung = self.hung or (self.read if self.share >= self.shape.hangs_at else None)
            if self.gpus and not self.shape.ignores_its_gpu:
                self.on_gpus = {"gpus": self.gpus, sample.IDLE_GPUS: 0 if is_at_work else self.gpus}
            if count is not None and self.job.shows != "nothing" and count != self.printed.get(sample.PRINTED):
                self.printed = {sample.PRINTED: count, sample.PRINTED_TIME: self.read, sample.PRINTED_UNIT: 1}
                if self.job.shows == "fraction":
                    whole = self.shape.steps
                    self.printed |= {sample.PRINTED_LEFT: whole - count, sample.PRINTED_TOTAL: whole}
            self.course.add(self.read, self.printed)


class CoursedAgents(SimulatedAgents):
    def __init__(self, service: SimulatedService, nodes: Sequence[SimNode], is_uneven: bool) -> None:
        self._service, self._is_uneven, self._chance = service, is_uneven, random.Random(0)
        self._running: dict[str, dict[int, Attempt]] = defaultdict(dict)
        self._next_look: dict[str, float] = {}
        self._gpu_nodes = {node.name for node in nodes if node.device.startswith("gpu")}
        self.attempts: dict[tuple[int, int], Attempt] = {}  # by raw id and start
        super().__init__(service.timeline, service.store, nodes)
        self.follows_jobs = True

    def note_start(self, node: str, raw_id: int, job: Arrival, work: float, gpus: GpuUse | None = None) -> None:
        now = self._timeline.now
        if work:
            own = Attempt(job, now, work, job.slots * (node in self._gpu_nodes), now)
            self._running[node][raw_id] = self.attempts[raw_id, int(now)] = own
            self._look_later(node)
        super().note_start(node, raw_id, job, work, gpus)

    def note_speeds(self, node: str, work_a_second: Mapping[int, float]) -> None:
        for raw_id, own in self._running[node].items():
            own.read_until(self._timeline.now)
            own.speed = work_a_second.get(raw_id, 0) / own.work
            own.shape = own.shape or Shape(self._chance, 1 / own.speed, self._is_uneven)
        super().note_speeds(node, work_a_second)

    def note_end(self, node: str, raw_id: int) -> None:
        if own := self._running[node].pop(raw_id, None):
            own.read_until(self._timeline.now)
            own.end = self._timeline.now
        super().note_end(node, raw_id)

    def _look_later(self, node: str) -> None:
        def look() -> None:
            if self._next_look[node] == due and self._running[node]:
                self._publish(node)
                self._service.read_samples()
                self._look_later(node)

        age = self._timeline.now - max(own.start for own in self._running[node].values())
        due = self._next_look[node] = self._timeline.now + min(_MOST_TO_PUBLISH, max(_LEAST_SECONDS, age / 3))
        self._timeline.at(due, look)

    def _publish(self, node: str) -> None:
        super()._publish(node)
        shown = self._store.samples[node]
        jobs = dict(shown.jobs)
        for raw_id, own in self._running[node].items():
            if seen := jobs.get(raw_id):
                own.read_until(self._timeline.now)
                kept = {name: value for name, value in seen.readings.items() if name not in {*_OF_THE_COURSE, "gpus"}}
                readings = kept | own.printed | own.on_gpus | own.course.readings(0)
                jobs[raw_id] = JobSample.model_construct(failure=seen.failure, readings=readings)
        of_node = {sample.STRAY_GPUS: 0} if node in self._gpu_nodes else {}
        self._store.put_sample(node, shown.model_copy(update={"jobs": jobs, "readings": of_node}))
