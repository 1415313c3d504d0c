"""One kernel on every device that built it: chooses for each launch, brings its arrays, and enqueues it."""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyopencl as cl
from cachetools import FIFOCache

from slurm_hetero.opencl.dispatch.cases import Cases
from slurm_hetero.opencl.dispatch.choice import Case, Option, with_transfers
from slurm_hetero.opencl.dispatch.effects import Effects
from slurm_hetero.opencl.dispatch.engine import Engine
from slurm_hetero.opencl.dispatch.signature import DispatchError, Launch, Signature, Sizes
from slurm_hetero.opencl.dispatch.source import Source
from slurm_hetero.opencl.dispatch.timing_cache import MOST_SHAPES, Timings

_NO_ROOM = {
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
}


class Build(NamedTuple):
    """A program on one device."""

    device: int  # among the engine's targets
    program: cl.Program
    kernels: list[str]
    timings: Timings


class Launcher:
    def __init__(self, engine: Engine, name: str, source: Source, effects: Effects, builds: Sequence[Build]) -> None:
        self._engine, self._name, self._builds = engine, name, builds
        self._signature = Signature(cl.Kernel(builds[0].program, name), source, effects)
        self._kernels: dict[int, cl.Kernel] = {}  # by device, from its first launch there
        self._spare_local_bytes: dict[int, int] = {}
        timings = {build.device: build.timings[name] for build in builds}
        self._cases = Cases(engine, self._signature.mix, timings, effects.may_follow_groups(name))
        # By exact sizes and bounds, with the arrays' bytes.
        self._settled = FIFOCache[tuple[Any, ...], tuple[Case, int]](MOST_SHAPES)
        bounds = self._signature.mix.bounds
        self._bounds_of: Callable[[Any], object] = operator.itemgetter(*bounds) if bounds else len

    def repeat(
        self, global_size: Sizes, local_size: Sizes | None, offset: Sizes | None, args: tuple[Any, ...]
    ) -> cl.Event | None:
        """A shortcut for short kernels, whose choice stands and whose arrays are in place. Otherwise None."""
        engine, signature = self._engine, self._signature
        try:
            case, array_bytes = self._settled[global_size, local_size, self._bounds_of(args)]
            target, values = case.best.target, list(args)
            memory = target.memory
            if case.unlooked <= 0 or case.prices is not engine.prices or (engine.busy or target) is not target:
                return None
            for at in signature.pointers:
                data = args[at]._data
                values[at] = data.copies[memory]
                array_bytes -= data.size
                if data.pull:
                    return None
            if array_bytes or (not engine.only_memory and any(args[at]._data.fetched for at in signature.written)):
                return None
            kernel = self._kernels[case.best.index]
            kernel.set_args(*values)
            event = cl.enqueue_nd_range_kernel(target.queue, kernel, global_size, local_size, offset)
        except (LookupError, AttributeError, TypeError, cl.Error):  # `launch` mends it, or says what is wrong
            return None
        engine.busy = target
        case.unlooked -= 1
        if not engine.only_memory:
            for at in signature.written:
                args[at]._data.written_in(memory)
        return event

    def launch(
        self,
        global_size: Sizes,
        local_size: Sizes | None,
        offset: Sizes | None,
        args: tuple[Any, ...],
        device: cl.Device | None,
    ) -> cl.Event:
        engine, launch = self._engine, self._signature.launch(self._engine, global_size, local_size, offset, args)
        case = self._cases.of(self._signature.shape(launch))
        case.unlooked -= 1
        if looks := case.unlooked < 0 or case.prices is not engine.prices:
            if case.is_guessing():
                engine.drain()
            engine.weigh(case)
        if device is not None:
            for option in (each for each in case.options if each.target.device == device):
                return self._enqueue(case, option, launch, timed=True)
            raise DispatchError(f"{device} is not one of the dispatcher's devices, or could not build {self._name}")
        option = case.best if engine.only_memory else with_transfers(case, launch.arrays.values(), launch.written)
        if looks:
            option = case.look(option, launch.arrays.values())
        try:
            event = self._enqueue(case, option, launch, looks)
        except (cl.Error, DispatchError):
            if (instead := self._elsewhere(case, option, launch)) is None:
                raise
            return instead
        if case.unlooked > 0 and not launch.local_bytes:
            with contextlib.suppress(TypeError):  # sizes in a list
                self._settled[global_size, local_size, self._bounds_of(args)] = case, launch.array_bytes
        return event

    def _elsewhere(self, case: Case, refusing: Option, launch: Launch) -> cl.Event | None:
        """If every device refuses, the fault is the launch's own, and is held against none."""
        refused = [refusing]
        others = (each for each in case.options if each is not refusing and each.refused < math.inf)
        for option in sorted(others, key=lambda each: each.cost):
            try:
                event = self._enqueue(case, option, launch, timed=True)
            except (cl.Error, DispatchError):
                refused.append(option)
            else:
                case.refuse(refused, option)
                return event
        return None

    def _enqueue(self, case: Case, option: Option, launch: Launch, timed: bool) -> cl.Event:
        engine, target = self._engine, option.target
        global_size, local_size, offset, values, arrays, written, _, local_bytes = launch
        memory, kernel = target.memory, self._kernels.get(option.index) or self._prepare(option.index)
        if local_bytes > self._spare_local_bytes[option.index]:  # PoCL would end the process, rather than refuse
            raise DispatchError(f"{self._name} needs more local memory than {target.device.name} has. Ask for less")
        if engine.busy is not target:
            engine.drain()
        try:
            for at, data in arrays.items():
                if memory not in data.copies:
                    engine.drain()
                    data.bring(memory)
                values[at] = data.copies[memory]
            kernel.set_args(*values)
            event = cl.enqueue_nd_range_kernel(target.queue, kernel, global_size, local_size, offset)
        except cl.Error as error:
            engine.drain()
            if error.code in _NO_ROOM and memory.evict_all_but(arrays.values()):
                return self._enqueue(case, option, launch, timed)
            raise
        engine.busy = target
        for data in written:
            data.written_in(memory)
        if timed:
            self._cases.await_timing(case, option, event)
        return event

    def _prepare(self, index: int) -> cl.Kernel:
        device = self._engine.targets[index].device
        kernel = cl.Kernel(next(build.program for build in self._builds if build.device == index), self._name)
        kernel.set_scalar_arg_dtypes(self._signature.dtypes)
        own_bytes = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
        self._kernels[index], self._spare_local_bytes[index] = kernel, device.local_mem_size - own_bytes
        return kernel
