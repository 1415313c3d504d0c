"""Whether anything has changed in slurmctld, from the counts that sdiag shows. That takes no lock on jobs or nodes."""

import re
from typing import NamedTuple

# Nobody but Slurm can say which job or node these were about.
_EDITS = re.compile(
    r"(?m)^(?:Data since.*|\s+REQUEST_(?:UPDATE_(?!JOB_STEP)|CREATE_|DELETE_|KILL_JOB|SUSPEND|JOB_REQUEUE|TOP_JOB"
    r"|RECONFIGURE|REBOOT).* count:\d+)"
)
_TURNOVER = re.compile(
    r"(?m)^(?:Jobs (?:started|completed|canceled|failed):.*|\s+(?:MESSAGE_EPILOG|REQUEST_COMPLETE_).* count:\d+)"
)
_OTHERS = re.compile(r"(?m)^(?:Jobs submitted:.*|\s+MESSAGE_NODE_REGISTRATION.* count:\d+)")
_STATES = re.compile(r"(?m)^Jobs (?:pending|running):.*")


class Counters(NamedTuple):
    """Each is only to be compared with an earlier one."""

    edits: str  # updates, cancels, requeues, and a restart of slurmctld
    turnover: str  # starts and ends
    others: str  # submissions, and nodes that come back
    states: str  # how many jobs wait and run: up to 30 s late, but it also shows one whose node has failed


def counters_from(sdiag: str) -> Counters | None:
    """None if it counts no jobs, as some later Slurm may not."""
    counters = Counters(*(_found(each, sdiag) for each in (_EDITS, _TURNOVER, _OTHERS, _STATES)))
    return counters if "Jobs started" in counters.turnover else None


def _found(pattern: re.Pattern[str], sdiag: str) -> str:
    return "\n".join(sorted(" ".join(each.split()) for each in pattern.findall(sdiag)))
