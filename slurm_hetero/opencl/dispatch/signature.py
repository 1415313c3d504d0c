"""A kernel's parameters, and what a launch's arguments say of its arrays and its shape."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted
from slurm_hetero.opencl.dispatch.effects import Effects
from slurm_hetero.opencl.dispatch.memory import Data, Handle
from slurm_hetero.opencl.dispatch.source import Source
from slurm_hetero.opencl.dispatch.work import Mix

Sizes = tuple[int, ...]
INTEGERS = int, np.integer
_INTEGER_NAMES = {"char", "uchar", "short", "ushort", "int", "uint", "long", "ulong"}
_BY_VALUE = np.dtype("V")  # pyopencl then passes the bytes as they are, without first trying every other type
_Space, _Info = cl.kernel_arg_address_qualifier, cl.kernel_arg_info


class DispatchError(HeteroError):
    """The dispatcher cannot do this. What OpenCL itself refuses is raised as pyopencl raises it."""


class Launch(NamedTuple):
    global_size: Sizes
    local_size: Sizes | None
    offset: Sizes | None
    values: list[Any]  # the arguments, with None for each array
    arrays: dict[int, Data]  # by position
    written: list[Data]
    array_bytes: int
    local_bytes: int


class Signature:
    def __init__(self, kernel: cl.Kernel, source: Source, effects: Effects) -> None:
        self.name, self.count = kernel.function_name, kernel.num_args
        spaces = [kernel.get_arg_info(at, _Info.ADDRESS_QUALIFIER) for at in range(self.count)]
        self.pointers = [at for at, space in enumerate(spaces) if space in (_Space.GLOBAL, _Space.CONSTANT)]
        self.written = [at for at in self.pointers if not _is_only_read(kernel, at, effects)]
        self.locals = [at for at, space in enumerate(spaces) if space == _Space.LOCAL]
        self.dtypes = [_BY_VALUE if space == _Space.PRIVATE else None for space in spaces]
        integers = [at for at in range(self.count) if kernel.get_arg_info(at, _Info.TYPE_NAME) in _INTEGER_NAMES]
        self.mix = Mix(source, self.name, integers)

    def launch(
        self, owner: object, global_size: Sizes, local_size: Sizes | None, offset: Sizes | None, args: tuple[Any, ...]
    ) -> Launch:
        if len(args) != self.count:
            raise DispatchError(f"{self.name} takes {counted(self.count, 'argument')} after its sizes, not {len(args)}")
        values, arrays, array_bytes, local_bytes = list(args), {}, 0, 0
        for at in self.pointers:
            if isinstance(array := args[at], Handle) and (data := array._data).owner is owner:
                values[at] = None
                if data.size:
                    arrays[at], array_bytes = data, array_bytes + data.size
            elif array is not None:
                raise DispatchError(f"argument {at + 1} of {self.name} must be an array made with the same dispatcher")
        for at in self.locals:
            if not isinstance(args[at], cl.LocalMemory):
                raise DispatchError(f"argument {at + 1} of {self.name} must be a pyopencl.LocalMemory")
            local_bytes += args[at].size
        written = [arrays[at] for at in self.written if at in arrays]
        return Launch(global_size, local_size, offset, values, arrays, written, array_bytes, local_bytes)

    def shape(self, launch: Launch) -> tuple[Any, ...]:
        global_size, local_size, _, values, _, _, array_bytes, local_bytes = launch
        return shape_of(global_size, local_size, array_bytes, local_bytes, [values[at] for at in self.mix.bounds])


def shape_of(
    global_size: Sizes, local_size: Sizes | None, array_bytes: int, local_bytes: int, bounds: list[Any]
) -> tuple[Any, ...]:
    """The fields of a `Shape`."""
    coarse = tuple([_coarse(each) if isinstance(each, INTEGERS) else 0 for each in bounds])
    group = abs(int(math.prod(local_size))) if local_size else 0
    return _coarse(math.prod(global_size)), len(global_size), group, _coarse(array_bytes), local_bytes, coarse


def _is_only_read(kernel: cl.Kernel, position: int, effects: Effects) -> bool:
    qualifiers: Any = kernel.get_arg_info(position, _Info.TYPE_QUALIFIER)
    name, type_name = (str(kernel.get_arg_info(position, each)) for each in (_Info.NAME, _Info.TYPE_NAME))
    return bool(qualifiers & cl.kernel_arg_type_qualifier.CONST) and effects.only_reads(name, type_name)


def _coarse(size: Any) -> int:
    whole = abs(int(size))
    dropped = whole.bit_length() - 3
    return whole >> dropped << dropped if dropped > 0 else whole
