"""Where each array's contents are, and what moving them takes. Copies block, and need every queue to be idle."""

import weakref
from collections.abc import Container

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from slurm_hetero.opencl.dispatch.roofline import Roofline

Bytes = NDArray[np.uint8]


class Memory:
    """That of one device, or of several that share their buffers."""

    def __init__(self, queue: cl.CommandQueue, roofline: Roofline) -> None:
        self.queue, self.context, self.copy_seconds = queue, queue.context, roofline.copy_seconds
        self.residents: weakref.WeakSet[Data] = weakref.WeakSet()

    def evict_all_but(self, needed: Container["Data"]) -> bool:
        """Returns whether that made any room."""
        leaving = [data for data in self.residents if data not in needed]
        for data in leaving:
            data.leave(self)
        return bool(leaving)


class Data:
    """An array's contents. With no copy anywhere, they are zeros."""

    __slots__ = ("__weakref__", "buffers", "copies", "fetched", "host", "owner", "pull", "size", "unread")

    def __init__(self, owner: object, size: int) -> None:
        self.owner, self.size = owner, size
        self.host: Bytes | None = None
        self.buffers: dict[Memory, cl.Buffer] = {}  # stale ones too, to be used again
        self.copies: dict[Memory, cl.Buffer] = {}  # those that are current
        self.pull: dict[Memory, float] = {}  # the seconds that it would have saved by being there
        self.unread = False  # the host has not read what a kernel last wrote
        self.fetched = False  # the host read the result before that, so it will likely read the next

    def seconds_to(self, memory: Memory) -> float:
        if memory in self.copies or (self.host is None and not self.copies):
            return 0.0
        fetch = next(iter(self.copies)).copy_seconds(self.size) if self.host is None else 0.0
        return fetch + memory.copy_seconds(self.size)

    def bring(self, memory: Memory, content: Bytes | None = None) -> None:
        """`content` replaces what it held."""
        if memory not in self.buffers:
            self.buffers[memory] = cl.Buffer(memory.context, cl.mem_flags.READ_WRITE, self.size)
            memory.residents.add(self)
        buffer = self.buffers[memory]
        if content is None and self.host is None and not self.copies:
            cl.enqueue_fill_buffer(memory.queue, buffer, np.zeros(1, np.uint8), 0, self.size).wait()
        else:
            cl.enqueue_copy(memory.queue, buffer, self._on_host() if content is None else content)
        self.copies[memory], self.host = buffer, None
        self.pull.clear()

    def written_in(self, memory: Memory) -> None:
        if len(self.copies) > 1 or self.host is not None:
            self.copies, self.host = {memory: self.copies[memory]}, None
        self.fetched, self.unread = self.fetched and not self.unread, True

    def leave(self, memory: Memory) -> None:
        if self.copies.keys() == {memory}:
            self.host = self._on_host()
        self.copies.pop(memory, None)
        self.buffers.pop(memory, None)
        memory.residents.discard(self)

    def read(self, into: Bytes) -> None:
        self.fetched, self.unread = self.fetched or self.unread, False
        if self.host is None and self.copies:
            memory = min(self.copies, key=lambda each: each.copy_seconds(self.size))
            cl.enqueue_copy(memory.queue, into, self.copies[memory])
        else:
            into[:] = 0 if self.host is None else self.host

    def replace(self, content: Bytes, only_memory: Memory | None) -> None:
        """With several memories it waits on the host, until a launch shows where it is needed."""
        if only_memory and self.size:
            self.bring(only_memory, content)
        else:
            self.copies, self.host, self.pull = {}, content.copy(), {}

    def _on_host(self) -> Bytes:
        if self.host is not None:
            return self.host
        content, (memory, buffer) = np.empty(self.size, np.uint8), next(iter(self.copies.items()))
        cl.enqueue_copy(memory.queue, content, buffer)
        return content


class Handle:
    """What a launch sees of the public `Array`."""

    __slots__ = ("_data",)
    _data: Data
