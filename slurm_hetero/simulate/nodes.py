"""The simulated Slurm's nodes: which of them a job may use, and what each job holds there."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.model.job import Job
from slurm_hetero.model.node import Gpu, Node, Partition
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.simulate.records import Record

_WHOLE = -1  # in place of the shares that are left on a GPU


class _Held(NamedTuple):
    resources: Resources
    gpus: tuple[int, ...]
    until: float  # its time limit


class Nodes:
    def __init__(self, nodes: Sequence[Node], partitions: Mapping[str, Partition]) -> None:
        self.shown = {node.name: node for node in nodes}  # as sinfo is read
        self.with_room = dict.fromkeys(node.name for node in nodes if node.available)
        self.drained = {node.name for node in nodes if not node.available}
        self._partitions = partitions
        self._room = {node.name: node.total for node in nodes}  # what one more job can get
        self._held: dict[str, dict[int, _Held]] = {node.name: {} for node in nodes}  # by raw id
        self._frees_at: dict[str, dict[tuple[Resources, bool], float]] = defaultdict(dict)  # until its jobs change
        self._epilogs = Counter[str]()
        self._capable = functools.cache(self._find_capable)
        self.of_partitions = functools.cache(self._find_members)

    def allowed(self, record: Record) -> frozenset[str]:
        """Those that a job could start on, were they empty and in service."""
        job = record.job
        capable = self._capable(job.partitions, job.request, job.features)
        return capable - record.excluded if record.excluded else capable

    def rooms_for(self, record: Record) -> list[str]:
        job, excluded = record.job, record.excluded
        capable = self._capable(job.partitions, job.request, job.features)
        fits, room = self._fits, self._room
        return [n for n in self.with_room if n in capable and n not in excluded and fits(job, n, room[n])]

    def frees_at(self, job: Job, name: str, now: float) -> float:
        """If every job there runs to its limit."""
        known, key = self._frees_at[name], (job.request, job.exclusive)
        if (time := known.get(key)) is None:
            room, time = self._room[name], -math.inf
            for held in sorted(self._held[name].values(), key=lambda held: held.until):
                if self._fits(job, name, room):
                    break
                room, time = room.with_back(held.resources), held.until
            known[key] = time
        return max(now, time)

    def gpus(self, job: Job) -> dict[str, tuple[int, ...]]:
        return {name: held.gpus for name in job.nodes if (held := self._held[name].get(job.raw_id))}

    def take(self, name: str, job: Job, now: int) -> Resources:
        holds = job.request._replace(cores=self.shown[name].total.cores) if job.exclusive else job.request
        gpus = self._pick_gpus(name, holds.accelerator)
        self._held[name][job.raw_id] = _Held(holds, gpus, now + (job.time_limit or math.inf))
        self._set_room(name, self._room[name].without(holds))
        return holds

    def give_back(self, name: str, raw_id: int) -> None:
        self._set_room(name, self._room[name].with_back(self._held[name].pop(raw_id).resources))

    def count_epilogs(self, name: str, more: int) -> None:
        """What the job held shows as free while its epilog runs, yet nothing starts on that node."""
        self._epilogs[name] += more
        self._show(replace(self.shown[name], completing=self._epilogs[name] > 0))

    def set_available(self, name: str, available: bool) -> None:
        (self.drained.discard if available else self.drained.add)(name)
        self._show(replace(self.shown[name], available=available))

    def _find_members(self, partitions: tuple[str, ...]) -> frozenset[str]:
        return frozenset[str]().union(*(self._partitions[name].nodes for name in partitions))

    def _find_capable(
        self, partitions: tuple[str, ...], request: Resources, features: tuple[frozenset[str], ...]
    ) -> frozenset[str]:
        nodes = (self.shown[name] for name in self.of_partitions(partitions))
        return frozenset(n.name for n in nodes if n.total.holds(request) and any(f <= n.features for f in features))

    def _fits(self, job: Job, name: str, room: Resources) -> bool:
        return room.holds(job.request) and not (job.exclusive and room.cores < self.shown[name].total.cores)

    def _set_room(self, name: str, room: Resources) -> None:
        node = self.shown[name]
        self._frees_at.pop(name, None)
        if node.gpus:
            left = self._shares_left(name, node.gpus)
            self._room[name], free, whole = _with_gpus_counted(room, node.total.gres, node.gpus, left)
            self._show(replace(node, free=free, whole_gpus=whole))
        else:
            self._room[name] = room
            self._show(replace(node, free=room))

    def _show(self, node: Node) -> None:
        self.shown[node.name] = node
        if node.free.cores > 0 and node.available and not node.completing:
            self.with_room[node.name] = None
        else:
            self.with_room.pop(node.name, None)

    def _pick_gpus(self, name: str, wanted: Gres | None) -> tuple[int, ...]:
        """A GPU is held whole or in shares, never both at once."""
        if wanted is None or not _is_on_gpus(wanted):
            return ()
        node = self.shown[name]
        gpus = node.gpus or tuple(
            Gpu(own.model) for own in node.total.gres if own.name == "gpu" for _ in range(own.count)
        )
        left = self._shares_left(name, gpus)
        alike = [index for index, gpu in enumerate(gpus) if wanted.model in (None, gpu.model)]
        if wanted.name == "gpu":
            return tuple([index for index in alike if left[index] == gpus[index].shares][: wanted.count])
        fitting = [index for index in alike if left[index] >= wanted.count]
        if node.spreads_shares:
            fitting.sort(key=lambda index: -left[index] / gpus[index].shares)
        return tuple(fitting[:1])

    def _shares_left(self, name: str, gpus: tuple[Gpu, ...]) -> tuple[int, ...]:
        left = [gpu.shares for gpu in gpus]
        for held in self._held[name].values():
            if wanted := held.resources.accelerator:
                for index in held.gpus:
                    left[index] = _WHOLE if wanted.name == "gpu" else left[index] - wanted.count
        return tuple(left)


def _is_on_gpus(gres: Gres) -> bool:
    return gres.name == "gpu" or gres.name in SHARE_NAMES


@functools.lru_cache(maxsize=1 << 12)
def _with_gpus_counted(
    room: Resources, total: tuple[Gres, ...], gpus: tuple[Gpu, ...], left: tuple[int, ...]
) -> tuple[Resources, Resources, tuple[int, ...]]:
    """What one more job can get, what sinfo shows as free, and the GPUs that are held whole."""
    usable, shown = list(room.gres), list(room.gres)
    for place, gres in enumerate(total):
        alike = [(gpu, rest) for gpu, rest in zip(gpus, left, strict=True) if gres.model in (None, gpu.model)]
        if gres.name == "gpu":
            usable[place] = gres._replace(count=sum(rest == gpu.shares for gpu, rest in alike))
            shown[place] = gres._replace(count=sum(rest != _WHOLE for _, rest in alike))
        elif gres.name in SHARE_NAMES:
            usable[place], shown[place] = gres._replace(count=max([0, *(rest for _, rest in alike)])), gres
    whole = tuple(index for index, rest in enumerate(left) if rest == _WHOLE)
    return room._replace(gres=tuple(usable)), room._replace(gres=tuple(shown)), whole
