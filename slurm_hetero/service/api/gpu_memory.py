"""What sbatch needs in order to keep a job to its device list and to --hetero-gpu-mem."""

import contextlib
import math
import threading
import time
from http import HTTPStatus

from pydantic import ValidationError

from slurm_hetero.client.narrowing import narrow_hidden
from slurm_hetero.client.reported import Reported
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.narrowing import Limits, Narrowing
from slurm_hetero.model.node import Hardware
from slurm_hetero.service.api.access import Access, Refusal
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.inventory import Inventory, own_cluster, read_inventory
from slurm_hetero.store.connection import StoreError
from slurm_hetero.store.live import LiveStore

_SLURM_SECONDS, _STORE_SECONDS = 30, 1


class GpuMemoryRoutes:
    """Any replica answers. While Redis or slurmctld is away, it does so from what it last read."""

    def __init__(self, live: LiveStore, access: Access) -> None:
        self._live, self._access, self._lock = live, access, threading.Lock()
        self._inventory: Inventory | None = None
        self._cluster = ""
        self._reported = Reported()
        self._slurm_due = self._store_due = -math.inf

    def reported(self, caller: int) -> bytes:
        if not self._access.sight(caller).nodes:
            raise Refusal(HTTPStatus.FORBIDDEN, "Slurm's PrivateData hides this cluster's nodes")
        self._read()
        return self._reported.packed(self._cluster).model_dump_json().encode()

    def narrowing(self, cluster: str | None, body: bytes) -> bytes:
        """For a user from whom Slurm hides the nodes."""
        inventory = self._read()
        if cluster not in (None, self._cluster):
            raise Refusal(HTTPStatus.NOT_FOUND, f"it is of another cluster. Set HETERO_URL to the service of {cluster}")
        try:
            answer = narrow_hidden(Limits.model_validate_json(body), inventory, self._reported)
        except ValidationError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, error.errors()[0]["msg"]) from error
        except HeteroError as error:
            answer = Narrowing(refusal=str(error))
        return answer.model_dump_json().encode()

    def _read(self) -> Inventory:
        if self._lock.acquire(blocking=self._inventory is None):  # a slow read holds up only its own caller
            try:
                self._refresh(time.monotonic())
            finally:
                self._lock.release()
        if self._inventory is None:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the service cannot read Slurm's nodes now. See its log")
        return self._inventory

    def _refresh(self, now: float) -> None:
        inventory = self._inventory
        if now >= self._slurm_due:
            with contextlib.suppress(SlurmError):
                self._cluster = self._cluster or own_cluster()
                inventory = read_inventory() or inventory
            self._slurm_due = time.monotonic() + (_SLURM_SECONDS if inventory else 0)
        if inventory and now >= self._store_due:
            names = [name for name, node in inventory.nodes.items() if any(g.name == "gpu" for g in node.total.gres)]
            with contextlib.suppress(StoreError):
                hardware = self._live.hardware(list(inventory.nodes))
                models = {name: Hardware(own.cpu, own.gpus) for name, own in hardware.items()}
                read = Reported(self._live.gpu_megabytes(names), models)
                self._reported = self._reported.updated(read)
            self._store_due = time.monotonic() + _STORE_SECONDS
        self._inventory = inventory
