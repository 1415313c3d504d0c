"""Why a job or an array's tasks failed, as lines of text, which the terminal and the page share."""

from collections.abc import Iterator
from typing import NamedTuple

from slurm_hetero.diagnose.job.array import ArrayOutcome, FailedTasks
from slurm_hetero.diagnose.job.cause import Cause
from slurm_hetero.diagnose.job.diagnosis import JobDiagnosis
from slurm_hetero.model.ending import COMPLETED
from slurm_hetero.model.text import counted

_MOST_CAUSES, _LONGEST_INDEXES = 5, 60
_KINDS = {
    "cpu-architecture": "built for another CPU",
    "gpu-architecture": "built for another GPU",
    "gpu-memory": "out of GPU memory",
    "memory": "out of memory",
    "time-limit": "time limit",
    "launch": "failed to launch",
}


class Line(NamedTuple):
    text: str
    depth: int = 0
    is_quoted: bool = False  # from a log, so it is not wrapped
    starts_a_part: bool = False


def is_about_speed(diagnosis: JobDiagnosis) -> bool:
    """Otherwise its findings and its devices are left out."""
    return bool(diagnosis.devices) and diagnosis.cause is None


def shows_usage(diagnosis: JobDiagnosis) -> bool:
    """What a job used up to a crash matters only if it calls for another request."""
    return any(row.next_request or not diagnosis.cause for row in diagnosis.usage)


def outcome_lines(diagnosis: JobDiagnosis) -> Iterator[Line]:
    if cause := diagnosis.cause:
        yield from _cause_lines(cause, 0)
        if cause.kind == "time-limit" and diagnosis.findings:
            yield Line(f"What slowed it most: {diagnosis.findings[0].evidence}", starts_a_part=True)
        yield Line(f"Next: {cause.advice}", starts_a_part=True)
    if diagnosis.array:
        yield from _array_lines(diagnosis.array)
        if options := [row.next_request for row in diagnosis.usage if row.next_request]:
            so_far = " so far" if diagnosis.array.running or diagnosis.array.pending else ""
            yield Line(f"One request that fits every task{so_far}: {' '.join(options)}", starts_a_part=True)


def _cause_lines(cause: Cause, depth: int) -> Iterator[Line]:
    if cause.meaning:
        yield Line(cause.meaning, depth)
    is_apart = not depth
    if cause.error:
        yield Line(f"The last error in {cause.logs[0].path}:", depth, starts_a_part=is_apart)
        yield from (Line(each, depth + 1, is_quoted=True) for each in cause.error)
    if cause.last_lines:
        heading = "It went on after that, and ended:" if cause.error else f"The last lines of {cause.logs[0].path}:"
        yield Line(heading, depth, starts_a_part=is_apart and not cause.error)
        yield from (Line(each, depth + 1, is_quoted=True) for each in cause.last_lines)
    for at, log in enumerate(cause.logs):
        if log.problem or at:
            yield Line(f"{log.path} {log.problem}." if log.problem else f"Its other log is {log.path}.", depth)
    if not cause.logs and is_apart:
        yield Line("No log of it is known. Its output went to a terminal or to /dev/null, or the job is too old.")


def _array_lines(array: ArrayOutcome) -> Iterator[Line]:
    for number, group in enumerate(array.causes[:_MOST_CAUSES], 1):
        yield Line(f"{number}. {_heading(group)}", starts_a_part=True)
        yield from _cause_lines(group.cause, 1)
        yield Line(f"Next: {group.cause.advice}", 1)
    if rest := array.causes[_MOST_CAUSES:]:
        tasks = counted(sum(each.count for each in rest), "more task")
        yield Line(f"{tasks} failed in {counted(len(rest), 'other way')}. --json has them all.", starts_a_part=True)
    if array.unread_logs:
        unread = f"The logs of {counted(array.unread_logs, 'task')} were not read, for lack of time"
        yield Line(f"{unread}. Give a task's own id to have its log read.", starts_a_part=True)
    if array.longest and not array.causes:
        yield Line(f"To see what holds its longest task back: slurm-hetero diagnose {array.longest}")


def _heading(group: FailedTasks) -> str:
    indexes = group.indexes
    if len(indexes) > _LONGEST_INDEXES:
        indexes = f"{indexes[:_LONGEST_INDEXES].rpartition(',')[0]},…"
    is_hidden = group.ending and group.ending.state == COMPLETED
    how = _KINDS.get(group.cause.kind) or ("crashed, though the script ended well" if is_hidden else group.ending)
    return f"Task {indexes}: {how}" if group.count == 1 else f"{group.count} tasks ({indexes}): {how}"
