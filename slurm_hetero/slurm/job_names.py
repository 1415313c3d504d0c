"""The names of a user's own jobs. They can tell of a job's input, so they are asked of Slurm, and never stored."""

import os
from collections.abc import Iterable

from slurm_hetero.slurm import words
from slurm_hetero.slurm.commands import Commands

Names = dict[tuple[str, int | None], str]  # by id and start, since ids come round again. A pending job has no start.
_SECONDS = 3  # a list without names is better than none


def names_in_queue(commands: Commands) -> Names:
    shown = "--all", "--states=all", f"--user={os.geteuid()}", "--noheader", "--format=%A|%i|%T|%S|%j"
    names = Names()
    for raw_id, job, state, start, name in _rows(commands.run("squeue", *shown, seconds=_SECONDS), 5):
        names[raw_id if "[" in job else job, None if state == "PENDING" else words.number(start)] = name
    return names


def names_in_accounting(commands: Commands, submissions: Iterable[str]) -> Names:
    which = f"--user={os.geteuid()}", f"--jobs={','.join(submissions)}", "--allocations", "--duplicates"
    answer = commands.run(
        "sacct", *which, "--noheader", "--parsable2", "--format=JobID,Start,JobName", seconds=_SECONDS
    )
    return {(job, words.number(start)): name for job, start, name in _rows(answer, 3)}


def _rows(answer: str, width: int) -> Iterable[list[str]]:
    """The name comes last, and can hold anything."""
    return (row for line in answer.split("\n") if len(row := line.split("|", width - 1)) == width)
