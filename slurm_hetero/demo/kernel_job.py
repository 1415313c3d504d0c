"""An OpenCL job that runs on whichever device it is given. It prints one line of JSON."""

import json
import os
import time

import numpy as np
import pyopencl as cl

from slurm_hetero.opencl.devices import find_device

_SIDE = 512
_SOURCE = """
kernel void mandelbrot(global int *steps) {
    float2 c = (float2)(get_global_id(0), get_global_id(1)) * 3.0f / get_global_size(0) - (float2)(2.0f, 1.5f), z = 0;
    int step = 0;
    while (step < 2000 && dot(z, z) < 4.0f) {
        z = (float2)(z.x * z.x - z.y * z.y, 2.0f * z.x * z.y) + c;
        step++;
    }
    steps[get_global_id(1) * get_global_size(0) + get_global_id(0)] = step;
}
"""


def main() -> None:
    given = os.environ.get("HETERO_DEVICE", "cpu")
    device, stand_in = find_device(given)
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    steps = np.empty(_SIDE * _SIDE, np.int32)
    buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, steps.nbytes)
    kernel = cl.Kernel(cl.Program(context, _SOURCE).build(), "mandelbrot")
    started = time.perf_counter()
    kernel(queue, (_SIDE, _SIDE), None, buffer)
    cl.enqueue_copy(queue, steps, buffer)
    result = {"device": given, "opencl": device.name, "stand_in": stand_in, "seconds": time.perf_counter() - started}
    print(json.dumps(result | {"steps": int(steps.sum())}))


if __name__ == "__main__":
    main()
