"""What the service's replicas and the admin agree on: who leads, the kill switch, the holdout, Prometheus's token."""

import contextlib
import secrets
import time
from typing import NamedTuple

from slurm_hetero.model.holdout import Holdout
from slurm_hetero.store.connection import PREFIX, Connection, StoreError, decoded, encoded

_LEASE, _OFF, _TOKEN, _HOLDOUT = (f"{PREFIX}:{key}" for key in ("lease", "off", "metrics-token", "holdout"))
_CLAIM = """
local holder = redis.call('PTTL', KEYS[1]) >= 0 and redis.call('GET', KEYS[1]) -- one that never ends is damage
if not holder or holder == ARGV[1] then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return {holder or '', redis.call('PTTL', KEYS[1])}
"""
_RESIGN = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class Lease(NamedTuple):
    holder: str  # before the claim; empty if there was none
    seconds_left: float


class Control:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def claim(self, name: str, seconds: float) -> Lease:
        """Takes or renews the lease, unless another holds it."""
        with self._connection.use() as client:
            holder, milliseconds = client.eval(_CLAIM, 1, _LEASE, name, round(seconds * 1000))
        return Lease(holder.decode(errors="replace"), milliseconds / 1000)

    def resign(self, name: str) -> None:
        with self._connection.use() as client:
            client.eval(_RESIGN, 1, _LEASE, name)

    def is_off(self) -> bool:
        with self._connection.use() as client:
            return client.get(_OFF) is not None

    def set_off(self, off: bool) -> None:
        with self._connection.use() as client:
            client.set(_OFF, 1) if off else client.delete(_OFF)

    def holdout(self, share: float) -> Holdout:
        """With this share for new jobs, unless Redis can only be read."""
        with self._connection.use() as client:
            stored = client.get(_HOLDOUT)
        holdout = decoded(Holdout, stored) or Holdout()
        if holdout.share != share:
            changed = holdout.with_share(share, time.time(), secrets.token_hex(16))
            with contextlib.suppress(StoreError), self._connection.use() as client:
                holdout = changed if client.set(_HOLDOUT, encoded(changed), nx=stored is None) else holdout
        return holdout

    def metrics_token(self) -> str:
        """Empty until an admin has asked for one."""
        with self._connection.use() as client:
            return str((client.get(_TOKEN) or b"").decode(errors="replace"))

    def make_metrics_token(self, replace: bool = False) -> str:
        with self._connection.use() as client:
            client.set(_TOKEN, secrets.token_hex(32), nx=not replace)
        return self.metrics_token()
