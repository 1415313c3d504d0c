"""Runs each OpenCL kernel on the device where it costs least. docs/reference/opencl.md is the manual.

The names below are public, with those of their members that have no leading underscore. The modules are not.
"""

from slurm_hetero.opencl.dispatch.api import Array, Dispatcher, Kernel, Program, empty, to_device, zeros
from slurm_hetero.opencl.dispatch.queue import CommandQueue, create_some_context
from slurm_hetero.opencl.dispatch.signature import DispatchError

__all__ = [
    "Array",
    "CommandQueue",
    "DispatchError",
    "Dispatcher",
    "Kernel",
    "Program",
    "create_some_context",
    "empty",
    "to_device",
    "zeros",
]
