"""Threads for slow calls, so that the loop never makes one."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from slurm_hetero.model.base import HeteroError
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.events import Answered, Event, Unanswered
from slurm_hetero.scheduler.instructions import Question

log = logging.getLogger(__name__)
T = TypeVar("T")
# A large answer is parsed by the loop, a slice at each turn: in a thread, that would slow every decision.
Reading = Iterator[Event | None]
Post = Callable[[Event | Reading], None]


def keep_calling(part: str, turn: Callable[[], object], outage: Outage) -> None:
    """`turn` does its own waiting."""

    def loop() -> None:
        while True:
            with outage.of(part, Exception):
                turn()
                continue
            time.sleep(0.1)

    threading.Thread(target=loop, name=part, daemon=True).start()


class WorkQueue(Generic[T]):
    """Hands `work` what has been put, in order, and up to `batch` at once."""

    def __init__(
        self, part: str, work: Callable[[list[T]], None], outage: Outage, batch: int = 1, threads: int = 1
    ) -> None:
        self._items, self._work, self._batch = queue.SimpleQueue[T](), work, batch
        for _ in range(threads):
            keep_calling(part, self._turn, outage)

    def put(self, item: T) -> None:
        self._items.put(item)

    def _turn(self) -> None:
        items = [self._items.get()]
        with contextlib.suppress(queue.Empty):
            while len(items) < self._batch:
                items.append(self._items.get_nowait())
        self._work(items)


def answer(question: Question[Any], find: Callable[[], object]) -> Event:
    try:
        return Answered(question, find())
    except Exception as error:
        if not isinstance(error, HeteroError):
            log.exception("%s failed", type(question).__name__)
        return Unanswered(question, str(error))
