"""Finds the files that a job's processes print to, from /proc alone, so that no file system can hold it up."""

import contextlib
import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from slurm_hetero.agent import files
from slurm_hetero.agent.sources import LocalJob

_MOST_PROCESSES, _MOST_FILES = 12, 4
_SWITCHED_OFF = re.compile(r"\0HETERO_READ_OUTPUT=(?:no|off|false|0)\0", re.IGNORECASE)
# The plugin sets the first for --hetero-auto, and hetero.lua the second for a job that the site marks.
_MARKED = re.compile(r"\0SLURM_SPANK_HETERO_(?:AUTO|MARKED)=")


@dataclass(slots=True)
class OutputFile:
    link: str  # in /proc/PID/fd
    mount: int | None
    inode: int | None = None
    offset: int = 0


class Found(NamedTuple):
    owner: int | None
    files: dict[str, OutputFile]  # by path
    is_switched_off: bool


def is_marked(job: LocalJob) -> bool:
    return any(_MARKED.search(files.environment(f"/proc/{pids[0]}")) for pids in job.steps.values() if pids)


def find_output(job: LocalJob) -> Found:
    """The first processes are the script's, and the last ones may print to a file of their own."""
    pids = [pid for pid in job.threads if (stat := job.stat(pid)) and stat.name != "slurmstepd"]
    pids = list(dict.fromkeys([*pids[: _MOST_PROCESSES // 2], *pids[-_MOST_PROCESSES // 2 :]]))
    owners = [files.numbers(f"/proc/{pid}/status", "Uid").get("Uid") for pid in pids]
    # A process that a job starts through sudo is root's, and so is the first one of an adopted login.
    owner = next(filter(None, owners), owners[0] if owners else None)
    found: dict[str, OutputFile] = {}
    for pid in (pid for pid, uid in zip(pids, owners, strict=True) if uid == owner):
        if _SWITCHED_OFF.search(files.environment(f"/proc/{pid}")):
            return Found(owner, {}, True)
        for number in (1, 2):
            with contextlib.suppress(OSError):
                path = os.readlink(link := f"/proc/{pid}/fd/{number}")  # noqa: PTH115
                if re.match(r"/(?!dev/(?!shm/)|proc/|sys/)", path) and path not in found and len(found) < _MOST_FILES:
                    found[path] = OutputFile(
                        link, files.numbers(f"/proc/{pid}/fdinfo/{number}", "mnt_id").get("mnt_id")
                    )
    return Found(owner, found, False)
