"""Tables with a column of steps. A heading names the rows under it, for as long as that column does not fall."""

import re
from dataclasses import dataclass

from slurm_hetero.printed.labels import STEP_WORD, Kind, Label, unit_of

_HEADING = re.compile(rf"\W*(?:\w+[_ ])?({STEP_WORD})s?\W*")
_NUMERIC = re.compile(r"[-+]?\.?\d[\d.]*(?:[ed][-+]?\d+)?\W*")
_SEPARATOR = re.compile("[,;|]")
_MOST_LINES_TO_FIRST_ROW, _MOST_ODD_CELLS = 6, 2


@dataclass(slots=True)
class _Table:
    label: Label
    column: int
    lines: int = 0  # since its heading
    width: int = 0
    last: int = 0

    def step_in(self, cells: list[str]) -> int | None:
        cell = cells[self.column].rstrip(":") if self.column < len(cells) else ""
        if not (cell.isdecimal() and len(cell) < 16):
            return None
        numbers = sum(_NUMERIC.fullmatch(each) is not None for each in cells)
        return int(cell) if numbers >= max(2, len(cells) / 2) else None


class Tables:
    """What looks like a heading may be a remark between two rows, so it waits for a first row of its own."""

    def __init__(self) -> None:
        self._open: _Table | None = None
        self._headed: _Table | None = None

    def note_heading(self, line: str) -> None:
        """Of `Time_Iter | Inner_Iter` either will do."""
        cells = _cells(line)
        for column, cell in enumerate(cells[:4] if len(cells) > 1 else ()):
            if (word := _HEADING.fullmatch(cell)) and not any(map(_NUMERIC.fullmatch, cells)):
                self._headed = _Table(Label(("column", word[1]), Kind.STEP, unit_of(word[1]), is_named=True), column)
                return

    def step_in(self, line: str) -> tuple[Label, int] | None:
        """None if the line is no row of such a table."""
        cells = _cells(line) if self._open or self._headed else []
        if headed := self._headed:
            headed.lines += 1
            if headed.step_in(cells) is not None:
                self._open, self._headed, headed.width = headed, None, len(cells)
            elif headed.lines >= _MOST_LINES_TO_FIRST_ROW:
                self._headed = None
        if (table := self._open) is None or (step := table.step_in(cells)) is None:
            return None
        if step < table.last:
            self._open = None
        if step < table.last or abs(len(cells) - table.width) > _MOST_ODD_CELLS:
            return None
        table.last = step
        return table.label, step


def _cells(line: str) -> list[str]:
    words, fields = line.lstrip("# ").split(), _SEPARATOR.split(line)
    return list(filter(None, map(str.strip, fields))) if len(fields) > max(1, len(words) / 3) else words
