"""The kernels of the OpenCL benchmarks, and the two ways to launch them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array

from slurm_hetero.opencl import dispatch

SOURCE = """
kernel void polynomial(global float *out, global const float *in, int terms) {
    float x = in[get_global_id(0)], sum = 0;
    for (int term = 0; term < terms; term++) sum = sum * x + 0.5f;
    out[get_global_id(0)] = sum;
}
kernel void nbody(global float4 *force, global const float4 *bodies, int count) {
    float4 own = bodies[get_global_id(0)], sum = 0;
    for (int other = 0; other < count; other++) {
        float4 apart = bodies[other] - own;
        float inverse = rsqrt(dot(apart, apart) + 0.01f);
        sum += apart * inverse * inverse * inverse;
    }
    force[get_global_id(0)] = sum;
}
kernel void matmul(global float *c, global const float *a, global const float *b, int side) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < side; k++) sum += a[row * side + k] * b[k * side + column];
    c[row * side + column] = sum;
}
kernel void triad(global float *out, global const float *a, global const float *b) {
    size_t i = get_global_id(0);
    out[i] = a[i] + 3.0f * b[i];
}
kernel void stencil(global float *out, global const float *in, int pitch) {
    int at = (get_global_id(1) + 1) * pitch + get_global_id(0) + 1;
    out[at] = 0.25f * (in[at - 1] + in[at + 1] + in[at - pitch] + in[at + pitch]);
}
kernel void spmv(global float *out, global const int *starts, global const int *columns, global const float *x) {
    int row = get_global_id(0);
    float sum = 0;
    for (int at = starts[row]; at < starts[row + 1]; at++) sum += x[columns[at]];
    out[row] = sum;
}
kernel void histogram(global int *bins, global const int *values) {
    atomic_inc(&bins[values[get_global_id(0)]]);
}
"""


class Task(NamedTuple):
    name: str
    kernel: str
    size: tuple[int, ...]
    arguments: tuple[Any, ...]


class Way(NamedTuple):
    launch: Callable[[], cl.Event]
    finish: Callable[[], None]


def tasks() -> Iterator[Task]:
    random = np.random.default_rng(1)

    def floats(*counts: int) -> Iterator[Any]:
        return (random.random(count, np.float32) for count in counts)

    yield Task("compute, tiny: polynomial", "polynomial", (256,), (*floats(256, 256), np.int32(64)))
    yield Task("compute, medium: matmul", "matmul", (128, 128), (*floats(*[128**2] * 3), np.int32(128)))
    yield Task("compute, large: n-body", "nbody", (2048,), (*floats(8192, 8192), np.int32(2048)))
    for size, count in (("tiny", 1 << 14), ("large", 1 << 24)):
        yield Task(f"streaming, {size}: triad", "triad", (count,), (*floats(*[count] * 3),))
    for size, side in (("small", 256), ("large", 3072)):
        yield Task(f"stencil, {size}", "stencil", (side, side), (*floats(*[(side + 2) ** 2] * 2), np.int32(side + 2)))
    for size, rows in (("small", 1 << 11), ("large", 1 << 19)):
        starts = np.cumsum([0, *random.geometric(1 / 8, rows)], dtype=np.int32)
        columns, (out, x) = random.integers(0, 16 * rows, starts[-1], np.int32), floats(rows, 16 * rows)
        yield Task(f"irregular, {size}: sparse rows", "spmv", (rows,), (out, starts, columns, x))
    values = random.integers(0, 16, 1 << 18, np.int32)
    yield Task("irregular, medium: histogram", "histogram", values.shape, (np.zeros(16, np.int32), values))


class Plain:
    """pyopencl on one device, at its quickest: with the scalars' types declared."""

    def __init__(self, device: cl.Device) -> None:
        self._queue = cl.CommandQueue(cl.Context([device]))
        self._program = cl.Program(self._queue.context, SOURCE).build("-cl-kernel-arg-info")

    def way(self, task: Task) -> Way:
        queue, kernel = self._queue, cl.Kernel(self._program, task.kernel)
        kernel.set_scalar_arg_dtypes([None if each.ndim else each.dtype for each in task.arguments])
        arguments: list[Any] = [
            pyopencl.array.to_device(queue, each).data if each.ndim else each for each in task.arguments
        ]
        return Way(lambda: kernel(queue, task.size, None, *arguments), queue.finish)


def dispatched(queue: dispatch.Dispatcher, program: dispatch.Program, task: Task) -> Way:
    kernel = getattr(program, task.kernel)
    arguments = [dispatch.to_device(queue, each) if each.ndim else each for each in task.arguments]
    return Way(lambda: kernel(queue, task.size, None, *arguments), queue.finish)
