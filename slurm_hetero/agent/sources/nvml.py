"""NVIDIA GPUs' activity, memory, power and traffic, for each GPU and each job, from NVML."""

import contextlib
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pynvml

from slurm_hetero.agent.gpus import RECEIVED, SENT, Gpu, divide
from slurm_hetero.agent.models import mig_model, nvidia_model
from slurm_hetero.agent.nvml_library import Library
from slurm_hetero.agent.rates import Rates
from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.model.sample import (
    GPU_ACTIVITY,
    GPU_MEMORY,
    GPU_MEMORY_ACTIVITY,
    GPU_MEMORY_TOTAL,
    GPU_POWER,
    Readings,
)

_IDLE_SECONDS = 60  # between looks at a node that has no job, and between tries at a lost GPU
_SLOW_IDLE_SECONDS = 3600  # between those looks, if starting the library takes long
_PCIE = {SENT: pynvml.NVML_PCIE_UTIL_TX_BYTES, RECEIVED: pynvml.NVML_PCIE_UTIL_RX_BYTES}
_NVLINK = {
    "nvlink_sent_bytes_per_second": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
    "nvlink_received_bytes_per_second": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
}
_ALL_LINKS = 2**32 - 1
# Under MIG, on older GPUs and without rights, a question gets "not supported" or "no permission". That is not zero.
_if_offered = contextlib.suppress(pynvml.NVMLError)


class Nvml:
    """The library stays loaded only while the node has jobs, so that a drained node's driver can be reloaded."""

    def __init__(self, driver: Path = Path("/proc/driver/nvidia")) -> None:
        self._library, self._rates = Library(driver), Rates()
        self._last = Measured()
        self._had_jobs, self._next_look = False, -math.inf
        self._sampled: dict[str, int] = {}  # the newest sample of each GPU's processes, in microseconds

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        library = self._library
        if not jobs and now < self._next_look:
            return self._last if now < library.since + _IDLE_SECONDS else self._sizes()
        self._next_look = -math.inf
        if (gpu_files := library.gpus(now)) is None:
            return replace(self._sizes(), starting=True)
        self._last, any_lost = self._measure(gpu_files, jobs, now)
        if not jobs or (any_lost and now >= library.since + _IDLE_SECONDS):
            library.release()
        if not (jobs or self._had_jobs):  # or else the last job may still show
            self._next_look = now + (_SLOW_IDLE_SECONDS if library.was_slow else _IDLE_SECONDS)
        self._had_jobs = bool(jobs)
        return self._last

    def _sizes(self) -> Measured:
        """What stays true without a look."""

        def size(part: Readings) -> Readings:
            return {name: value for name, value in part.items() if name == GPU_MEMORY_TOTAL}

        gpus = {file: list(map(size, parts)) for file, parts in self._last.gpus.items()}
        return Measured(gpus=gpus, gpu_models=self._last.gpu_models, lacking=self._last.lacking)

    def _measure(self, gpu_files: Mapping[str, str], jobs: Sequence[LocalJob], now: float) -> tuple[Measured, bool]:
        self._rates.begin(now)
        gpus, faults, divided = list[Gpu](), list[str](), False
        for address, file in gpu_files.items():
            try:
                handle = pynvml.nvmlDeviceGetHandleByPciBusId(address)
                parts = self._mig_parts(file, handle)
                divided |= bool(parts)
                parts = parts or [self._whole(file, handle)]
            except pynvml.NVMLError as error:
                parts = [Gpu(file) for _ in self._last.gpus.get(file, [{}])]  # it keeps its place
                faults.append(f"the GPU at {address} does not answer ({error})")
            gpus += parts
        measured = divide(gpus, jobs)
        if faults:
            measured.lacking = f"{', and '.join(faults)}. See nvidia-smi, and the kernel's log"
        elif divided:
            measured.lacking = "NVML gives no activity or traffic for the parts of a GPU in MIG mode"
        return measured, bool(faults)

    def _mig_parts(self, file: str, handle: object) -> list[Gpu]:
        """To Slurm, each is a GPU, in the order of their ids. The whole one's power is divided by their memory."""
        by_ids = {}
        with _if_offered:
            if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
                for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                    with _if_offered:  # the indexes have gaps
                        part = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
                        ids = pynvml.nvmlDeviceGetGpuInstanceId(part), pynvml.nvmlDeviceGetComputeInstanceId(part)
                        by_ids[ids] = gpu = self._memory(file, part)
                        size = gpu.readings.get(GPU_MEMORY_TOTAL, 0)
                        gpu.model = mig_model(self._model(handle), pynvml.nvmlDeviceGetName(part), size)
        parts = [by_ids[ids] for ids in sorted(by_ids)]
        if parts and all(part.readings.get(GPU_MEMORY_TOTAL) for part in parts):
            with _if_offered:
                watts, total = self._watts(handle), sum(part.readings[GPU_MEMORY_TOTAL] for part in parts)
                for part in parts:
                    part.readings[GPU_POWER] = watts * part.readings[GPU_MEMORY_TOTAL] / total
        return parts

    def _whole(self, file: str, handle: object) -> Gpu:
        gpu = self._memory(file, handle)
        with _if_offered:
            gpu.model = self._model(handle)
        with _if_offered:
            gpu.readings[GPU_POWER] = self._watts(handle)
        with _if_offered:
            percents = pynvml.nvmlDeviceGetUtilizationRates(handle)
            gpu.readings |= {GPU_ACTIVITY: percents.gpu / 100, GPU_MEMORY_ACTIVITY: percents.memory / 100}
        with _if_offered:
            counters = pynvml.nvmlDeviceGetFieldValues(handle, [(field, _ALL_LINKS) for field in _NVLINK.values()])
            counted = zip(_NVLINK, counters, strict=True)
            kibibytes = {name: each.value.ullVal for name, each in counted if each.nvmlReturn == pynvml.NVML_SUCCESS}
            gpu.readings |= self._rates.each(file, {name: 1024.0 * count for name, count in kibibytes.items()})
        if gpu.processes:  # each of these takes 20 ms
            with _if_offered:
                gpu.readings |= {
                    name: 1024.0 * pynvml.nvmlDeviceGetPcieThroughput(handle, way) for name, way in _PCIE.items()
                }
            with _if_offered:
                self._add_activity(handle, gpu)
        return gpu

    def _model(self, handle: object) -> str:
        memory_bytes = 0
        with _if_offered:
            memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
        return nvidia_model(pynvml.nvmlDeviceGetName(handle), memory_bytes)

    def _watts(self, handle: object) -> float:
        return float(pynvml.nvmlDeviceGetPowerUsage(handle) / 1000)

    def _memory(self, file: str, handle: object) -> Gpu:
        """Raises NVMLError for a GPU that is lost."""
        gpu = Gpu(file)
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            gpu.readings |= {GPU_MEMORY_TOTAL: float(memory.total), GPU_MEMORY: float(memory.used)}
        except pynvml.NVMLError as error:
            if error.value not in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION):
                raise
        for listing in (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetMPSComputeRunningProcesses):
            with _if_offered:
                for each in listing(handle):
                    gpu.processes[each.pid] = {} if each.usedGpuMemory is None else {GPU_MEMORY: each.usedGpuMemory}
        return gpu

    def _add_activity(self, handle: object, gpu: Gpu) -> None:
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(handle, self._sampled.get(gpu.file, 0))
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                raise
            samples = []
        by_pid = defaultdict(list)
        for sample in samples:
            by_pid[sample.pid].append(sample)
            self._sampled[gpu.file] = max(sample.timeStamp, self._sampled.get(gpu.file, 0))
        # Only busy processes have samples. Under MPS they can be the server's, and a client without any is not idle.
        clients = set()
        with _if_offered:
            clients = {each.pid for each in pynvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)}
        for pid, readings in gpu.processes.items():
            if own := by_pid.get(pid):
                readings[GPU_ACTIVITY] = statistics.fmean(each.smUtil for each in own) / 100
                readings[GPU_MEMORY_ACTIVITY] = statistics.fmean(each.memUtil for each in own) / 100
            elif pid not in clients and (samples or not gpu.readings.get(GPU_ACTIVITY)):
                readings |= {GPU_ACTIVITY: 0.0, GPU_MEMORY_ACTIVITY: 0.0}
