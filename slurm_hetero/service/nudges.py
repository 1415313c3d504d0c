"""The UDP port on which sbatch says "look at this user's jobs". Anyone can send one, so it proves nothing."""

import contextlib
import select
import socket
import time
from collections.abc import Iterable

from pydantic import Field, ValidationError

from slurm_hetero.model.base import Message

_MAX_BYTES = 64
_MOST_AT_ONCE = 4096


class _Nudge(Message):
    user: int = Field(ge=0, lt=2**32 - 2)


class Nudges:
    def __init__(self, family: socket.AddressFamily, host: str, port: int) -> None:
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._socket.bind((host, port))
        self._socket.setblocking(False)
        self._waker, self._woken = socket.socketpair()

    def wake(self) -> None:
        """Ends a wait, from another thread."""
        self._waker.send(b".")

    def pass_on(self, users: Iterable[int], address: tuple[str, int]) -> None:
        for user in users:
            with contextlib.suppress(OSError, OverflowError):
                self._socket.sendto(_Nudge(user=user).model_dump_json().encode(), address)

    def wait(self, until: float) -> set[int]:
        """The users behind all waiting nudges, as soon as there is one. Empty at the monotonic time `until`."""
        users: set[int] = set()
        if self._woken in select.select([self._socket, self._woken], [], [], max(0.0, until - time.monotonic()))[0]:
            self._woken.recv(_MAX_BYTES)
        for _ in range(_MOST_AT_ONCE):
            try:
                text = self._socket.recv(_MAX_BYTES)
            except BlockingIOError:
                break
            with contextlib.suppress(ValidationError):
                users.add(_Nudge.model_validate_json(text).user)
        return users
