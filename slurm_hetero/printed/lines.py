"""From a line of output to the numbers in it that could be progress."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slurm_hetero.printed.labels import STAMP, STEP_WORDS, Kind, Label, has_simulated_date, labels_in, unit_of

LONGEST_LINE = 600  # the rest is not looked at
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00\x08]+")
_BAR = re.compile(r"[\u2500-\u25ff]+|[#=*>-]{3,}")
_STAMPS = re.compile(
    r"(?<![\d.])\d(?:\d{3}[-/]\d\d[-/]\d\d[t_ ]\d|\d/\d\d \d|\d?-\d)?\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"
    r"|(?<![\d.])\d+(?:[-/.]\d+){2,}"
)
_NUMBER = re.compile(r"(?<![\w.])(?<!\w-)(-?\d+(?:,\d{3}(?![\d.]))*(?:\.\d+)?(?:e[-+]?\d+)?)")
_RANK = re.compile(r"(\d+): (?=\D)|\[?rank ?(\d+)\]?:? ?")
_CELL = r"[-+]?\.?\d[\d.]*(?:e[-+]?\d+)?%?"
_ROW = re.compile(rf"[| ]*{_CELL}(?:[ ,;|\0]+{_CELL})+[ ,|\0]*")
_HEADING = re.compile(rf"\W*(?:\w+[_ ])?({STEP_WORDS})s?\W*")
_STATED_TOTAL = re.compile(
    r"(?:^|\brun(?:ning)? (?:for )?|\btotal of )(\d+) (step|iter|epoch)"
    r"|\b(?:n|n_|num[_ ]|max[_ ]|total[_ ](?:\w+ )?)(step|iter|epoch)[a-z]* ?[=:] ?(\d[\d,]*)$"
)
_LARGEST = 1e15


class PrintedValue(NamedTuple):
    label: Label
    value: float
    total: float | None = None


class Lines:
    """Of one stream, in order: a table's heading, and the rank that is followed, hold for later lines."""

    def __init__(self, stated: dict[str, float]) -> None:
        """`stated` gets each total that a line states, by its unit."""
        self._stated = stated
        self._column: tuple[int, str] | None = None
        self._rank: str | None = None

    def values(self, text: str) -> Iterator[PrintedValue]:
        line = " ".join(_BAR.sub("~", _ESCAPES.sub("", text[:LONGEST_LINE])).lower().split())
        if (rank := _RANK.match(line)) and f"{rank[1]}:\t" not in text:
            self._rank = self._rank or rank[1] or rank[2]
            line = line[rank.end() :] if self._rank in rank.groups() else ""
        if stamp := _STAMPS.search(line):
            if stamp.start() and has_simulated_date(line[: stamp.start()], line):
                yield PrintedValue(Label((STAMP, line[: stamp.start()][-40:]), Kind.TIME), _seconds(stamp[0]))
            line = _STAMPS.sub(STAMP, line)
        if _ROW.fullmatch(line):
            yield from self._in_row(re.findall(_CELL, line))
            return
        parts = _NUMBER.split(line)
        if len(parts) == 1:
            self._note_heading(line)
            return
        numbers = [each.replace(",", "") for each in parts[1::2]]
        if len(numbers) <= 2 and (stated := _STATED_TOTAL.search(line)):
            self._stated[stated[2] or stated[3]] = float((stated[1] or stated[4]).replace(",", "")[:15])
        for index, label in labels_in(tuple(parts[::2])):
            value, total = float(numbers[index]), float(numbers[index + 1]) if label.has_total else None
            is_whole = numbers[index].isdecimal() or label.kind in (Kind.TIME, Kind.PERCENT) or label.unit == "epoch"
            most = {Kind.PERCENT: 100, Kind.TIME: 1e9}.get(label.kind, _LARGEST)  # a larger time is the clock's
            is_measured = label.kind is not Kind.BARE or any("." in each for each in numbers)
            if is_whole and is_measured and 0 <= value <= (most if total is None else total) <= _LARGEST:
                yield PrintedValue(label, value, 100 if label.kind is Kind.PERCENT else total)

    def _note_heading(self, line: str) -> None:
        cells = re.split(r"[,;|]", line.strip("|")) if re.search(r"[,;|]", line) else line.lstrip("# ").split()
        if len(cells) > 1 and (
            found := [(i, m) for i, cell in enumerate(cells[:4]) if (m := _HEADING.fullmatch(cell))]
        ):
            # Of `Time_Iter | Inner_Iter` either will do, and a sentence seldom has a row of numbers under it.
            self._column = found[0][0], found[0][1][1]

    def _in_row(self, cells: list[str]) -> Iterator[PrintedValue]:
        column, word = self._column or (0, None)
        if column < len(cells) and cells[column].isdecimal() and float(cells[column]) <= _LARGEST:
            key = word, len(cells)
            if word:
                yield PrintedValue(Label(key, Kind.STEP, unit_of(word)), float(cells[column]))
            elif any("." in each for each in cells):
                yield PrintedValue(Label(key, Kind.BARE, needs_stride=True), float(cells[column]))


def _seconds(stamp: str) -> float:
    """Near enough for a number that only has to rise."""
    fields = [float(each[:9]) for each in re.findall(r"\d+", stamp)]
    sizes = (372 * 86400, 31 * 86400, 86400, 3600, 60, 1)[0 if len(fields) > 4 or ":" not in stamp else 3 :]
    return sum(field * size for field, size in zip(fields, sizes, strict=False))
