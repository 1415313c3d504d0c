"""Nodes and partitions as Slurm shows them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from slurm_hetero.model.device import ACCELERATOR_KINDS, CPU
from slurm_hetero.model.resources import Resources


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    total: Resources
    free: Resources
    features: frozenset[str] = frozenset()
    available: bool = True
    threads_per_core: int = 1
    weight: int = 1

    def device_for(self, request: Resources) -> str:
        """The device that a request gets here. It has no model where Slurm could pick among several."""
        wanted = request.accelerator
        if wanted is None:
            return CPU
        kind = ACCELERATOR_KINDS[wanted.name]
        models = {own.model for own in self.total.gres if own.model and ACCELERATOR_KINDS.get(own.name) == kind}
        if wanted.model is None and len(models) == 1:
            wanted = replace(wanted, model=models.pop())
        return wanted.device


@dataclass(frozen=True, slots=True)
class Access:
    """Which accounts, or which QOS, a partition takes."""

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
    min_nodes: int = 0
    max_cores: float = math.inf  # on one node
    max_memory_mb: float = math.inf
    max_memory_mb_per_core: float = math.inf
    accounts: Access = Access()
    qos: Access = Access()
    own_qos: str | None = None
    billing_weights: Mapping[str, float] = field(default_factory=dict)  # `cpu`, `mem` (a MB), `node`, `gres/gpu`

    def billing_rate(self, request: Resources) -> float:
        if not self.billing_weights:
            return request.cores
        return sum(self.billing_weights.get(name, 0) * amount for name, amount in trackable(request).items())


def trackable(request: Resources) -> dict[str, int]:
    """A one-node request in the terms that billing weights and limits use."""
    amounts = {"cpu": request.cores, "mem": request.memory_mb, "node": 1}
    for gres in request.gres:
        amounts[f"gres/{gres.name}"] = gres.count
        if gres.model:
            amounts[f"gres/{gres.name}:{gres.model}".lower()] = gres.count
    return amounts
