"""The jobs that have lately come to the node or left it, so that the service can ask Slurm about just those."""

import time
from collections import deque
from collections.abc import Collection

from slurm_hetero.store.live import MOST_TURNS, Turn


class Turnover:
    def __init__(self) -> None:
        self.latest = deque[Turn](maxlen=MOST_TURNS)
        self.is_unsent = False
        self._present = frozenset[int]()

    def note(self, jobs: Collection[int]) -> None:
        before, self._present, now = self._present, frozenset(jobs), round(time.time(), 1)
        self.latest += (Turn(now, job, job in before) for job in before ^ self._present)
        self.is_unsent |= before != self._present
