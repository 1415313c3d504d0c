"""Reads all sources in the background, so that one that fails or hangs costs only its own readings."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from slurm_hetero.agent.sources import LocalJob, Measured, Missing, Source
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.sample import SourceState

log = logging.getLogger(__name__)
T = TypeVar("T")
_RETRY_MISSING_SECONDS = 60
_TURN_SECONDS = 0.05  # after which another thread takes on the sources that are left


class Status(NamedTuple):
    state: SourceState
    why: str = ""


class _Task(NamedTuple):
    work: Callable[[], Any]
    answer: Future[Any]


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not keep the agent from ending if it hangs."""
    answer: Future[T] = Future()
    _start_on(deque([_Task(work, answer)]))
    return answer


def _start_on(waiting: deque[_Task]) -> None:
    """Starts a thread that takes one piece of work after another."""

    def run() -> None:
        with contextlib.suppress(IndexError):  # none is left
            while True:
                work, answer = waiting.popleft()
                try:
                    answer.set_result(work())
                except Exception as error:
                    answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()


class Readers:
    def __init__(self, sources: Mapping[str, Source | Status], patience_seconds: float) -> None:
        """A status in place of a source says why it is off."""
        self.statuses = {
            name: each if isinstance(each, Status) else Status("starting") for name, each in sources.items()
        }
        self._sources = {name: each for name, each in sources.items() if not isinstance(each, Status)}
        self._patience_seconds = patience_seconds
        self._hung: dict[str, Future[Measured]] = {}
        self._resting_until: dict[str, float] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        """Where two sources have the same reading, the later one's counts."""
        self._hung = {name: answer for name, answer in self._hung.items() if not answer.done()}
        answers = {
            name: Future[Measured]()
            for name in self._sources
            if name not in self._hung and now >= self._resting_until.get(name, now)
        }
        waiting = deque(_Task(partial(self._sources[name].read, jobs, now), answer) for name, answer in answers.items())
        while waiting:
            _start_on(waiting)
            futures.wait(answers.values(), _TURN_SECONDS)
        futures.wait(answers.values(), self._patience_seconds)
        merged = Measured(jobs={job.id: {} for job in jobs})
        for name, answer in answers.items():
            status = self._take(name, answer, merged, now)
            if status != self.statuses[name]:
                level = logging.ERROR if status.state in ("failed", "hung") else logging.INFO
                log.log(level, "source %s: %s", name, ": ".join(filter(None, status)))
            self.statuses[name] = status
        return merged

    def _take(self, name: str, answer: Future[Measured], merged: Measured, now: float) -> Status:
        if not answer.done():
            self._hung[name] = answer
            return Status("hung", f"no answer in {self._patience_seconds:g} s. It is read again once that call returns")
        if isinstance(error := answer.exception(), Missing):
            self._resting_until[name] = now + _RETRY_MISSING_SECONDS
            return Status("missing", str(error))
        if error:
            return Status("failed", str(error) if isinstance(error, HeteroError) else repr(error))
        measured = answer.result()
        merged.node |= measured.node
        merged.gpus |= measured.gpus
        merged.gpu_models |= measured.gpu_models
        merged.devices += measured.devices
        merged.printed |= measured.printed
        merged.builds |= measured.builds
        merged.claims |= measured.claims
        merged.commands |= measured.commands
        for job, readings in measured.jobs.items():
            merged.jobs[job] |= readings
        if measured.starting:
            return Status("starting")
        return Status("partial", measured.lacking) if measured.lacking else Status("ok")
