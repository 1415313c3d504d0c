import os
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slurm_hetero.cli.serve import DEFAULT_CONFIG
from slurm_hetero.model.base import HeteroError

if TYPE_CHECKING:
    from slurm_hetero.store.history import History

runs = typer.Typer(help="The site's runs as CSV.", no_args_is_help=True)
ConfigOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help=f"The service's. By default, HETERO_REDIS_URL, or else {DEFAULT_CONFIG}."),
]


@runs.command("export")
def export_runs(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default, standard output.")] = None,
    config: ConfigOption = None,
) -> None:
    """Write every stored run."""
    from slurm_hetero.tables.runs import write_runs

    stored = _history(config).runs()
    stored.refresh()
    if file is None:
        return write_runs(stored.items, sys.stdout)
    try:
        with file.open("w", encoding="utf-8", newline="") as output:
            return write_runs(stored.items, output)
    except OSError as error:
        raise HeteroError(f"{file}: {error.strerror}") from error


@runs.command("import")
def import_runs(file: Annotated[Path, typer.Argument(metavar="FILE")], config: ConfigOption = None) -> None:
    """Add a file's runs, except those that are stored already. A file with an error adds nothing."""
    from slurm_hetero.tables.runs import read_runs

    given, history = read_runs(file), _history(config)
    stored = history.runs()
    stored.refresh()
    unmatched, new = Counter(stored.items), []
    for run in given:
        unmatched[run] -= 1
        if unmatched[run] < 0:
            new.append(run)
    history.add_runs(new)
    print(f"Added {len(new)} runs; {len(given) - len(new)} were stored already.")


def _history(config: Path | None) -> "History":
    from slurm_hetero.config import load_config
    from slurm_hetero.service.config import ServiceConfig
    from slurm_hetero.store.connection import Connection
    from slurm_hetero.store.history import History

    url = None if config else os.environ.get("HETERO_REDIS_URL")
    try:
        return History(Connection(url or load_config(config or DEFAULT_CONFIG, ServiceConfig).redis_url))
    except ValueError as error:
        raise HeteroError(f"HETERO_REDIS_URL: {error}") from error
