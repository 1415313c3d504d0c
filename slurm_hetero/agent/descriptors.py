"""Open files that come through a socket."""

import array
import functools
import os
import queue
import socket
import threading
import weakref

_MOST_BYTES, _MOST_ATTACHED_BYTES = 1024, 128


class Descriptor:
    """It is closed once nothing refers to it, and by another thread, since its file system may hang."""

    def __init__(self, number: int) -> None:
        self.number, self.link = number, f"/proc/self/fd/{number}"
        weakref.finalize(self, _to_close().put, number)

    def as_socket(self) -> socket.socket:
        """A copy, for the caller to close."""
        return socket.socket(fileno=os.dup(self.number))


def receive(source: socket.socket, flags: int = 0) -> tuple[bytes, list[Descriptor], bytes]:
    """One datagram, its files, and its sender's credentials if the socket asks for those."""
    text, attached, _, _ = source.recvmsg(_MOST_BYTES, _MOST_ATTACHED_BYTES, flags | socket.MSG_CMSG_CLOEXEC)
    parts = {kind: content for _, kind, content in attached}
    numbers = array.array("i", parts.get(socket.SCM_RIGHTS, b""))
    return text, list(map(Descriptor, numbers)), parts.get(socket.SCM_CREDENTIALS, b"")


@functools.cache
def _to_close() -> queue.SimpleQueue[int]:
    numbers = queue.SimpleQueue[int]()

    def close_each() -> None:
        while True:
            os.close(numbers.get())

    threading.Thread(target=close_each, daemon=True).start()
    return numbers
