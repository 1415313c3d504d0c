"""Where Slurm's versions show the same queue differently."""

from typing import NamedTuple


class Quirks(NamedTuple):
    shows_drain_as_wait: bool  # for a job whose nodes are all drained, which before was shown as stuck
    keeps_last_task_in_array: bool  # if that has a throttle, until the task starts


def quirks_of(version: tuple[int, ...]) -> Quirks:
    return Quirks(version >= (24, 11), version >= (26, 5))
