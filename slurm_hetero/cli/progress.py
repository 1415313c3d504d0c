import json
from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.cli.explain import DEFAULT_URL, UrlOption
from slurm_hetero.model.base import HeteroError


def progress(
    source: Annotated[
        str, typer.Argument(metavar="JOBID|FILE", help="A job, such as 1234 or 1234_7, or a file of a job's output.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print first, last, advance and total as JSON.")] = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Show the progress that the agent would read from a job's output."""
    from slurm_hetero.client.log_progress import progress_in

    found = progress_in(_logs_of(source, url) if _is_job(source) else [Path(source)])
    values = {name: found and getattr(found, name) for name in ("first", "last", "advance", "total")}
    if as_json:
        print(json.dumps({name: value and float(f"{value:.15g}") for name, value in values.items()}))
    elif found is None:
        print("No progress was found. Have the job print a rising count now and then, such as `step 120/5000`.")
    else:
        print(f"The count went from {found.first:.15g} to {found.last:.15g}: an advance of {found.advance:.15g}.")
        print(f"The whole run is {found.total:.15g}." if found.total else "The output gives no total.")


def _is_job(source: str) -> bool:
    """A file of that name comes first."""
    from slurm_hetero.slurm.client import JOB_ID

    return JOB_ID.fullmatch(source) is not None and _is_absent(Path(source))


def _logs_of(job: str, url: str) -> list[Path]:
    from slurm_hetero.client.job_log import log_paths

    paths = log_paths(job, url)
    if not (present := [each for each in paths if not _is_absent(each)]):
        raise HeteroError(
            f"job {job} writes to {paths[0]}, and that is no file here. "
            "If it has been moved, give its new path. If it is on a node's own disk, run this there"
        )
    return present


def _is_absent(path: Path) -> bool:
    """One in a folder that is closed to the caller is not, so that the error names the rights."""
    try:
        return not path.is_file()
    except OSError:
        return False
