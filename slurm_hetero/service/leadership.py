"""Of several replicas, the one that holds a lease in Redis places jobs. The others stand by, with a fitted model.

A leader that freezes just after it has checked its lease can send one batch late. hetero.lua refuses that for any job
that has been changed since.
"""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable

from slurm_hetero.scheduler.events import Role
from slurm_hetero.store.connection import StoreError
from slurm_hetero.store.control import Control

log = logging.getLogger(__name__)
_LEASE_SECONDS, _RENEW_SECONDS = 5.0, 0.5
_TRUSTED_SECONDS = 4.0  # of the lease, so that its holder stops before another can start
_SETTLE_SECONDS = 1.0  # if Redis was emptied, a leader that has lost its lease finds out within this
_DOES = {Role.LEADER: "leads", Role.NO_LEASE: "has no lease", Role.STANDBY: "stands by"}


class Leadership:
    def __init__(self, control: Control, host: str, port: int, is_stalled: Callable[[], bool]) -> None:
        """A replica whose loop has stalled gives the lease up."""
        self._is_stalled = is_stalled
        self._control, self._name = control, f"{socket.gethostname()} {_own_address(host)} {port}"
        self._from, self._until, self._others_until = 0.0, 0.0, 0.0
        self._reachable = True
        self._stopped, self._lock = False, threading.Lock()
        self.other: tuple[str, int] | None = None  # the address of the replica that was last seen to lead

    @property
    def leads(self) -> bool:
        return self._from <= time.monotonic() < self._until

    @property
    def may_fail_open(self) -> bool:
        """With Redis out of reach nobody leads, and the last leader opens gates."""
        return self.leads or (not self._reachable and self.other is None)

    @property
    def role(self) -> Role:
        return Role.LEADER if self.leads else Role.NO_LEASE if self.other is None else Role.STANDBY

    def start(self, on_change: Callable[[Role], None]) -> None:
        threading.Thread(target=self._keep_claiming, args=(on_change,), name="lease", daemon=True).start()

    def resign(self) -> None:
        with self._lock, contextlib.suppress(StoreError):
            self._stopped, self._until = True, 0.0
            self._control.resign(self._name)

    def _keep_claiming(self, on_change: Callable[[Role], None]) -> None:
        role = Role.STANDBY
        while True:
            with self._lock:
                if not self._stopped and not self._is_stalled():
                    self._claim()
            if role != (role := self.role):
                log.info("this replica %s", _DOES[role])
                on_change(role)
            time.sleep(_RENEW_SECONDS)

    def _claim(self) -> None:
        asked = time.monotonic()
        try:
            holder, seconds_left = self._control.claim(self._name, _LEASE_SECONDS)
        except StoreError:
            self._reachable = False
            return
        self._reachable = True
        if holder not in ("", self._name):
            self._until, self._others_until = 0.0, time.monotonic() + seconds_left
            address, _, port = holder.partition(" ")[2].partition(" ")
            self.other = address, int(port) if port.isdecimal() else 0
            return
        if not holder and asked >= self._until:
            self._from = max(asked + _SETTLE_SECONDS, self._others_until)
        self._until, self.other = asked + _TRUSTED_SECONDS, None


def _own_address(host: str) -> str:
    """Where another replica finds this one. A pod's name resolves only inside it, and a host's often to loopback."""
    if host not in ("0.0.0.0", "::", ""):
        return host
    with contextlib.suppress(OSError):
        address = str(socket.getaddrinfo(socket.gethostname(), None)[0][4][0])
        if not address.startswith(("127.", "::1")):
            return address
    return socket.gethostname()
