"""Follows every count in a job's output, and picks the one that is its progress."""

import itertools
import math
import re
from collections.abc import Hashable
from typing import NamedTuple

from slurm_hetero.printed.count import Count
from slurm_hetero.printed.labels import Kind
from slurm_hetero.printed.lines import LONGEST_LINE, Lines, PrintedValue

_MOST_COUNTS = 32
_CUT_WORD = re.compile(r"[\w.,/]{1,40}\Z")


class Progress(NamedTuple):
    number: int  # of its count. Another number means another unit.
    first: float
    last: float
    advance: float  # the work between those two, over restarts of the count
    total: float | None  # of the whole run
    left: float | None
    time: float  # of the last rise


class Stream:
    def __init__(self, stated: dict[str, float]) -> None:
        self.lines, self.unfinished = Lines(stated), ""
        self.is_cut = False  # the next text starts in the middle of a line


class Reader:
    def __init__(self) -> None:
        self._counts: dict[tuple[Hashable, ...], Count] = {}
        self._stated: dict[str, float] = {}
        self._streams: dict[Hashable, Stream] = {}
        self._numbers = itertools.count(1)
        self._first_rise = self._last_rise = math.nan

    def feed(self, text: str, now: float, stream: Hashable = None, most_lines: int | None = None) -> int:
        """The next piece of a stream, written by `now`. Returns how many lines were looked at: at most the last few."""
        own = self._streams.get(stream) or self._streams.setdefault(stream, Stream(self._stated))
        *lines, unfinished = (own.unfinished + text).replace("\r", "\n").split("\n")
        if own.is_cut:
            own.is_cut, lines, unfinished = not lines, lines[1:], unfinished if lines else ""
        own.unfinished = unfinished[:LONGEST_LINE]
        lines = list(filter(None, lines))
        if most_lines is not None and len(lines) > most_lines:
            self._note_gap(stream, len(lines) - most_lines)
            lines = lines[len(lines) - most_lines :]
        # A bar's latest drawing has no line end yet. A buffer may have cut its last word short.
        if "\r" in text[-LONGEST_LINE:] and text.rfind("\r") > text.rfind("\n"):
            lines.append(_CUT_WORD.sub("", own.unfinished))
        for line in lines:
            for printed in own.lines.values(line):
                self._take(stream, printed, now)
        return len(lines)

    def skip(self, stream: Hashable = None) -> None:
        """Some of the stream goes unread."""
        own = self._streams.get(stream) or self._streams.setdefault(stream, Stream(self._stated))
        own.unfinished, own.is_cut = "", True
        self._note_gap(stream, math.inf)

    def forget(self, stream: Hashable) -> None:
        self._streams.pop(stream, None)

    def progress(self) -> Progress | None:
        counts = [each for each in self._counts.values() if each.is_progress]
        if not (counts := [each for each in counts if not self._interrupts(each, counts)]):
            return None
        count = max(counts, key=self._merit)
        total, left = self._whole(count)
        return Progress(count.number, count.first, count.last, count.advance, total, left, count.rose)

    def _take(self, stream: Hashable, printed: PrintedValue, now: float) -> None:
        label, value, total = printed
        key = stream, label.key, label.kind, total
        if (count := self._counts.get(key)) and count.add(value, now):
            if count.rose == now and count.rises:
                self._first_rise, self._last_rise = min(now, self._first_rise), now
            return
        if len(self._counts) >= _MOST_COUNTS and not count:
            least = min(self._counts.items(), key=lambda each: (each[1].is_progress, each[1].prints, each[1].number))
            del self._counts[least[0]]
        self._counts[key] = Count(label, next(self._numbers), value, value, total, now)

    def _note_gap(self, stream: Hashable, lines: float) -> None:
        for key, count in self._counts.items():
            if key[0] == stream:
                count.skipped += lines

    def _merit(self, count: Count) -> tuple[float, ...]:
        """The finest count of the job's main phase. One that stopped in the first half belongs to its preparation."""
        label, is_current = count.label, count.rose >= (self._first_rise + self._last_rise) / 2
        rises = count.rises * (label.kind.value or 1)
        return not label.is_aside, label.kind is not Kind.BARE, is_current, rises, label.has_total, -count.number

    def _interrupts(self, count: Count, others: list[Count]) -> bool:
        """Whether it is a bar that comes only now and then during a longer one, as an evaluation does."""
        return count.total is not None and any(
            (other.total or 0) > count.total
            and other.label.unit != "epoch"
            and not (other.restarts or other.label.is_aside)
            and other.number < count.number
            and other.rose >= count.rose
            and other.advance > 2 * (count.restarts + 1)
            for other in others
        )

    def _whole(self, count: Count) -> tuple[float | None, float | None]:
        """The work in the whole run, and what is left of it. The length of one epoch is no total."""
        if count.total is None:
            is_timed = count.label.kind is Kind.BARE or count.label.unit
            total = self._stated.get(count.label.unit or "step") if is_timed and not count.restarts else None
            return (total, total - count.last) if total and total >= count.last else (None, None)
        outer = next((each for each in self._counts.values() if _counts_the_rounds(each, count)), None)
        if outer is None:
            return (None, None) if count.restarts else (count.total, count.total - count.last)
        if (rounds := outer.total or self._stated.get("epoch")) is None or rounds < outer.last:
            return None, None
        later_rounds = max(0, rounds - outer.last - (outer.first == 0 or outer.label.is_bar))
        return rounds * count.total, (later_rounds + 1) * count.total - count.last


def _counts_the_rounds(outer: Count, inner: Count) -> bool:
    if outer is inner or outer.restarts or outer.label.is_aside or not outer.last.is_integer() or outer.stride > 1:
        return False
    if inner.restarts:
        in_step = abs(outer.rises - inner.restarts) <= 1 and outer.rises > 0
        return in_step and (outer.label.unit == "epoch" or outer.label.has_total)
    return outer.label.unit == "epoch" and outer.label.leads and not outer.rises and inner.label.unit != "epoch"
