"""From a line of output to the numbers in it that could be progress."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slurm_hetero.printed.labels import STAMP, Kind, Label, has_simulated_date, labels_in
from slurm_hetero.printed.table import Tables
from slurm_hetero.printed.totals import Stated

LONGEST_LINE = 600  # the rest is not looked at
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00\x08]+")
_BAR = re.compile(r"[\u2500-\u25ff]+|[#=*>-]{3,}")
_STAMPS = re.compile(
    r"(?<![\d.])\d(?:\d{3}[-/]\d\d[-/]\d\d[t_ ]\d|\d/\d\d \d|\d?-\d)?\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"
    r"|(?<![\d.])\d+(?:[-/.]\d+){2,}"
)
_DAY = re.compile(rf"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) \d\d?,? {STAMP}(?: \d{{4}}\b)?")
_UNIT = re.compile("step|iter|epoch")
_JOINED = re.compile(r"(?<![\w/.-])(step|iter|iteration|epoch)-?(?=\d)")
_NUMBER = re.compile(r"(?<![\w.])(?<!\w-)(-?\d+(?:,\d{3}(?![\d.]))*(?:\.\d+)?(?:e[-+]?\d+)?)")
_RANK = re.compile(r"(\d+): (?=\D)|\[?rank ?(\d+)\]?:? ?")
_CELL = r"[-+]?\.?\d[\d.]*(?:e[-+]?\d+)?%?"
_ROW = re.compile(rf"[| ]*{_CELL}(?:[ ,;|\0]+{_CELL})+[ ,|\0]*")
_WHOLE = re.compile(r"\d+|\d+(?:\.\d+)?e\+?\d+")
_LARGEST = 1e15
_MOST_ITEMS = 5e7  # a longer bar most likely counts the bytes of a download
_LARGEST_OF = {Kind.PERCENT: 100, Kind.TIME: 1e9}  # a larger time is the clock's


class PrintedValue(NamedTuple):
    label: Label
    value: float
    total: float | None = None
    title: str = ""  # the words after a fraction


class Lines:
    """Of one stream, in order: a table's heading, and the rank that is followed, hold for later lines."""

    def __init__(self, stated: Stated) -> None:
        self._stated = stated
        self._tables = Tables()
        self._rank: str | None = None

    def values(self, text: str) -> Iterator[PrintedValue]:
        line = " ".join(_BAR.sub("~", _ESCAPES.sub("", text[:LONGEST_LINE])).lower().split())
        if (rank := _RANK.match(line)) and f"{rank[1]}:\t" not in text:
            self._rank = self._rank or rank[1] or rank[2]
            line = line[rank.end() :] if self._rank in rank.groups() else ""
        if stamp := _STAMPS.search(line):
            if stamp.start() and has_simulated_date(line[: stamp.start()], line):
                yield PrintedValue(Label((STAMP, line[: stamp.start()][-40:]), Kind.TIME), _seconds(stamp[0]))
            line = _DAY.sub(STAMP, _STAMPS.sub(STAMP, line))
        if row := self._tables.step_in(line):
            yield PrintedValue(row[0], float(row[1]))
            return
        if _ROW.fullmatch(line):
            yield from _in_row(re.findall(_CELL, line))
            return
        if _UNIT.search(line):
            self._stated.note(line)
            line = _JOINED.sub(r"\1 ", line)
        parts = _NUMBER.split(line)
        if len(parts) < 8 and "%|" not in line:
            self._tables.note_heading(line)
        yield from _in_text(tuple(parts[::2]), [each.replace(",", "") for each in parts[1::2]])


def _in_text(texts: tuple[str, ...], numbers: list[str]) -> Iterator[PrintedValue]:
    for index, label in labels_in(texts) if numbers else ():
        value, total = float(numbers[index]), float(numbers[index + 1]) if label.has_total else None
        most = _LARGEST_OF.get(label.kind, _LARGEST)
        if not 0 <= value <= (most if total is None else total) <= _LARGEST:
            continue
        if not _is_whole(numbers[index]):
            if label.unit in ("epoch", "time"):
                label = label._replace(is_fractional=True)
            elif label.kind not in (Kind.TIME, Kind.PERCENT):
                continue
        if label.kind is Kind.BARE and label.is_named and not any("." in each for each in numbers):
            label = label._replace(is_named=False)
        if label.is_bar and (total or 0) > _MOST_ITEMS:
            label = label._replace(is_aside=True)
        title = "" if total is None or label.is_bar else texts[index + 2]
        yield PrintedValue(label, value, 100 if label.kind is Kind.PERCENT else total, title)


def _in_row(cells: list[str]) -> Iterator[PrintedValue]:
    if _is_whole(cells[0]) and any("." in each for each in cells):
        yield PrintedValue(Label((len(cells),), Kind.BARE), float(cells[0]))


def _is_whole(number: str) -> bool:
    """As `1.5e+05` is, and a measured `3.0` is not."""
    return _WHOLE.fullmatch(number) is not None and float(number).is_integer() and float(number) <= _LARGEST


def _seconds(stamp: str) -> float:
    """Near enough for a number that only has to rise."""
    fields = [float(each[:9]) for each in re.findall(r"\d+", stamp)]
    sizes = (372 * 86400, 31 * 86400, 86400, 3600, 60, 1)[0 if len(fields) > 4 or ":" not in stamp else 3 :]
    return sum(field * size for field, size in zip(fields, sizes, strict=False))
