"""The learner's process. It answers each order on its input with new knowledge or None, and ends with its parent."""

import os
import pickle
import signal
import sys
import time

from slurm_hetero.model.base import HeteroError
from slurm_hetero.predict.knowledge import Knowledge, learn
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.history import History

# What is learned from, which bounds the service's memory.
NEWEST_RUNS, NEWEST_JOBS, _NEWEST_CASES = 200_000, 50_000, 10_000


class Fitter:
    def __init__(self, history: History) -> None:
        self._summaries, self._runs = history.summaries(NEWEST_JOBS), history.runs(NEWEST_RUNS)
        self._traits = history.all_traits(_NEWEST_CASES)
        self._stale = False

    def refit(self) -> Knowledge | None:
        for tail in (self._summaries, self._runs, self._traits):
            self._stale |= tail.refresh()
        knowledge = learn(self._runs.items, self._summaries.items, traits=self._traits.items) if self._stale else None
        self._stale = False
        return knowledge


def main() -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    os.nice(5)
    fitter = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        url, keep_seconds = pickle.load(sys.stdin.buffer)
        fitter, started = fitter or Fitter(History(Connection(url), keep_seconds)), time.process_time()
        try:
            answer: Knowledge | HeteroError | None = fitter.refit()
        except HeteroError as error:
            answer = error
        pickle.dump((answer, time.process_time() - started), sys.stdout.buffer)
        sys.stdout.buffer.flush()
        del answer


if __name__ == "__main__":
    main()
