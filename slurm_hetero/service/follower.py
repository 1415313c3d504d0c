"""Follows a large cluster between polls. It asks Slurm only for new ids, and for the jobs that agents have named."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from slurm_hetero.model.job import Job, State
from slurm_hetero.scheduler.events import ChangesRead
from slurm_hetero.scheduler.polling import LONGEST_REST_SECONDS
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.store.connection import StoreError
from slurm_hetero.store.live import LiveStore, Turn

_RECORDS_A_JOB = 200  # a read of one job costs about as much as so many records of a poll
_FEWEST_JOBS_A_READ, _MOST_JOBS_A_READ = 10, 100
_NAMED_NODES = 1000  # for more, the list could be too long for an argument
_READS_AT_ONCE = 4
_TRIES = 5  # an agent sees a job end before Slurm does


class _Awaited(NamedTuple):
    has_ended: bool
    tries_left: int = _TRIES


class Follower:
    def __init__(self, slurm: Slurm, live: LiveStore) -> None:
        self._slurm, self._live = slurm, live
        self.is_behind = False  # it has left something to the next poll
        self._next_id: int | None = None
        self._known = set[int]()  # new ids that have been read already
        self._turns = set[Turn]()
        self._awaited: dict[int, _Awaited] = {}
        self._without_nodes = deque[ChangesRead]()
        self._heard, self._jobs_a_read = -math.inf, _FEWEST_JOBS_A_READ

    @property
    def hears_agents(self) -> bool:
        return time.monotonic() < self._heard + LONGEST_REST_SECONDS

    def note_size(self, records: int) -> None:
        """Of a poll, which is the cheaper way once there are too many jobs to read."""
        self._jobs_a_read = max(_FEWEST_JOBS_A_READ, min(_MOST_JOBS_A_READ, records // _RECORDS_A_JOB))

    def note_known(self, jobs: Iterable[Job]) -> None:
        self._known.update(job.raw_id for job in jobs)

    def pause(self) -> None:
        self._next_id, self._known, self._awaited = None, set(), {}

    def read_jobs(self, nodes: Sequence[str]) -> ChangesRead:
        """Those that wait or have ended. One that runs comes with its nodes, which count it."""
        with self._or_behind():
            read = self._read(nodes)
        if any(job.nodes for job in read.jobs):
            self._without_nodes.append(read)
        return replace(read, jobs=[job for job in read.jobs if not _holds_nodes(job)])

    def read_nodes(self) -> list[ChangesRead]:
        """Of the jobs that have been read since the last call. slurmctld sends every node, so this can take seconds."""
        reads = [self._without_nodes.popleft() for _ in range(len(self._without_nodes))]
        used = {name for read in reads for job in read.jobs for name in job.nodes}
        with self._or_behind():
            shown = self._slurm.nodes(*used if len(used) <= _NAMED_NODES else ()) if used else []
        nodes = {node.name: node for node in shown if node.name in used}
        return [ChangesRead(read.asked, [*filter(_holds_nodes, read.jobs)], nodes) for read in reads]

    @contextlib.contextmanager
    def _or_behind(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.is_behind = True
            raise

    def _read(self, names: Sequence[str]) -> ChangesRead:
        asked = time.time()
        with contextlib.suppress(StoreError):  # other parts report an outage
            self._hear_agents(names)
        ids = [*dict.fromkeys([*self._awaited, *self._new_ids()])]
        self.is_behind |= len(ids) > self._jobs_a_read
        with ThreadPoolExecutor(_READS_AT_ONCE) as threads:
            jobs = [job for found in threads.map(self._slurm.records, ids[-self._jobs_a_read :]) for job in found]
        self._awaited = {
            job.raw_id: awaited._replace(tries_left=awaited.tries_left - 1)
            for job in jobs
            if (awaited := self._awaited.get(job.raw_id)) and awaited.tries_left > 1 and _lags(job, awaited)
        }
        return ChangesRead(asked, jobs)

    def _hear_agents(self, nodes: Sequence[str]) -> None:
        before, self._turns = self._turns, self._live.turnover(nodes)
        for turn in sorted(self._turns - before):
            self._awaited[turn.job], self._heard = _Awaited(turn.has_ended), time.monotonic()

    def _new_ids(self) -> list[int]:
        """Slurm numbers jobs in order, and also an array's tasks as they start."""
        first, self._next_id = self._next_id, self._slurm.next_job_id()
        known, self._known = self._known, set()
        if first is None or self._next_id is None or not 0 <= self._next_id - first <= len(known) + self._jobs_a_read:
            self.is_behind = True
            return []
        return [each for each in range(first, self._next_id) if each not in known]


def _holds_nodes(job: Job) -> bool:
    return bool(job.nodes) and not job.finished


def _lags(job: Job, awaited: _Awaited) -> bool:
    return awaited.has_ended and job.state in (State.RUNNING, State.BETWEEN)
