"""perf_event_open(2), for counting."""

import ctypes
import errno
import functools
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
_TRIES = 3
_LEAST_KNOWN = 0.5  # of a job's time, for an estimate of the whole
_libc = ctypes.CDLL(None, use_errno=True)


class Event(NamedTuple):
    reading: str
    kind: int
    config: int


class Rise(NamedTuple):
    """Since the last read. The times are in nanoseconds."""

    enabled: int  # the time in which the target ran
    running: int  # the part of that in which the events had counters
    counts: Sequence[int] = ()


_ASLEEP = Rise(0, 0)
_CLOCK = Event("", SOFTWARE, 9)  # it counts nothing


class Group:
    """Events that are on the processor together or not at all, so that their ratios hold under multiplexing."""

    def __init__(self, events: Sequence[Event], target: int, cpu: int | None = None) -> None:
        """`target` is a thread, whose later children count too, or with `cpu` an open cgroup folder.

        With no events, it gives only the time in which the target ran.
        """
        self.files: list[int] = []
        self._counts = bool(events)
        self._last: tuple[int, ...] | None = (0,) * (2 + max(1, len(events)))
        self._layout = _layout(len(self._last))
        try:
            for event in events or [_CLOCK]:
                self.files.append(_open(event, target, cpu, self.files[0] if self.files else -1))
        except OSError:
            self.close()
            raise

    def rise(self) -> Rise | None:
        """None if this read or the last one failed."""
        last, self._last = self._last, self._read()
        if last is None or self._last is None:
            return None
        if last == self._last:
            return _ASLEEP
        enabled, running, *counts = (now - before for now, before in zip(self._last, last, strict=True))
        return Rise(enabled, running, counts) if self._counts else Rise(enabled, 0)

    def close(self) -> None:
        while self.files:
            os.close(self.files.pop())

    def _read(self) -> tuple[int, ...] | None:
        for _ in range(_TRIES):
            try:
                return self._layout.unpack(os.read(self.files[0], self._layout.size))
            except ChildProcessError:  # while a child that inherited the group is ending
                continue
        return None


@functools.cache
def _layout(numbers: int) -> struct.Struct:
    return struct.Struct(f"8x{numbers}Q")


def totals(rises: Sequence[Rise], events: int) -> list[float] | None:
    """Scaled up for the time without a counter. A core that never got one is taken to be like the others."""
    counted = [each for each in rises if each.running > 0]
    known, whole = (sum(each.enabled for each in some) for some in (counted, rises))
    if known < _LEAST_KNOWN * whole:
        return None
    scaled = [[count * max(1.0, each.enabled / each.running) for count in each.counts] for each in counted]
    return [sum(counts) * whole / known for counts in zip(*scaled, strict=True)] if known else [0.0] * events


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
