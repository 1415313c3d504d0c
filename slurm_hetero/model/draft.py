"""A job that has not been submitted, as `explain --dry-run` describes it to the service."""

from typing import Annotated

from pydantic import Field, field_validator

from slurm_hetero.model.base import AppClaim, Command, Message
from slurm_hetero.model.device import Device
from slurm_hetero.model.shape import Shape

_Word = Annotated[str, Field(max_length=1024)]


class Draft(Message):
    """Amounts are for each node. GRES, the constraint and the host list are in Slurm's words."""

    partitions: tuple[_Word, ...] = Field(min_length=1, max_length=32)
    own_partition: bool = False
    watched: bool = False
    node_count: int = Field(1, ge=1, le=100_000)
    cores: int = Field(ge=1, le=100_000)
    memory_mb: int = Field(0, ge=0, le=2**40)
    shape: Shape = Shape()
    gres: _Word = ""
    time_limit: float | None = Field(None, gt=0, le=1e10)
    constraint: _Word = ""
    exclude: str = Field("", max_length=32_768)
    exclusive: bool = False
    account: _Word | None = None
    qos: _Word | None = None
    devices: tuple[Device, ...] = Field((), max_length=64)
    claimed: AppClaim | None = None
    command: Command | None = None
    script_kind: _Word | None = None
    size: float | None = Field(None, gt=0)
    gpu_models: tuple[_Word, ...] = Field((), max_length=256)
    variants: tuple[_Word, ...] = Field((), max_length=64)

    @field_validator("shape")
    @classmethod
    def _has_sound_amounts(cls, shape: Shape) -> Shape:
        amounts = [each for each in (*shape, *(shape.memory or ())) if isinstance(each, int)]
        if shape.cpus_per_task < 1 or not all(0 <= each <= 2**40 for each in amounts):
            raise ValueError("an amount is out of range")
        return shape


class Advice(Message):
    """Where an interactive job can best start at once."""

    node: str | None
    why: str
    unmanaged: str = ""  # the nodes that no job is steered away from, as a host list
