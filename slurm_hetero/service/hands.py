"""Carries out updates. One that fails costs only its own job's placement."""

import logging
import time
from dataclasses import replace

from slurm_hetero.model.job import Job, Update
from slurm_hetero.place import steering
from slurm_hetero.place.filter import Slot
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError

log = logging.getLogger(__name__)
_REFUSAL_SECONDS = 60  # a waiting job is decided at every pass, and each test is a call to slurmctld


class Hands:
    def __init__(self, slurm: Slurm, metrics: Metrics) -> None:
        self._slurm, self._metrics = slurm, metrics
        self._gated_arrays: dict[int, Job] = {}
        self._refusals: dict[tuple[int, str, str], tuple[float, str]] = {}

    def apply(self, job: Job, update: Update | None, open_gate: bool = False) -> bool:
        if open_gate and job.tasks:
            # One write opens the gate for every task, so it comes after all of them are steered.
            self._gated_arrays[job.submission] = replace(job, name=str(job.submission))
        elif open_gate:
            update = replace(update or Update(), open_gate=True)
        if update is None:
            return True
        try:
            self._slurm.update(job, update)
        except SlurmError as error:
            log.info("job %s: not updated: %s", job.name, error)  # most often, it has just started
            self._metrics.updates.labels("refused").inc()
            return False
        self._metrics.updates.labels("applied").inc()
        return True

    def open_array_gates(self) -> None:
        while self._gated_arrays:
            self.apply(self._gated_arrays.popitem()[1], Update(open_gate=True))

    def why_refused(self, job: Job, slot: Slot) -> str | None:
        now = time.monotonic()
        self._refusals = {key: entry for key, entry in self._refusals.items() if entry[0] > now}
        key = job.submission, slot.partition.name, slot.device
        if key not in self._refusals and (refusal := self._slurm.why_refused(job, slot.partition, slot.holds)):
            self._refusals[key] = now + _REFUSAL_SECONDS, refusal
        return self._refusals[key][1] if key in self._refusals else None

    def move(self, job: Job, slot: Slot, avoid: frozenset[str], patience: float, gated: bool) -> bool:
        """Changes the partition, reads it back, and only then adds the device. Slurm can refuse and yet apply."""
        assert slot.added
        accepted = self.apply(job, steering.begin_move(job, slot.partition.name, avoid, time.time(), patience))
        moved = self._slurm.job(job.name)
        if accepted and moved and (update := steering.finish_move(moved, slot.added)):
            if self.apply(moved, update, open_gate=gated):
                return True
            moved = self._slurm.job(job.name)
        if moved and moved.name == job.name and moved.pending:
            now = time.time()
            self.apply(moved, steering.undo(moved, spent_at=now), open_gate=steering.is_gated(moved, now))
        return False
