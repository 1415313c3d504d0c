"""Nodes and partitions as Slurm shows them."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU, SHARE_NAMES
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.shape import Memory


class Gpu(NamedTuple):
    """One GPU of a node."""

    model: str | None  # its GRES type
    shares: int = 0  # the shards, or MPS shares, that it is divided into
    name: str | None = None  # its model as a device, where that is neither its type nor the node's `gpu_model`


class Hardware(NamedTuple):
    """A node's models, as its agent names them."""

    cpu: str | None = None
    gpus: tuple[str, ...] = ()  # in Slurm's order
    instructions: frozenset[str] = frozenset()  # the CPU's sets that a compiler can target. Empty if not known.


def gpu_types(gres: tuple[Gres, ...]) -> list[str | None]:
    return [each.model for each in gres if each.name == "gpu" for _ in range(each.count)]


def gpus_of(gres: tuple[Gres, ...]) -> tuple[Gpu, ...]:
    """A node's GPUs in Slurm's order, where it matters which one a job gets: they are shared, or of several models."""
    models = gpu_types(gres)
    shared = [each for each in gres if each.name in SHARE_NAMES]
    if not shared and len(set(models)) < 2:
        return ()
    # Slurm deals shares out evenly, unless gres.conf counts them for each device file.
    return tuple(
        Gpu(
            model,
            sum(
                s.count // (models.count(model) if s.model else len(models)) for s in shared if s.model in (None, model)
            ),
        )
        for model in models
    )


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    total: Resources
    free: Resources
    features: frozenset[str] = frozenset()
    available: bool = True
    threads_per_core: int = 1  # how many of the CPUs that Slurm counts there make one core
    weight: int = 1
    gpus: tuple[Gpu, ...] = ()
    whole_gpus: tuple[int, ...] = ()  # those that jobs hold whole
    spreads_shares: bool = False  # Slurm's LL_SHARED_GRES: a share comes from the least used GPU, not the first
    disk_mb: int = 0
    asleep: bool = False  # powered down, and Slurm would wake it for a job
    completing: bool = False  # a job's epilog still runs there, so Slurm starts nothing on it yet
    planned: bool = False  # Slurm's backfill keeps it for a waiting job
    unmodelled: str | None = None  # a setting that placement cannot follow, so no job is steered to or from it
    hardware: Hardware = Hardware()  # noqa: RUF009
    cpu_model: str | None = None  # as its agent names it, where the site has several
    gpu_model: str | None = None  # likewise, where the GRES type does not tell its GPUs from other nodes'

    def device_for(self, request: Resources, gpus: tuple[int, ...] = ()) -> str:
        """The device that a request gets here. Without its GPUs, it has no model if Slurm could pick among several."""
        wanted = request.accelerator
        if wanted is None:
            return f"{CPU}:{self.cpu_model}" if self.cpu_model else CPU
        if self.gpu_model and ACCELERATOR_KINDS[wanted.name] == "gpu":
            return f"gpu:{self.gpu_model}"
        if self.gpus and ACCELERATOR_KINDS[wanted.name] == "gpu" and (name := _name_of(self.gpus, wanted.model, gpus)):
            return f"gpu:{name}"
        kind, model = ACCELERATOR_KINDS[wanted.name], _gres_type(self.total.gres, wanted, gpus)
        return f"{kind}:{model}" if model else kind

    def devices_for(self, request: Resources) -> list[str]:
        """On a node with several models, Slurm may pick any that the request allows."""
        wanted = request.accelerator
        alike = (index for index, gpu in enumerate(self.gpus) if wanted and wanted.model in (None, gpu.model))
        return sorted({self.device_for(request, (index,)) for index in alike}) or [self.device_for(request)]

    def typed(self, request: Resources, gpus: tuple[int, ...] = ()) -> Resources:
        """With the GRES type that it gets here. Limits and billing go by that, whatever an agent calls the device."""
        return _typed(self.total.gres, request, gpus)


@functools.lru_cache(maxsize=4096)
def _typed(has: tuple[Gres, ...], request: Resources, gpus: tuple[int, ...]) -> Resources:
    if (wanted := request.accelerator) is None:
        return request
    gets = wanted._replace(model=_gres_type(has, wanted, gpus))
    return request._replace(gres=tuple(gets if each is wanted else each for each in request.gres))


@functools.lru_cache(maxsize=4096)
def _name_of(has: tuple[Gpu, ...], model: str | None, gpus: tuple[int, ...]) -> str | None:
    names = {gpu.name for index, gpu in enumerate(has) if (index in gpus if gpus else model in (None, gpu.model))}
    return names.pop() if len(names) == 1 else None


@functools.lru_cache(maxsize=4096)
def _gres_type(has: tuple[Gres, ...], wanted: Gres, gpus: tuple[int, ...]) -> str | None:
    kind = ACCELERATOR_KINDS[wanted.name]
    models = {own.model for own in has if own.model and ACCELERATOR_KINDS.get(own.name) == kind}
    if wanted.model is None and len(models) > 1 and gpus:
        models = {model for index, model in enumerate(gpu_types(has)) if model and index in gpus}
    return wanted.model or (models.pop() if len(models) == 1 else None)


@dataclass(frozen=True, slots=True)
class Access:
    """Which accounts, QOS or groups a partition takes."""

    allowed: frozenset[str] | None = None  # None for all
    denied: frozenset[str] = frozenset()

    def admits(self, name: str | None) -> bool:
        return name not in self.denied if self.allowed is None else name in self.allowed


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    nodes: frozenset[str]
    open: bool = True  # up, and usable without root or a reservation
    max_seconds: float | None = None
    default_seconds: float | None = None
    overtime: float = 0.0  # the seconds for which a job may outlast its limit
    min_nodes: int = 0
    max_nodes: float = math.inf
    max_memory_mb: float = math.inf
    max_memory_mb_per_core: float = math.inf
    accounts: Access = Access()
    qos: Access = Access()
    groups: Access = Access()
    from_any_host: bool = True  # or else it has AllocNodes
    own_qos: str | None = None
    billing_weights: Mapping[str, float] = field(default_factory=dict)  # `cpu`, `mem` (a MB), `node`, `gres/gpu`
    billed_by_largest: tuple[str, ...] = ()  # of the resources whose names start so, only the dearest counts
    default_memory: Memory | None = None
    default_cpus_per_gpu: int = 0
    default_memory_mb_per_gpu: int = 0
    counts_memory: bool = True  # or else jobs take none of it from each other
    whole_nodes: bool = False  # every job gets them
    spreads: bool = False  # Slurm itself takes the least loaded node
    has_topology: bool = False  # Slurm picks a job's nodes by the network
    tier: int = 1
    preempts: bool = False  # its jobs may preempt others
    preemptible: bool = False  # by those of a partition in a higher tier
    unmodelled: str | None = None  # a setting that placement cannot follow, so its jobs are left to Slurm

    def billing_rate(self, request: Resources) -> float:
        if not self.billing_weights:
            return request.cores
        largest = added = 0.0
        for name, amount in trackable(request).items():
            price = self.billing_weights.get(name, 0) * amount
            largest, added = (
                (max(largest, price), added) if name.startswith(self.billed_by_largest) else (largest, added + price)
            )
        return largest + added


@dataclass(frozen=True, slots=True)
class Reservation:
    nodes: frozenset[str]
    start: int
    end: int


class Pace(NamedTuple):
    main: float = 8.0  # the most seconds that Slurm takes for two passes of this scheduler
    backfill: float = 62.0  # likewise
    backfill_interval: float = 30.0  # endless where there is no backfill


class Ageing(Enum):
    """From when a job's age counts toward its priority."""

    FIXED = auto()  # it does not count, or counts from submission
    FIRST_BEGIN = auto()  # from the first begin time that the job is given, even while it is blocked
    LAST_BEGIN = auto()  # each new begin time erases it


def trackable(request: Resources) -> dict[str, int]:
    """A one-node request in the terms that billing weights and limits use."""
    amounts = {"cpu": request.cores, "mem": request.memory_mb, "node": 1}
    for gres in request.gres:
        amounts[f"gres/{gres.name}"] = gres.count
        if gres.model:
            amounts[f"gres/{gres.name}:{gres.model}".lower()] = gres.count
    return amounts
