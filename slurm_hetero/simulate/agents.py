"""Simulated agents. The real agent's tracker makes their reports, from their one reading: printed progress."""

import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from slurm_hetero.agent.tracker import Tracker
from slurm_hetero.model.sample import PRINTED, PRINTED_LEFT, PRINTED_TIME, PRINTED_UNIT, JobSample, NodeSample
from slurm_hetero.simulate.scenario import Arrival
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import Timeline

_NOISE = 0.05  # of a rate of progress over one segment
_SAMPLE_SECONDS = 2.5  # from the start of a segment to its first sample, on average


@dataclass(slots=True)
class _Watched:
    tracker: Tracker
    job: Arrival
    left: float  # counts, at the start of the segment
    count: float = 0.0  # likewise
    speed: float = 0.0  # counts a second
    noise: float = 1.0


class SimulatedAgents:
    """Of a segment's samples, only the first two and the last tell anything, so the others are skipped."""

    def __init__(self, timeline: Timeline, store: SimulatedStore) -> None:
        self._timeline, self._store, self._random = timeline, store, random.Random(0)
        self._jobs: dict[str, dict[int, _Watched]] = defaultdict(dict)
        self._since: dict[str, float] = {}  # the start of each node's segment
        self._sampled: set[str] = set()  # the nodes that have had a sample in theirs

    def note_start(self, node: str, raw_id: int, job: Arrival, work: float) -> None:
        tracker = Tracker(self._timeline.now)
        tracker.note_start(self._timeline.now)
        self._jobs[node][raw_id] = _Watched(tracker, job, work / job.step)
        self._publish(node)

    def note_speeds(self, node: str, work_a_second: Mapping[int, float]) -> None:
        """A segment begins."""
        self._since[node], jobs = self._timeline.now, self._jobs[node]
        self._sampled.discard(node)
        for raw_id, each in jobs.items():
            each.speed = work_a_second[raw_id] / each.job.step
            each.noise = 1.0 if each.job.shows == "nothing" else self._random.lognormvariate(0, _NOISE)
        if any(each.job.shows == "fraction" for each in jobs.values()):
            self._timeline.after(2 * _SAMPLE_SECONDS, partial(self._sample_early, node, self._timeline.now))

    def note_segment(self, node: str, seconds: float) -> None:
        """The node's jobs are about to change."""
        self._sample(node, seconds)
        for each in self._jobs[node].values():
            each.count += each.speed * seconds / each.noise
            each.left -= each.speed * seconds

    def note_end(self, node: str, raw_id: int) -> None:
        self._store.put_report(node, raw_id, self._jobs[node].pop(raw_id).tracker.report(self._timeline.now))
        self._publish(node)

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
            if each.job.shows == "nothing" or seconds < 2 * _SAMPLE_SECONDS:
                each.tracker.add(now, neighbours, {}, {})
                continue
            for moment in moments:
                time, done = now - (seconds - moment), each.speed * moment
                readings = {PRINTED: each.count + done / each.noise, PRINTED_TIME: time, PRINTED_UNIT: 1}
                left = {PRINTED_LEFT: max(0.0, each.left - done)} if each.job.shows == "fraction" else {}
                each.tracker.add(time, neighbours, readings | left, {})

    def _publish(self, node: str) -> None:
        jobs = {raw_id: JobSample(readings=each.tracker.live_readings(0)) for raw_id, each in self._jobs[node].items()}
        self._store.put_sample(node, NodeSample(jobs=jobs))
