"""A user's recent jobs, laid out for a terminal."""

from slurm_hetero.cli.terminal import UNKNOWN, plain_console, plain_table
from slurm_hetero.diagnose.units import duration
from slurm_hetero.model.ending import COMPLETED
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import JobList, JobRow
from slurm_hetero.model.text import printable


def print_jobs(found: JobList) -> None:
    if not found.jobs:
        print("The service knows no recent job of yours.")
        return
    table = plain_table("job", "app", "device", "wait", "ran", "slowdown", "ended", "saved", "added wait")
    table.columns[0].no_wrap = True
    for job in found.jobs:
        table.add_row(*_row(job))
    plain_console().print(table)
    if any(job.saved_seconds for job in found.jobs):
        print("\n`saved` is the run time that placement is predicted to have saved. A negative one is a cost.")
    if found.more:
        print("Older jobs are left out. Raise --last to see them.")


def _row(job: JobRow) -> tuple[str, ...]:
    ended = {"pending": "(pending)", "running": "(running)", "succeeded": "completed", "failed": "did not complete"}
    return (
        job.job,
        printable(job.app or UNKNOWN),
        job.device or UNKNOWN,
        _time(job.wait_seconds),
        _time(job.run_seconds),
        UNKNOWN if job.slowdown is None else f"{job.slowdown:.2f}×",
        _failure(job) or str(job.ending or ended[job.state]),
        _time(job.saved_seconds),
        _time(job.added_wait_seconds),
    )


def _failure(job: JobRow) -> str | None:
    """Where that says more than Slurm does."""
    if job.failure is Failure.OWN:
        return "crashed" if job.ending and job.ending.state == COMPLETED else None
    return job.failure and job.failure.words


def _time(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    return f"{round(seconds)} s" if abs(seconds) < 100 else "-" * (seconds < 0) + duration(abs(seconds))
