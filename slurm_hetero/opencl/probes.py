"""`python -m slurm_hetero.opencl.probes NAME DEVICE`: presses on one resource until its input closes.

It prints whether its device is a stand-in, and then the monotonic time at which each equal piece of work ends.
"""

import os
import select
import sys
import time
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from slurm_hetero.model.base import HeteroError
from slurm_hetero.opencl.devices import cache_bytes, find_device

_PIECE_SECONDS = 0.02
_LINE_BYTES = 64
_SOURCE = """
/* Arithmetic in registers only. */
kernel void compute(global float16 *data, uint lines, uint rounds) {
    float16 x = data[get_global_id(0)], y = x + 1.0f;
    for (uint round = 0; round < rounds; round++) {
        x = mad(x, 0.999f, 0.001f);
        y = mad(y, 0.998f, 0.002f);
    }
    data[get_global_id(0)] = x * y;
}

/* Scattered lines of a buffer as large as the last-level cache, which evict whatever else is there. */
kernel void cache(global float16 *data, uint lines, uint rounds) {
    uint state = get_global_id(0) * 2654435761u + as_uint(data[get_global_id(0)].s1);
    for (uint round = 0; round < rounds; round++) {
        state = state * 1664525u + 1013904223u;
        data[mul_hi(state, lines)].s0 += 1.0f;
    }
    data[get_global_id(0)].s1 = as_float(state >> 2);
}

/* A stream through a buffer far larger than the cache, one line for each work item. */
kernel void bandwidth(global float16 *data, uint lines, uint rounds) {
    data[get_global_id(0)] = data[get_global_id(0)] * 0.5f + 1.0f;
}
"""


def _prepare(name: str, device: cl.Device) -> Callable[[], object]:
    wanted = {"compute": 1 << 20, "cache": cache_bytes(device), "bandwidth": max(4 * cache_bytes(device), 64 << 20)}
    lines = min(wanted[name], device.max_mem_alloc_size, device.global_mem_size // 8) // _LINE_BYTES // 1024 * 1024
    items = lines if name == "bandwidth" else min(lines, 1024 * device.max_compute_units)
    context = cl.Context([device])
    queue, kernel = cl.CommandQueue(context), cl.Kernel(cl.Program(context, _SOURCE).build(), name)
    data = cl.Buffer(context, cl.mem_flags.READ_WRITE, lines * _LINE_BYTES)
    cl.enqueue_fill_buffer(queue, data, np.ones(1, np.float32), 0, lines * _LINE_BYTES)

    def work(rounds: int) -> float:
        started = time.monotonic()
        kernel(queue, (items,), None, data, np.uint32(lines), np.uint32(rounds)).wait()
        return time.monotonic() - started

    rounds = 1
    work(rounds)  # the first launch compiles
    while name != "bandwidth" and work(rounds) < _PIECE_SECONDS / 2:
        rounds *= 2
    return lambda: work(rounds)


def main(name: str, device_name: str) -> None:
    os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", str(len(os.sched_getaffinity(0))))
    device, stand_in = find_device(device_name)
    piece = _prepare(name, device)
    print(int(stand_in), flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        piece()
        print(time.monotonic(), flush=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (HeteroError, cl.Error) as error:
        sys.exit(str(error))
