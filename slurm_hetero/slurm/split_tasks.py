"""The waiting tasks of an array that have a record of their own, as an update or a requeue of one task gives it.

squeue folds them into their array's row. That hides their own edits and steering, and drops the array's throttle.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_hetero.slurm import comment, words
from slurm_hetero.slurm.commands import READ_ALL_SECONDS, Commands, Table

_IDS_A_CALL = 5000
_OWN_RECORD = re.compile(r"(?m)^(\d+) (?!\1 )(\d+) (\d+)$")
_TASKS_REASONS = re.compile(r"(,\w+)+$")


class Unfolded(NamedTuple):
    lines: Mapping[str, str]  # for each row that hides tasks, that of the array alone
    options: Sequence[str]  # with each of these, squeue shows some of those tasks


def unfolding_options(version: tuple[int, ...]) -> list[str]:
    """Slurm 23.02 dropped this option."""
    return ["--array-unique"] if version < (23, 2) else []


def unfold(commands: Commands, table: Table, lines: Iterable[str]) -> Unfolded:
    """Asks Slurm nothing, unless a marked array waits with no throttle in its row."""
    if unfolding_options(commands.version):
        return Unfolded({}, ())
    gap = re.escape(f"{table.separator}|")
    has_no_throttle = re.compile(rf"(\d+){gap}\1{gap}(\d+[-,][\d,:-]*){gap}.*{gap}PENDING{gap}")
    matches = (found for line in lines if comment.PREFIX in line and (found := has_no_throttle.match(line)))
    arrays = {found[1]: (found.string, words.array_indexes(found[2])[0]) for found in matches}
    hidden = defaultdict[str, dict[int, str]](dict)  # the raw id of each task, by its array and index
    for option in _naming(list(arrays)):
        each_task = "squeue", "--all", "--states=pending", "--array", "--noheader", "--format=%A %F %K", option
        for raw_id, array, index in _OWN_RECORD.findall(commands.run(*each_task, seconds=READ_ALL_SECONDS)):
            if any(int(index) in span for span in arrays[array][1]):
                hidden[array][int(index)] = raw_id
    alone = {}
    for array, tasks in hidden.items():
        line, spans = arrays[array]
        row, rest = table.row(line), _without(spans, sorted(tasks, reverse=True))
        indexes = ",".join(f"{each[0]}-{each[-1]}:{each.step}" for each in rest if each)
        row |= {"ArrayTaskID": indexes + _throttle(commands, array), "Reason": _TASKS_REASONS.sub("", row["Reason"])}
        alone[line] = f"{table.separator}|".join(row.values()) if indexes else ""
    return Unfolded(alone, _naming([raw_id for tasks in hidden.values() for raw_id in tasks.values()]))


def _without(spans: Iterable[range], falling: list[int]) -> Iterator[range]:
    for span in spans:
        while falling and falling[-1] in span:
            place = span.index(falling.pop())
            yield span[:place]
            span = span[place + 1 :]
        yield span


def _throttle(commands: Commands, array: str) -> str:
    shown = commands.run("scontrol", "--all", "show", "job", array, seconds=READ_ALL_SECONDS)
    found = re.search(rf"(?m)^JobId={array} ArrayJobId=\d+ ArrayTaskId=\S+ ArrayTaskThrottle=(\d+)", shown)
    return f"%{found[1]}" if found else ""


def _naming(ids: Sequence[str]) -> list[str]:
    return [f"--jobs={','.join(ids[first : first + _IDS_A_CALL])}" for first in range(0, len(ids), _IDS_A_CALL)]
