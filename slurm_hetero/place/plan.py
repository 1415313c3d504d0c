"""Decides for one queue of waiting jobs, in Slurm's order. docs/architecture.md has the method."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from slurm_hetero.place.ahead import place_array
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.matching import match, usable
from slurm_hetero.place.options import Options, rank, weigh
from slurm_hetero.place.placement import Placement, Step, leave
from slurm_hetero.place.request import Request
from slurm_hetero.place.score import Score
from slurm_hetero.place.slots import reserve
from slurm_hetero.place.waiting import matching_pays, wait
from slurm_hetero.place.wide import best_nodes

PASSES = "Another job waits for a better slot, so this one may start only at Slurm's next backfill"
_CONTENT = 1.02  # a job whose match costs no more than this times its first choice has lost nothing by it


class Plan:
    """Iterating yields one placement for each request, and reserves a slot as it yields its job's start."""

    def __init__(self, queue: Iterable[Request], cluster: Cluster, reaction_seconds: float = 0.0) -> None:
        """`reaction_seconds` is how long a slot can stand free before the next plan is made."""
        self._queue, self._cluster, self._reaction_seconds = iter(queue), cluster, reaction_seconds
        self._window: list[Request] = []
        self._options: dict[Request, Options] = {}  # until the next reservation
        self._passed: set[str] = set()  # the jobs that have let a later one have their room

    def __iter__(self) -> Iterator[Placement]:
        matched: list[Score | None] = []
        while True:
            self._window += itertools.islice(self._queue, max(1, self._cluster.policy.lookahead) - len(self._window))
            if not self._window:
                break
            if placement := self._place_apart() or self._start_uncontested():
                yield placement
                continue
            matched = match(
                [self._weighed(each) for each in self._window],
                list(map(self._patience, self._window)),
                self._cluster.policy.patience_seconds,
            )
            starts = self._starts(matched)
            if not starts:
                break
            last = self._window.index(starts[-1][0].request)
            self._passed |= {each.job.id for each in self._window[:last] if self._options[each].rooms_if_left}
            yield from itertools.starmap(self._start, starts)
        yield from self._waits(matched if self._window else [])
        yield from map(self.place_unmatched, self._queue)

    def _weighed(self, request: Request) -> Options:
        if request not in self._options:
            self._options[request] = weigh(request, self._cluster, rivals=len(self._window) - 1)
        return self._options[request]

    def _patience(self, request: Request) -> float:
        """The seconds that it may still be made to wait."""
        cluster = self._cluster
        left = cluster.policy.patience_seconds if request.until is None else request.until - cluster.now
        return left - self._reaction_seconds

    def _place_apart(self) -> Placement | None:
        """Arrays and jobs on several nodes are not matched: they take what is free when they reach the head."""
        request = self._window[0]
        if not _goes_apart(request):
            # Nor is anything behind one, since Slurm would not get past it.
            if behind := [index for index, each in enumerate(self._window) if _goes_apart(each)]:
                self._queue = itertools.chain(self._window[behind[0] :], self._queue)
                del self._window[behind[0] :]
            return None
        self._options.clear()
        return self.place_unmatched(self._window.pop(0))

    def _start_uncontested(self) -> Placement | None:
        """Most jobs need no matching: there is room for all, or the first has run out of patience."""
        if not (options := self._weighed(self._window[0])).rooms:
            return None
        best, patience = options.rooms[0], self._patience(options.request)
        for_all = len(options.supplies[best.pool].with_room) >= len(self._window)
        if patience <= 0 or (for_all and not best.fault and best is min(usable(options, patience), key=rank)):
            return self._start(options, best)
        return None

    def _starts(self, matched: list[Score | None]) -> list[tuple[Options, Score]]:
        """A node can take two jobs, which the matching leaves out. So a job that it pushed aside is matched again."""
        starts = [
            (self._options[r], each) for r, each in zip(self._window, matched, strict=True) if each and each.has_room
        ]
        return [(o, each) for o, each in starts if each.cost <= _CONTENT * o.rooms[0].cost] or starts[:1]

    def _start(self, options: Options, best: Score) -> Placement:
        self._options.clear()
        self._window.remove(options.request)
        return self._reserve(options, [best])

    def _wait(self, options: Options, best: Score | None, step: Step) -> Placement:
        placement = wait(options, self._cluster, best, step)
        if step is Step.PASS:
            self._cluster.reserve_wait(options.request.job.id, min(placement.nodes))
        return placement

    def _reserve(self, options: Options, chosen: list[Score]) -> Placement:
        request = options.request
        if needs := chosen[0].pool.needs:
            request = replace(request, job=request.job.with_needs(needs))
        for each in chosen:
            reserve(request, self._cluster, each.host, each.opening)
        nodes = frozenset(each.host.node.name for each in chosen)
        why, job = _why_here(options, chosen), options.request.job
        if self._passed - {job.id} or self._cluster.waits_in([chosen[0].pool.partition.name], but=job.id):
            why += f". {PASSES}"
        return Placement(options, Step.START, why, chosen[0], nodes, slots=(chosen[0],))

    def _waits(self, matched: list[Score | None]) -> Iterator[Placement]:
        """A job that has let a slot go lets others by. The first that has not keeps the next slot for a matching."""
        window = [self._weighed(request) for request in self._window]
        if not window:
            return
        latest = self._cluster.now + self._patience(self._window[0])
        stop = matching_pays(window, matched, latest, self._reaction_seconds)
        taken = {each.host for each in matched if each}
        for options, best in zip(window, matched, strict=True):
            # It starts wherever it waits if that node frees, so one without a match waits for the best that is left.
            left = (each for each in options.waits if each.host not in taken and not each.fault)
            if best := best or min(left, key=lambda each: each.running_cost, default=None):
                taken.add(best.host)
            job, may_wait = options.request.job, options.parking and self._patience(options.request) > 0
            if may_wait and (options.rooms_if_left or job.id in self._passed or job.yields):
                yield self._wait(options, best, Step.PASS)
            elif may_wait and stop:
                stop = False
                yield self._wait(options, best, Step.STOP)
            elif options.filtered.pools:
                yield leave(options, self._cluster, "no node has room, and the first slot to free up will do", best)
            else:
                yield leave(options, self._cluster, "no node suits it now, so Slurm chooses")
        for request in itertools.islice(self._queue, 1 if stop else 0):  # all let others by, so the next must stop them
            options = weigh(request, self._cluster, may_wait=not _goes_apart(request))
            if options.parking and not options.rooms and self._patience(request) > 0:
                yield self._wait(options, None, Step.STOP)
            else:
                yield self.place_unmatched(request)

    def place_newcomer(self, request: Request) -> Placement:
        """For a job that has come since the queue was read. It may wait for a better slot, if few others do."""
        job, cluster, patience = request.job, self._cluster, self._patience(request)
        if _goes_apart(request) or cluster.waits_in(job.partitions) >= cluster.policy.lookahead or patience <= 0:
            return self.place_unmatched(request)
        options = weigh(request, cluster)
        if options.rooms:
            best = min(usable(options, patience), key=rank)
            if not best.has_room and options.rooms_if_left:
                return self._wait(options, best, Step.PASS)
            if best.has_room and not best.fault:
                return self._reserve(options, [best])
        return self.place_unmatched(request)

    def place_unmatched(self, request: Request) -> Placement:
        """A job outside the matching takes the best room, unless that would break a rule."""
        job, cluster = request.job, self._cluster
        if job.is_whole_array:
            return place_array(request, cluster)
        options = weigh(request, cluster, job.node_count, may_wait=False)
        if chosen := best_nodes(options) if job.node_count > 1 else options.rooms[:1]:
            if chosen[0].fault and job.node_count == 1 and self._patience(request) > 0:
                options = weigh(request, cluster)
            return self._wait(options, None, Step.PASS) if options.parking else self._reserve(options, chosen)
        if job.node_count > 1:
            return leave(options, cluster, "too few nodes have room, so Slurm chooses")
        if options.filtered.has_unseen_room or options.filtered.demoting:
            return leave(options, cluster, "no node that it could be steered to has room, so Slurm chooses")
        why = "no node has room, and it has not been matched to a slot yet"
        return replace(leave(options, cluster, why), far_back=True)


def _goes_apart(request: Request) -> bool:
    return request.job.node_count > 1 or request.job.is_whole_array


def _why_here(options: Options, chosen: list[Score]) -> str:
    best = chosen[0]
    if best.trial and best.device in options.request.doubted:
        return f"this app has run too seldom on {best.device} to rule it out, so it is tried there again"
    if best.trial:
        is_new = not options.terms[best.pool].loss_on(best.device).is_due_a_try
        why = "this app has not tried yet" if is_new else "it tries, since this app has only ever crashed elsewhere"
        return f"it may use {best.device}, which {why}"
    if fault := next((each.fault for each in chosen if each.fault), None):
        return f"it cannot be made to wait, and this slot costs least, though {fault}"
    if len(chosen) > 1:
        return f"this is the slowest of the {len(chosen)} nodes that cost least together"
    if best.cost > options.rooms[0].cost + 1e-6:
        return "another job gains more from the slot that would suit it best"
    own = best.host.policy.objective.replace("energy_delay", "energy times delay")
    return f"it costs least in the job's own {own}, harm to neighbours and unfairness"
