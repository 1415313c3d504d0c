"""A user's recent jobs, laid out for a terminal. An array's tasks are one row."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from slurm_hetero.cli.job_notes import ending_of, notes_on, tally
from slurm_hetero.cli.terminal import UNKNOWN, Columns, print_wrapped, short_time
from slurm_hetero.model.own import MOST_JOBS_LISTED, JobList, JobRow
from slurm_hetero.model.text import counted, printable

Tasks = Sequence[JobRow]  # of one row: a job, or an array


def print_jobs(found: JobList, now: float, placement: bool = False) -> None:
    rows, columns = _rows(found.jobs), dict(_PLACEMENT if placement else _USAGE)
    if not any(job.gpu_efficiency is not None for job in found.jobs):
        columns.pop("GPU", None)
    cells = [[printable(cell(row)) for cell in columns.values()] for row in rows]
    layout = Columns([[*columns], *cells], [at for at, name in enumerate(columns) if name in _YIELDING])
    print(layout.line([*columns]))
    for row, own in zip(rows, cells, strict=True):
        print(layout.line(own))
        for note in () if placement else notes_on(row, now):
            print_wrapped(printable(note), "  ")
    print()
    print_wrapped(_placement_totals(found.jobs) if placement else _totals(found.jobs))
    if len(found.jobs) >= MOST_JOBS_LISTED:
        print_wrapped(f"The list ends at {MOST_JOBS_LISTED:,} jobs. `diagnose` counts all of an array's tasks.")
    elif found.more:
        print("Older jobs are left out. Raise --last to see them.")


def _rows(jobs: Sequence[JobRow]) -> list[Tasks]:
    """An array stands where its last task does."""
    rows: dict[object, list[JobRow]] = {}
    for job in reversed(jobs):
        rows.setdefault(job.array or (job.job, job.start), []).append(job)
    return [row[::-1] for row in reversed(rows.values())]


def _id(row: Tasks) -> str:
    return f"{row[0].array}_*" if _count(row) > 1 else row[0].job


def _count(row: Tasks) -> int:
    return sum(job.tasks for job in row)


def _commonest(values: Iterable[str | None]) -> str | None:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def _name(row: Tasks) -> str:
    """`wrap` is sbatch's name for any --wrap."""
    name, app = _commonest(job.name for job in row), _commonest(job.app for job in row)
    return (app if name == "wrap" else None) or name or app or UNKNOWN


def _device(row: Tasks) -> str:
    return ",".join(sorted({job.device for job in row if job.device})) or UNKNOWN


def _known(values: Iterable[float | None], combine: Callable[[list[float]], float]) -> float | None:
    known = [value for value in values if value is not None]
    return combine(known) if known else None


def _efficiency(jobs: Tasks, share: Callable[[JobRow], float | None]) -> float | None:
    """Each job counts by its cores and its time."""
    known = [
        (used, (job.cores or 1) * max(1, job.run_seconds or 0)) for job in jobs if (used := share(job)) is not None
    ]
    return statistics.fmean(*zip(*known, strict=True)) if known else None


def _percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def _slowdown(row: Tasks) -> str:
    slowdown = _known((job.slowdown for job in row), statistics.fmean)
    return UNKNOWN if slowdown is None else f"{slowdown:.2f}×"


def _state(row: Tasks) -> str:
    job, states = row[0], {job.state for job in row}
    if _count(row) == 1:
        if job.state == "running" and job.done is not None:
            return f"running {'~' * (job.end_basis == 'history')}{int(100 * job.done)}%"
        return ending_of(job)
    if len(endings := {ending_of(each) for each in row}) == 1 and _outcome(job) != "failed":
        return f"{_count(row)} {endings.pop()}"
    if states & {"running", "pending"}:
        return "running" if "running" in states else "pending"
    worst = "failed" if "failed" in map(_outcome, row) else "cancelled"
    count = sum(each.tasks for each in row if _outcome(each) == worst)
    return f"{count} {worst}" if count == _count(row) else f"{count} of {_count(row)} {worst}"


def _outcome(job: JobRow) -> str:
    return "cancelled" if ending_of(job) == "cancelled" else job.state.replace("succeeded", "completed")


def _totals(jobs: Tasks) -> str:
    states = tally((_outcome(job), job.tasks) for job in jobs)
    totals = f"{counted(_count(jobs), 'job')}: {states}."
    if seconds := sum((job.cores or 0) * (job.run_seconds or 0) for job in jobs):
        used = _efficiency(jobs, lambda job: job.cpu_efficiency)
        totals += f" CPU time held: {short_time(seconds)}{'' if used is None else f', {used:.0%} used'}."
    return totals


def _placement_totals(jobs: Tasks) -> str:
    saved = [job.saved_seconds for job in jobs if job.saved_seconds is not None]
    gains, losses = sum(each for each in saved if each > 0), -sum(each for each in saved if each < 0)
    waits = _known((job.added_wait_seconds for job in jobs), sum)
    return (
        f"Placement is predicted to have saved {short_time(gains)} of run time and cost {short_time(losses)}, "
        f"over the {len(saved):,} of {counted(_count(jobs), 'job')} for which the evidence bears a figure."
        if saved
        else "The evidence bears no figure for what placement saved or cost these jobs."
    ) + ("" if waits is None else f" It added {short_time(waits)} of waiting.")


_Cells = dict[str, Callable[[Tasks], str]]
_YIELDING = ("name", "app", "device")
_TIMES: _Cells = {
    "wait": lambda row: short_time(_known((job.wait_seconds for job in row), max)),
    "ran": lambda row: short_time(_known((job.run_seconds for job in row), max)),
}
_USAGE: _Cells = {
    "job": _id,
    "name": _name,
    "device": _device,
    **_TIMES,
    "CPU": lambda row: _percent(_efficiency(row, lambda job: job.cpu_efficiency)),
    "mem": lambda row: _percent(_known((job.memory_efficiency for job in row), max)),
    "GPU": lambda row: _percent(_efficiency(row, lambda job: job.gpu_efficiency)),
    "state": _state,
}
_PLACEMENT: _Cells = {
    "job": _id,
    "app": lambda row: _commonest(job.app for job in row) or UNKNOWN,
    "device": _device,
    **_TIMES,
    "slowdown": _slowdown,
    "saved": lambda row: short_time(_known((job.saved_seconds for job in row), sum)),
    "added wait": lambda row: short_time(_known((job.added_wait_seconds for job in row), max)),
}
