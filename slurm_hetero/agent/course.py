"""How a job's progress has gone: its pauses, and when its total will be reached at its best and its worst pace."""

from collections import deque
from typing import NamedTuple

from slurm_hetero.model.sample import (
    DONE,
    EARLIEST_END,
    LATEST_END,
    LONGEST_PAUSE,
    PRINTED,
    PRINTED_LEFT,
    PRINTED_TIME,
    PRINTED_TOTAL,
    PRINTED_UNIT,
    QUIET,
    Readings,
)

_FEWEST_PAUSES = 3  # for the longest to be its usual one
_MARKS, _MARKS_GROW = 4, 1.26  # so they reach back over the last half of its run
_SHORTEST_SECONDS = 1.0  # output comes in bursts, so less says little


class _Mark(NamedTuple):
    time: float
    advance: float


class Course:
    def __init__(self) -> None:
        self._counts: tuple[float | None, ...] | None = None
        self._moved = self._longest_pause = 0.0
        self._pauses = 0
        self._is_at_its_end = False
        self._unit: float | None = None
        self._first = self._last = _Mark(0.0, 0.0)
        self._marks, self._rises = deque[_Mark](maxlen=_MARKS), 0
        self._ends: Readings = {}
        self._present: Readings = {}

    def add(self, now: float, job: Readings) -> None:
        self._present = {}
        if PRINTED in job:
            self._follow_total(job)
        if PRINTED in job or "progress" in job:
            self._follow_pauses(job)
            # What follows its last count, such as saving its results, can take any time.
            if self._pauses >= _FEWEST_PAUSES and ("progress" in job or not self._is_at_its_end):
                self._present = {QUIET: max(0.0, now - self._moved), LONGEST_PAUSE: self._longest_pause}
        if (total := job.get(PRINTED_TOTAL)) and PRINTED_LEFT in job:
            self._present[DONE] = max(0.0, 1 - job[PRINTED_LEFT] / total)

    def readings(self, since_1970: float) -> Readings:
        ends = self._ends if DONE in self._present else {}
        present = {name: round(value, 4) for name, value in self._present.items()}
        return present | {name: round(end + since_1970, 1) for name, end in ends.items()}

    def _follow_pauses(self, job: Readings) -> None:
        """Any change is a sign of life: of either count, and of the one that is followed."""
        if (counts := (job.get("progress"), job.get(PRINTED), job.get(PRINTED_UNIT))) == self._counts:
            return
        moved = max(job.get("progress_time", 0.0), job.get(PRINTED_TIME, 0.0))
        if self._counts and moved > self._moved:
            self._pauses, self._longest_pause = self._pauses + 1, max(self._longest_pause, moved - self._moved)
        self._counts, self._moved = counts, max(moved, self._moved)

    def _follow_total(self, job: Readings) -> None:
        mark, left, before = _Mark(job[PRINTED_TIME], job[PRINTED]), job.get(PRINTED_LEFT), self._last
        if job[PRINTED_UNIT] != self._unit or mark.advance < before.advance:
            self._unit, self._first, self._last, self._rises, self._ends = job[PRINTED_UNIT], mark, mark, 0, {}
            self._is_at_its_end = left == 0
            self._marks.clear()
            return
        if mark.advance == before.advance or mark.time <= before.time:
            return
        self._last, self._rises = mark, self._rises + 1
        self._is_at_its_end = (
            left is not None and left <= mark.advance - before.advance
        )  # its last step may go unprinted
        first, marks = self._first, self._marks
        if not marks or mark.time - first.time >= _MARKS_GROW * (marks[-1].time - first.time):
            marks.append(mark)
        self._ends = {}
        if left and mark.time - first.time >= _SHORTEST_SECONDS:
            paces = [(mark.time - each.time) / (mark.advance - each.advance) for each in (first, *list(marks)[:-1])]
            chance = 1 + 1 / self._rises**3  # one step may be twice as long as the rest
            soonest, latest = left * min(paces) / chance, left * max(paces) * chance
            self._ends = {EARLIEST_END: mark.time + soonest, LATEST_END: mark.time + latest}
