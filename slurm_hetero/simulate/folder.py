"""A scenario's folder of CSV files, and the schedule that comes out."""

import csv
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import CPU, checked_device, kind_of
from slurm_hetero.model.text import counted
from slurm_hetero.simulate.hardware import Outcome
from slurm_hetero.simulate.scenario import ENDS, SHOWS, Arrival, Fate, Measured, Scenario, SimNode
from slurm_hetero.tables.reader import Table, as_text, read_table
from slurm_hetero.tables.runs import QUERY_COLUMNS, in_lower_case, read_runs

MOST_JOBS, MOST_NODES, MOST_SLOTS = 200_000, 10_000, 4096
_FIRST_UID = 1000


def read_scenario(folder: Path) -> Scenario:
    """Apps and devices are matched between the files whatever their letter case."""
    if not folder.is_dir():
        raise HeteroError(f"{folder} is not a folder. Give one with cluster.csv, jobs.csv and truth.csv")
    nodes, work = read_nodes(folder / "cluster.csv"), _read_jobs(folder / "jobs.csv")
    truth, history = folder / "truth.csv", folder / "history.csv"
    runs = list(map(in_lower_case, read_runs(truth)))
    known = read_runs(history) if history.exists() and history.stat().st_size else []
    peaks = zip(runs, _above_zero(read_table(truth, QUERY_COLUMNS), "gpu_mib"), strict=True)
    gpu_mib = {(run.app, run.device): mib for run, mib in peaks if mib and not run.neighbours}
    tried = itertools.product({job.true_app for job in work if job.ends}, {node.device for node in nodes})
    unfit = frozenset(tried) - {(run.app, run.device) for run in runs}
    scenario = Scenario(nodes, work, list(map(in_lower_case, known)), Measured(runs, str(truth)), unfit, gpu_mib)
    for job, devices in scenario.devices.items():
        if not devices:
            raise HeteroError(f"job {job.name} asks for {job.device}, which no node has. Correct its device")
        if all((job.true_app, device) in unfit for device in devices):
            raise HeteroError(f"{truth} has no run of {job.true_app} on {' or '.join(devices)}. Add one")
    # A job that asks for one kind of device says nothing of how its app fares on another.
    usable = {(job.true_app, device) for job, devices in scenario.devices.items() for device in devices}
    return replace(scenario, unfit=unfit & usable)


def read_nodes(path: Path) -> list[SimNode]:
    table = read_table(path, ("node", "device", "slots"))
    names, devices, slots = _names(table, "node", MOST_NODES), _devices(table, True), _slots(table, True)
    rows = zip(names, devices, slots, _flags(table, "shared", True), _above_zero(table, "gpu_mib"), strict=True)
    return [
        SimNode(name, device, count, shared, interferes=shared, gpu_mib=mib if kind_of(device) == "gpu" else None)
        for name, device, count, shared, mib in rows
    ]


def write_schedule(outcomes: Sequence[Outcome], file: TextIO, with_stops: bool = False) -> None:
    writer, width = csv.writer(file, lineterminator="\n"), 4 if with_stops else 3
    writer.writerow(("job", "node", "start", "stop")[:width])
    for each in sorted(outcomes, key=lambda each: (each.start, each.job.submit)):
        stop = f"{each.end:.9f}" if each.fate is Fate.REQUEUED else ""
        writer.writerow((as_text(each.job.name), as_text(each.node.name), f"{each.start:.9f}", stop)[:width])


def _read_jobs(path: Path) -> dict[Arrival, float]:
    table = read_table(path, ("job", "submit", "app", "work"))
    names, apps, users = _names(table, "job", MOST_JOBS), table.texts("app", True), _users(table)
    submits, works = table.numbers("submit", True), _above_zero(table, "work", required=True)
    limits, steps = _above_zero(table, "limit"), _above_zero(table, "step")
    devices, slots, cases = _devices(table, False), _slots(table, False), table.texts("case")
    habits, retries = _words(table, "shows", SHOWS, "count"), _flags(table, "retry", False)
    ends = _words(table, "ends", ENDS, Fate.COMPLETED) if "ends" in table.columns else None
    jobs = {}
    for row, submit in enumerate(submits):
        if submit is None or submit < 0:
            raise table.error(row, f"submit is {table.columns['submit'][row]}. Write the seconds since the start")
        job = Arrival(
            name=names[row],
            submit=submit,
            app=apps[row].lower(),
            limit=limits[row],
            device=devices[row],
            slots=slots[row],
            user=users[row],
            shows=habits[row],
            step=steps[row] or 1,
            case=cases[row].lower(),
            ends=Fate(ends[row]) if ends else None,
            retry=retries[row],
        )
        jobs[job] = works[row] or 0.0
    return dict(sorted(jobs.items(), key=lambda entry: entry[0].submit))


def _devices(table: Table, required: bool) -> list[str]:
    devices = [each.lower() for each in table.texts("device", required)]
    for row, device in enumerate(devices):
        try:
            checked_device(device or CPU)
        except ValueError as error:
            raise table.error(row, str(error)) from None
    return devices


def _slots(table: Table, required: bool) -> list[int]:
    counts = [1.0 if each is None else each for each in table.numbers("slots", required)]
    for row, count in enumerate(counts):
        if not (count.is_integer() and 1 <= count <= MOST_SLOTS):
            cell = table.columns["slots"][row]
            raise table.error(row, f"slots is {cell}. Write a whole number from 1 to {MOST_SLOTS}")
    return list(map(int, counts))


def _words(table: Table, column: str, words: Sequence[str], default: str) -> list[str]:
    cells = table.texts(column)
    for row, cell in enumerate(cells):
        if cell and cell.lower() not in words:
            raise table.error(row, f"{column} is {cell[:40]!r}. Write one of {', '.join(words)}")
    return [cell.lower() or default for cell in cells]


def _flags(table: Table, column: str, default: bool) -> list[bool]:
    words = _words(table, column, ("yes", "no", "true", "false"), "yes" if default else "no")
    return [word in ("yes", "true") for word in words]


def _above_zero(table: Table, column: str, required: bool = False) -> Sequence[float | None]:
    values = table.numbers(column, required)
    for row, value in enumerate(values):
        if value is not None and value <= 0:
            raise table.error(row, f"{column} is {table.columns[column][row]}, but must be above zero")
    return values


def _users(table: Table) -> list[int]:
    """A user can be a name or a number, so each gets a uid of its own."""
    uids: dict[str, int] = {}
    return [uids.setdefault(user.lower(), _FIRST_UID + len(uids)) for user in table.texts("user")]


def _names(table: Table, column: str, most: int) -> list[str]:
    names, seen = table.texts(column, required=True), set()
    if not 0 < len(names) <= most:
        raise HeteroError(
            f"{table.path}: {counted(len(names), 'row')} below the header. A scenario takes from 1 to {most:,}"
        )
    for row, name in enumerate(names):
        if name in seen:
            raise table.error(row, f"{column} {name!r} is on an earlier line too. Give each its own name")
        seen.add(name)
    return names
