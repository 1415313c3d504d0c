"""The waiting tasks of an array that have a record of their own, as an update or a requeue of one task gives it.

squeue folds them into their array's row, so their own edits and steering would go unseen.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from slurm_hetero.model.job import Job
from slurm_hetero.slurm import comment
from slurm_hetero.slurm.commands import READ_ALL_SECONDS, Commands, Table

_IDS_A_CALL = 5000


def unfolding_options(version: tuple[int, ...]) -> list[str]:
    """Slurm 23.02 dropped this option."""
    return ["--array-unique"] if version < (23, 2) else []


def folded_away(
    commands: Commands, options: Sequence[str], table: Table, wanted: Callable[[str], object]
) -> Iterator[list[str]]:
    """The options of each squeue that would show the records that the table's marked arrays hide."""
    if unfolding_options(commands.version) or not table.has(comment.PREFIX):
        return
    arrays, shown = set(), set()
    for line in table.lines():
        raw_id, array, tasks, rest = line.split(f"{table.separator}|", 3)
        if tasks.isdecimal():
            shown.add(raw_id)
        elif tasks[:1].isdecimal() and comment.PREFIX in rest and "PENDING" in rest and wanted(line):
            arrays.add(array)
    if not arrays:
        return
    each_task = "squeue", "--all", *options, "--states=pending", "--array", "--noheader", "--format=%A_%F"
    records = (each.split("_") for each in set(commands.run(*each_task, seconds=READ_ALL_SECONDS).split()))
    hidden = sorted({raw_id for raw_id, array in records if array in arrays} - arrays - shown)
    for first in range(0, len(hidden), _IDS_A_CALL):
        yield ["--states=all", f"--jobs={','.join(hidden[first : first + _IDS_A_CALL])}"]


def unfolded(jobs: Iterable[Job], tasks: Sequence[Job]) -> Iterator[Job]:
    """Both, with each task taken out of its array's row."""
    taken = defaultdict[int, list[int]](list)
    for task in tasks:
        taken[task.submission] += task.tasks.indexes[0] if task.tasks else ()
    for job in jobs:
        if not (job.raw_id in taken and job.tasks and job.is_whole_array):
            yield job
        elif indexes := tuple(_without(job.tasks.indexes, sorted(taken[job.raw_id], reverse=True))):
            yield replace(job, tasks=replace(job.tasks, indexes=indexes))
    yield from tasks


def _without(spans: Iterable[range], falling: list[int]) -> Iterator[range]:
    for span in spans:
        while falling and falling[-1] < span.stop:
            if (number := falling.pop()) in span:
                before, span = span[: span.index(number)], span[span.index(number) + 1 :]
                yield from filter(None, [before])
        yield from filter(None, [span])
