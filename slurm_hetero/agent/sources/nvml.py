"""NVIDIA GPUs' activity, memory, power and traffic, for each GPU and each job, from NVML."""

import contextlib
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pynvml

from slurm_hetero.agent.gpus import RECEIVED, SENT, Gpu, divide
from slurm_hetero.agent.rates import Rates
from slurm_hetero.agent.sources import LocalJob, Measured, Missing
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.sample import GPU_ACTIVITY, GPU_MEMORY, GPU_MEMORY_ACTIVITY, GPU_MEMORY_TOTAL, GPU_POWER

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_PCIE = {SENT: pynvml.NVML_PCIE_UTIL_TX_BYTES, RECEIVED: pynvml.NVML_PCIE_UTIL_RX_BYTES}
_NVLINK = {
    "nvlink_sent_bytes_per_second": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
    "nvlink_received_bytes_per_second": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
}
_ALL_LINKS = 2**32 - 1
# Under MIG, on older GPUs and without rights, a question gets "not supported" or "no permission". That is not zero.
_if_offered = contextlib.suppress(pynvml.NVMLError)


class Nvml:
    def __init__(self, library: Any = pynvml) -> None:
        self._nvml, self._rates, self._started = library, Rates(), False
        self._sampled: dict[int, int] = {}  # the newest sample of each GPU's processes, in microseconds

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        nvml = self._nvml
        self._rates.begin(now)
        try:
            if not self._started:
                nvml.nvmlInit()
                self._started = True
            handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
            # Slurm numbers GPUs by their device files, and NVML by their place on the bus.
            by_minor = {nvml.nvmlDeviceGetMinorNumber(handle): handle for handle in handles}
        except pynvml.NVMLError as error:
            if error.value in _NO_DRIVER:
                raise Missing(
                    "no NVIDIA driver is loaded. With such a GPU, install the driver and libnvidia-ml"
                ) from None
            raise HeteroError(f"NVML: {error}. See whether nvidia-smi works") from None
        gpus, divided = list[Gpu](), False
        for minor, handle in sorted(by_minor.items()):
            parts = list(self._mig_parts(handle))
            gpus += parts or [self._whole(minor, handle)]
            divided |= bool(parts)
        measured = divide(gpus, jobs)
        measured.lacking = "NVML gives no activity or traffic for the parts of a GPU in MIG mode" if divided else None
        return measured

    def _mig_parts(self, handle: object) -> Iterator[Gpu]:
        """To Slurm, each is a GPU. The whole one's power is divided among them by their memory."""
        nvml, parts = self._nvml, []
        with _if_offered:
            if nvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
                for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                    with _if_offered:  # the indexes have gaps
                        parts.append(self._memory(nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)))
        if parts and all(part.readings.get(GPU_MEMORY_TOTAL) for part in parts):
            with _if_offered:
                watts, total = self._watts(handle), sum(part.readings[GPU_MEMORY_TOTAL] for part in parts)
                for part in parts:
                    part.readings[GPU_POWER] = watts * part.readings[GPU_MEMORY_TOTAL] / total
        return iter(parts)

    def _whole(self, minor: int, handle: object) -> Gpu:
        nvml, gpu = self._nvml, self._memory(handle)
        with _if_offered:
            gpu.readings[GPU_POWER] = self._watts(handle)
        with _if_offered:
            percents = nvml.nvmlDeviceGetUtilizationRates(handle)
            gpu.readings |= {GPU_ACTIVITY: percents.gpu / 100, GPU_MEMORY_ACTIVITY: percents.memory / 100}
        with _if_offered:
            counters = nvml.nvmlDeviceGetFieldValues(handle, [(field, _ALL_LINKS) for field in _NVLINK.values()])
            counted = zip(_NVLINK, counters, strict=True)
            kibibytes = {name: each.value.ullVal for name, each in counted if each.nvmlReturn == pynvml.NVML_SUCCESS}
            gpu.readings |= self._rates.each(minor, {name: 1024.0 * count for name, count in kibibytes.items()})
        if gpu.processes:  # each of these takes 20 ms
            with _if_offered:
                gpu.readings |= {
                    name: 1024.0 * nvml.nvmlDeviceGetPcieThroughput(handle, way) for name, way in _PCIE.items()
                }
            with _if_offered:
                self._add_activity(minor, handle, gpu)
        return gpu

    def _watts(self, handle: object) -> float:
        return float(self._nvml.nvmlDeviceGetPowerUsage(handle) / 1000)

    def _memory(self, handle: object) -> Gpu:
        nvml, gpu = self._nvml, Gpu()
        with _if_offered:
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
            gpu.readings |= {GPU_MEMORY_TOTAL: float(memory.total), GPU_MEMORY: float(memory.used)}
        for listing in (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetMPSComputeRunningProcesses):
            with _if_offered:
                for each in listing(handle):
                    gpu.processes[each.pid] = {} if each.usedGpuMemory is None else {GPU_MEMORY: each.usedGpuMemory}
        return gpu

    def _add_activity(self, minor: int, handle: object, gpu: Gpu) -> None:
        try:
            samples = self._nvml.nvmlDeviceGetProcessUtilization(handle, self._sampled.get(minor, 0))
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                raise
            samples = []
        by_pid = defaultdict(list)
        for sample in samples:
            by_pid[sample.pid].append(sample)
            self._sampled[minor] = max(sample.timeStamp, self._sampled.get(minor, 0))
        # Only busy processes have samples. Under MPS they can be the server's, and a client without any is not idle.
        clients = set()
        with _if_offered:
            clients = {each.pid for each in self._nvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)}
        for pid, readings in gpu.processes.items():
            if own := by_pid.get(pid):
                readings[GPU_ACTIVITY] = statistics.fmean(each.smUtil for each in own) / 100
                readings[GPU_MEMORY_ACTIVITY] = statistics.fmean(each.memUtil for each in own) / 100
            elif pid not in clients and (samples or not gpu.readings.get(GPU_ACTIVITY)):
                readings |= {GPU_ACTIVITY: 0.0, GPU_MEMORY_ACTIVITY: 0.0}
