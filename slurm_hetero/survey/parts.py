"""A part of the cluster, such as its GPUs: the nodes of each model, and the models that each job may use."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slurm_hetero.model.device import CPU
from slurm_hetero.survey.history import Flags, Floats, History, Integers

MOST_MODELS = 8  # those with the most hours
_UNITS = {CPU: ("CPU", "core"), "gpu": ("GPU", "GPU"), "phi": ("Phi", "Phi"), "mic": ("Phi", "Phi")}


class PartNode(NamedTuple):
    name: str
    model: int
    slots: int
    jobs: Integers


@dataclass(frozen=True)
class Part:
    """A model is a place in `kinds`. Each array has an entry for each job of the history."""

    history: History
    unit: int
    kinds: list[int]
    model: Integers  # -1 for a job of another part, or of a rare kind, or of several

    @property
    def name(self) -> str:
        unit = self.history.units[self.unit]
        return _UNITS[unit][0] if unit in _UNITS else f"GPU {unit}"

    @property
    def hours_name(self) -> str:
        unit = self.history.units[self.unit]
        return f"{_UNITS[unit][1] if unit in _UNITS else unit}-hours"

    @property
    def is_cpu(self) -> bool:
        return self.history.units[self.unit] == CPU

    @property
    def labels(self) -> list[str]:
        return [self.history.kinds[kind] for kind in self.kinds]

    @cached_property
    def all_jobs(self) -> Integers:
        return np.flatnonzero(self.history.unit == self.unit)

    @cached_property
    def jobs(self) -> Integers:
        """Those with a model."""
        return np.flatnonzero(self.model >= 0)

    @cached_property
    def hours(self) -> float:
        return float(self.history.hours[self.all_jobs].sum())

    @cached_property
    def slots(self) -> Integers:
        """On each of its nodes."""
        return np.maximum(1, np.ceil(self.history.slots / self.history.nodes)).astype(np.int64)

    @cached_property
    def nodes(self) -> list[PartNode]:
        """A node is taken to be as large as the most that it held at once, or as the usual node of its model."""
        found: dict[int, list[PartNode]] = defaultdict(list)
        for name in self.history.jobs_by_node:
            on_it = self.history.jobs_on(name)
            for model in set(self.model[on_it].tolist()) - {-1}:
                jobs = on_it[self.model[on_it] == model]
                order = np.argsort(np.concatenate([self.history.end[jobs], self.history.start[jobs]]), kind="stable")
                most = np.concatenate([-self.slots[jobs], self.slots[jobs]])[order].cumsum().max()
                found[model].append(PartNode(name, model, int(max(most, self.slots[jobs].max())), jobs))
        usual = {model: int(np.median([node.slots for node in own])) for model, own in found.items()}
        return [node._replace(slots=max(node.slots, usual[model])) for model in sorted(found) for node in found[model]]

    @cached_property
    def fits(self) -> Flags:
        """For each job and model: whether some job there had as many slots and as much memory on a node."""
        fits = np.ones((len(self.model), len(self.kinds)), dtype=bool)
        for model in range(len(self.kinds)):
            there = self.model == model
            largest = max([self.slots[there].max(), *(node.slots for node in self.nodes if node.model == model)])
            fits[:, model] = (self.slots <= largest) & (self.history.memory <= self.history.memory[there].max())
        return fits

    @cached_property
    def allowed(self) -> Flags:
        """For each job and model: whether its request allows that. It does if a job with that request ran there."""
        history = self.history
        allowed = self.fits & self.seen_with(history.route)
        hidden = np.array([route.hides_model for route in history.routes])[history.route]
        allowed[hidden] &= self.seen_with(history.app)[hidden]
        return allowed if history.says_requests else self.model[:, None] == np.arange(len(self.kinds))

    @cached_property
    def pinned(self) -> Flags:
        """Its partition, its constraint or its GPU's type keeps it from a model on which it fits."""
        return np.logical_and(self.model >= 0, (self.fits & ~self.allowed).any(axis=1))

    @cached_property
    def spare_hours(self) -> Floats:
        """That each model could have given, and did not."""
        span = (self.history.end.max() - self.history.start.min()) / 3600
        slots = np.bincount([node.model for node in self.nodes], [node.slots for node in self.nodes], len(self.kinds))
        spare: Floats = np.maximum(0, span * slots - self.by_model(self.history.hours))
        return spare

    def seen_with(self, codes: Integers) -> Flags:
        """For each job and model: whether a job with its code ran there."""
        seen = np.zeros((codes.max() + 1, len(self.kinds)), dtype=bool)
        seen[codes[self.jobs], self.model[self.jobs]] = True
        return seen[codes]

    def by_model(self, amounts: Floats) -> Floats:
        return np.bincount(self.model[self.jobs], amounts[self.jobs], len(self.kinds)).astype(float)


def parts_of(history: History) -> Iterator[Part]:
    """Accelerators come first."""
    for unit in sorted(range(len(history.units)), key=lambda unit: history.units[unit] == CPU):
        own = (history.unit == unit) & ~history.mixed
        hours = np.bincount(history.kind[own], history.hours[own] + 1e-9)
        kinds = [int(kind) for kind in np.argsort(-hours, kind="stable")[:MOST_MODELS] if hours[kind]]
        models = np.full(len(history.kinds), -1)
        models[kinds] = range(len(kinds))
        yield Part(history, unit, kinds, np.where(own, models[history.kind], -1))
