import dataclasses
import gc
import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slurm_hetero.cli.explain import JsonOption
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted

if TYPE_CHECKING:
    from slurm_hetero.simulate.hardware import Result
    from slurm_hetero.simulate.scenario import Scenario

_COLUMNS = {"turnaround s": "{turnaround:,.0f}", "stretch": "{stretch:.2f}", "p99 slowdown": "{slowdown_p99:.2f}"}
_WITH_LOSSES = {"lost jobs": "{lost_jobs:,}", "wasted hours": "{wasted_hours:,.0f}"}
_WITHOUT_LOSSES = {"fairness": "{fairness:.2f}", "overtaken s": "{overtaken:,.0f}"}


def simulate(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A scenario. Without one, an example.")] = None,
    schedule: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each start to a CSV.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw timelines and slowdowns.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A service's TOML file, for its policy and poll.")
    ] = None,
    backfill_seconds: Annotated[
        float | None, typer.Option(min=1, max=10800, metavar="SECONDS", help="The site's bf_interval.")
    ] = None,
    example: Annotated[str | None, typer.Option(metavar="NAME", help="campus (the default) or shared-gpus.")] = None,
    write_example: Annotated[Path | None, typer.Option(metavar="DIR", help="Only write the example's files.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Play jobs on simulated time, under slurm-hetero and under Slurm's own settings."""
    if example and folder:
        raise typer.BadParameter("give --example without DIR")
    example = example or "campus"
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the matrices are small, and threads only cost time
    gc.set_threshold(200_000)  # as in the service
    from rich.console import Console

    from slurm_hetero.config import load_config
    from slurm_hetero.scheduler.settings import Settings
    from slurm_hetero.simulate import examples
    from slurm_hetero.simulate.folder import write_schedule

    try:
        if write_example:
            examples.write_example(write_example, example)
            return
        settings = Settings()
        if config:
            from slurm_hetero.service.config import ServiceConfig

            settings = load_config(config, ServiceConfig)
        if missing := next((each for each in (schedule, plot) if each and not each.parent.is_dir()), None):
            raise HeteroError(f"{missing}: its folder does not exist. Make it first")
        if plot:
            from slurm_hetero.simulate.plot import check_format, draw

            check_format(plot)
        scenario, notes = _scenario(folder, example)
        from slurm_hetero.simulate.compare import OURS, compare, usual_backfill_seconds
        from slurm_hetero.simulate.site import Site

        usual = usual_backfill_seconds(settings)
        if backfill_seconds is None and usual != usual_backfill_seconds(Settings()):
            notes.append(
                f"For so short a patience, backfill is taken to run every {usual:g} s. Give --backfill-seconds."
            )
        with Console(stderr=True).status(f"Playing {counted(len(scenario.work), 'job')} under each policy"):
            results = compare(scenario, settings, backfill_seconds or usual)
        (_print_json if as_json else _print)(scenario, results, [*notes, *Site(scenario).notes])
        if schedule:
            with schedule.open("w", newline="", encoding="utf-8") as file:
                write_schedule(results[OURS].outcomes, file, with_stops=scenario.loses_jobs)
        if plot:
            draw(results, scenario, notes[0] if notes else str(folder), plot)
    except OSError as error:
        raise HeteroError(f"{error.filename}: {error.strerror}") from error


def _scenario(folder: Path | None, example: str) -> tuple["Scenario", list[str]]:
    from slurm_hetero.simulate import examples
    from slurm_hetero.simulate.folder import read_scenario

    if folder:
        return read_scenario(folder), [examples.NOTE] * (folder / examples.LABEL).exists()
    with tempfile.TemporaryDirectory() as scratch:
        examples.write_example(Path(scratch), example)
        return read_scenario(Path(scratch)), [examples.NOTE]


def _print_json(scenario: "Scenario", results: dict[str, "Result"], notes: list[str]) -> None:
    from slurm_hetero.simulate.figures import figures

    rows = [{"policy": name, **dataclasses.asdict(figures(scenario, result))} for name, result in results.items()]
    print(json.dumps({"policies": rows, "notes": notes}, indent=2))


def _print(scenario: "Scenario", results: dict[str, "Result"], notes: list[str]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from slurm_hetero.simulate.compare import OURS
    from slurm_hetero.simulate.figures import figures

    columns = _COLUMNS | (_WITH_LOSSES if scenario.loses_jobs else _WITHOUT_LOSSES)
    table = Table("policy", *(Column(each, justify="right") for each in columns), box=None, pad_edge=False)
    for name, result in results.items():
        own = dataclasses.asdict(figures(scenario, result))
        table.add_row(name, *(cell.format_map(own) for cell in columns.values()))
    waited = figures(scenario, results[OURS]).added_wait_p99
    added = f"Steering added {waited:,.0f} s or less to the wait of 99 jobs in 100."
    Console(markup=False, highlight=False).print(table, added, *notes, sep="\n", soft_wrap=True)
