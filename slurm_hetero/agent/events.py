"""The socket on which the SPANK plugin says that a job's step has started or ended."""

import logging
import socket
import struct
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field, ValidationError

from slurm_hetero.agent.descriptors import Descriptor, receive
from slurm_hetero.model.base import AppClaim, HeteroError, Message
from slurm_hetero.trust import is_trusted

log = logging.getLogger(__name__)
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


class StepEvent(Message):
    event: Literal["start", "end"]
    job: int = Field(gt=0)
    time: float  # seconds since boot
    app: AppClaim | None = None
    status: int | None = None  # as a step ends: the worst of its tasks', as wait(2) gives it
    is_batch: bool = False
    is_marked: bool = False
    owner: int | None = None
    waits: bool = False  # for word of whether to linger


class Received(NamedTuple):
    event: StepEvent
    pid: int  # of the slurmstepd that sent it
    output: Descriptor | None = None  # a socket in which the batch script's output files wait
    plugin: Descriptor | None = None  # the socket on which it `waits`


class EventSocket:
    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_socket():
                if _is_in_use(path):
                    raise HeteroError(f"another agent listens on {path}. Stop it, or set another `socket`")
                path.unlink()
            self._socket.bind(str(path))
            path.chmod(0o600)
        except OSError as error:
            raise HeteroError(f"cannot listen on {path}: {error}. Set `socket` to a short, writable path") from error

    def receive(self, timeout: float) -> Received | None:
        self._socket.settimeout(max(timeout, 0.001))
        try:
            text, descriptors, credentials = receive(self._socket)
            pid, uid, _ = _CREDENTIALS.unpack(credentials)
            if is_trusted(uid):
                event = StepEvent.model_validate_json(text)
                plugin = descriptors.pop() if event.waits and descriptors else None
                return Received(event, pid, next(iter(descriptors), None), plugin)
            log.warning("ignoring a message from uid %d", uid)
        except TimeoutError:
            pass
        except (ValidationError, struct.error):
            log.warning("ignoring a damaged message")
        return None


def _is_in_use(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(str(path)) == 0
