"""Scenarios that are generated, so that anyone can repeat their figures."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from slurm_hetero.model.base import HeteroError
from slurm_hetero.simulate.examples import campus, shared_gpus

LABEL = "SYNTHETIC.txt"
NOTE = "Synthetic example: its jobs and speeds are generated, not measured."
_TABLES = {"campus": campus.tables, "shared-gpus": shared_gpus.tables}


def write_example(folder: Path, name: str, seed: int = 1) -> None:
    if name not in _TABLES:
        raise HeteroError(f"there is no example {name!r}. Give {' or '.join(_TABLES)}")
    write_tables(folder, _TABLES[name](seed))


def write_tables(folder: Path, tables: Mapping[str, Iterable[Iterable[object]]]) -> None:
    if there := sorted(folder.glob("*.csv")):
        raise HeteroError(f"{there[0]} exists. Give an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LABEL).write_text(NOTE + "\n")
    for file_name, rows in tables.items():
        with (folder / file_name).open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
