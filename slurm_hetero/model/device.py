"""A device is a kind with an optional model: `cpu`, `cpu:rome`, `gpu`, `gpu:a100`, `phi:knl`."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, Field

CPU = "cpu"
ACCELERATOR_KINDS = {"gpu": "gpu", "shard": "gpu", "mps": "gpu", "phi": "phi", "mic": "phi"}  # by GRES name
SHARE_NAMES = ("shard", "mps")  # the GRES that are parts of a GPU


def checked_device(device: str) -> str:
    if not re.fullmatch(r"(cpu|gpu|phi)(:[A-Za-z0-9._-]+)?", device):
        raise ValueError(f"{device!r} is not a device. Use cpu, gpu, phi, or a model such as gpu:a100")
    return device


Device = Annotated[str, AfterValidator(checked_device)]
Model = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,64}$")]


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def is_cpu(device: str) -> bool:
    return device.startswith(CPU)


def is_listed(device: str, listed: Iterable[str]) -> bool:
    """`gpu` in a list stands for every model."""
    return any(entry in (device, kind_of(device)) for entry in listed)
