"""What admins decide: policy, the devices that jobs may be moved to, and the catalogue of apps."""

import re
import zlib
from typing import Annotated, Literal

from pydantic import Field, field_validator

from slurm_hetero.model.base import AppClaim, Config
from slurm_hetero.model.device import ACCELERATOR_KINDS, Device
from slurm_hetero.model.job import Job
from slurm_hetero.model.resources import Gres

Mode = Literal["on", "shadow", "off"]
Objective = Literal["time", "energy", "energy_delay", "billing"]
Slowdown = Annotated[float, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
HoldoutShare = Annotated[float, Field(ge=0, le=0.5)]  # a larger one would measure less well, and cost more


class NodePolicy(Config):
    """An agent's `[policy]`. A key that is left out takes the service's value."""

    mode: Mode | None = None
    max_slowdown: Slowdown | None = None
    fairness_weight: Weight | None = None
    objective: Objective | None = None
    devices: tuple[Device, ...] | None = None
    holdout: HoldoutShare | None = None


class Policy(Config):
    """The service's `[policy]`."""

    mode: Mode = "shadow"
    max_slowdown: Slowdown | None = None
    fairness_weight: Weight = 2.2
    objective: Objective = "time"
    devices: tuple[Device, ...] = ("cpu", "gpu", "phi")
    holdout: HoldoutShare = 0  # a job that is held out is not kept off the devices that would lose it
    patience_seconds: int = Field(1800, ge=1)
    lookahead: int = Field(6, ge=0, le=64)
    explore: float = Field(0.1, ge=0, le=1)
    keep_whole_nodes: bool = True
    max_gated_jobs: int = Field(32, ge=0, le=1000)

    def on_node(self, own: NodePolicy | None) -> "Policy":
        overrides = own.model_dump(exclude_none=True) if own else None
        return self.model_copy(update=overrides) if overrides else self


class Canary(Config):
    """The marked jobs that are steered. One must pass every key that is set."""

    partitions: tuple[str, ...] | None = None
    accounts: tuple[str, ...] | None = None
    share: float = Field(1, ge=0, le=1)

    def takes(self, job: Job) -> bool:
        own = job.mark.partitions_before if job.mark and job.mark.partitions_before else job.partitions
        return (
            (self.partitions is None or set(own).issubset(self.partitions))
            and (self.accounts is None or job.account in self.accounts)
            # By its id, so that replicas agree, and a larger share only adds jobs.
            and (self.share == 1 or zlib.crc32(b"%d" % job.submission) < self.share * 2**32)
        )


class DeviceOffer(Config):
    """Where a job in its CPU form goes to get this device."""

    partition: str = Field(pattern=r"^[^\s,]+$")
    gres: str
    max_cores: int | None = Field(None, ge=1)
    max_memory_mb: int | None = Field(None, ge=1)

    @field_validator("gres")
    @classmethod
    def _names_an_accelerator(cls, gres: str) -> str:
        if not re.fullmatch(rf"({'|'.join(ACCELERATOR_KINDS)})(:[A-Za-z0-9._-]+)?:[1-9][0-9]*", gres):
            raise ValueError(f"write NAME[:MODEL]:COUNT, such as gpu:1, with one of {', '.join(ACCELERATOR_KINDS)}")
        return gres

    @property
    def wanted(self) -> Gres:
        name, *model, count = self.gres.split(":")
        return Gres(name, model[0] if model else None, int(count))


class CatalogueApp(Config):
    """An app that all users share."""

    name: AppClaim
    commands: tuple[str, ...] = ()  # shell patterns, matched against a script's real command
    devices: tuple[Device, ...] = ()
