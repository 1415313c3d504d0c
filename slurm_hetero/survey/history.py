"""The jobs as columns of numbers, so that a million take little memory."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache, cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from slurm_hetero.accounting.export import INTERACTIVE, SHORTEST_SECONDS, Accounted, LeftOut, left_out_notes
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import CPU
from slurm_hetero.survey.kinds import NodeKind, kind_for_job, kind_of_node

MOST_JOBS, MOST_PARTS = 5_000_000, 100_000_000
_FEWEST_OF_A_NAME = 8
_NEAR_THE_LIMIT = 0.99
Value = TypeVar("Value", bound=Hashable)
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Ending(IntEnum):
    COMPLETED = auto()
    FAILED = auto()
    TIMEOUT = auto()
    RUNNING = auto()
    OTHER = auto()


class App(NamedTuple):
    user: str
    name: str


class Route(NamedTuple):
    """All in a request that decides which kinds of node can serve it."""

    partition: str
    demands: tuple[str, str] | None
    hides_model: bool  # Slurm does not account for its GPU's type, so a request for that type would not show


class Codes(dict[Value, int], Generic[Value]):
    """Numbers each value as it is first looked up."""

    def __missing__(self, value: Value) -> int:
        self[value] = code = len(self)
        return code


@dataclass(frozen=True)
class History:
    """Each array has an entry for each job. One of integers holds places in the list of that name."""

    submit: Floats
    start: Floats
    end: Floats  # for a job that was still running, the end of the history
    seconds: Floats  # for which it ran, and was not suspended
    slots: Floats  # how many of its unit it held
    limit: Floats  # NaN without one
    memory: Floats  # megabytes, on each node
    cores: Integers
    nodes: Integers  # how many
    ending: Integers
    interactive: Flags
    mixed: Flags  # its nodes were of several kinds
    app: Integers
    route: Integers
    size: Integers  # equal for equal cores, devices, nodes and time limit
    kind: Integers
    unit: Integers
    apps: list[App]
    routes: list[Route]
    kinds: list[str]
    units: list[str]
    jobs_by_node: Mapping[str, "array[int]"]  # without those that were suspended, since nothing says when
    node_kinds: Mapping[str, NodeKind]
    left_out: Counter[LeftOut]
    has_states: bool
    says_waits: bool
    guessed_nodes: int  # whose kind is known only from their names

    @property
    def says_losses(self) -> bool:
        """Without states, a timeout still shows by its length."""
        return self.has_states or bool((self.ending == Ending.TIMEOUT).any())

    @property
    def says_requests(self) -> bool:
        return self.routes[0].demands is not None

    def jobs_on(self, node: str) -> Integers:
        return np.frombuffer(self.jobs_by_node[node], dtype=np.intc).astype(np.int64)

    @cached_property
    def timed(self) -> Flags:
        """Whether its time says how fast it worked."""
        is_sound: Flags = (self.ending == Ending.COMPLETED) & (self.seconds >= SHORTEST_SECONDS)
        return is_sound & ~self.interactive & ~self.mixed

    @cached_property
    def hours(self) -> Floats:
        """Core-hours for a job with no accelerator, GPU-hours for one with GPUs, and so on."""
        return self.seconds * self.slots / 3600


def history_of(jobs: Iterable[Accounted | LeftOut], described: Mapping[str, NodeKind], origin: str) -> History:
    apps, routes, kinds, units, sizes = Codes[App](), Codes[Route](), Codes[str](), Codes[str](), Codes[Hashable]()
    numbers, codes = array("d"), array("q")
    by_node: dict[str, array[int]] = defaultdict(lambda: array("i"))
    left_out, count, parts, has_states, says_waits = Counter[LeftOut](), 0, 0, False, False

    @cache
    def kind_on(node: str, device: str) -> str:
        return kind_for_job(kind_of_node(node, described), device)

    for job in jobs:
        if isinstance(job, LeftOut):
            left_out[job] += 1
            continue
        for node in () if job.suspended else job.nodes:
            by_node[node].append(count)
        count, parts = count + 1, parts + len(job.nodes)
        if count > MOST_JOBS or parts > MOST_PARTS:
            limits = f"{MOST_JOBS:,} jobs, or {MOST_PARTS:,} counting one for each node"
            raise HeteroError(f"{origin}: more than {limits}. Take fewer days")
        held, has_states, says_waits = job.allocation, has_states or bool(job.state), job.submit is not None
        own_kinds = {kind_on(node, held.device) for node in job.nodes}
        numbers.extend((job.submit or job.start, job.start, job.end or np.nan, job.suspended))
        numbers.extend((held.amount, job.limit or np.nan, held.memory_mb / len(job.nodes)))
        size = sizes[held.cores, held.unit, held.amount, len(job.nodes), job.limit]
        hides_model = held.unit != CPU and ":" not in held.device and any(":" in each for each in own_kinds)
        route = routes[Route(job.partition, job.demands, hides_model)]
        codes.extend((apps[App(job.user, job.app)], route, size, kinds[min(own_kinds)], units[held.unit]))
        codes.extend((held.cores, len(job.nodes), _ending(job), len(own_kinds)))
    if not count:
        fix = "Take more days, and give sacct --allusers"
        raise HeteroError(" ".join([f"{origin}: no job that started.", *left_out_notes(left_out), fix]))
    submit, start, end, suspended, slots, limit, memory = np.frombuffer(numbers).reshape(-1, 7).T
    if len(of_ended := start[np.isfinite(end)]):  # a job that still runs counts only for the time that others do
        later = np.maximum(0, of_ended.min() - start)
        submit, start = submit + later, start + later
    end = np.nan_to_num(end, nan=np.fmax(start, end).max())
    app, route_of, size_of, kind, unit, cores, nodes, ending, spanned = np.frombuffer(codes, np.int64).reshape(-1, 9).T
    app, named = _with_rare_names_merged(app, list(apps))
    node_kinds = {node: kind_of_node(node, described) for node in by_node}
    interactive = np.array([bool(INTERACTIVE.match(each.name)) for each in named])[app]
    seconds = np.maximum(0, end - start - suspended)
    return History(
        submit, start, end, seconds, slots, limit, memory, cores, nodes, ending, interactive, spanned > 1,
        app, route_of, size_of, kind, unit, named, list(routes), list(kinds), list(units),
        by_node, node_kinds, left_out, has_states, says_waits, len(node_kinds.keys() - described.keys()),
    )  # fmt: skip


def _ending(job: Accounted) -> Ending:
    if job.end is None:
        return Ending.RUNNING
    if job.state:
        return Ending.__members__.get(job.state, Ending.OTHER)
    is_cut_off = job.end - job.start - job.suspended >= _NEAR_THE_LIMIT * (job.limit or np.inf)
    return Ending.TIMEOUT if is_cut_off else Ending.COMPLETED


def _with_rare_names_merged(app: Integers, apps: list[App]) -> tuple[Integers, list[App]]:
    """`run_17` and `run_18` are one app. `resnet-18` and `resnet-50` are two, if each is run often."""
    merged = Codes[App]()
    codes = [
        merged[each if count >= _FEWEST_OF_A_NAME else App(each.user, re.sub(r"\d+", "#", each.name))]
        for each, count in zip(apps, np.bincount(app), strict=True)
    ]
    return np.array(codes)[app], list(merged)
