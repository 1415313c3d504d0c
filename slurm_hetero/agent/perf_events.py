"""perf_event_open(2), for counting."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Sequence
from typing import NamedTuple

HARDWARE, SOFTWARE, RAW = 0, 1, 4
_SYSCALLS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "s390x": 331}
# The first published perf_event_attr: type, size, config, sample period, sample type, read format, flag bits.
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")
_TIME_ENABLED, _TIME_RUNNING, _GROUP = 1, 2, 8
_INHERIT = 2
_PID_IS_CGROUP, _CLOSE_ON_EXEC = 4, 8
_libc = ctypes.CDLL(None, use_errno=True)


class Event(NamedTuple):
    reading: str
    kind: int
    config: int


class Group:
    """Events that are on the processor together or not at all, so that their ratios hold under multiplexing."""

    def __init__(self, events: Sequence[Event], target: int, cpu: int | None = None) -> None:
        """`target` is a thread, whose later children count too, or with `cpu` an open cgroup folder."""
        self.files: list[int] = []
        self._last = (0,) * (2 + len(events))
        try:
            for event in events:
                self.files.append(_open(event, target, cpu, self.files[0] if self.files else -1))
        except OSError:
            self.close()
            raise

    def counts(self) -> list[float] | None:
        """Since the last call. None if they were due to count and never got a counter."""
        try:
            content = os.read(self.files[0], 8 * (3 + len(self.files)))
        except ChildProcessError:  # while a child that inherited the group is ending
            return None
        last, self._last = self._last, struct.unpack(f"8x{2 + len(self.files)}Q", content)
        return scaled([now - before for now, before in zip(self._last, last, strict=True)])

    def close(self) -> None:
        while self.files:
            os.close(self.files.pop())


def scaled(rises: Sequence[int]) -> list[float] | None:
    """From the time enabled, the time running, and the counts."""
    enabled, running, *counts = rises
    if running <= 0:
        return None if enabled > 0 else [0.0] * len(counts)
    return [count * max(1.0, enabled / running) for count in counts]


def _open(event: Event, target: int, cpu: int | None, leader: int) -> int:
    if (syscall := _SYSCALLS.get(platform.machine())) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    read_format, bits = _TIME_ENABLED | _TIME_RUNNING | _GROUP, _INHERIT if cpu is None else 0
    attributes = _ATTRIBUTES.pack(event.kind, _ATTRIBUTES.size, event.config, 0, 0, read_format, bits)
    flags = _CLOSE_ON_EXEC | (0 if cpu is None else _PID_IS_CGROUP)
    rest = map(ctypes.c_long, (target, -1 if cpu is None else cpu, leader, flags))
    if (file := _libc.syscall(ctypes.c_long(syscall), ctypes.create_string_buffer(attributes), *rest)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(file)
