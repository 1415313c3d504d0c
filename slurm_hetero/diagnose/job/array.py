"""An array as one thing: how its tasks ended, why some failed, and one request that fits them all."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from slurm_hetero.diagnose.job.cause import Cause, as_its_log_shows, cause_of, for_sizing, has_failed, may_hide_a_crash
from slurm_hetero.diagnose.job.log import Log, logs_of
from slurm_hetero.diagnose.job.lookup import Array
from slurm_hetero.model.base import Message
from slurm_hetero.model.ending import COMPLETED, Ending
from slurm_hetero.model.facts import JobFacts

_READING_SECONDS = 10
_LONGEST_OPTION = 4000  # Slurm takes 4096 characters
_PARTICULAR = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/]\S*""")  # what differs from task to task


class FailedTasks(Message):
    count: int
    indexes: str
    example: str  # the task whose cause is given
    ending: Ending | None
    cause: Cause


class ArrayOutcome(Message):
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    running: int = 0
    pending: int = 0
    again: tuple[str, ...] = ()  # options of sbatch, for the tasks that failed or were cancelled
    causes: tuple[FailedTasks, ...] = ()  # the most common first
    longest: str | None = None  # of the tasks that completed
    unread_logs: int = 0


def outcome_of(array: Array) -> tuple[ArrayOutcome, list[JobFacts]]:
    """Also returns the tasks that have ended, as their logs show them."""
    tasks, groups, unread = dict(array.started), defaultdict[object, list[tuple[int, Cause]]](list), 0
    sharers = Counter(path for task in tasks.values() for path in task.submitted.logs)
    deadline = time.monotonic() + _READING_SECONDS
    suspects = (index for index, task in tasks.items() if has_failed(task) or may_hide_a_crash(task))
    for index in sorted(suspects, key=lambda index: not has_failed(tasks[index])):
        is_read = time.monotonic() < deadline
        logs, unread = _logs(tasks[index], sharers) if is_read else [], unread + (not is_read)
        if has_failed(task := as_its_log_shows(tasks[index], logs)):
            cause = cause_of(task, logs)
            if not is_read and cause.kind == "own":
                cause = cause.model_copy(update={"advice": f"See its log with: slurm-hetero diagnose {task.id}"})
            words = _PARTICULAR.sub("", " ".join(cause.error[-1:]))
            groups[cause.kind, task.ending, words, is_read].append((index, cause))
            tasks[index] = task
    failed = {index: cause for group in groups.values() for index, cause in group}
    ended = {index: task for index, task in tasks.items() if not task.running}
    completed = [each for at, each in ended.items() if at not in failed and _state(each) == COMPLETED]
    again = {at for at, each in ended.items() if at in failed or _state(each) != COMPLETED} | array.dropped
    throttle = f"%{array.most_running}" if array.most_running else ""
    outcome = ArrayOutcome(
        completed=len(completed),
        failed=len(failed),
        cancelled=len(again) - len(failed),
        running=len(tasks) - len(ended),
        pending=len(array.waiting),
        again=tuple(f"--array={each}{throttle}" for each in _in_pieces(_spans(again))),
        causes=tuple(_group(each, tasks) for each in sorted(groups.values(), key=lambda each: -len(each))),
        longest=max(completed, key=lambda each: each.seconds).id if completed else None,
        unread_logs=unread,
    )
    return outcome, [for_sizing(each, failed[at].kind if at in failed else None) for at, each in ended.items()]


def _state(task: JobFacts) -> str:
    return task.ending.state if task.ending else COMPLETED


def _logs(task: JobFacts, sharers: Mapping[str, int]) -> list[Log]:
    shared = "is shared with other tasks, so its lines may be theirs. Put %a in --output"
    return [log._replace(problem=shared) if log.text and sharers.get(log.path, 0) > 1 else log for log in logs_of(task)]


def _group(group: Sequence[tuple[int, Cause]], tasks: Mapping[int, JobFacts]) -> FailedTasks:
    """Its example is the task that needs most, so that the advice holds for all."""
    index, cause = max(group, key=lambda each: tasks[each[0]].seconds_left or 0)
    indexes, task = ",".join(_spans(each for each, _ in group)), tasks[index]
    return FailedTasks(count=len(group), indexes=indexes, example=task.id or "", ending=task.ending, cause=cause)


def _spans(indexes: Iterable[int]) -> Iterator[str]:
    """As --array takes them, such as `3`, `5-9` and `10-40:10`."""
    numbers, first = sorted(indexes), 0
    while first < len(numbers):
        last = min(first + 1, len(numbers) - 1)
        step = numbers[last] - numbers[first]
        while last + 1 < len(numbers) and numbers[last + 1] - numbers[last] == step:
            last += 1
        if last - first < (2 if step == 1 else 3):
            last = first
        yield f"{numbers[first]}" + (f"-{numbers[last]}" + f":{step}" * (step > 1)) * (last > first)
        first = last + 1


def _in_pieces(spans: Iterable[str]) -> Iterator[str]:
    piece = ""
    for span in spans:
        if len(piece) + len(span) > _LONGEST_OPTION:
            yield piece
            piece = ""
        piece += f",{span}" if piece else span
    yield from filter(None, [piece])
