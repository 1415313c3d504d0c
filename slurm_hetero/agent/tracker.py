"""Adds up one job's readings, over its time on this node, into its report."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from slurm_hetero.agent.course import Course
from slurm_hetero.agent.pace import Pace
from slurm_hetero.agent.timeline import Recorder
from slurm_hetero.model.run import GPU_WORK
from slurm_hetero.model.sample import (
    COUNTED_SLOWDOWN,
    EXPECTED_END,
    GPU_MEMORY,
    GPU_MEMORY_PEAK,
    KERNEL_SLOWDOWN,
    MEMORY_PEAK,
    SECONDS_PER_COUNT,
    DeviceSample,
    JobReport,
    Readings,
    Segment,
    rounded,
)
from slurm_hetero.model.signals import app_features, core_wait_slowdown, power_readings, work_rate

MOST_SEGMENTS = 200  # the shortest are dropped beyond this
_MOST_NEIGHBOURS_KEPT, _FEWEST_SEGMENTS = 1000, 8  # on a crowded node, there are fewer
_LAUNCH_SECONDS, _MOST_SECONDS_LEFT = 3.0, 1e9
_SHORTEST_COUNT_SECONDS = 5.0  # less says more of a program's phase than of its neighbours
_SHORTEST_KERNEL_SECONDS = 2.0
_BUSY_SHARE = 0.1  # of a job's time, for its busiest command to be its work
_PEAKS = {GPU_MEMORY: GPU_MEMORY_PEAK, "memory_bytes": MEMORY_PEAK}


@dataclass(slots=True)
class _Totals:
    seconds: float = 0.0
    measured_seconds: float = 0.0
    work_seconds: float = 0.0  # how long the measured time would have taken with nothing in the way
    counted: float = 0.0  # instructions, or seconds of GPU activity
    counted_seconds: float = 0.0
    kernel_seconds: float = 0.0
    kernel_work_seconds: float = 0.0

    @property
    def kernel_slowdown(self) -> float | None:
        enough = self.kernel_seconds >= _SHORTEST_KERNEL_SECONDS
        return self.kernel_seconds / self.kernel_work_seconds if enough else None

    @property
    def seconds_per_counted(self) -> float | None:
        enough = self.counted > 0 and self.counted_seconds >= _SHORTEST_COUNT_SECONDS
        return self.counted_seconds / self.counted if enough else None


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
        self.command: str | None = None
        self.command_seconds = 0.0
        self.build: str | None = None
        self.live: Readings = {}  # what only its past shows about the present
        self._started: float | None = None
        self._first_seen = self._counted_until = now
        self._segments: dict[tuple[int, ...], _Totals] = defaultdict(_Totals)
        self._features, self._usage = _Means(), _Means()
        self._peaks: Readings = {}
        self._neighbours: tuple[int, ...] = ()
        self._neighbours_since = self._read = now
        self.pace, self._course, self._recorder = Pace(), Course(), Recorder()
        self._counter: str | None = None

    def note_start(self, started: float) -> None:
        """A sample can find a job just before its start is reported. A later step's start is not the job's."""
        if self._started is None and started - self._first_seen < _LAUNCH_SECONDS:
            self._started = started

    def add(self, now: float, neighbours: tuple[int, ...], job: Readings, node: Readings) -> None:
        """Counts the time since the last call as spent beside these neighbours, with these readings."""
        seconds, self._counted_until = now - self._counted_until, now
        if seconds <= 0:
            return
        totals = self._segments[neighbours]
        totals.seconds += seconds
        if neighbours != self._neighbours:
            self._recorder.add_change(now - seconds, self._neighbours, neighbours)
            self._neighbours, self._neighbours_since = neighbours, now - seconds
        if job:
            self._add_readings(totals, now, job, node)
        most = max(_FEWEST_SEGMENTS, min(MOST_SEGMENTS, _MOST_NEIGHBOURS_KEPT // max(1, len(neighbours))))
        while len(self._segments) > most:
            others = ((each.seconds, key) for key, each in self._segments.items() if key and each is not totals)
            del self._segments[shortest := min(others)[1]]
            self.pace.forget(shortest)

    def _add_readings(self, totals: _Totals, now: float, job: Readings, node: Readings) -> None:
        """Their rates cover the time since the last readings, of which only the end may be in this segment."""
        window, self._read = now - self._read, now
        seconds = min(window, now - self._neighbours_since)
        self._recorder.add_readings(now - window, now, job)
        self.pace.add(self._neighbours, self._neighbours_since, job)
        self._course.add(now, job)
        if slowdown := core_wait_slowdown(job):
            totals.measured_seconds += seconds
            totals.work_seconds += seconds / slowdown
        seconds = seconds if seconds > 0.8 * window else 0
        self._add_count(totals, seconds, work_rate(job))
        if slowdown := job.get(KERNEL_SLOWDOWN):
            totals.kernel_seconds += seconds
            totals.kernel_work_seconds += seconds / slowdown
        self._features.add(app_features(job, node), window)
        self._usage.add(
            {name: value for name, value in job.items() if not name.startswith("progress")} | power_readings(job, node),
            window,
        )
        for name, peak in _PEAKS.items():
            if name in job:
                self._peaks[peak] = max(job[name], self._peaks.get(peak, 0))

    def _add_count(self, totals: _Totals, seconds: float, work: tuple[str, float] | None) -> None:
        self.live = {}
        counter, rate = work or (None, 0.0)
        if counter != self._counter and (counter == GPU_WORK or self._counter is None):
            self._counter = counter
            for each in self._segments.values():
                each.counted = each.counted_seconds = 0.0
        if counter and counter == self._counter and seconds:
            totals.counted += rate * seconds
            totals.counted_seconds += seconds
            alone = self._segments[()].seconds_per_counted if () in self._segments else None
            if alone and self._neighbours and (beside := totals.seconds_per_counted):
                self.live = {COUNTED_SLOWDOWN: beside / alone}

    def live_readings(self, since_1970: float) -> Readings:
        """`since_1970` turns a time of this tracker's into one that another host can use."""
        end, rate = self.pace.end, self.pace.seconds_per_count(self._neighbours)
        ahead = {EXPECTED_END: end and round(end + since_1970, 1), SECONDS_PER_COUNT: rate and float(f"{rate:.4g}")}
        return self.live | self._course.readings(since_1970) | {name: value for name, value in ahead.items() if value}

    def report(
        self, ended: float | None, node: Readings | None = None, devices: Iterable[DeviceSample] = ()
    ) -> JobReport:
        usage = self._usage.result() | self._peaks
        # That it uses MPI may show only after some of its instructions were counted.
        counter = self._counter if self._counter == GPU_WORK or "mpi" not in usage else None
        left = (self.pace.end or 0) - (ended or self._counted_until)
        lasted = self._counted_until - self._first_seen
        return JobReport(
            app=self.app,
            command=self.command,
            seconds=ended - self._started if ended and self._started and ended > self._started else None,
            segments=tuple(
                Segment(
                    neighbours=neighbours,
                    seconds=totals.seconds,
                    slowdown=totals.measured_seconds / totals.work_seconds if totals.work_seconds else None,
                    seconds_per_count=self.pace.seconds_per_count(neighbours),
                    seconds_per_counted=totals.seconds_per_counted if counter else None,
                    kernel_slowdown=totals.kernel_slowdown,
                )
                for neighbours, totals in self._segments.items()
            ),
            printed=self.pace.is_printed,
            command_seconds=self.command_seconds,
            build=self.build if self.command_seconds >= _BUSY_SHARE * lasted else None,
            counter=counter,
            features=rounded(self._features.result()),
            usage=rounded(usage),
            node=rounded(node or {}),
            devices=tuple(devices),
            timeline=self._recorder.timeline(self._started or self._first_seen, self.pace.curve, counter),
            seconds_left=min(left, _MOST_SECONDS_LEFT) if self.pace.end and left > 0 else None,
        )
