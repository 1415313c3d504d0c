"""One node with its jobs: how much each is slowed, and when each will leave."""

import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slurm_hetero.model.device import SHARE_NAMES, is_cpu
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.node import Node
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.place.forecast import Forecast, Solo
from slurm_hetero.place.gpus import Held, pick, room_on_gpus
from slurm_hetero.predict.load import Neighbour

Names = tuple[list[str | None], list[str | None]]  # of neighbours on the host alone, and on the same device
CROWD = 8  # beside more jobs than this, what is special about each pair averages out, and is not looked up
_FORETOLD_AT_MOST = 1.5  # times the time left that its progress gives: its neighbours may change
_ANY_SHARE = Gres(SHARE_NAMES[0], None, 1)


class Occupant(NamedTuple):
    """A job that runs on a node, or is about to."""

    app: str | None
    device: str
    holds: Resources
    start: float
    solo: Solo
    time_limit: float | None = None
    pressure: float | None = None
    exclusive: bool = False
    user: int | None = None
    gpus: tuple[int, ...] = ()
    array: int | None = None
    gpu_pressure: float | None = None
    job: int | None = None  # its raw id, once it runs
    end: float | None = None  # as its own progress foretells it
    reserved_for: str | None = None  # its id, until it runs
    gpu_bytes: float = 0.0  # the most that it has used of one GPU
    failure: Failure | None = None  # that has ended its work, though its script goes on


class Stay(NamedTuple):
    """An occupant beside the others. Times are moments, not spans."""

    occupant: Occupant
    as_neighbour: tuple[Neighbour, Neighbour]
    slowdown: float
    end: float
    end_at_most: float


class Opening(NamedTuple):
    """The first moment at which a request fits on a host, if its jobs leave when they are expected to."""

    holds: Resources
    gpus: tuple[int, ...]
    neighbours: tuple[Stay, ...]  # who will still be there
    start: float | None  # None if there is room now
    start_at_most: float | None


class Totals(NamedTuple):
    """A host's jobs in a few numbers, by which thousands of hosts can be ranked."""

    speeds: float = 0.0  # the sum of their speeds, each over that on the job's best device
    pressure: float = 0.0  # what they would add to the slowdown of an unknown job
    sensitivity: float = 0.0  # what an unknown job would add to theirs
    first_end: float = math.inf


@dataclass(slots=True, eq=False)
class Host:
    node: Node
    policy: Policy
    free: Resources  # as Slurm counts it, less what has been reserved since
    occupants: list[Occupant] = field(default_factory=list)
    gpu_memory: tuple[tuple[float, float], ...] = ()  # each GPU's bytes: in all, and in use
    reserved_from: float = math.inf  # the start of its next reservation
    is_due_back: bool = False  # whatever keeps jobs off it should end soon
    stays: list[Stay] = field(default_factory=list)
    totals: Totals = field(default_factory=Totals)
    settled: float | None = None  # when the stays were worked out
    joined: int = 0  # how many have come since
    openings: dict[tuple[Resources, bool], Opening | None] = field(default_factory=dict)
    sharings: dict[Hashable, Any] = field(default_factory=dict)  # for `sharing`; it lasts as long as the openings

    @property
    def room(self) -> Resources:
        return room_on_gpus(self.node, self.free, held_by(self.occupants)) if self.node.gpus else self.free

    def settle(self, forecast: Forecast, now: float) -> None:
        """Call it after any change of occupants."""
        cores = self.node.total.cores
        everyone = [
            as_neighbour_on(cores, each.app, each.holds.cores, each.pressure, each.gpu_pressure)
            for each in self.occupants
        ]
        self.stays, self.settled, self.joined, self.openings, self.sharings = [], now, 0, {}, {}
        slowdowns = _in_a_crowd if len(everyone) > CROWD else _pair_by_pair
        for index, slowdown in enumerate(slowdowns(forecast, self.occupants, everyone)):
            occupant = self.occupants[index]
            left, left_at_most = time_left(occupant, slowdown, max(0.0, now - occupant.start))
            self.stays.append(Stay(occupant, everyone[index], slowdown, now + left, now + left_at_most))
        self.totals = self._add_up(Totals(), self.stays, forecast) if self.stays else Totals()

    def join_crowd(self, newcomer: Occupant, forecast: Forecast) -> bool:
        """In place of `settle`, where one more job changes little for the others and no max_slowdown rests on it."""
        if self.policy.max_slowdown or self.joined + 1 > len(self.stays) / CROWD - 1:
            return False
        slowdown = self.stays[0].slowdown
        as_neighbour = as_neighbour_on(self.node.total.cores, newcomer.app, newcomer.holds.cores, None)
        ends = (newcomer.start + left for left in time_left(newcomer, slowdown, 0.0))
        self.stays.append(Stay(newcomer, as_neighbour, slowdown, *ends))
        self.joined, self.openings, self.sharings = self.joined + 1, {}, {}
        self.totals = self._add_up(self.totals, self.stays[-1:], forecast)
        return True

    def _add_up(self, totals: Totals, stays: Sequence[Stay], forecast: Forecast) -> Totals:
        speeds, pressure, sensitivity, first_end = totals
        cores, device = self.node.total.cores, self.occupants[0].device
        gpus = () if is_cpu(device) else pick(self.node, held_by(self.occupants), _ANY_SHARE) or ()
        for occupant, as_neighbour, _, end, _ in stays:
            same, first_end = shares_device(device, gpus, occupant.gpus), min(first_end, end)
            speeds += forecast.speed(occupant.app, occupant.user, occupant.device)
            pressure += forecast.excess(None, None, device, as_neighbour[same]).likely
            stranger = as_neighbour_on(cores, None, occupant.holds.cores, None)[same or is_cpu(occupant.device)]
            sensitivity += forecast.excess(occupant.app, occupant.user, occupant.device, stranger).likely
        return Totals(speeds, pressure, sensitivity, first_end)


@functools.lru_cache(maxsize=1 << 15)
def as_neighbour_on(
    node_cores: int, app: str | None, cores: int, pressure: float | None, gpu_pressure: float | None = None
) -> tuple[Neighbour, Neighbour]:
    """To a job on another device, and to one on its own."""
    share = cores / max(1, node_cores)
    return Neighbour(app, share, pressure, False), Neighbour(app, share, pressure, True, gpu_pressure)


def _pair_by_pair(
    forecast: Forecast, occupants: Sequence[Occupant], everyone: Sequence[tuple[Neighbour, Neighbour]]
) -> Iterator[float]:
    for index, occupant in enumerate(occupants):
        app, user, device, gpus = occupant.app, occupant.user, occupant.device, occupant.gpus
        excesses: tuple[list[float], list[float]] = [], []
        names: Names = [], []
        for other_index, other in enumerate(occupants):
            if other_index != index:
                same = shares_device(device, gpus, other.gpus)
                excesses[same].append(forecast.excess(app, user, device, everyone[other_index][same])[0])
                names[same].append(other.app)
        yield combined(forecast, device, excesses, app, names)


def _in_a_crowd(
    forecast: Forecast, occupants: Sequence[Occupant], everyone: Sequence[tuple[Neighbour, Neighbour]]
) -> Iterator[float]:
    """What the crowd would do to an unknown job in the same place, times each job's own sensitivity."""
    for_stranger: dict[tuple[str, tuple[int, ...]], tuple[float, float]] = {}
    for occupant, itself in zip(occupants, everyone, strict=True):
        device, gpus = place = occupant.device, occupant.gpus
        if place not in for_stranger:
            excesses: tuple[list[float], list[float]] = [], []
            for other, as_neighbour in zip(occupants, everyone, strict=True):
                same = shares_device(device, gpus, other.gpus)
                excesses[same].append(forecast.excess(None, None, device, as_neighbour[same])[0])
            total = sum(map(abs, excesses[0])) + sum(map(abs, excesses[1]))
            for_stranger[place] = combined(forecast, device, excesses) - 1, max(total, 1e-9)
        excess, total = for_stranger[place]
        same = shares_device(device, gpus, gpus)
        from_others = 1 - abs(forecast.excess(None, None, device, itself[same])[0]) / total
        yield max(0.1, 1 + excess * from_others * forecast.traits(occupant.app, occupant.user, device, same)[0])


def held_by(occupants: Iterable[Occupant]) -> list[Held]:
    return [(each.holds.accelerator, each.gpus) for each in occupants if each.gpus]


def shares_device(device: str, gpus: tuple[int, ...], others_gpus: tuple[int, ...]) -> bool:
    """A CPU job's device is its host, which it shares with every job there."""
    return is_cpu(device) or (bool(gpus) and (gpus == others_gpus or not set(gpus).isdisjoint(others_gpus)))


def combined(
    forecast: Forecast,
    device: str,
    excesses: tuple[Sequence[float], Sequence[float]],
    app: str | None = None,
    names: Names = ([], []),
) -> float:
    """A slowdown, from what each neighbour adds: those on the host alone, and those on the same device."""
    on_host, on_device = excesses
    if len(on_host) + len(on_device) == 1:
        return 1 + (on_device or on_host)[0]
    slowdown = 1.0
    for same, each in enumerate(excesses):
        if each:
            slowdown *= forecast.predictor.combined(device, each, bool(same), app, names[same])
    return slowdown


def time_left(occupant: Occupant, slowdown: float, elapsed: float) -> tuple[float, float]:
    """The seconds that a job has left: as expected, and at most."""
    until_limit = max(0.0, occupant.time_limit - elapsed) if occupant.time_limit else math.inf
    if occupant.end and (left := occupant.end - occupant.start - elapsed) > -elapsed / 10:
        left = max(left, elapsed / 50)
        return min(left, until_limit), min(_FORETOLD_AT_MOST * left, until_limit)
    estimate, likely = occupant.solo.estimate, occupant.solo.likely * slowdown
    if estimate and elapsed <= (high := estimate.high * slowdown):
        # The longer it has run, the more likely it is one of the long ones.
        expected = max(likely - elapsed, (min(high, 2 * likely) - elapsed) / 2, elapsed / 10)
        return min(expected, until_limit), min(max(expected, high - elapsed), until_limit)
    if estimate and occupant.time_limit:  # it has outlived what we knew of it
        likely = occupant.time_limit / 2
    return min(max(likely - elapsed, elapsed / 4), until_limit), until_limit
