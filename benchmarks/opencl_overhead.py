"""What choosing adds to a launch: `python benchmarks/opencl_overhead.py`.

The kernels are given next to no work, and take turns with plain pyopencl on the device that is chosen for them.
"""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from opencl_kernels import SOURCE, Plain, Task, Way, dispatched, tasks
from scale import report

from slurm_hetero.opencl import dispatch
from slurm_hetero.opencl.dispatch import choice, targets

BLOCK, BLOCKS = 200, 100
VALUES = np.ones(1024, np.float32)
TINY = Task("", "polynomial", (8,), (VALUES, VALUES, np.int32(1)))
# Far more than the dispatcher reads of one kernel.
LONG = "kernel void long_one(global float *a) { float x = a[0];" + "x = x * a[1] + a[2];" * 2000 + "a[0] = x; }"


def seconds(action: Callable[[], Any], times: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(times):
        action()
    return (time.perf_counter() - started) / times


def seen_before(title: str, ours: Way) -> None:
    seconds(ours.launch, BLOCK)
    plain, added = Plain(ours.launch().command_queue.device).way(TINY), []
    for _ in range(BLOCKS):
        own, other = (seconds(way.launch, BLOCK) + seconds(way.finish) / BLOCK for way in (ours, plain))
        added.append(own - other)
    report(title, f"{statistics.median(added) * 1e6:.1f} µs", "20 µs")


def first_launch(folder: str, source: str, task: Task) -> float:
    """All of it, from fetching the kernel to its end. The first turn is left out, since in it the driver compiles."""
    times = []
    for _ in range(4):
        queue = dispatch.Dispatcher(cache_dir=shutil.copytree(folder, tempfile.mkdtemp(), dirs_exist_ok=True))
        program = dispatch.Program(queue, source).build()
        arguments = [dispatch.to_device(queue, each) if each.ndim else each for each in task.arguments]
        started = time.perf_counter()
        getattr(program, task.kernel)(queue, task.size, None, *arguments).wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def main(folder: str) -> None:
    print("Devices:", ", ".join(device.name for device in dispatch.Dispatcher(cache_dir=folder).devices))
    small = {task.kernel: task._replace(size=(1,) * len(task.size)) for task in tasks() if task.arguments[0].size < 1e5}
    slowest = max(first_launch(folder, SOURCE, task) for task in small.values())
    report(f"a first launch, whole: the slowest of {len(small)} kernels", f"{slowest * 1e3:.1f} ms", "20 ms")
    slowest = first_launch(folder, LONG, Task("", "long_one", (1,), (VALUES,)))
    report("a first launch, whole: a kernel of 2,000 statements", f"{slowest * 1e3:.1f} ms", "20 ms")

    for memories, memory_of in (("shared buffers", targets.memory_of), ("separate memories", lambda device: device)):
        with mock.patch.object(targets, "memory_of", memory_of), dispatch.Dispatcher(cache_dir=folder) as queue:
            program = dispatch.Program(queue, SOURCE).build()
            seen_before(f"{memories}: a short kernel", dispatched(queue, program, TINY))
            with mock.patch.object(choice, "_LOOK_SECONDS", 0):
                seen_before(f"{memories}: timed and weighed, as a long one is", dispatched(queue, program, TINY))


if __name__ == "__main__":
    os.environ.setdefault("POCL_DEVICES", "pthread basic")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        main(tempfile.mkdtemp())
