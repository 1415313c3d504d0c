"""What is simulated: nodes, a stream of jobs, the runs known at the start, and the hardware's true speeds."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple, Protocol

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import is_listed
from slurm_hetero.model.run import Run

SHOWS = ("nothing", "count", "fraction")
FAILS_AFTER_SECONDS = 60


class Fate(StrEnum):
    """How one attempt of a job ends."""

    COMPLETED = auto()
    FAILED = auto()  # by its own fault, when its work is done
    CANCELLED = auto()  # likewise
    TIMED_OUT = auto()
    UNFIT = auto()  # it cannot use its device
    REQUEUED = auto()

    @property
    def is_final(self) -> bool:
        return self in ENDS

    @property
    def is_loss(self) -> bool:
        return self in (Fate.TIMED_OUT, Fate.UNFIT)


ENDS = (Fate.COMPLETED, Fate.FAILED, Fate.CANCELLED)


class Truth(Protocol):
    def __call__(self, app: str, device: str, neighbours: tuple[str, ...], same_device: bool = True) -> float:
        """Seconds for a unit of work. The neighbours are sorted."""


@dataclass(frozen=True, slots=True)
class SimNode:
    name: str
    device: str
    slots: int
    one_device: bool = True  # or else each slot is an accelerator of its own
    queues: frozenset[str] = frozenset()
    interferes: bool = True  # its jobs can slow each other
    gpu_mib: float | None = None  # of each GPU
    weight: int | None = None  # without it, the faster devices come first

    @property
    def gpu_count(self) -> int:
        return 1 if self.one_device else self.slots


@dataclass(frozen=True, slots=True, eq=False)
class Arrival:
    """A job of the stream. The scheduler sees only what Slurm and the agents would show of it."""

    name: str
    submit: float
    app: str
    limit: float | None
    queue: str = ""  # empty for any node
    device: str = ""  # a kind or a model; empty for any
    slots: int = 1
    user: int = 1000
    shows: str = "count"  # one of SHOWS
    step: float = 1.0  # the work behind one count of its progress
    case: str = ""  # the app whose true speeds it has, if not its own
    ends: Fate | None = None  # if it gets its time. Without this, it is never lost, and runs past its limit.
    retry: bool = False

    @property
    def true_app(self) -> str:
        return self.case or self.app

    def may_use(self, node: SimNode) -> bool:
        is_asked_for = not self.device or is_listed(node.device, [self.device])
        return is_asked_for and (not self.queue or self.queue in node.queues)


class Watched(NamedTuple):
    """A job that ended while the service looked on, before the stream begins."""

    job: Arrival
    device: str
    seconds: float
    fate: Fate
    was_crowded: bool


@dataclass(frozen=True)
class Scenario:
    nodes: Sequence[SimNode]
    work: dict[Arrival, float]  # in the order of submission
    history: Sequence[Run]
    truth: Truth
    unfit: frozenset[tuple[str, str]] = frozenset()  # each true app, with a device on which it fails
    gpu_mib: Mapping[tuple[str, str], float] = field(default_factory=dict)  # the peak of each, on each device
    fails_after: float = FAILS_AFTER_SECONDS  # on a device that it cannot use
    owners_notice: float = 3600  # the seconds from a job's loss until it is submitted again
    watched: Sequence[Watched] = ()  # oldest first
    packs: bool = False  # Slurm does, even if every job can be slowed

    @cached_property
    def loses_jobs(self) -> bool:
        return any(job.ends for job in self.work)

    @cached_property
    def shares_devices(self) -> bool:
        """Only where every job can be slowed would an admin spread jobs, or keep them apart."""
        return not self.packs and all(node.interferes for node in self.nodes)

    @cached_property
    def devices(self) -> dict[Arrival, list[str]]:
        """Those that each job may use."""
        alike = {(job.queue, job.device): job for job in self.work}
        usable = {key: sorted({node.device for node in self.nodes if job.may_use(node)}) for key, job in alike.items()}
        return {job: usable[job.queue, job.device] for job in self.work}

    @cached_property
    def usual_seconds(self) -> dict[str, float]:
        """For a unit of work on each device that is used, by the apps that fail nowhere, if it has any."""
        apps: dict[str, set[str]] = defaultdict(set)
        for job, devices in self.devices.items():
            for device in devices:
                if (job.true_app, device) not in self.unfit:
                    apps[device].add(job.true_app)
        failing = {app for app, _ in self.unfit}
        return {
            device: statistics.geometric_mean(self.truth(app, device, ()) for app in sorted(own - failing or own))
            for device, own in apps.items()
        }

    def seconds_alone(self, job: Arrival) -> dict[str, float]:
        """On each device that it may use, and does not fail on."""
        fit = (device for device in self.devices[job] if (job.true_app, device) not in self.unfit)
        return {device: self.work[job] * self.truth(job.true_app, device, ()) for device in fit}

    def best_seconds(self, job: Arrival) -> float:
        return min(self.seconds_alone(job).values())

    def fastest(self, job: Arrival) -> str:
        seconds = self.seconds_alone(job)
        return min(seconds, key=seconds.__getitem__)


class Measured:
    """Speeds from a table of runs. Where it lacks a crowd, each neighbour adds what it does in a pair."""

    def __init__(self, runs: Sequence[Run], name: str) -> None:
        repeats: dict[tuple[str, str, tuple[str, ...]], list[float]] = defaultdict(list)
        for run in runs:
            repeats[run.app, run.device, tuple(sorted(run.neighbours))].append(run.seconds)
        self._seconds, self._name = {key: statistics.median(each) for key, each in repeats.items()}, name

    def __call__(self, app: str, device: str, neighbours: tuple[str, ...], same_device: bool = True) -> float:
        if seconds := self._seconds.get((app, device, neighbours)):
            return seconds
        if len(neighbours) < 2:
            beside = f"beside {neighbours[0]}" if neighbours else "alone"
            raise HeteroError(f"{self._name} has no run of {app} on {device} {beside}. Add one")
        alone = self(app, device, ())
        excesses = [self(app, device, (each,)) / alone - 1 for each in neighbours]
        speed_up = statistics.fmean(min(0.0, each) for each in excesses)
        return alone * (1 + math.fsum(max(0.0, each) for each in excesses) + speed_up)
