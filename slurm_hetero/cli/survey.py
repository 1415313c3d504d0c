import gc
import os
from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted


def survey(
    page: Annotated[Path, typer.Argument(metavar="[PAGE]", help="The page to write.")] = Path("hetero-survey.html"),
    sacct: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An export of sacct -P, in place of Slurm.")
    ] = None,
    nodes: Annotated[Path | None, typer.Option(metavar="FILE", help="The output of scontrol show node.")] = None,
    days: Annotated[float | None, typer.Option(min=0.001, max=3650, help="To ask Slurm for. 30 by default.")] = None,
    replays: Annotated[int, typer.Option(min=2, max=1000, help="Of each case. More narrow the ranges.")] = 6,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A service's TOML file, for its policy.")] = None,
) -> None:
    """Write a page on whether slurm-hetero would pay, from Slurm's accounting. Needs no root, changes nothing."""
    if sacct and days:
        raise typer.BadParameter("--days is for asking Slurm. An export is read whole")
    if not page.parent.is_dir():
        raise HeteroError(f"{page}: its folder does not exist. Make it first")
    if page.is_file() and page.stat().st_size and page.suffix.lower() not in (".html", ".htm"):
        raise HeteroError(f"{page} would be overwritten by the page. To read an export, write --sacct before it")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the matrices are small, and threads only cost time
    gc.set_threshold(200_000)  # as in the service
    from rich.console import Console

    from slurm_hetero.accounting.export import export_from_slurm, read_export
    from slurm_hetero.config import load_config
    from slurm_hetero.scheduler.settings import Settings
    from slurm_hetero.slurm import past
    from slurm_hetero.slurm.commands import Commands
    from slurm_hetero.survey import verdict
    from slurm_hetero.survey.findings import findings
    from slurm_hetero.survey.history import history_of
    from slurm_hetero.survey.kinds import described_kinds
    from slurm_hetero.survey.sharing import sharing
    from slurm_hetero.survey.writing import survey_page
    from slurm_hetero.tables.reader import read_text

    settings = Settings()
    if config:
        from slurm_hetero.service.config import ServiceConfig

        settings = load_config(config, ServiceConfig)
    described = described_kinds(read_text(nodes), str(nodes)) if nodes else {}
    if sacct:
        history = history_of(read_export(sacct), described, str(sacct))
    else:
        with export_from_slurm(days or 30) as export:
            described = described or described_kinds(past.nodes_shown(Commands()), "scontrol")
            history = history_of(read_export(export), described, "Slurm's accounting")
    with Console(stderr=True).status("Comparing like jobs") as status:
        shared = sharing(history)
        parts = list(findings(history, shared, replays, settings, lambda what: status.update(f"Replaying {what}")))
        survey_page(history, shared, parts).save(page)
    print(verdict.headline(parts))
    print(f"Wrote {page}, on {counted(len(history.start), 'job')}. It names users and their jobs.")
