"""Reads the whole of Slurm once in each period, in a thread, since a large cluster takes seconds to answer."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from slurm_hetero.model.node import Partition, Reservation
from slurm_hetero.service.view import Snapshot
from slurm_hetero.slurm.client import Slurm

_SLOW_POLLS = 5  # partitions, reservations and settings are read once in this many
_QUICK_SECONDS = 0.25
_REST_PER_SECOND_OF_POLL = 3  # so that slurmctld spends at most a quarter of its time on polls


class Poller:
    def __init__(self, slurm: Slurm, period: float, on_answer: Callable[[], None]) -> None:
        self._slurm, self._period, self._on_answer = slurm, period, on_answer
        self._thread = ThreadPoolExecutor(1, "poll")
        self._answer: Future[Callable[[], Snapshot]] | None = None
        self._polls, self.seconds = 0, 0.0  # that the last one took
        self._due = time.monotonic()
        self._layout: tuple[dict[str, Partition], list[Reservation]] = {}, []

    @property
    def period(self) -> float:
        return max(self._period, (1 + _REST_PER_SECOND_OF_POLL) * self.seconds)

    @property
    def next_start(self) -> float:
        return self._due if self._answer is None else time.monotonic() + self._period

    def start(self, early: bool) -> bool:
        """If it is due. A quick one can come `early` in its period, which leaves the rate as it is.

        Returns whether it started one that is worth waiting for.
        """
        now, quick = time.monotonic(), self.seconds < _QUICK_SECONDS
        if self._answer is not None or now < self._due - (self._period if early and quick else 0):
            return False
        self._due = max(self._due, now) + self._period
        self._answer = self._thread.submit(self._ask)
        self._answer.add_done_callback(lambda _: self._on_answer())
        return quick

    @property
    def has_answer(self) -> bool:
        return self._answer is not None and self._answer.done()

    def take(self) -> Snapshot:
        """It is parsed here, so that the thread never competes with a decision."""
        assert self._answer is not None
        answer, self._answer = self._answer, None
        read = answer.result()
        self._due = max(self._due, time.monotonic() + _REST_PER_SECOND_OF_POLL * self.seconds)
        return read()

    def discard(self) -> None:
        """Forgets the poll under way, and makes the next one due."""
        self._answer, self._due = None, time.monotonic()

    def _ask(self) -> Callable[[], Snapshot]:
        slurm = self._slurm
        if self._polls % _SLOW_POLLS == 0:
            slurm.read_settings()
            self._layout = {partition.name: partition for partition in slurm.partitions()}, slurm.reservations()
        self._polls += 1
        asked, started = time.time(), time.monotonic()
        jobs, nodes, layout = slurm.ask_for_jobs(), slurm.ask_for_nodes(), self._layout
        self.seconds = time.monotonic() - started
        return lambda: Snapshot(asked, jobs(), {node.name: node for node in nodes()}, *layout)
