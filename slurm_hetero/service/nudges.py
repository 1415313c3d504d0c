"""The UDP port on which sbatch says "look at this user's jobs". Anyone can send one, so it proves nothing."""

import contextlib
import socket
import time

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

    def wait(self, until: float) -> set[int]:
        """The users behind all waiting nudges, as soon as there is one. Empty at the monotonic time `until`."""
        users: set[int] = set()
        for _ in range(_MOST_AT_ONCE):
            self._socket.settimeout(0 if users else max(0.0, until - time.monotonic()))
            try:
                text = self._socket.recv(_MAX_BYTES)
            except (TimeoutError, BlockingIOError):
                break
            with contextlib.suppress(ValidationError):
                users.add(_Nudge.model_validate_json(text).user)
        return users
