"""Adds up one job's readings, over its time on this node, into its report."""

from collections import defaultdict
from dataclasses import dataclass

from slurm_hetero.model.sample import (
    GPU_MEMORY,
    GPU_MEMORY_PEAK,
    JobReport,
    Readings,
    Stretch,
    core_wait_slowdown,
    load_features,
    power_readings,
)

MOST_STRETCHES = 200  # the shortest are dropped beyond this
_LAUNCH_SECONDS = 3.0


@dataclass(slots=True)
class _Totals:
    seconds: float = 0.0
    measured_seconds: float = 0.0
    work_seconds: float = 0.0  # how long the measured time would have taken with nothing in the way
    progress: float = 0.0
    progress_seconds: float = 0.0


class _Means:
    """Of each reading, over the time in which it was taken."""

    def __init__(self) -> None:
        self._sums: Readings = defaultdict(float)
        self._seconds: Readings = defaultdict(float)

    def add(self, readings: Readings, seconds: float) -> None:
        for name, value in readings.items():
            self._sums[name] += value * seconds
            self._seconds[name] += seconds

    def result(self) -> Readings:
        return {name: total / self._seconds[name] for name, total in self._sums.items()}


class Tracker:
    def __init__(self, now: float) -> None:
        self.app: str | None = None
        self._started: float | None = None
        self._first_seen = self._counted_until = now
        self._stretches: dict[tuple[int, ...], _Totals] = defaultdict(_Totals)
        self._features, self._power = _Means(), _Means()
        self._peaks: Readings = {}
        self._neighbours: tuple[int, ...] = ()
        self._neighbours_since = now
        self._last_progress: tuple[float, float] | None = None  # when it was written, and the count

    def note_start(self, started: float) -> None:
        """A sample can find a job just before its start is reported. A later step's start is not the job's."""
        if self._started is None and started - self._first_seen < _LAUNCH_SECONDS:
            self._started = started

    def add(self, now: float, neighbours: tuple[int, ...], job: Readings, node: Readings) -> None:
        """Counts the time since the last call as spent beside these neighbours, with these readings."""
        seconds, self._counted_until = now - self._counted_until, now
        if seconds <= 0:
            return
        totals = self._stretches[neighbours]
        totals.seconds += seconds
        if neighbours != self._neighbours:
            self._neighbours, self._neighbours_since = neighbours, now - seconds
        if "progress" in job:
            self._add_progress(totals, job["progress_time"], job["progress"])
        if slowdown := core_wait_slowdown(job):
            totals.measured_seconds += seconds
            totals.work_seconds += seconds / slowdown
        self._features.add(load_features(job, node), seconds)
        self._power.add(power_readings(job, node), seconds)
        if GPU_MEMORY in job:
            self._peaks[GPU_MEMORY_PEAK] = max(job[GPU_MEMORY], self._peaks.get(GPU_MEMORY_PEAK, 0))
        if len(self._stretches) > MOST_STRETCHES:
            others = (key for key in self._stretches if key != neighbours)
            del self._stretches[min(others, key=lambda key: self._stretches[key].seconds)]

    def _add_progress(self, totals: _Totals, written: float, count: float) -> None:
        """Only a rise that lies wholly within one stretch counts. A count that falls has started again."""
        if self._last_progress:
            then, before = self._last_progress
            if count == before:
                return
            if count > before and self._neighbours_since <= then < written:
                totals.progress += count - before
                totals.progress_seconds += written - then
        self._last_progress = written, count

    def report(self, ended: float | None) -> JobReport:
        return JobReport(
            app=self.app,
            seconds=ended - self._started if ended and self._started and ended > self._started else None,
            stretches=tuple(
                Stretch(
                    neighbours=neighbours,
                    seconds=totals.seconds,
                    slowdown=totals.measured_seconds / totals.work_seconds if totals.work_seconds else None,
                    seconds_per_count=totals.progress_seconds / totals.progress if totals.progress else None,
                )
                for neighbours, totals in self._stretches.items()
            ),
            features=self._features.result(),
            usage=self._power.result() | self._peaks,
        )
