"""What a second of a kernel costs beside the node's other jobs: placement's cost, for a job that brief."""

import functools
import math
from typing import NamedTuple

from slurm_hetero.model.device import CPU, is_cpu
from slurm_hetero.model.job import Job, State
from slurm_hetero.model.learned import Factors, Learned
from slurm_hetero.model.node import Node
from slurm_hetero.model.policy import NodePolicy, Policy
from slurm_hetero.model.resources import Resources
from slurm_hetero.opencl.neighbours import Neighbours
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.forecast import Excess, Forecast, Solo
from slurm_hetero.place.host import CROWD, Host, Occupant, Opening, Stay, as_neighbour_on
from slurm_hetero.place.request import Request
from slurm_hetero.place.sharing import sharing
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor

PRESSURE_STEPS = 4  # from a kernel that leaves the host's memory alone to one that saturates it
_LAST_RESORT = 1000.0
_KERNEL, _ON_HOST, _ON_GPU, _MET = "kernel", "on host", "on GPU", "met"
_KNOWLEDGE, _UNTAUGHT = Knowledge(Predictor().assuming_interference()), Learned()
_ONE_CORE = Resources(1)
_REQUEST = Request(Job(0, "0", 0, State.RUNNING, (), _ONE_CORE), _KERNEL, minds_doubt=False)


class Price(NamedTuple):
    slowdown: float = 1.0  # the kernel's own
    cost: float = 1.0  # of each second that it would take alone


class Place(NamedTuple):
    kind: str
    units: int
    cores: frozenset[int] = frozenset()  # if it is bound to some of the job's


Prices = tuple[tuple[Price, ...], ...]  # by the kernel's pressure, and then by device


@functools.lru_cache(maxsize=256)
def prices(told: Neighbours | None, devices: tuple[Place, ...], cores: int, learned: Learned = _UNTAUGHT) -> Prices:
    """`cores` are the job's."""
    return tuple(
        tuple(
            _price(told, learned, place, cores, step / PRESSURE_STEPS) if told and told.jobs else Price()
            for place in devices
        )
        for step in range(PRESSURE_STEPS + 1)
    )


class Turns(NamedTuple):
    slowdown: float = 1.0  # of the threads
    caused: float = 0.0  # added to the slowdown of each job that they meet
    met: float = 0.0  # the share of the jobs


def taking_turns(threads: float, wanted: float, jobs: int, cores: float) -> Turns:
    """So many threads, beside jobs that want some of the same cores.

    The threads fill the free cores, and the rest take turns with those jobs. Linux moves a thread only now and then,
    so a few jobs bear all of that, and the others none.
    """
    busy = min(wanted, cores)
    excess_threads = min(threads, threads - (cores - busy))
    if excess_threads <= 0 or busy <= 0:
        return Turns()
    shared, jobs = min(excess_threads, busy), max(1, jobs)
    served = threads - excess_threads + excess_threads * shared / (shared * wanted / busy + excess_threads)
    met = math.ceil(jobs * shared / busy) / jobs
    return Turns(threads / served, excess_threads / busy * min(1.0, wanted / jobs) / met, met)


class _Live(Forecast):
    """The predictor's answers for memory and caches, with the wait for a core or a GPU on top."""

    def __init__(self, pressure: float, factors: Factors, waits: dict[tuple[str | None, str | None], float]) -> None:
        super().__init__(_KNOWLEDGE)
        self._pressure, self._factors, self._waits = pressure, factors, waits

    def excess(self, app: str | None, user: int | None, device: str, neighbour: Neighbour) -> Excess:
        if neighbour.app == _KERNEL:
            neighbour = neighbour._replace(pressure=self._pressure)
        likely, cautious, reach = super().excess(app, user, device, neighbour._replace(same_device=is_cpu(device)))
        turns = 1 + self._waits.get((app, neighbour.app), 0.0)
        factor = self._factors.caused if neighbour.app == _KERNEL else self._factors.suffered
        return Excess((1 + factor * likely) * turns - 1, (1 + factor * cautious) * turns - 1, reach)


def _turns_at(place: Place, told: Neighbours, cores: int) -> Turns:
    if not (place.cores and told.by_core):
        return taking_turns(place.units, told.cores, told.jobs, cores)
    there = [(wanted, jobs) for core, wanted, jobs in told.by_core if core in place.cores]
    wanted = sum(wanted for wanted, _ in there)
    jobs = min(told.jobs, max([round(wanted), *(jobs for _, jobs in there)]))
    slowdown, caused, met = taking_turns(place.units, wanted, jobs, len(place.cores))
    return Turns(slowdown, caused, met * max(1, jobs) / told.jobs)


def _price(told: Neighbours, learned: Learned, place: Place, cores: int, pressure: float) -> Price:
    """The totals are dealt among stand-ins for the neighbours, which outlast the kernel."""
    count, kind = min(told.jobs, CROWD), place.kind
    on_gpu = min(told.gpu_jobs, count)
    apps = [_ON_GPU] * on_gpu + [_ON_HOST] * (count - on_gpu)
    if kind == CPU:
        slowdown, caused, met = _turns_at(place, told, cores)
        rivals = [_MET] * math.ceil(met * count)
        apps = rivals + apps[len(rivals) :]
    else:
        slowdown, caused, _ = taking_turns(1, told.gpu_pressure, told.gpu_jobs, 1)
        rivals = apps[:on_gpu] if kind == "gpu" else []
    waits: dict[tuple[str | None, str | None], float] = {(app, _KERNEL): caused for app in rivals}
    waits |= {(_KERNEL, app): (slowdown - 1) / len(rivals) for app in rivals}

    # What the agent measured includes this job's own doing, which the choice is about to replace.
    before = max(1.0, (told.worst_slowdown or 1) - taking_turns(told.own_cores, told.cores, told.jobs, cores).caused)
    each = (told.share if told.memory_pressure is None else told.memory_pressure) / count
    occupants = [Occupant(app, CPU, _ONE_CORE, 0, Solo(None, math.inf, math.inf)) for app in apps]
    stays = tuple(Stay(own, as_neighbour_on(cores, own.app, 1, each), before, math.inf, math.inf) for own in occupants)

    policy = Policy().on_node(NodePolicy(fairness_weight=told.fairness_weight, max_slowdown=told.max_slowdown))
    host = Host(Node("", Resources(cores), Resources(cores)), policy, Resources(cores))
    factors = learned.on_cpu if kind == CPU else learned.on_accelerator
    cluster = Cluster([host], {}, _Live(pressure, factors, waits), 0, policy, {})
    shared = sharing(_REQUEST, cluster, host, Opening(_ONE_CORE, (), stays, None, None), kind, 1.0)
    return Price(shared.slowdown, (shared.own + shared.harm) * (_LAST_RESORT if shared.fault else 1))
