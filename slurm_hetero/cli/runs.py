import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, TextIO

import typer

from slurm_hetero.cli.explain import JsonOption
from slurm_hetero.cli.site import ConfigOption, connect
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted

runs = typer.Typer(help="The site's runs as CSV.", no_args_is_help=True)


@runs.command("export")
def export_runs(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default, standard output.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write every stored run, except those of forgotten apps."""
    from slurm_hetero.store.history import History
    from slurm_hetero.tables.runs import write_runs

    stored = History(connect(config)).runs()
    stored.refresh()
    items = stored.items

    def write(output: TextIO) -> None:
        if as_json:
            print(json.dumps({"runs": list(map(dataclasses.asdict, items))}), file=output)
        else:
            write_runs(items, output)

    if file is None:
        return write(sys.stdout)
    try:
        file.touch(0o600)  # it tells of all users' jobs
        with file.open("w", encoding="utf-8", newline="") as output:
            return write(output)
    except OSError as error:
        raise HeteroError(f"{file}: {error.strerror}") from error


@runs.command("import")
def import_runs(file: Annotated[Path, typer.Argument(metavar="FILE")], config: ConfigOption = None) -> None:
    """Add a file's runs, except those that are stored already. A file with an error adds nothing."""
    from slurm_hetero.store.history import History
    from slurm_hetero.tables.runs import read_runs

    given, history = read_runs(file), History(connect(config))
    stored = history.runs()
    stored.refresh()
    unmatched, new = Counter(stored.items), []
    for run in given:
        unmatched[run] -= 1
        if unmatched[run] < 0:
            new.append(run)
    history.add_runs(new)
    old = len(given) - len(new)
    print(f"Added {counted(len(new), 'run')}; {old} {'was' if old == 1 else 'were'} stored already.")
