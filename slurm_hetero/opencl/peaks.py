"""`python -m slurm_hetero.opencl.peaks [--measure]`: prints the OpenCL devices as JSON, and maybe their peaks."""

import json
import sys
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from slurm_hetero.model.sample import DeviceSample
from slurm_hetero.opencl.devices import all_devices, cache_bytes, kind_of_device

_CHAINS, _LANES, _VECTOR_BYTES = 8, 16, 64
_SOURCE = """
/* Eight chains that do not wait for each other, so that the pipelines stay full. */
kernel void arithmetic(global float16 *data, uint rounds) {
    float16 a = data[get_global_id(0)], b = a + 1, c = a + 2, d = a + 3, e = a + 4, f = a + 5, g = a + 6, h = a + 7;
    for (uint round = 0; round < rounds; round++) {
        #define STEP(x) x = mad(x, 0.999f, 0.001f)
        STEP(a); STEP(b); STEP(c); STEP(d); STEP(e); STEP(f); STEP(g); STEP(h);
    }
    data[get_global_id(0)] = a + b + c + d + e + f + g + h;
}

kernel void stream(global float4 *data) {
    data[get_global_id(0)] = data[get_global_id(0)] * 0.5f + 1.0f;
}
"""


def describe(device: cl.Device) -> DeviceSample:
    name = " ".join(device.name.split())
    return DeviceSample(
        kind=kind_of_device(device), name=name, driver=device.driver_version, memory_bytes=device.global_mem_size
    )


def measure(device: cl.Device, seconds_a_run: float = 0.02, most_bytes: int = 1 << 30) -> DeviceSample:
    """The best of three runs, in single precision."""
    context = cl.Context([device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    program = cl.Program(context, _SOURCE).build("-w")
    arithmetic, stream = cl.Kernel(program, "arithmetic"), cl.Kernel(program, "stream")
    size = min(
        max(4 * cache_bytes(device), 64 << 20), most_bytes, device.max_mem_alloc_size, device.global_mem_size // 8
    )
    size -= size % (1024 * _VECTOR_BYTES)
    data = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
    cl.enqueue_fill_buffer(queue, data, np.ones(1, np.float32), 0, size)
    items, rounds = min(size // _VECTOR_BYTES, 2048 * device.max_compute_units), 16

    def compute() -> cl.Event:
        return arithmetic(queue, (items,), None, data, np.uint32(rounds))

    while _seconds(compute, 2) < seconds_a_run and rounds < 1 << 24:
        rounds *= 4
    peaks = {
        "peak_flops": 2 * _CHAINS * _LANES * items * rounds / _seconds(compute, 3),
        "peak_bytes_per_second": 2 * size / _seconds(lambda: stream(queue, (size // 16,), None, data), 3),
    }
    return describe(device).model_copy(update=peaks)


def _seconds(launch: Callable[[], cl.Event], runs: int) -> float:
    events = [launch() for _ in range(runs)]
    cl.wait_for_events(events)
    return max(1, min(event.profile.end - event.profile.start for event in events)) / 1e9


def main(measuring: bool) -> None:
    samples = []
    for device in all_devices():
        try:
            samples.append(measure(device) if measuring else describe(device))
        except cl.Error:  # one device's fault must not hide the others
            samples.append(describe(device))
    print(json.dumps([sample.model_dump() for sample in samples]))


if __name__ == "__main__":
    main("--measure" in sys.argv)
