"""What a job may run on, and the options of Slurm's own that keep it to that."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from slurm_hetero.model.base import Message
from slurm_hetero.model.device import Device, kind_of
from slurm_hetero.model.node import Hardware

UNTYPED, NO_MODEL = "_", "-"  # in a mark's `gpu_models`: the GPUs that have no GRES type, and none at all
_Text = Annotated[str, Field(max_length=1 << 17)]


class Limits(Message):
    """A job's device list and --hetero-gpu-mem, as it is about to be submitted."""

    options: dict[_Text, _Text] = Field(max_length=64)  # those of the command that bear on its nodes, by long name
    devices: tuple[Device, ...] = Field((), max_length=64)
    gpu_mb: int | None = Field(None, gt=0)
    table: _Text = ""  # the plugin's gpu_memory

    def models(self, kind: str) -> list[str]:
        """Those that the list keeps a kind to. Empty if it allows any."""
        own = [device.partition(":")[2] for device in self.devices if kind_of(device) == kind]
        return list(dict.fromkeys(own)) if all(own) else []


class Narrowing(Message):
    options: dict[str, str] = Field(default_factory=dict)  # to give the command, but for --exclude
    excluded: str = ""  # to add to its --exclude
    open_kinds: tuple[str, ...] = ()  # the kinds, and GRES types, that the exclusion is enough to keep to the list
    partitions: tuple[str, ...] = ()  # the only ones that can take it, if that is known
    gpu_models: tuple[str, ...] = ()  # those that it can be given without getting too little memory
    unknown: str = ""  # the nodes that it is kept from because their GPUs' memory is not known
    refusal: str | None = None  # from the service: why there is no such narrowing

    def changes_to(self, options: Mapping[str, str]) -> dict[str, str]:
        both = ",".join(filter(None, [options.get("exclude"), self.excluded]))
        return self.options | ({"exclude": both} if self.excluded else {})


class NodeGpus(Message):
    megabytes: tuple[Annotated[int, Field(gt=0, le=2**40)], ...]  # of each, in Slurm's order


class ReportedNodes(Message):
    cluster: str
    megabytes: dict[str, tuple[int, ...]]  # as in NodeGpus, by host list
    hardware: dict[str, Hardware] = Field(default_factory=dict)  # likewise
