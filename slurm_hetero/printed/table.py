"""Tables with a column of steps. A heading names the rows that look like its first, until that column falls."""

import re
from dataclasses import dataclass

from slurm_hetero.printed.labels import STEP_WORD, Kind, Label, unit_of

_HEADING = re.compile(rf"\W*(?:\w+[_ ])?({STEP_WORD})s?\W*")
_STEP_WORD = re.compile(rf"(?:\b|_)(?:{STEP_WORD})s?\b")
_PROSE = re.compile(r"\b(?:the|to|is|are|was|for|with|from)\b")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.]*(?:[ed][-+]?\d+)?\W*")
_STEP = re.compile(r"(\d{1,15}):?")
_SEPARATOR = re.compile("[,;|]")
_MOST_LINES_TO_FIRST_ROW, _MOST_LINES_BETWEEN_ROWS, _MOST_ODD_CELLS = 6, 20, 3


@dataclass(slots=True)
class _Table:
    label: Label
    column: int
    names: int  # in its heading
    is_separated: bool  # by more than blanks
    patience: int = _MOST_LINES_TO_FIRST_ROW  # the lines that may still come before its next row
    width: int = 0
    last: int = 0

    def opens_with(self, line: str) -> bool:
        """A heading's words and a row's cells are often out of line by one, as `VM Iter` is over `7`."""
        cells = _cells(line, self.is_separated)
        columns = (each for each in (self.column, *range(self.column + 2)) if _step_at(cells, each) is not None)
        if (column := next(columns, None)) is None or min(self.names, sum(map(_is_number, cells))) < len(cells) / 2:
            return False
        self.column, self.width = column, len(cells)
        return True

    def step_in(self, line: str) -> int | None:
        cells = _cells(line, self.is_separated)
        step, is_alike = _step_at(cells, self.column), abs(len(cells) - self.width) <= _MOST_ODD_CELLS
        if step is None or sum(map(_is_number, cells)) < 2:
            return None
        if step < self.last:
            self.patience = 0
        elif is_alike or step == self.last + 1:
            self.last, self.patience = step, _MOST_LINES_BETWEEN_ROWS
            return step
        return None


class Tables:
    """What looks like a heading may be a remark between two rows, so it waits for a first row of its own."""

    def __init__(self) -> None:
        self._open: _Table | None = None
        self._headed: _Table | None = None

    def note_heading(self, line: str) -> None:
        """Of `Time_Iter | Inner_Iter` either will do. A line that ends with such a word is a remark."""
        if not _STEP_WORD.search(line) or _PROSE.search(line):
            return
        is_separated = len(_SEPARATOR.findall(line)) > line.count(" ") / 4
        cells = _cells(line, is_separated)
        names = [each for each in cells if re.search("[a-z]", each)]
        for column, cell in enumerate(names[:-1][:4]):
            if (word := _HEADING.fullmatch(cell)) and not any(map(_is_number, cells)):
                label = Label(("column", word[1]), Kind.STEP, unit_of(word[1]), is_named=True)
                self._headed = _Table(label, column, len(names), is_separated)
                return

    def step_in(self, line: str) -> tuple[Label, int] | None:
        """None if the line is no row of such a table. A row has a measurement, with decimals."""
        if not (self._open or self._headed):
            return None
        self._open, self._headed = _still(self._open), _still(self._headed)
        for table in filter(None, (self._open, self._headed) if "." in line else ()):
            if (table.width or table.opens_with(line)) and (step := table.step_in(line)) is not None:
                self._open, self._headed = table, None
                return table.label, step
        return None


def _still(table: _Table | None) -> _Table | None:
    if table is None or not table.patience:
        return None
    table.patience -= 1
    return table


def _cells(line: str, is_separated: bool) -> list[str]:
    if is_separated and _SEPARATOR.search(line):
        return list(filter(None, map(str.strip, _SEPARATOR.split(line))))
    return line.lstrip("# ").split()


def _step_at(cells: list[str], column: int) -> int | None:
    found = _STEP.fullmatch(cells[column]) if column < len(cells) else None
    return int(found[1]) if found else None


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
