"""The socket on which the SPANK plugin says that a job's step has started or ended."""

import logging
import socket
import struct
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from slurm_hetero.model.base import AppClaim, HeteroError, Message
from slurm_hetero.trust import is_trusted

log = logging.getLogger(__name__)
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
_MAX_BYTES = 1024


class StepEvent(Message):
    event: Literal["start", "end"]
    job: int = Field(gt=0)
    time: float  # seconds since boot
    app: AppClaim | None = None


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

    def receive(self, timeout: float) -> tuple[StepEvent, int] | None:
        """The next event, with the pid of the slurmstepd that sent it."""
        self._socket.settimeout(max(timeout, 0.001))
        try:
            text, attached, _, _ = self._socket.recvmsg(_MAX_BYTES, socket.CMSG_SPACE(_CREDENTIALS.size))
            pid, uid, _ = _CREDENTIALS.unpack(attached[0][2])
            if is_trusted(uid):
                return StepEvent.model_validate_json(text), pid
            log.warning("ignoring a message from uid %d", uid)
        except TimeoutError:
            pass
        except (ValidationError, IndexError, struct.error):
            log.warning("ignoring a damaged message")
        return None


def _is_in_use(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(str(path)) == 0
