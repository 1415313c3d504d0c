"""The tables of runs, queries and features. docs/reference/simulation.md gives their columns."""

import csv
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TextIO

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.run import Run
from slurm_hetero.tables.reader import Table, as_text, read_table

QUERY_COLUMNS = ("app", "device", "neighbours")
_WHOLE_COLUMNS = ("cores", "gpus", "job", "owner")
_ON_HOST = "host_neighbours"
_STRAY_PLUS = "+ joins neighbours, so it must stand between two names. Rename the app, or remove the +"
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-"}


class Query(NamedTuple):
    """Its names are in lower case."""

    app: str
    device: str
    neighbours: tuple[str, ...]
    as_written: tuple[str, ...]


def read_runs(path: Path) -> list[Run]:
    table = read_table(path, (*QUERY_COLUMNS, "seconds"))
    seconds = table.numbers("seconds", required=True)
    for row, value in enumerate(seconds):
        if value is None or value <= 0:
            raise table.error(
                row, f"seconds is {table.columns['seconds'][row]}, but must be above zero. Remove the row"
            )
    sources = [sys.intern(source.lower()) for source in table.texts("source")]
    wholes = zip(*(_whole_numbers(table, column) for column in _WHOLE_COLUMNS), strict=True)
    return [
        Run(app, device, value or 0, neighbours, source, time, cores, gpus, job, owner, on_host, size, limit)
        for (app, device, neighbours), value, source, time, (cores, gpus, job, owner), on_host, size, limit in zip(
            _companies(table),
            seconds,
            sources,
            read_times(table, "time"),
            wholes,
            _joined(table, _ON_HOST),
            _amounts(table, "size"),
            _amounts(table, "limit"),
            strict=True,
        )
    ]


def read_queries(path: Path) -> list[Query]:
    table = read_table(path, QUERY_COLUMNS)
    written = zip(*map(table.texts, QUERY_COLUMNS), strict=True)
    return [
        Query(app.lower(), device.lower(), tuple(map(str.lower, neighbours)), cells)
        for (app, device, neighbours), cells in zip(_companies(table), written, strict=True)
    ]


def in_lower_case(run: Run) -> Run:
    names = (run.app, run.device, *run.neighbours, *run.host_neighbours)
    app, device, *others = lowered = tuple(map(str.lower, names))
    if lowered == names:
        return run
    same, on_host = tuple(others[: len(run.neighbours)]), tuple(others[len(run.neighbours) :])
    return replace(run, app=app, device=device, neighbours=same, host_neighbours=on_host)


def read_features(path: Path) -> dict[str, dict[str, float]]:
    table = read_table(path, ("app",))
    for name, cells in table.columns.items():
        if name != "app":
            cells[:] = ["" if cell.lower() in _MISSING else cell for cell in cells]
    # A column in which no cell even starts like a number holds remarks.
    numeric = (name for name, cells in table.columns.items() if any(re.match(r"[+-]?[.,]?\d", cell) for cell in cells))
    columns = {name: table.numbers(name) for name in numeric if name != "app"}
    features: dict[str, dict[str, float]] = {}
    for row, app in enumerate(table.texts("app", required=True)):
        own = {name: value for name, values in columns.items() if (value := values[row]) is not None}
        if features.setdefault(app, own) != own:
            raise table.error(row, f"{app!r} has other features on an earlier line. Keep one row for each app")
    return features


def write_runs(runs: Iterable[Run], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow((*QUERY_COLUMNS, "seconds", "source", "time", *_WHOLE_COLUMNS, _ON_HOST, "size", "limit"))
    for run in runs:
        names = map(as_text, (run.app, run.device, "+".join(run.neighbours)))
        wholes, on_host = (run.cores, run.gpus, run.job, run.owner), as_text("+".join(run.host_neighbours))
        writer.writerow((*names, run.seconds, as_text(run.source), run.time, *wholes, on_host, run.size, run.limit))


def write_answers(answers: Iterable[tuple[Query, float, float, float]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow((*QUERY_COLUMNS, "seconds", "low", "high"))
    for query, *numbers in answers:
        writer.writerow((*map(as_text, query.as_written), *(f"{each:.6g}" for each in numbers)))


def device_name(cell: str) -> str:
    kind, colon, model = cell.partition(":")
    return sys.intern(kind.lower() + colon + model)


def _companies(table: Table) -> Iterable[tuple[str, str, tuple[str, ...]]]:
    cells = zip(table.texts("app", True), table.texts("device", True), _joined(table, "neighbours"), strict=True)
    for row, (app, device, neighbours) in enumerate(cells):
        if "+" in app:
            raise table.error(row, _STRAY_PLUS)
        yield sys.intern(app), device_name(device), neighbours


def _joined(table: Table, column: str) -> Iterable[tuple[str, ...]]:
    for row, cell in enumerate(table.texts(column)):
        names = tuple(sys.intern(name.strip()) for name in cell.split("+")) if cell else ()
        if "" in names:
            raise table.error(row, _STRAY_PLUS)
        yield names


def _whole_numbers(table: Table, column: str) -> list[int | None]:
    values = table.numbers(column)
    for row, value in enumerate(values):
        if value is not None and not (0 <= value < 2**53 and value.is_integer()):
            raise table.error(row, f"{column} is {table.columns[column][row]}. Write a whole number, or leave it empty")
    return [None if value is None else int(value) for value in values]


def _amounts(table: Table, column: str) -> list[float | None]:
    """A cell that is no amount is as good as empty: such a column may be the file's own, with another meaning."""
    try:
        return [value if value and value > 0 else None for value in table.numbers(column)]
    except HeteroError:
        return [None for _ in table.texts(column)]


def read_times(table: Table, column: str) -> list[float | None]:
    """Seconds since 1970, or ISO 8601 dates, in UTC unless they say otherwise."""
    cells = table.texts(column)
    if not any(re.search(r"\d[-/:]\d|\d\.\d+\.\d{4}", cell) for cell in cells):
        return table.numbers(column)
    times: list[float | None] = []
    for row, cell in enumerate(cells):
        try:
            moment = datetime.fromisoformat(cell.replace("/", "-")) if cell else None
        except ValueError:
            raise table.error(
                row, f"{column} is {cell[:40]!r}. Write 2026-01-31 14:00, or seconds since 1970"
            ) from None
        times.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None)
    return times
