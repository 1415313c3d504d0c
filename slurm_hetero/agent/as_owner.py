"""Reads a job's file with its owner's rights, and no more. On most shared homes, root could not read it at all."""

import contextlib
import ctypes
import os
import stat
from collections.abc import Iterator

from slurm_hetero.agent.sources import Missing

_libc = ctypes.CDLL(None)
_ASK = ctypes.c_uint(-1)


class CannotActAsOwner(Missing):
    def __init__(self) -> None:
        super().__init__("it cannot take on a job's owner's rights. Run the agent as root, with CAP_SETUID")


@contextlib.contextmanager
def open_as(owner: int, link: str) -> Iterator[tuple[int, os.stat_result]]:
    """`link` is in /proc/PID/fd. Raises OSError unless it leads to a plain file that is the owner's.

    That link leads to the open file itself, so no path is walked, and no group's rights come into play.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, place := os.open(link, os.O_PATH))  # this opens no device or FIFO
        with rights_of(owner):
            status = os.fstat(place)
            if not stat.S_ISREG(status.st_mode) or status.st_uid != owner:
                raise PermissionError(f"{link} is not a plain file of the job's owner")
            stack.callback(os.close, file := os.open(f"/proc/self/fd/{place}", os.O_RDONLY | os.O_NONBLOCK))
            yield file, status


@contextlib.contextmanager
def rights_of(owner: int) -> Iterator[None]:
    """For this thread alone. The kernel takes away root's power over files meanwhile."""
    before = _libc.setfsuid(ctypes.c_uint(owner))
    try:
        if ctypes.c_uint(_libc.setfsuid(_ASK)).value != owner:
            raise CannotActAsOwner
        yield
    finally:
        _libc.setfsuid(before)
