"""The jobs in an export of `sacct --parsable2`, node by node."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.accounting.export import Accounted, LeftOut, left_out_notes, read_export
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.simulate.folder import MOST_JOBS

COLUMNS = (
    *("JobID", "JobName", "User", "Partition", "Eligible", "Start", "End", "Timelimit", "NodeList"),
    *("ReqTRES", "AllocTRES", "Constraints", "Suspended"),
)


class Recorded(NamedTuple):
    """One job's part on one node."""

    name: str
    app: str
    user: str
    partition: str
    submit: float
    start: float
    end: float
    suspended: float
    limit: float | None
    node: str
    device: str
    one_device: bool  # it shares its device: it has cores, or shares of a GPU
    slots: int
    asked: str | None  # the kind or the model in its request, if the export says
    features: str  # its --constraint


def read_sacct(path: Path) -> tuple[list[Recorded], list[str]]:
    """The jobs that ran to an end, and notes on the others."""
    found: list[Recorded] = []
    left_out = Counter[LeftOut]()
    for job in read_export(path):
        if isinstance(job, LeftOut) or job.end is None:
            left_out[job if isinstance(job, LeftOut) else LeftOut.UNFINISHED] += 1
            continue
        if job.submit is None:
            raise HeteroError(f"{path}: no column Eligible or Submit. Export with --format={','.join(COLUMNS)}")
        found += _parts(job, job.submit, job.start, job.end)
        if len(found) > MOST_JOBS:
            raise HeteroError(f"{path}: more than {MOST_JOBS:,} jobs, counting one for each node. Export fewer days")
    notes = left_out_notes(left_out)
    if not found:
        fix = "Give sacct --allusers and a --starttime"
        raise HeteroError(" ".join([f"{path}: no job that started and ended.", *notes, fix]))
    return found, notes


def _parts(job: Accounted, submit: float, start: float, end: float) -> Iterator[Recorded]:
    who, held = (job.app.lower(), job.user, job.partition), job.allocation
    one_device, slots = held.unit in ("cpu", *SHARE_NAMES), max(1, math.ceil(held.amount / len(job.nodes)))
    times, (asked, features) = (submit, start, end, job.suspended), job.demands or (None, "")
    for node in job.nodes:
        name = job.id if len(job.nodes) == 1 else f"{job.id}@{node}"
        yield Recorded(name, *who, *times, job.limit, node, held.device, one_device, slots, asked, features)
