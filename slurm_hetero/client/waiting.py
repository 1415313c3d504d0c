"""Why a job waits, and until when, in words."""

import time

_MEANINGS = {
    "Resources": "no node has room for it",
    "Priority": "other jobs come first",
    "DependencyNeverSatisfied": "it can never start, so cancel it or change its dependency",
    "JobHeldUser": "start it with scontrol release",
    "PartitionConfig": "its partition cannot meet its request",
    "PartitionTimeLimit": "its --time is more than its partition allows",
    "ReqNodeNotAvail": "the nodes that it may use are down, drained or reserved",
    "BadConstraints": "no node can meet its request",
}


def reason_words(reason: str) -> str:
    return f"{reason} ({_MEANINGS[reason]})" if reason in _MEANINGS else reason


def start_words(reason: str | None, start: int | None, now: float, is_next: bool = False) -> str:
    """`is_next` is for an array, some of whose tasks have started."""
    if start is None:
        return "" if reason == "DependencyNeverSatisfied" else "Slurm has no start time yet."
    verb = "may start from" if reason == "BeginTime" else "should start by"
    return f"{'Its next task' if is_next else 'It'} {verb} {clock(start, now)}."


def clock(when: float, now: float) -> str:
    is_today = time.localtime(when)[:3] == time.localtime(now)[:3]
    return time.strftime("%H:%M" if is_today else "%b %d %H:%M", time.localtime(when))
