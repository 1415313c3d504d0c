"""Finds the OpenCL device behind a name such as `gpu:a100`."""

import os

import pyopencl as cl

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import kind_of

_TYPES = {"cpu": cl.device_type.CPU, "gpu": cl.device_type.GPU, "phi": cl.device_type.ACCELERATOR}


def find_device(name: str) -> tuple[cl.Device, bool]:
    """A device of this kind, or else a CPU device, and whether it is such a stand-in."""
    os.environ.setdefault("POCL_DEVICES", "pthread basic")
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:
        devices = []
    kind = kind_of(name)
    real, cpus = ([device for device in devices if device.type & _TYPES[each]] for each in (kind, "cpu"))
    if real and kind != "cpu":
        return real[0], False
    if cpus:
        # PoCL lists its single-threaded device first. That one stands in for a Phi.
        return cpus[0 if kind == "phi" else -1], kind != "cpu"
    raise HeteroError(f"this node has no OpenCL device for {name}. Install its driver, or PoCL for a CPU")
