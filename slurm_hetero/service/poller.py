"""Reads all of Slurm once in each period, unless that would show nothing new. In between, what has been reported."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from cachetools import TTLCache

from slurm_hetero.model.job import GATE_SECONDS, Job
from slurm_hetero.model.node import Node, Partition, Reservation
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.events import ChangesRead, JobsSubmitted, QueueRead
from slurm_hetero.scheduler.polling import LONGEST_REST_SECONDS, REST_PER_SECOND_OF_POLL, PollSchedule
from slurm_hetero.service.follower import Follower
from slurm_hetero.service.store_reader import StoreReader
from slurm_hetero.service.workers import Post, Reading, keep_calling
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.counters import Counters
from slurm_hetero.store.live import LiveStore

_LAYOUT_PERIODS = 5  # partitions, reservations and settings are read once in this many
_RECORDS_A_SLICE = 1000
_LARGE_RECORDS = 2000  # jobs and nodes. With fewer, a poll costs no more than a few reads of one job.
_POLLS_A_CHANGE = 2  # Slurm does not count what follows, such as a new job's reason to wait
_REST_SECONDS = 0.1  # after a look, however many nudges come
_LOOKS_A_PERIOD = 4  # at one user's jobs, so that a stream of them shares its reads
_FOLLOW_SECONDS = 2
_REST_PER_SECOND_OF_NODES = 9  # slurmctld can start no job while it answers such a read
_USERS_A_LOOK, _MOST_USERS_WAITING = 4, 1000


class Poller:
    def __init__(
        self, slurm: Slurm, poll_seconds: float, store: StoreReader, live: LiveStore, outage: Outage, post: Post
    ) -> None:
        self._slurm, self._poll_seconds, self._store, self._post = slurm, poll_seconds, store, post
        self._schedule, self._follower = PollSchedule(poll_seconds), Follower(slurm, live)
        self._changed = threading.Condition()
        self._is_on = self._is_busy = self._is_early = self._is_large = False
        self._users: dict[int, None] = {}
        self._looked = TTLCache[int, None](_MOST_USERS_WAITING, poll_seconds / _LOOKS_A_PERIOD)
        self._nodes: list[str] = []
        self._counters: Counters | None = None
        self._polls_owed, self._took = 0, dict[str, float]()
        self._polled = self._marked_waited = self._layout_read = -math.inf
        self._layout: tuple[dict[str, Partition], list[Reservation]] = {}, []
        self.answered = 0.0  # when Slurm answered the poll that was last handed on, or said that none was needed
        keep_calling("pass", self._turn, outage)
        keep_calling("look", self._look, outage)
        keep_calling("look", self._follow, outage)
        keep_calling("look", self._follow_nodes, outage)

    def switch(self, on: bool) -> None:
        with self._changed:
            if on and not self._is_on:
                self._schedule, self._layout_read = PollSchedule(self._poll_seconds), -math.inf
            self._is_on = on
            self._changed.notify_all()

    def nudge(self, users: Iterable[int]) -> None:
        with self._changed:
            if not self._is_busy and self._schedule.answers_a_nudge(time.monotonic()):
                self._is_early = True
            elif len(self._users) < _MOST_USERS_WAITING:
                # Asked for root's jobs, slurmctld sends everyone's.
                is_followed = self._is_large and self._schedule.period > GATE_SECONDS
                self._users |= dict.fromkeys(each for each in users if each or not is_followed)
            self._changed.notify_all()

    def _turn(self) -> None:
        with self._changed:
            while not (
                self._is_on and not self._is_busy and (self._is_early or time.monotonic() >= self._schedule.due)
            ):
                waits_for_time = self._is_on and not self._is_busy
                self._changed.wait(self._schedule.due - time.monotonic() if waits_for_time else None)
        asked = time.time()
        is_needed = self._is_early or self._marked_waited >= self._polled or self._has_news()
        with self._changed:
            if skips := not (is_needed or self._is_early) and self._schedule.may_skip(time.monotonic()):
                self._schedule.note_skipped(time.monotonic())
            else:
                self._is_busy, self._is_early = True, False
                self._schedule.note_start(time.monotonic())
                if self._schedule.period <= self._poll_seconds:  # it will soon show what they have submitted
                    self._users = {}
        if skips:
            self._store.read_samples()
            self.answered = time.time()
            self._post(ChangesRead(asked))
            return
        try:
            self._poll()
        except BaseException:
            self._end_poll()
            raise

    def _has_news(self) -> bool:
        """Whether Slurm has counted anything that only a poll would show."""
        before, now = self._counters, self._slurm.counters()
        self._counters = now
        if before and now and self._is_large:
            # An end that no agent names, or that has a long epilog, waits for a poll. Slurm must still show it then.
            may_wait = self._follower.hears_agents and self._slurm.ended_jobs_stay_seconds > 2 * LONGEST_REST_SECONDS
            is_unreported = now.turnover != before.turnover and not may_wait
            if now.edits != before.edits or is_unreported or self._follower.is_behind:
                self._polls_owed = 1
        elif not (before and now) or now._replace(states=before.states) != before:
            self._polls_owed = _POLLS_A_CHANGE
        return self._polls_owed > 0

    def _poll(self) -> None:
        slurm, self._polls_owed = self._slurm, max(1, self._polls_owed)  # until one has been answered
        if time.monotonic() >= self._layout_read + _LAYOUT_PERIODS * self._schedule.period:
            slurm.read_settings()
            self._layout = {partition.name: partition for partition in slurm.partitions()}, slurm.reservations()
            self._layout_read = time.monotonic()
        self._follower.is_behind = False
        asked, started = time.time(), time.monotonic()
        jobs, nodes, answered = slurm.poll_jobs(), slurm.poll_nodes(), time.time()
        self._schedule.note_end(time.monotonic(), time.monotonic() - started)
        self._polled, self._polls_owed = started, self._polls_owed - 1
        self._store.read_samples()
        self._post(self._reading(asked, answered, jobs, nodes))

    def _reading(
        self, asked: float, answered: float, unread_jobs: Iterator[Job], unread_nodes: Iterator[Node]
    ) -> Reading:
        jobs, nodes = list[Job](), dict[str, Node]()
        try:
            while some_nodes := {node.name: node for node in itertools.islice(unread_nodes, _RECORDS_A_SLICE)}:
                nodes |= some_nodes
                yield None
            self._nodes = list(nodes)
            self._store.watch(self._nodes)
            while some_jobs := list(itertools.islice(unread_jobs, _RECORDS_A_SLICE)):
                jobs += some_jobs
                self._note_marked(some_jobs)
                yield None
            # A rate limit counts a poll as it does a read of one job.
            self._is_large = len(jobs) + len(nodes) > _LARGE_RECORDS and not self._slurm.is_rate_limited
            self._follower.note_size(len(jobs) + len(nodes))
            self.answered = answered
            settings = self._slurm.pace, self._slurm.ageing
            yield QueueRead(asked, self._schedule.period, jobs, nodes, *self._layout, *settings)
        finally:
            self._end_poll()

    def _note_marked(self, jobs: Sequence[Job]) -> None:
        """While one waits, no poll is skipped: gates, patience and stalls go by the clock, and by a fresh queue."""
        if any(job.mark and job.pending for job in jobs):
            with self._changed:
                self._marked_waited = time.monotonic()
                self._schedule.end_rest(self._marked_waited)
                self._changed.notify_all()

    def _end_poll(self) -> None:
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()

    def _look(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_on and self._users)
            users = [each for each in self._users if each not in self._looked][:_USERS_A_LOOK]
            for user in users:
                self._looked[user] = self._users.pop(user)
        asked = time.time()
        if jobs := [job for user in users for job in self._slurm.gated_jobs(user)]:
            self._follower.note_known(jobs)
            self._post(JobsSubmitted(asked, jobs))
            self._note_marked(jobs)
        time.sleep(_REST_SECONDS)

    def _follow(self) -> None:
        """Where polls are far apart."""
        with self._after_rest("jobs", REST_PER_SECOND_OF_POLL):
            polls_keep_up = self._marked_waited >= self._polled and self._schedule.period <= self._poll_seconds
            if not (self._is_on and self._is_large) or polls_keep_up:
                self._follower.pause()
            elif (changes := self._follower.read_jobs(self._nodes)).jobs:
                self._post(changes)
                self._note_marked(changes.jobs)

    def _follow_nodes(self) -> None:
        with self._after_rest("nodes", _REST_PER_SECOND_OF_NODES):
            for changes in self._follower.read_nodes():
                self._post(changes)

    @contextlib.contextmanager
    def _after_rest(self, read: str, rest_per_second: float) -> Iterator[None]:
        """The slower slurmctld was to answer the last such read, the more rest it gets."""
        time.sleep(max(_FOLLOW_SECONDS, rest_per_second * self._took.get(read, 0.0)))
        started = time.monotonic()
        try:
            yield
        finally:
            self._took[read] = time.monotonic() - started
