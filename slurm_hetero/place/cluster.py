"""One snapshot of the cluster, to which each decision adds its reservation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Resources
from slurm_hetero.predict.estimate import Estimate
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor

_GUESS_WITHOUT_LIMIT_SECONDS = 3600.0


@dataclass(frozen=True, slots=True)
class Occupant:
    """A job that runs on a node, or is planned to."""

    app: str | None
    device: str
    holds: Resources
    left: float  # seconds until it is expected to end
    left_at_most: float
    pressure: float | None = None
    exclusive: bool = False
    user: int | None = None


@dataclass(slots=True)
class Host:
    node: Node
    policy: Policy
    free: Resources
    occupants: list[Occupant] = field(default_factory=list)

    def reserve(self, occupant: Occupant) -> None:
        self.occupants.append(occupant)
        self.free = self.free.without(occupant.holds)

    def slowdowns(self, occupants: Sequence[Occupant], predictor: Predictor) -> list[float]:
        """Of each of these, if they were the ones to share this node."""
        everyone = [self.neighbour(occupant) for occupant in occupants]
        return [
            predictor.slowdown(each.app, each.device, everyone[:index] + everyone[index + 1 :], each.user).value
            for index, each in enumerate(occupants)
        ]

    def neighbour(self, occupant: Occupant) -> Neighbour:
        return Neighbour(occupant.app, occupant.holds.cores / max(1, self.node.total.cores), occupant.pressure)


@dataclass(frozen=True, slots=True)
class Cluster:
    hosts: dict[str, Host]
    partitions: dict[str, Partition]

    def nodes_of(self, partitions: tuple[str, ...]) -> frozenset[str]:
        return frozenset().union(*(self.partitions[name].nodes for name in partitions if name in self.partitions))


def likely_seconds(estimate: Estimate | None, time_limit: float | None) -> float:
    if estimate:
        return estimate.value
    return time_limit / 2 if time_limit else _GUESS_WITHOUT_LIMIT_SECONDS


def time_left(estimate: Estimate | None, time_limit: float | None, elapsed: float) -> tuple[float, float]:
    """The seconds that a job has left: as expected, and at most."""
    until_limit = max(0.0, time_limit - elapsed) if time_limit else float("inf")
    if estimate and elapsed > estimate.high:
        estimate = None  # it has outlived what we knew of it
    expected = max(likely_seconds(estimate, time_limit) - elapsed, elapsed / 4)
    at_most = max(expected, estimate.high - elapsed) if estimate else until_limit
    return min(expected, until_limit), min(at_most, until_limit)
