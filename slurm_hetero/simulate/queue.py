"""The simulated Slurm's two schedulers.

The main one starts jobs in the order of submission, and stops at the first job of a partition that cannot start.
Backfill runs now and then.
"""

import bisect
import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from slurm_hetero.model.job import State
from slurm_hetero.simulate.nodes import Nodes
from slurm_hetero.simulate.records import Record, Turn
from slurm_hetero.simulate.timeline import Alarm, Timeline
from slurm_hetero.simulate.versions import Quirks

_MOST_BACKFILL_TESTS = 500
_BACKFILL_WINDOW = 86400  # the default of bf_window: nothing is reserved for a job that would start later
_Partitions = tuple[str, ...]


class Queue:
    """The pending jobs that nothing blocks."""

    def __init__(
        self,
        timeline: Timeline,
        nodes: Nodes,
        quirks: Quirks,
        start: Callable[[Record, Sequence[str]], None],
        on_change: Callable[[], None],
    ) -> None:
        """`start` gets a job and the nodes that it fits on. Of a whole array, it starts one task."""
        self._timeline, self._nodes, self._start, self._on_change = timeline, nodes, start, on_change
        self._quirks = quirks
        self.backfill_seconds: float | None = None
        self._lines: dict[_Partitions, list[tuple[Turn, Record]]] = {}
        self._places: dict[Record, tuple[_Partitions, Turn]] = {}
        self._main, self._backfill = Alarm(timeline, self.run_main), Alarm(timeline, self._run_backfill)

    def add(self, record: Record) -> None:
        self.remove(record)
        partitions, turn = self._places[record] = record.job.partitions, record.turn
        bisect.insort(self._lines.setdefault(partitions, []), (turn, record), key=_turn)

    def remove(self, record: Record) -> None:
        if place := self._places.pop(record, None):
            line = self._lines[place[0]]
            del line[bisect.bisect_left(line, place[1], key=_turn)]

    def run_main_in(self, seconds: float) -> None:
        self._main.set(self._timeline.now + seconds)

    def run_main(self) -> None:
        closed, withheld = set[_Partitions](), set[str]()
        for record in self._eligible(closed):
            if self._is_stuck(record):
                continue
            if not self._nodes.with_room:
                return
            if not self._start_all(record, lambda name: name not in withheld):
                closed.add(record.job.partitions)
                withheld.update(self._nodes.of_partitions(record.job.partitions))
        if closed and (seconds := self.backfill_seconds):
            self._backfill.set((self._timeline.now // seconds + 1) * seconds)

    def _run_backfill(self) -> None:
        """Each job that cannot start reserves the nodes that free first. A later one must end before that."""
        now, nodes, reserved = self._timeline.now, self._nodes, dict[str, tuple[float, float]]()  # from, and until
        tested = list(itertools.islice(self._eligible(set()), _MOST_BACKFILL_TESTS))
        while tested and not nodes.rooms_for(tested[-1]):
            tested.pop()

        def ends_in_time(name: str) -> bool:
            return name not in reserved or now + limit < reserved[name][0]

        for record in tested:
            limit, count = record.job.time_limit or math.inf, record.job.node_count
            if self._start_all(record, ends_in_time) or not nodes.with_room:
                continue
            starts = ((nodes.frees_at(record.job, name, now), name) for name in nodes.allowed(record) - nodes.drained)
            starts = ((max(start, reserved.get(name, (0, 0))[1]), name) for start, name in starts)
            if len(first := heapq.nsmallest(count, starts)) < count or first[-1][0] > now + _BACKFILL_WINDOW:
                continue
            start, _ = first[-1]
            for _, name in first:
                reserved[name] = min(start, reserved.get(name, (start,))[0]), start + limit
            if record.job.planned_nodes != (planned := tuple(name for _, name in first)):
                record.job = replace(record.job, planned_nodes=planned)

    def _start_all(self, record: Record, may_use: Callable[[str], bool]) -> bool:
        """Returns False if it, or a task that it stands for, is left waiting for room."""
        while record in self._places:
            names = list(filter(may_use, self._nodes.rooms_for(record)))
            if len(names) < record.job.node_count:
                return False
            self._start(record, names)
        return True

    def _is_stuck(self, record: Record) -> bool:
        """Slurm finds this out only as it tries the job. With too few nodes in service in all, a job just waits."""
        job, allowed, drained = record.job, self._nodes.allowed(record), self._nodes.drained
        is_hopeless = is_stuck = len(allowed) < job.node_count
        if drained and not is_hopeless and len(allowed) - len(allowed & drained) < job.node_count:
            is_stuck = len(self._nodes.of_partitions(job.partitions) - drained) >= job.node_count
        state = State.STUCK if is_hopeless or (is_stuck and not self._quirks.shows_drain_as_wait) else State.WAITING
        if state is not job.state:
            record.job = replace(job, state=state, priority=0 if is_hopeless else job.priority, planned_nodes=())
            self._on_change()
        if is_hopeless:  # until it is next updated
            self.remove(record)
        return is_stuck

    def _eligible(self, closed: set[_Partitions]) -> Iterator[Record]:
        """Oldest first, and no more from a line once it is in `closed`."""
        heads = sorted((line[0][0], key, line[0][1]) for key, line in self._lines.items() if line)
        while heads:
            turn, key, record = heapq.heappop(heads)
            if record in self._places and (record.job.eligible or 0) <= self._timeline.now:
                yield record
            line = self._lines[key]
            if key not in closed and (index := bisect.bisect_right(line, turn, key=_turn)) < len(line):
                heapq.heappush(heads, (line[index][0], key, line[index][1]))


def _turn(entry: tuple[Turn, Record]) -> Turn:
    return entry[0]
