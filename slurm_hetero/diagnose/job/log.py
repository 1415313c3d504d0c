"""Reads the end of a job's log, in the caller's own process. None of it goes anywhere else."""

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.model.ending import COMPLETED
from slurm_hetero.model.facts import JobFacts
from slurm_hetero.model.text import printable

EMPTY = "is empty"
_MOST_BYTES = 256 * 1024
_SKEW_SECONDS = 10
_LATE_SECONDS = 300  # a job that Slurm stops prints on after its end, and so may an epilog


class Log(NamedTuple):
    path: str  # fit for a terminal
    text: str = ""
    problem: str | None = None  # why there is no text, or why it may be another job's
    exists: bool = True
    is_own: bool = False  # its name has the job's id, and it was written as the job ended


def logs_of(job: JobFacts) -> list[Log]:
    """Its error file comes first."""
    return [_read(Path(path), job) for path in reversed(job.submitted.logs) if path != os.devnull]


def _read(path: Path, job: JobFacts) -> Log:
    shown = printable(str(path))
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):  # a pipe would never answer
            return Log(shown, problem="is not a plain file, so it was not read")
        with path.open("rb") as file:
            file.seek(max(0, status.st_size - _MOST_BYTES))
            text = file.read(_MOST_BYTES).decode("utf-8-sig", errors="replace")
    except FileNotFoundError:
        what = "is not there" if path.parent.is_dir() else "is not there, nor is its folder"
        return Log(shown, problem=f"{what}. It may have been moved, or be on a disk of {job.node}'s own", exists=False)
    except OSError as error:
        return Log(shown, problem=f"cannot be read: {error.strerror}")
    if not text.strip():
        return Log(shown, problem=EMPTY)
    ids = (str(job.job), (job.id or "").replace("_", r"\D+0*"))
    has_id = any(re.search(rf"(?<!\d)0*{each}(?!\d)", str(path)) for each in ids if each and "+" not in each)
    ended_itself = job.ending and job.ending.state in (COMPLETED, "FAILED")
    slack, end = _SKEW_SECONDS if ended_itself and not has_id else _LATE_SECONDS, job.end or status.st_mtime
    if status.st_mtime > end + slack:
        return Log(shown, text, "has changed since the job ended, so its lines may be another job's")
    if status.st_mtime < (job.start or 0) - slack:
        return Log(shown, text, "was last written before the job began, so its lines may be another job's")
    return Log(shown, text, is_own=has_id and status.st_mtime >= end - _SKEW_SECONDS)
