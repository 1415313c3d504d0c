"""The hosts as NumPy columns, so that a decision can sift thousands of them and score only a few."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from cachetools import FIFOCache
from numpy.typing import NDArray

from slurm_hetero.model.resources import Resources
from slurm_hetero.place.host import Host
from slurm_hetero.predict.features import Array

T = TypeVar("T")
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]
_Key = tuple[str, str | None]
_CORES, _MEMORY = ("", "cores"), ("", "memory")
_MOST_REMEMBERED = 1000
_ALL = slice(None)
_TIE = 1e-6  # of a slowdown


class Columns:
    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts, count = hosts, len(hosts)
        self._free: dict[_Key, Array] = defaultdict(lambda: np.zeros(count))
        self.until_update: dict[Hashable, Any] = {}  # for whatever is worked out from the columns that change
        self._kinds: dict[Hashable, int] = {}
        self.examples: list[Host] = []  # one of each kind
        self._kind = np.array(list(map(self._kind_number, hosts)), np.intp)
        self._work_out_kinds()
        self.jobs, self.speeds, self.pressure, self.sensitivity, self.first_end = np.zeros((5, count))  # see Totals
        self.planned, self.completing = np.zeros((2, count), bool)
        self.outdated_at = np.zeros(count)  # when half of the time to its first end has passed
        # Least for the node that Slurm would take: by weight, and then the fullest, or where it spreads the emptiest.
        self.tie_breaks = np.zeros((2, count))
        weights = sorted({host.node.weight for host in hosts})
        self._weight_ties = {weight: _TIE * (rank + 0.5) / len(weights) for rank, weight in enumerate(weights)}
        self._core_tie = (
            _TIE / 2 / max(1, len(weights)) / (1 + max((host.node.total.cores for host in hosts), default=0))
        )
        for position in range(count):
            self.update(position)

    def _kind_number(self, host: Host) -> int:
        number = self._kinds.setdefault(_kind_of(host), len(self._kinds))
        if number == len(self.examples):
            self.examples.append(host)
        return number

    def _work_out_kinds(self) -> None:
        self._fixed = FIFOCache[Hashable, NDArray[Any]](_MOST_REMEMBERED)
        self._splits: dict[Hashable, dict[str, Mask]] = {}
        totals: dict[_Key, Array] = defaultdict(lambda: np.zeros(len(self.examples)))
        for kind, host in enumerate(self.examples):
            _write(totals, kind, host.node.total)
        self._total: dict[_Key, Array] = defaultdict(lambda: np.zeros(len(self._hosts)))
        self._total |= {key: amounts[self._kind] for key, amounts in totals.items()}
        self.available: Mask = self.of("available", lambda host: host.node.available).astype(bool)
        self.asleep: Mask = self.of("asleep", lambda host: host.node.asleep).astype(bool)
        self.due_back: Mask = self.of("due back", lambda host: host.is_due_back).astype(bool)
        self.has_reservations = any(host.reserved_from < math.inf for host in self.examples)
        self.gres_kinds = list(
            dict.fromkeys((each.name, each.model) for h in self.examples for each in h.node.total.gres)
        )

    def update_kind(self, position: int) -> bool:
        """Returns whether the host there is now of another kind."""
        number = self._kind_number(self._hosts[position])
        if changed := bool(number != self._kind[position]):
            self._kind[position] = number
            self._work_out_kinds()
        return changed

    def of(self, name: Hashable, value: Callable[[Host], object]) -> NDArray[Any]:
        """A column of something in `_kind_of`, made when it is first needed."""
        if name not in self._fixed:
            self._fixed[name] = np.array([value(host) for host in self.examples])[self._kind]
        return self._fixed[name]

    def split(self, name: Hashable, value: Callable[[Host], str]) -> dict[str, Mask]:
        """The hosts that have each value of such a column."""
        if name not in self._splits:
            values = np.array([value(host) for host in self.examples])
            self._splits[name] = {each: (values == each)[self._kind] for each in sorted(set(values.tolist()))}
        return self._splits[name]

    def by_value(self, value: Callable[[Host], T]) -> dict[T, Mask]:
        """Likewise, for one that is not worth remembering."""
        values = list(map(value, self.examples))
        return {each: np.array([other == each for other in values])[self._kind] for each in dict.fromkeys(values)}

    def managed(self, in_shadow: bool) -> Mask:
        modes = ("on", "shadow") if in_shadow else ("on",)
        return self.of(modes, lambda host: host.policy.mode in modes).astype(bool)

    def has_gres(self, name: str, model: str | None) -> Mask:
        kind = name, model
        return self.of(kind, lambda host: any((each.name, each.model) == kind for each in host.node.total.gres))

    def update(self, position: int) -> None:
        host = self._hosts[position]
        _write(self._free, position, host.room)
        if any(occupant.exclusive for occupant in host.occupants):
            self._free[_CORES][position] = 0
        by_weight, by_room = self._weight_ties[host.node.weight], self._core_tie * self._free[_CORES].item(position)
        self.tie_breaks[0, position], self.tie_breaks[1, position] = by_weight + by_room, by_weight - by_room
        self.until_update.clear()
        self.speeds[position], self.pressure[position], self.sensitivity[position], first_end = host.totals
        self.jobs[position], self.first_end[position] = len(host.stays), first_end
        self.planned[position], self.completing[position] = host.node.planned, host.node.completing
        self.outdated_at[position] = ((host.settled or 0) + first_end) / 2

    @property
    def free_cores(self) -> Array:
        return self._free[_CORES]

    def fits_when_empty(self, wanted: Resources) -> Array:
        """How many such jobs each host can hold."""
        return _count(self._total, wanted, _ALL)

    def fits_now(self, wanted: Resources, positions: Positions | slice = _ALL) -> Array:
        """On a node with several shared GPUs, this counts only the one with most room."""
        return _count(self._free, wanted, positions)

    def taken(self, wanted: Resources, positions: Positions) -> float:
        """What these hosts' jobs hold of the device, as a number of such jobs."""
        gres = wanted.accelerator
        key, need = ((gres.name, gres.model), gres.count) if gres else (_CORES, wanted.cores)
        return float((self._total[key][positions] - self._free[key][positions]).sum()) / max(1, need)


def _count(amounts: dict[_Key, Array], wanted: Resources, positions: Positions | slice) -> Array:
    fits = amounts[_CORES][positions] / max(1, wanted.cores)
    needs = [(_MEMORY, wanted.memory_mb), *(((gres.name, gres.model), gres.count) for gres in wanted.gres)]
    for key, need in needs:
        if need:
            np.minimum(fits, amounts[key][positions] / need, out=fits)
    return np.floor(np.maximum(fits, 0, out=fits), out=fits)


def _kind_of(host: Host) -> Hashable:
    """All that the filter asks of a host. Most are like many others."""
    node, policy, memory = host.node, host.policy, tuple(total for total, _ in host.gpu_memory)
    hardware = node.total, node.threads_per_core, node.features, node.disk_mb, memory, node.weight
    models = node.hardware, node.cpu_model, node.gpu_model, node.gpus
    state = node.available, node.asleep, host.reserved_from, host.is_due_back
    return *hardware, *models, *state, policy.mode, policy.devices


def _write(amounts: dict[_Key, Array], position: int, resources: Resources) -> None:
    for key, amount in _by_key(resources):
        amounts[key][position] = amount


@functools.lru_cache(maxsize=1 << 14)
def _by_key(resources: Resources) -> tuple[tuple[_Key, int], ...]:
    amounts: dict[_Key, int] = {_CORES: resources.cores, _MEMORY: resources.memory_mb}
    for gres in resources.gres:
        amounts[gres.name, gres.model] = gres.count
        amounts[gres.name, None] = sum(each.count for each in resources.gres if each.name == gres.name)
    return tuple(amounts.items())
