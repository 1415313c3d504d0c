"""Follows every count in a job's output, and picks the one that is its progress."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from slurm_hetero.printed.count import Count
from slurm_hetero.printed.labels import Kind
from slurm_hetero.printed.lines import LONGEST_LINE, Lines, PrintedValue
from slurm_hetero.printed.totals import Stated, whole_run

_MOST_COUNTS = 32
_TELLING_DRAWINGS = 3  # of a bar that has only risen, the last few say all
_TELLING = "step", "iter", "epoch", "phase", "stage", "fold"
_NO_DIGITS = str.maketrans("", "", "0123456789 .-")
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
    def __init__(self, stated: Stated) -> None:
        self.lines, self.unfinished = Lines(stated), ""
        self.is_cut = False  # the next text starts in the middle of a line


class Reader:
    def __init__(self) -> None:
        self._counts: dict[tuple[Hashable, ...], Count] = {}
        self._stated = Stated()
        self._streams: dict[Hashable, Stream] = {}
        self._numbers = itertools.count(1)
        self._first_rise = self._last_rise = math.nan
        self._lines = 0

    def feed(self, text: str, now: float, stream: Hashable = None, most_lines: int | None = None) -> int:
        """The next piece of a stream, written by `now`. Returns how many of its lines were looked at."""
        own = self._streams.get(stream) or self._streams.setdefault(stream, Stream(self._stated))
        *lines, unfinished = (own.unfinished + text).replace("\r", "\n").split("\n")
        if own.is_cut:
            own.is_cut, lines, unfinished = not lines, lines[1:], unfinished if lines else ""
        own.unfinished = unfinished[:LONGEST_LINE]
        lines = list(filter(None, lines))
        rare: list[str] = []
        if most_lines is not None and len(lines) > most_lines:
            if "\n" not in text and self._draws_one_long_bar(stream):
                most_lines = min(most_lines, _TELLING_DRAWINGS)
            rare = _rare_lines(lines)[: most_lines // 2] if _is_telling(text) else []
            lines, unread = lines[len(lines) - most_lines + len(rare) :], len(lines) - most_lines
            rare = [each for each in rare if each not in lines]
            self._read(rare, now, stream)
            self._note_gap(stream, unread)
        # A bar's latest drawing has no line end yet. A buffer may have cut its last word short.
        is_half_drawn = "%" in own.unfinished and "/" not in own.unfinished
        if "\r" in text[-LONGEST_LINE:] and text.rfind("\r") > text.rfind("\n") and not is_half_drawn:
            lines.append(_CUT_WORD.sub("", own.unfinished))
        self._read(lines, now, stream)
        return len(rare) + len(lines)

    def skip(self, stream: Hashable = None) -> None:
        """Some of the stream goes unread."""
        own = self._streams.get(stream) or self._streams.setdefault(stream, Stream(self._stated))
        own.unfinished, own.is_cut = "", True
        self._note_gap(stream, math.inf)

    def forget(self, stream: Hashable) -> None:
        self._streams.pop(stream, None)

    def progress(self) -> Progress | None:
        counts = [each for each in self._counts.values() if each.is_progress(self._lines)]
        if not (counts := [each for each in counts if not self._interrupts(each, counts)]):
            return None
        count = max(counts, key=self._merit)
        total, left = whole_run(count, self._counts.values(), self._stated) or (None, None)
        return Progress(count.number, count.first, count.last, count.advance, total, left, count.rose)

    def _read(self, lines: list[str], now: float, stream: Hashable) -> None:
        for line in lines:
            self._lines += 1
            for printed in self._streams[stream].lines.values(line):
                self._take(stream, printed, now)

    def _take(self, stream: Hashable, printed: PrintedValue, now: float) -> None:
        label, value, total, title = printed
        key = stream, label.key, label.kind, total
        if key not in self._counts:
            if len(self._counts) >= _MOST_COUNTS:
                del self._counts[min(self._counts, key=lambda each: self._worth_keeping(self._counts[each]))]
            if same := [each for each in self._of(stream) if each.goes_on_as(label, value, self._lines)]:
                self._counts[key] = same[0]
        if (count := self._counts.get(key)) and count.add(value, title, now, self._lines):
            if count.rose == now and count.rises:
                self._first_rise, self._last_rise = min(now, self._first_rise), now
            return
        new = Count(label, next(self._numbers), value, value, total, now, self._lines, self._lines, title=title)
        if count:
            new.rounds, new.losses = count.rounds + (value < count.last), count.losses + 1
        self._counts[key] = new

    def _worth_keeping(self, count: Count) -> tuple[float, ...]:
        """Noise that was printed often long ago must not crowd out a count that has only just begun."""
        age = (self._lines - count.rose_in + 1) * (10 if count.label.kind is Kind.BARE else 1)
        return count.rises > 0 and count.is_progress(self._lines), -age

    def _draws_one_long_bar(self, stream: Hashable) -> bool:
        bars = (count for count in self._of(stream) if count.label.is_bar and count.rose_in == self._lines)
        return any(bar.rises > _TELLING_DRAWINGS and not (bar.rounds or bar.stumbles) for bar in bars)

    def _note_gap(self, stream: Hashable, lines: float) -> None:
        for count in self._of(stream):
            count.skipped += lines

    def _of(self, stream: Hashable) -> list[Count]:
        """A count may stand under several names."""
        return list(dict.fromkeys(count for key, count in self._counts.items() if key[0] == stream))

    def _merit(self, count: Count) -> tuple[float, ...]:
        """The finest count of the job's main phase that can be followed. One that stopped early was preparation."""
        label, is_current = count.label, count.rose >= (self._first_rise + self._last_rise) / 2
        rises = count.rises * (label.kind.value or 1)
        standing = not label.is_aside, label.kind is not Kind.BARE, is_current, count.losses < 2
        return *standing, rises, label.has_total, -count.number

    def _interrupts(self, count: Count, others: list[Count]) -> bool:
        """Whether it is a bar that comes only now and then during another, as an evaluation does."""
        return count.total is not None and any(
            other.total
            and other.label.unit != "epoch"
            and not (other.rounds or other.label.is_aside)
            and other.began < count.began < other.rose_in
            and other.advance > 2 * (count.rounds + 1)
            for other in others
        )


def _rare_lines(lines: list[str]) -> list[str]:
    """Those that begin as no other does, and may say what the rest count: a heading, a total, or a new epoch."""
    starts = [line[:24].translate(_NO_DIGITS)[:4] for line in lines]
    times = Counter(starts)
    return [line for line, start in zip(lines, starts, strict=True) if times[start] == 1 and _is_telling(line)]


def _is_telling(text: str) -> bool:
    return any(map(text.lower().__contains__, _TELLING))
