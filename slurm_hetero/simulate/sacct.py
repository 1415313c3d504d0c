"""The jobs in an export of `sacct --parsable2`."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU, SHARE_NAMES
from slurm_hetero.simulate.folder import MOST_JOBS
from slurm_hetero.slurm import words
from slurm_hetero.tables.reader import Table, read_table
from slurm_hetero.tables.runs import read_times

COLUMNS = ("JobID", "JobName", "User", "Partition", "Eligible", "Start", "End", "Timelimit", "NodeList", "AllocTRES")
_REQUIRED = ("jobid", "start", "end", "nodelist", "alloctres")
_EARLIEST = 1e9  # September 2001, before Slurm
_NEVER = {"unknown", "none", "none assigned", ""}


class Recorded(NamedTuple):
    """One job's part on one node."""

    name: str
    app: str
    user: str
    partition: str
    submit: float
    start: float
    end: float
    limit: float | None
    node: str
    device: str
    one_device: bool  # it shares its device: it has cores, or shares of a GPU
    slots: int


def read_sacct(path: Path) -> tuple[list[Recorded], int]:
    """The jobs that ran to an end, and how many did not."""
    table = read_table(path, _REQUIRED, _as_csv)
    since = next((column for column in ("eligible", "submit") if column in table.columns), None)
    if since is None:
        raise HeteroError(f"{path}: no column Eligible or Submit. Export with --format={','.join(COLUMNS)}")
    for column in (since, "start", "end"):
        table.columns[column][:] = ["" if cell.lower() in _NEVER else cell for cell in table.columns[column]]
    times = zip(*(read_times(table, column) for column in (since, "start", "end")), strict=True)
    texts = {column: table.texts(column) for column in (*_REQUIRED, "app", "jobname", "user", "partition", "timelimit")}
    found: list[Recorded] = []
    skipped = 0
    for row, (submit, start, end) in enumerate(times):
        cells = {column: each[row] for column, each in texts.items()}
        if "." in cells["jobid"]:  # a step
            continue
        if start is None or end is None or end <= start or cells["nodelist"].lower() in _NEVER:
            skipped += 1
            continue
        if end < _EARLIEST:
            fix = "A spreadsheet may have turned it into days. Use the file as sacct wrote it"
            raise table.error(row, f"End is {table.columns['end'][row]}, which is no date. {fix}")
        found += _parts(table, row, cells, min(start, start if submit is None else submit), start, end)
        if len(found) > MOST_JOBS:
            raise HeteroError(f"{path}: more than {MOST_JOBS:,} jobs, counting one for each node. Export fewer days")
    if not found:
        raise HeteroError(f"{path}: no job that started and ended. Give sacct --allusers and a --starttime")
    return found, skipped


def _parts(table: Table, row: int, cells: dict[str, str], *times: float) -> Iterator[Recorded]:
    try:
        nodes = words.hosts(cells["nodelist"])
    except ValueError as error:
        raise table.error(row, str(error)) from None
    cores = re.search(r"(?:^|,)\s*cpu=(\d+)", cells["alloctres"].lower())
    if not cores or not nodes:
        raise table.error(row, f"AllocTRES is {cells['alloctres'][:60]!r}, with no cpu=COUNT. Export it again, in full")
    accelerators = [each for each in words.gres_list(cells["alloctres"].lower()) if each.is_accelerator and each.count]
    device, one_device, count = CPU, True, int(cores[1])
    if accelerators:
        first = accelerators[0]
        device = ACCELERATOR_KINDS[first.name] + (f":{first.model}" if first.model else "")
        one_device, count = first.name in SHARE_NAMES, first.count
    submit, start, end = times
    who = (cells["app"] or cells["jobname"]).lower(), cells["user"], cells["partition"]
    for node in nodes:
        name = cells["jobid"] if len(nodes) == 1 else f"{cells['jobid']}@{node}"
        slots, limit = max(1, math.ceil(count / len(nodes))), words.seconds(cells["timelimit"])
        yield Recorded(name, *who, submit, start, end, limit, node, device, one_device, slots)


def _as_csv(text: str) -> str:
    """sacct quotes nothing, so a | or a line break in a job's name is told by the number of cells."""
    lines = re.split(r"\r\n|\r|\n", text)
    first = next((index for index, line in enumerate(lines[:30]) if re.search(r"(?i)(^|\|)\s*jobid\s*\|", line)), None)
    if first is None:
        return text
    header = [cell.strip().lower() for cell in lines[first].split("|")]
    name = header.index("jobname") if "jobname" in header else None
    output = io.StringIO()
    output.write("\n" * first)
    writer, record = csv.writer(output, lineterminator="\n"), ""
    for line in lines[first:]:
        record += line
        cells = record.split("|")
        if name is not None and name < len(cells) < len(header) - (header[-1] == "") and len(record) < 2048:
            record += " "
            output.write("\n")  # keeps the line numbers
            continue
        if name is not None and (extra := len(cells) - len(header)) > 0:
            cells[name : name + extra + 1] = ["|".join(cells[name : name + extra + 1])]
        writer.writerow(cells)
        record = ""
    return output.getvalue() + record.replace("|", ",")
