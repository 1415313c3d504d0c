"""What any user may ask of the cluster's past: its jobs, and its nodes."""

import time
from collections.abc import Iterator

from slurm_hetero.slurm.commands import READ_ALL_SECONDS, Commands, SlurmError

COLUMNS = (
    "JobID,JobName,User,Partition,Eligible,Start,End,State,Timelimit,NodeList,ReqTRES,AllocTRES,Constraints,Suspended"
)
_DAY, _LONGEST_SECONDS = 86400, 600


def jobs_by_day(commands: Commands, days: float) -> Iterator[str]:
    """An export of the jobs that ran on each day. A day at a time is easy on slurmdbd, and within MaxQueryTimeRange."""
    shown = "--allusers", "--allocations", "--duplicates", "--parsable2", "--state=RUNNING", f"--format={COLUMNS}"
    now = int(time.time()) + 1
    for first in range(now - round(days * _DAY), now, _DAY):
        window = f"--starttime=uts{first}", f"--endtime=uts{min(now, first + _DAY)}"
        try:
            yield commands.run("sacct", *shown, *window, seconds=_LONGEST_SECONDS)
        except SlurmError as error:
            raise SlurmError(f"{error}. This needs Slurm's accounting, or an export of it in --sacct") from error


def nodes_shown(commands: Commands) -> str:
    return commands.run("scontrol", "--all", "show", "node", seconds=READ_ALL_SECONDS)
