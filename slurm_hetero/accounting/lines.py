"""Makes CSV of what sacct prints. It quotes nothing, so a name's delimiter or line break is told by counting cells."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator

_LONGEST_BROKEN_RECORD = 2048
_HEADER = re.compile(r"(?im)(?:^ *jobid *(?=[|;\t])|(?=[|;\t] *jobid *(?:[|;\t]|$)))(.)")


def as_csv(lines: Iterator[str]) -> Iterator[str]:
    head = [line.lstrip("\ufeff") for line in itertools.islice(lines, 30)]
    found = next(((index, match[1]) for index, line in enumerate(head) if (match := _HEADER.search(line))), None)
    if found is None:
        yield from itertools.chain(head, lines)
        return
    first, delimiter = found
    header = [cell.strip().lower() for cell in head[first].split(delimiter)]
    cut = range(header.index("jobname") + 1, len(header) - (header[-1] == "")) if "jobname" in header else range(0)
    output, record = io.StringIO(), ""
    writer = csv.writer(output, delimiter=delimiter, lineterminator="\n")
    yield from "\n" * first
    for line in itertools.chain(head[first:], lines):
        record += line.removesuffix("\n")
        cells = _cells(record, delimiter, len(header))
        if len(cells) in cut and len(record) < _LONGEST_BROKEN_RECORD and not _has_job(record):
            record += " "
            yield "\n"  # keeps the line numbers
            continue
        writer.writerow(_rejoined(cells, header, delimiter) if len(cells) > len(header) else cells)
        yield output.getvalue()
        record = ""
        output.seek(output.truncate(0))
    yield record


def _has_job(record: str) -> bool:
    """Such a row is short only because its empty cells at the end were trimmed."""
    return bool(re.search(r"\bcpu=\d|None assigned", record))


def _cells(record: str, delimiter: str, count: int) -> list[str]:
    """Quotes are a spreadsheet's if they make a whole row, and otherwise part of a name."""
    if '"' in record:
        with contextlib.suppress(csv.Error):
            if len(cells := next(csv.reader([record], delimiter=delimiter, strict=True))) == count:
                return cells
    return record.split(delimiter)


def _rejoined(cells: list[str], header: list[str], delimiter: str) -> list[str]:
    """The extra cells belong to the name, or to the constraint, where | means "or", or to both."""
    columns = [index for index, column in enumerate(header) if column in ("jobname", "constraints")]
    if not columns or not {"alloctres", "nodelist"} <= set(header):
        return cells
    extra = len(cells) - len(header)
    for in_first in range(extra, -1 if columns[1:] else extra - 1, -1):
        joined = cells.copy()
        for column, more in zip(columns, (in_first, extra - in_first), strict=False):
            joined[column : column + more + 1] = [delimiter.join(joined[column : column + more + 1])]
        held, nodes = joined[header.index("alloctres")], joined[header.index("nodelist")]
        if ("=" in held or not held) and "=" not in nodes:
            break
    return joined
