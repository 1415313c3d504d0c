"""Reads an export of `sacct --parsable2` a part at a time, so that a large one takes little memory."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import webencodings

from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU
from slurm_hetero.slurm import words
from slurm_hetero.tables.reader import Table, TableError, read_in_parts
from slurm_hetero.tables.runs import read_times

MAX_BYTES = 4 << 30
_REQUIRED = ("jobid", "start", "end", "nodelist", "alloctres")
_TEXTS = ("jobid", "nodelist", "alloctres", "app", "jobname", "user", "partition", "timelimit", "state")
_ROWS_AT_ONCE, _LONGEST_LINE, _LONGEST_BROKEN_RECORD = 20_000, 1 << 20, 2048
_EARLIEST = 1e9  # September 2001, before Slurm
_NEVER = {"unknown", "none", "none assigned", ""}


class Allocation(NamedTuple):
    cores: int
    device: str
    unit: str  # what `amount` counts: `cpu`, or the name of a GRES
    amount: int


class Accounted(NamedTuple):
    id: str
    app: str
    user: str
    partition: str
    submit: float | None  # absent if the export has no such column
    start: float
    end: float | None  # absent if it was still running
    limit: float | None
    nodes: tuple[str, ...]
    allocation: Allocation
    state: str
    demands: tuple[str, str] | None  # the device and the features that its owner asked for, if the export says


def read_export(path: Path) -> Iterator[Accounted | None]:
    """None for a job that never ran."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TableError(f"{path}: larger than {MAX_BYTES >> 30} GiB. Export fewer days, with --allocations")
        # sacct prints a job's name in whatever bytes its owner gave.
        with path.open("rb") as raw:
            file = io.TextIOWrapper(raw, webencodings.decode(raw.peek(), "utf-8")[1].name, errors="replace")
            lines = iter(functools.partial(file.readline, _LONGEST_LINE), "")
            for table in read_in_parts(path, _as_csv(lines), _REQUIRED, _ROWS_AT_ONCE):
                yield from _jobs(table)
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from error


def _jobs(table: Table) -> Iterator[Accounted | None]:
    since = next((column for column in ("eligible", "submit") if column in table.columns), None)
    for column in filter(None, (since, "start", "end")):
        table.columns[column][:] = ["" if cell.lower() in _NEVER else cell for cell in table.columns[column]]
    times = zip(*(read_times(table, column) for column in (since or "submit", "start", "end")), strict=True)
    texts = zip(*map(table.texts, _TEXTS), strict=True)
    demands = zip(table.texts("reqtres"), table.texts("constraints"), strict=True)
    says_demands = {"reqtres", "constraints"} <= table.columns.keys()
    for row, ((submit, start, end), cells, (asked, features)) in enumerate(zip(times, texts, demands, strict=True)):
        name, node_list, tres, app, job_name, user, partition, limit, state = cells
        if "." in name:  # a step
            continue
        if start is None or (end is not None and end <= start) or node_list.lower() in _NEVER:
            yield None
            continue
        if (end or start) < _EARLIEST:
            column = "end" if end else "start"
            fix = "A spreadsheet may have turned it into days. Use the file as sacct wrote it"
            raise table.error(row, f"{column.title()} is {table.columns[column][row]}, which is no date. {fix}")
        try:
            nodes = words.hosts(node_list)
        except ValueError as error:
            raise table.error(row, str(error)) from None
        if not (held := _allocation(tres)) or not nodes:
            raise table.error(row, f"AllocTRES is {tres[:60]!r}, with no cpu=COUNT. Export it again, in full")
        submit = min(start, start if submit is None else submit) if since else None
        wanted = ((_allocation(asked) or held).device, features) if says_demands else None
        who = name, app or job_name, user, partition
        yield Accounted(*who, submit, start, end, _seconds(limit), nodes, held, state.upper(), wanted)


_seconds = functools.lru_cache(maxsize=4096)(words.seconds)


@functools.lru_cache(maxsize=4096)
def _allocation(tres: str) -> Allocation | None:
    if not (found := re.search(r"(?:^|,)\s*cpu=(\d+)", tres.lower())):
        return None
    cores = int(found[1])
    first = next((each for each in words.gres_list(tres.lower()) if each.is_accelerator and each.count), None)
    if first is None:
        return Allocation(cores, CPU, CPU, cores)
    device = ACCELERATOR_KINDS[first.name] + (f":{first.model}" if first.model else "")
    return Allocation(cores, device, first.name, first.count)


def _as_csv(lines: Iterator[str]) -> Iterator[str]:
    """sacct quotes nothing, so a | or a line break in a job's name is told by the number of cells."""
    head = [line.lstrip("\ufeff") for line in itertools.islice(lines, 30)]
    first = next((index for index, line in enumerate(head) if re.search(r"(?i)(^|\|)\s*jobid\s*\|", line)), None)
    if first is None:
        yield from itertools.chain(head, lines)
        return
    header = [cell.strip().lower() for cell in head[first].split("|")]
    name = header.index("jobname") if "jobname" in header else None
    output, record = io.StringIO(), ""
    writer = csv.writer(output, lineterminator="\n")
    yield from "\n" * first
    for line in itertools.chain(head[first:], lines):
        record += line.removesuffix("\n")
        cells = record.split("|")
        is_cut = name is not None and name < len(cells) < len(header) - (header[-1] == "")
        if is_cut and len(record) < _LONGEST_BROKEN_RECORD:
            record += " "
            yield "\n"  # keeps the line numbers
            continue
        writer.writerow(_rejoined(cells, header) if len(cells) > len(header) else cells)
        yield output.getvalue()
        record = ""
        output.seek(output.truncate(0))
    yield record.replace("|", ",")


def _rejoined(cells: list[str], header: list[str]) -> list[str]:
    """The extra cells belong to the name, or to the constraint, where | means "or", or to both."""
    columns = [index for index, column in enumerate(header) if column in ("jobname", "constraints")]
    if not columns or "alloctres" not in header:
        return cells
    extra = len(cells) - len(header)
    for in_first in range(extra, -1 if columns[1:] else extra - 1, -1):
        joined = cells.copy()
        for column, more in zip(columns, (in_first, extra - in_first), strict=False):
            joined[column : column + more + 1] = ["|".join(joined[column : column + more + 1])]
        if "cpu=" in joined[header.index("alloctres")] and "cpu=" not in joined[header.index("nodelist")]:
            break
    return joined
