import time
from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.cli.site import ConfigOption, connect
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted


def report(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="The page to write.")] = Path("hetero-report.html"),
    days: Annotated[float, typer.Option(min=0.001, max=3650, help="Cover the jobs that ended in so many days.")] = 30,
    config: ConfigOption = None,
) -> None:
    """Write a page on what placement gains, and on the time lost to interference. It names users and their apps."""
    from slurm_hetero.predict.learner import MOST_RUNS
    from slurm_hetero.report.writing import report_page
    from slurm_hetero.store.history import History

    history, since = History(connect(config)), time.time() - days * 86400
    summaries, runs = history.summaries(), history.runs(MOST_RUNS)
    summaries.refresh()
    runs.refresh()
    if not (jobs := [job for job in summaries.items if job.end >= since]):
        raise HeteroError(
            f"the service has seen no job end in the last {days:g} day{'s' * (days != 1)}. Let it run, or raise --days"
        )
    report_page(jobs, [run for run in runs.items if (run.time or since) >= since]).save(file)
    print(f"Wrote {file}, on {counted(len(jobs), 'job')}.")
