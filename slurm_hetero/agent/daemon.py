"""The agent's loop: sample at each interval and whenever a job comes or goes, follow the policy, and publish."""

import contextlib
import logging
import signal
import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from slurm_hetero.agent.events import EventSocket
from slurm_hetero.agent.login import login_of
from slurm_hetero.agent.model_file import ModelFile
from slurm_hetero.agent.neighbour_files import tell_of_neighbours
from slurm_hetero.agent.policy_file import PolicyFile
from slurm_hetero.agent.readers import in_background
from slurm_hetero.agent.turnover import Turnover
from slurm_hetero.agent.watcher import Watcher, clock
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.outage import Outage
from slurm_hetero.store.connection import Connection, LoginRefused, StoreError
from slurm_hetero.store.live import LiveStore

log = logging.getLogger(__name__)
_FRESH_INTERVALS, _LOGIN_SECONDS = 3, 30
_POLICY_SECONDS, _CLASSING_SECONDS = 0.5, 0.05
_SHORTEST_FRESH_SECONDS = 3.0  # a source that hangs holds up one sample


class Agent:
    def __init__(self, config_path: Path) -> None:
        self._file = PolicyFile(config_path)
        self._login, self._login_due = login_of(self._file.config), clock() + _LOGIN_SECONDS
        self._config = self._file.config.model_copy(update={"node": self._login.node})
        self._store = LiveStore(Connection(self._login.url))
        self._watcher, self._outage = Watcher(self._config), Outage(log)
        self._models = ModelFile(self._config.socket)
        self._telling: Future[None] | None = None
        self._fresh_seconds = max(_SHORTEST_FRESH_SECONDS, _FRESH_INTERVALS * self._config.interval_seconds)
        self._reachable, self._turnover = True, Turnover()
        self._clock_offset: float | None = None

    def run(self) -> None:
        events = EventSocket(self._config.socket)
        signal.signal(signal.SIGHUP, lambda *_: setattr(self._file, "told_to_reload", True))
        log.info("watching node %s", self._config.node)
        sample_due = policy_due = clock()
        try:
            while True:
                wait = min(sample_due, policy_due) - clock()
                if received := events.receive(min(wait, _CLASSING_SECONDS) if self._watcher.is_classing else wait):
                    self._watcher.take(received)
                self._watcher.collect_reports()
                news = self._watcher.lingering.take_verdicts(clock())
                if clock() >= policy_due:
                    policy_due, news = clock() + _POLICY_SECONDS, self._file.refresh() or news
                    self._watcher.job_files.tidy()
                if clock() >= sample_due:
                    sample_due, news = clock() + self._config.interval_seconds, True
                    self._watcher.measure()
                self._turnover.note(self._watcher.jobs)
                if news:
                    sample = self._watcher.sample(self._file.error, self._clock_offset)
                    self._models.write(sample)
                    self._tell_jobs(sample)
                    self._publish(sample)
                    self._watcher.lingering.tell(is_published=self._reachable)
                # While Redis hangs, a try after each event would fill the socket.
                elif (self._watcher.reports or self._turnover.is_unsent) and self._reachable:
                    self._publish()
        finally:
            self._watcher.stop()

    def _tell_jobs(self, sample: NodeSample) -> None:
        """In the background, since the way to a container's /dev/shm leads through its file system."""
        if self._telling and not self._telling.done():
            return
        if self._telling:
            self._telling.result()
        watcher, until = self._watcher, clock() + self._fresh_seconds
        self._telling = in_background(
            partial(tell_of_neighbours, watcher.job_files, sample, watcher.cores, self._file.policy, until)
        )

    def _publish(self, sample: NodeSample | None = None) -> None:
        config, reports, self._reachable = self._config, self._watcher.reports, False
        with self._outage.of("publishing", StoreError), self._following_the_login():
            while reports:
                self._store.put_report(config.node, *reports[0])
                reports.popleft()
            if self._turnover.is_unsent:
                self._store.put_turnover(config.node, self._turnover.latest)
                self._turnover.is_unsent = False
            if sample:
                theirs = self._store.publish(config.node, sample, self._file.policy, self._fresh_seconds)
                self._clock_offset = round(time.time() - theirs, 1)
            self._reachable = True

    @contextlib.contextmanager
    def _following_the_login(self) -> Iterator[None]:
        """A node that boots may get its name or slurm.conf after the agent has started, and a key may be replaced."""
        try:
            yield
        except LoginRefused as error:
            if clock() >= self._login_due:
                self._login_due = clock() + _LOGIN_SECONDS
                if login_of(self._file.config) != self._login:
                    raise HeteroError("the node's name or password has changed. Start the agent again") from error
            fix = "Run the controller's installer with that name. Then check the node's URL, and any key that it names"
            raise StoreError(f"{error} The node is {self._login.node}. {fix}") from error
