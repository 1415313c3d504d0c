"""Simulated agents. The real agent's tracker makes their reports, from printed progress and GPU memory."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from slurm_hetero.agent.tracker import Tracker
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.sample import (
    GPU_MEMORY,
    GPU_MEMORY_TOTAL,
    PRINTED,
    PRINTED_LEFT,
    PRINTED_TIME,
    PRINTED_TOTAL,
    PRINTED_UNIT,
    JobSample,
    NodeSample,
    Readings,
)
from slurm_hetero.simulate.scenario import Arrival, SimNode
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import Timeline

_NOISE = 0.05  # of a rate of progress over one segment
_SAMPLE_SECONDS = 2.5  # from the start of a segment to its first sample, on average
_FIRST_LOOK_SECONDS, _LOOKS_GROW = 30, 4
_MIB = 2**20


class GpuUse(NamedTuple):
    indexes: tuple[int, ...]
    mib: float  # on each


@dataclass(slots=True)
class _Watched:
    tracker: Tracker
    job: Arrival
    gpus: GpuUse | None
    total: float  # counts
    left: float  # at the start of the segment
    count: float = 0.0  # likewise
    speed: float = 0.0  # counts a second
    noise: float = 1.0
    readings: Readings = field(default_factory=dict)  # the latest
    failure: Failure | None = None


class SimulatedAgents:
    """Of a segment's samples, only the first two and the last tell anything, so most others are skipped."""

    def __init__(self, timeline: Timeline, store: SimulatedStore, nodes: Sequence[SimNode] = ()) -> None:
        self._timeline, self._store, self._random = timeline, store, random.Random(0)
        self._jobs: dict[str, dict[int, _Watched]] = defaultdict(dict)
        self._since: dict[str, float] = {}  # the start of each node's segment
        self._sampled: set[str] = set()  # the nodes that have had a sample in theirs
        self._gpu_bytes = {node.name: [node.gpu_mib * _MIB] * node.gpu_count for node in nodes if node.gpu_mib}
        self.follows_jobs = False  # then a running job is also sampled now and then, at growing intervals
        for name in self._gpu_bytes:
            self._publish(name)

    def note_start(self, node: str, raw_id: int, job: Arrival, work: float, gpus: GpuUse | None = None) -> None:
        tracker = Tracker(self._timeline.now)
        tracker.note_start(self._timeline.now)
        self._jobs[node][raw_id] = watched = _Watched(tracker, job, gpus, work / job.step, work / job.step)
        self._publish(node)
        if self.follows_jobs and work and (gpus or job.shows != "nothing"):
            self._look_in(_FIRST_LOOK_SECONDS, node, raw_id, watched)

    def note_speeds(self, node: str, work_a_second: Mapping[int, float]) -> None:
        """A segment begins."""
        self._since[node], jobs = self._timeline.now, self._jobs[node]
        self._sampled.discard(node)
        for raw_id, each in jobs.items():
            each.speed = work_a_second.get(raw_id, 0) / each.job.step
            each.noise = 1.0 if each.job.shows == "nothing" else self._random.lognormvariate(0, _NOISE)
        if any(each.job.shows == "fraction" for each in jobs.values()):
            self._timeline.after(2 * _SAMPLE_SECONDS, partial(self._sample_early, node, self._timeline.now))

    def note_segment(self, node: str, seconds: float) -> None:
        """The node's jobs are about to change."""
        self._sample(node, seconds)
        for each in self._jobs[node].values():
            each.count += each.speed * seconds / each.noise
            each.left -= each.speed * seconds

    def note_failure(self, node: str, raw_id: int, failure: Failure) -> None:
        self._jobs[node][raw_id].failure = failure
        self._publish(node)
        self._store.on_news()

    def note_end(self, node: str, raw_id: int) -> None:
        watched = self._jobs[node].pop(raw_id)
        report = watched.tracker.report(self._timeline.now)
        self._store.put_report(node, raw_id, report.model_copy(update={"failure": watched.failure}))
        self._publish(node)

    def _look_in(self, seconds: float, node: str, raw_id: int, watched: _Watched) -> None:
        def look() -> None:
            if self._jobs[node].get(raw_id) is not watched:
                return
            if (lasted := self._timeline.now - self._since[node]) < 2 * _SAMPLE_SECONDS:
                self._timeline.after(2 * _SAMPLE_SECONDS, look)
                return
            self._sample(node, lasted)
            self._publish(node)
            self._store.on_news()
            if watched.job.shows != "nothing":  # its GPU memory stays as it is
                self._look_in(seconds * _LOOKS_GROW, node, raw_id, watched)

        self._timeline.after(seconds, look)

    def _sample_early(self, node: str, since: float) -> None:
        if self._since[node] == since:
            self._sample(node, 2 * _SAMPLE_SECONDS)
            self._publish(node)

    def _sample(self, node: str, seconds: float) -> None:
        """So long into the segment."""
        now, jobs = self._timeline.now, self._jobs[node]
        moments = (seconds,) if node in self._sampled else (_SAMPLE_SECONDS, seconds)
        self._sampled.add(node)
        for raw_id, each in jobs.items():
            neighbours = tuple(sorted(jobs.keys() - {raw_id}))
            memory = {"gpus": len(each.gpus.indexes), GPU_MEMORY: each.gpus.mib * _MIB} if each.gpus else {}
            if seconds < 2 * _SAMPLE_SECONDS:
                each.tracker.add(now, neighbours, {}, {})
            elif each.job.shows == "nothing" or not each.speed:
                each.readings = memory
                each.tracker.add(now, neighbours, memory, {})
            else:
                for moment in moments:
                    time, done = now - (seconds - moment), each.speed * moment
                    printed = {PRINTED: each.count + done / each.noise, PRINTED_TIME: time, PRINTED_UNIT: 1}
                    whole = {PRINTED_LEFT: max(0.0, each.left - done), PRINTED_TOTAL: each.total}
                    each.readings = memory | printed | (whole if each.job.shows == "fraction" else {})
                    each.tracker.add(time, neighbours, each.readings, {})

    def _publish(self, node: str) -> None:
        gpus = [{GPU_MEMORY_TOTAL: total, GPU_MEMORY: 0.0} for total in self._gpu_bytes.get(node, ())]
        jobs = {}
        for raw_id, each in self._jobs[node].items():
            jobs[raw_id] = JobSample(readings=each.readings | each.tracker.live_readings(0), failure=each.failure)
            for index in each.gpus.indexes if gpus and each.gpus else ():
                gpus[index][GPU_MEMORY] += each.readings.get(GPU_MEMORY, 0)
        self._store.put_sample(node, NodeSample(jobs=jobs, gpus=tuple(gpus)))
