"""A job's rate of progress in each of its segments, and when it will end at that rate."""

from collections import defaultdict
from collections.abc import Hashable

from slurm_hetero.agent.timeline import Curve
from slurm_hetero.model.sample import PRINTED, PRINTED_LEFT, PRINTED_TIME, PRINTED_UNIT, Readings

_OWN_FILE = 0  # as a unit. Printed counts are numbered from 1.
_SHORTEST_PRINTED_SECONDS = 1.0  # output comes in bursts, so less says little
_OF_THE_PAST = 0.5  # in the time left: the job's neighbours will change again


class Pace:
    def __init__(self) -> None:
        self._unit: float | None = None
        self._segments: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0.0])  # seconds, and counts
        self._last: tuple[float, float] | None = None  # when it was written, and the count
        self.end: float | None = None
        self.curve = Curve()

    @property
    def is_printed(self) -> bool:
        return bool(self._unit)

    def add(self, segment: Hashable, since: float, job: Readings) -> None:
        """Only a rise that lies wholly within one segment counts. A count that falls has started again."""
        if "progress" in job:
            unit, written, count = float(_OWN_FILE), job["progress_time"], job["progress"]
        elif PRINTED in job and self._unit != _OWN_FILE:
            unit, written, count = job[PRINTED_UNIT], job[PRINTED_TIME], job[PRINTED]
        else:
            return
        if unit != self._unit:
            self._unit, self._last, self.end, self.curve = unit, None, None, Curve()
            self._segments.clear()
        if self._last:
            then, before = self._last
            if count == before:
                return
            if count > before and then < written:
                self.curve.add(then, written, count - before)
            if count > before and since <= then < written:
                self._segments[segment][0] += written - then
                self._segments[segment][1] += count - before
        self._last = written, count
        if self.is_printed and PRINTED_LEFT in job and self._segments:
            seconds, counts = map(sum, zip(*self._segments.values(), strict=True))
            now = self.seconds_per_count(segment) or seconds / counts
            self.end = written + job[PRINTED_LEFT] * (now + _OF_THE_PAST * (seconds / counts - now))

    def seconds_per_count(self, segment: Hashable) -> float | None:
        seconds, counts = self._segments.get(segment, (0.0, 0.0))
        return seconds / counts if counts and seconds >= self.is_printed * _SHORTEST_PRINTED_SECONDS else None

    def forget(self, segment: Hashable) -> None:
        self._segments.pop(segment, None)
