"""The warm start. It is one value, so to load it again replaces it."""

import secrets

from slurm_hetero.model.warm_start import KEPT_DAYS, WarmStart
from slurm_hetero.store.connection import PREFIX, Connection, decoded, encoded

_VALUE, _STAMP = f"{PREFIX}:warm-start", f"{PREFIX}:warm-start-stamp"


class WarmStartStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stamp: bytes | None = None  # of the last that was read

    def put(self, warm: WarmStart) -> None:
        seconds = KEPT_DAYS * 86400
        with self._connection.use() as client, client.pipeline() as batch:
            batch.set(_VALUE, encoded(warm), ex=seconds).set(_STAMP, secrets.token_hex(8), ex=seconds).execute()

    def remove(self) -> bool:
        """Whether there was one."""
        with self._connection.use() as client:
            return bool(client.delete(_VALUE, _STAMP))

    def news(self) -> WarmStart | None:
        """None if nothing has changed since the last call. One that has gone is empty."""
        with self._connection.use() as client:
            if client.get(_STAMP) == self._stamp:
                return None
            self._stamp, value = client.mget([_STAMP, _VALUE])
        return decoded(WarmStart, value) or WarmStart()
