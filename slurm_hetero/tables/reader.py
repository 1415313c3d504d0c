"""Finds a table in a CSV file, and reads its cells. Each error names the line and the cause."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted, decoded_text

MAX_BYTES = 256 << 20
_HEADER_WITHIN_ROWS, _HEADER_WITHIN_LINES = 30, 5000
_DELIMITERS = ",;\t|"
_SPELLINGS = {"neighbors": "neighbours", "host_neighbors": "host_neighbours", "gpu mib": "gpu_mib"}
_FORMULA = re.compile(r"'*[=+\-@\t\r]")

_POINT = re.compile(r"[+-]?(\d{1,3}(,\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?")
_COMMA = re.compile(r"[+-]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")


class TableError(HeteroError):
    pass


class NoHeaderError(TableError):
    def __init__(self, cause: str, fix: str = "Add or correct it") -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause = cause


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula. Reading undoes it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    lines: list[int]
    columns: dict[str, list[str]]

    def error(self, row: int, message: str) -> TableError:
        return TableError(f"{self.path}, line {self.lines[row]}: {message}")

    def texts(self, column: str, required: bool = False) -> list[str]:
        cells = self.columns.get(column) or [""] * len(self.lines)
        if required and "" in cells:
            raise self.error(cells.index(""), f"{column} is empty. Fill it in, or remove the row")
        return [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]

    def numbers(self, column: str, required: bool = False) -> list[float | None]:
        """None for an empty cell. A whole column has one decimal mark."""
        cells = [_GROUPING.sub("", cell).replace("\u2212", "-") for cell in self.texts(column, required)]
        comma = self._has_decimal_comma(column, cells)
        pattern, values = _COMMA if comma else _POINT, list[float | None]()
        for row, cell in enumerate(cells):
            plain = cell.replace(".", "").replace(",", ".") if comma else cell.replace(",", "")
            value = float(plain) if pattern.fullmatch(cell) and re.match(r"[+-]?\.?\d", plain) else math.nan
            if cell and not math.isfinite(value):
                example = "12,5" if comma else "12.5"
                raise self.error(row, f"{column} is {cell[:40]!r}, not a finite number. Write one such as {example}")
            values.append(value if cell else None)
        return values

    def _has_decimal_comma(self, column: str, cells: list[str]) -> bool:
        unclear = None
        for row, cell in enumerate(cells):
            if _EITHER.fullmatch(cell):
                unclear = row if unclear is None else unclear
            elif bool(_COMMA.fullmatch(cell)) != bool(_POINT.fullmatch(cell)):
                return bool(_COMMA.fullmatch(cell))
        # Only cells such as 1.234 or 1,234 are left: trust the mark that is customary with this delimiter.
        if unclear is None or ("," in cells[unclear]) == (self.delimiter == ";"):
            return unclear is not None and self.delimiter == ";"
        raise self.error(
            unclear,
            f"{column} is {cells[unclear]!r}, which could have a decimal mark or a thousands separator. "
            "Save the file without thousands separators, with commas between cells and a decimal point",
        )


def read_table(path: Path, required: Sequence[str]) -> Table:
    return next(read_in_parts(path, io.StringIO(read_text(path), newline=None), required))


def read_in_parts(path: Path, lines: Iterator[str], required: Sequence[str], size: float = math.inf) -> Iterator[Table]:
    """Tables of at most `size` rows, for a file that is too large to hold. The last may be empty."""
    head = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
    delimiter, skipped = _find_header(path, "".join(head), required)
    rows = itertools.islice(_rows(path, itertools.chain(head, lines), delimiter), skipped, None)
    header_line, header = next(rows)
    names = [_column_name(cell) for cell in header]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise TableError(f"{path}, line {header_line}: two columns are called {twice}. Rename or remove one")
    table = Table(path, delimiter, [], {name: [] for name in names if name})
    for line, cells in rows:
        if "\n" in (whole := delimiter.join(cells)) and whole.count(delimiter) >= 2 * len(names) - 2 > 0:
            raise TableError(f"{path}, line {line}: a cell holds the rows above. Look for a quote that is not closed")
        if cells[0].startswith("#") and not any(cells[1:]):
            continue
        if cells == header:  # two files joined into one
            continue
        table.lines.append(line)
        if any(cells[len(names) :]):
            fix = "Quote a cell that holds the delimiter, such as a number with a decimal comma"
            raise table.error(-1, f"{counted(len(cells), 'cell')}, but the header has {len(names)}. {fix}")
        for name, cell in itertools.zip_longest(names, cells[: len(names)], fillvalue=""):
            if name:
                table.columns[name].append(cell)
        if len(table.lines) >= size:
            yield table
            table = Table(path, delimiter, [], {name: [] for name in table.columns})
    yield table


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
        if max(len(content), path.stat().st_size) > MAX_BYTES:
            raise TableError(f"{path}: larger than {MAX_BYTES >> 20} MiB, the limit for a table. Split it")
        return decoded_text(content)
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise TableError(f"{path}, line {line}: not UTF-8 text. Save it as CSV in UTF-8") from error


def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that aren't blank, with their line numbers."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip().strip("\ufeff\u200b\x1a") for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise TableError(f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed") from error


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int]:
    """The delimiter, and how many rows come before the header."""
    best = (0, 0, ",", 0, 1)
    for delimiter in _DELIMITERS:
        for index, (line, cells) in enumerate(
            itertools.islice(_rows(path, io.StringIO(text[:100_000]), delimiter), _HEADER_WITHIN_ROWS)
        ):
            found = len(set(required) & set(map(_column_name, cells)))
            if found and (found, len(cells)) > best[:2] and (found > best[0] or delimiter != best[2]):
                best = found, len(cells), delimiter, index, line
    found, _, delimiter, index, line = best
    if found < len(required):
        raise NoHeaderError(f"{path}, line {line}: no header with the columns {', '.join(required)}")
    return delimiter, index


def _column_name(cell: str) -> str:
    name = cell.casefold().lstrip("# ")
    return _SPELLINGS.get(name, name)
