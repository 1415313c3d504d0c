"""Reads an export of `sacct --parsable2` a part at a time, so that a large one takes little memory."""

import contextlib
import functools
import io
import math
import re
import tempfile
from collections import Counter, namedtuple
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import webencodings

from slurm_hetero.accounting.lines import as_csv
from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU
from slurm_hetero.model.text import counted
from slurm_hetero.slurm import past, words
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.tables.reader import NoHeaderError, Table, TableError, read_in_parts
from slurm_hetero.tables.runs import read_times

MAX_BYTES = 4 << 30
SHORTEST_SECONDS = 60  # in a shorter job, the start weighs more than the work
INTERACTIVE = re.compile(r"(?i)((ba|z|t?c)?sh|interactive|salloc|sys/dashboard/.*|.*jupyter.*)$")
_REQUIRED = ("jobid", "start", "end", "nodelist", "alloctres")
_Cells = namedtuple(
    "_Cells", "jobid app jobname user partition state timelimit suspended nodelist reqtres alloctres constraints"
)
_ROWS_AT_ONCE, _LONGEST_LINE = 20_000, 1 << 20
_MOST_OVERRUN, _MOST_OVERRUN_IF_ENDED = 3600, 86400  # OverTimeLimit lets a job pass its limit
_AS_WRITTEN = "Use the file as sacct wrote it"
_EARLIEST = 1e9  # September 2001, before Slurm
_NEVER = {"unknown", "none", "none assigned", ""}


class Allocation(NamedTuple):
    cores: int
    device: str
    unit: str  # what `amount` counts: `cpu`, or the name of a GRES
    amount: int
    memory_mb: int = 0  # on all of its nodes


class Accounted(NamedTuple):
    id: str
    app: str
    user: str
    partition: str
    submit: float | None  # absent if the export has no such column
    start: float
    end: float | None  # absent if it was still running
    suspended: float  # the seconds between those in which it did not run
    limit: float | None
    nodes: tuple[str, ...]
    allocation: Allocation
    state: str
    demands: tuple[str, str] | None  # the device and the features that its owner asked for, if the export says


class LeftOut(StrEnum):
    NEVER_RAN = "that never ran"
    UNFINISHED = "that had not ended"
    RUNAWAY = "that ran away, far past any time limit. See: sacctmgr show runawayjobs"
    INCOMPLETE = "with no usable AllocTRES, NodeList or Suspended"


def left_out_notes(counts: Counter[LeftOut]) -> list[str]:
    return [f"Left out: {counted(counts[why], 'job')} {why}." for why in LeftOut if counts[why]]


def read_export(path: Path) -> Iterator[Accounted | LeftOut]:
    """Each job once, though exports of two periods both have one that spans them. Those that still run come last."""
    seen: set[int] = set()
    running: dict[int, Accounted] = {}
    first, last = math.inf, 0.0  # of the jobs that ended
    for key, job in _jobs(_tables(path)):
        if key in seen:
            continue
        if isinstance(job, Accounted):
            if (end := job.end) is None:
                running[key] = job
                continue
            if job.state != "COMPLETED" and _overrun(job, end) > _MOST_OVERRUN_IF_ENDED:
                job = LeftOut.RUNAWAY
            else:
                first, last = min(first, job.start), max(last, end)
        seen.add(key)
        yield job
    for job in (job for key, job in running.items() if key not in seen):
        is_stale = _overrun(job, last) > _MOST_OVERRUN if job.limit else job.start < first <= last
        yield LeftOut.RUNAWAY if is_stale else job


@contextlib.contextmanager
def export_from_slurm(days: float) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace", suffix="-sacct.txt") as export:
        export.writelines(past.jobs_by_day(Commands(), days))
        export.flush()
        yield Path(export.name)


def _overrun(job: Accounted, now: float) -> float:
    return now - job.start - job.suspended - (job.limit or math.inf)


def _tables(path: Path) -> Iterator[Table]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TableError(f"{path}: larger than {MAX_BYTES >> 30} GiB. Export fewer days, with --allocations")
        # sacct prints a job's name in whatever bytes its owner gave.
        with path.open("rb") as raw:
            file = io.TextIOWrapper(raw, webencodings.decode(raw.peek(), "utf-8")[1].name, errors="replace")
            lines = iter(functools.partial(file.readline, _LONGEST_LINE), "")
            yield from read_in_parts(path, as_csv(lines), _REQUIRED, _ROWS_AT_ONCE)
    except NoHeaderError as error:
        command = f"sacct --allusers --allocations --parsable2 --starttime now-30days --format {past.COLUMNS}"
        raise NoHeaderError(error.cause, f"Make the export with: {command}") from None
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from error


def _jobs(tables: Iterator[Table]) -> Iterator[tuple[int, Accounted | LeftOut]]:
    """Each with a key that tells it from all others. Steps are passed over."""
    plain_id = ""  # the last with no dot
    for table in tables:
        if "JobID" in (ids := table.columns["jobid"]):
            raise table.error(ids.index("JobID"), "a header with other columns. Join only exports with one --format")
        since = next((column for column in ("eligible", "submit") if column in table.columns), None)
        for column in filter(None, (since, "start", "end")):
            table.columns[column][:] = ["" if cell.lower() in _NEVER else cell for cell in table.columns[column]]
        times = zip(*(read_times(table, column) for column in (since or "submit", "start", "end")), strict=True)
        texts = zip(*map(table.texts, _Cells._fields), strict=True)
        names_owners = "user" in table.columns or "partition" in table.columns
        for row, ((submit, start, end), cells) in enumerate(zip(times, map(_Cells._make, texts), strict=True)):
            stem, dot, step = cells.jobid.partition(".")
            # 1000.0 is a step of job 1000, or that job as a spreadsheet saved it. A step has no owner.
            lacks_owner = (names_owners or plain_id) and not (cells.user or cells.partition)
            if dot and (step[:1].isalpha() or stem == plain_id or lacks_owner):
                continue
            if start is None and not stem[:1].isdigit():  # a total, or a remark
                continue
            plain_id = plain_id if dot else stem
            submit = (start if submit is None else submit) if since else None
            yield hash((_id(cells.jobid), start)), _job(table, row, cells, submit, start, end)


def _id(cell: str) -> str:
    return cell.removesuffix(".0").removesuffix(",0")


def _job(
    table: Table, row: int, cells: _Cells, submit: float | None, start: float | None, end: float | None
) -> Accounted | LeftOut:
    if "E+" in cells.jobid.upper():
        raise table.error(row, f"JobID is {cells.jobid[:40]}. A spreadsheet may have rounded it. {_AS_WRITTEN}")
    if start is None or (end is not None and end <= start) or cells.nodelist.lower() in _NEVER:
        return LeftOut.NEVER_RAN
    if (end or start) < _EARLIEST:
        column = "end" if end else "start"
        fix = f"A spreadsheet may have turned it into days. {_AS_WRITTEN}"
        raise table.error(row, f"{column.title()} is {table.columns[column][row]}, which is no date. {fix}")
    if cells.alloctres.endswith("+"):
        raise table.error(row, f"AllocTRES is {cells.alloctres[:60]!r}, which is cut short. Export it again, in full")
    try:
        nodes = words.hosts(cells.nodelist)
    except ValueError as error:
        raise table.error(row, str(error)) from None
    held, suspended = _allocation(cells.alloctres), 0 if cells.suspended in ("", "0") else _seconds(cells.suspended)
    if not held or not nodes or suspended is None or (end and suspended >= end - start):
        return LeftOut.INCOMPLETE
    says_demands = "reqtres" in table.columns and "constraints" in table.columns
    demands = ((_allocation(cells.reqtres) or held).device, cells.constraints) if says_demands else None
    who = _id(cells.jobid), cells.app or cells.jobname, cells.user, cells.partition
    submit, limit = None if submit is None else min(submit, start), _seconds(cells.timelimit)
    return Accounted(*who, submit, start, end, suspended, limit, nodes, held, cells.state.upper(), demands)


_seconds = functools.lru_cache(maxsize=4096)(words.seconds)


@functools.lru_cache(maxsize=4096)
def _allocation(tres: str) -> Allocation | None:
    if not (found := re.search(r"(?:^|,)\s*cpu=(\d+)", tres.lower())):
        return None
    size = re.search(r"(?:^|,)\s*mem=(\d+(?:\.\d+)?[kmgtp]?)", tres.lower())
    cores, memory = int(found[1]), words.megabytes(size[1]) if size else 0
    first = next((each for each in words.gres_list(tres.lower()) if each.is_accelerator and each.count), None)
    if first is None:
        return Allocation(cores, CPU, CPU, cores, memory)
    device = ACCELERATOR_KINDS[first.name] + (f":{first.model}" if first.model else "")
    return Allocation(cores, device, first.name, first.count, memory)
