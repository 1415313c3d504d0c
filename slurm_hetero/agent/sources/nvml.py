"""NVIDIA GPUs' memory and power, for each GPU and each job, from NVML."""

import contextlib
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import pynvml

from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.sample import GPU_MEMORY, GPU_MEMORY_TOTAL, GPU_POWER, Readings

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_Gpu = tuple[Readings, dict[int, int | None]]  # with each process's bytes, where the driver knows them


class Nvml:
    """A call into the driver can hang, so they are made in a thread that the agent does not wait long for."""

    def __init__(self, library: Any = pynvml, patience_seconds: float = 1.0) -> None:
        self._nvml, self._patience_seconds = library, patience_seconds
        self._started = False
        self._answer: Future[list[_Gpu]] | None = None

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        fresh = self._answer is None or self._answer.done()
        if fresh or self._answer is None:
            self._answer = Future()
            threading.Thread(target=self._ask, args=(self._answer,), name="nvml", daemon=True).start()
        try:
            gpus = self._answer.result(self._patience_seconds if fresh else 0)
        except TimeoutError:
            raise HeteroError("the NVIDIA driver does not answer. See whether nvidia-smi does") from None
        measured, job_of = Measured(gpus=[each for each, _ in gpus]), {pid: job.id for job in jobs for pid in job.pids}
        totals: dict[int, Counter[str]] = {}
        for readings, processes in gpus:
            for job in (sharing := {job_of[pid] for pid in processes if pid in job_of}):
                own = totals.setdefault(job, Counter())
                sizes = [size for pid, size in processes.items() if job_of.get(pid) == job and size is not None]
                if sizes:  # the most on any one GPU, which is what a GPU must have for it
                    own[GPU_MEMORY] = max(own[GPU_MEMORY], sum(sizes))
                if GPU_POWER in readings:
                    own[GPU_POWER] += round(readings[GPU_POWER] / len(sharing))
        measured.jobs = {job: {name: float(value) for name, value in own.items()} for job, own in totals.items()}
        return measured

    def _ask(self, answer: Future[list[_Gpu]]) -> None:
        nvml = self._nvml
        try:
            if not self._started:
                nvml.nvmlInit()
                self._started = True
            handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
            # Slurm numbers GPUs by their device files, and NVML by their place on the bus.
            answer.set_result([self._gpu(handle) for handle in sorted(handles, key=nvml.nvmlDeviceGetMinorNumber)])
        except pynvml.NVMLError as error:
            if error.value in _NO_DRIVER:
                answer.set_result([])
            else:
                answer.set_exception(HeteroError(f"NVML: {error}"))
        except Exception as error:
            answer.set_exception(error)

    def _gpu(self, handle: object) -> _Gpu:
        """With MIG, some questions get "not supported" or "no permission", which is not zero."""
        readings: Readings = {}
        processes: dict[int, int | None] = {}
        with contextlib.suppress(pynvml.NVMLError):
            memory = self._nvml.nvmlDeviceGetMemoryInfo(handle)
            readings |= {GPU_MEMORY_TOTAL: float(memory.total), GPU_MEMORY: float(memory.used)}
        with contextlib.suppress(pynvml.NVMLError):
            readings[GPU_POWER] = self._nvml.nvmlDeviceGetPowerUsage(handle) / 1000
        with contextlib.suppress(pynvml.NVMLError):
            processes = {
                each.pid: each.usedGpuMemory for each in self._nvml.nvmlDeviceGetComputeRunningProcesses(handle)
            }
        return readings, processes
