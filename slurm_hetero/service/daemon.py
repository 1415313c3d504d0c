"""The service's loop: a pass at each poll, and sooner when a nudge turns out to be true."""

import logging
import socket
import time
from dataclasses import replace

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.node import Partition
from slurm_hetero.outage import Outage
from slurm_hetero.place import steering
from slurm_hetero.service.apps import Apps
from slurm_hetero.service.config import ServiceConfig
from slurm_hetero.service.decisions import Decisions
from slurm_hetero.service.hands import Hands
from slurm_hetero.service.harvest import Harvester
from slurm_hetero.service.http import Api
from slurm_hetero.service.learner import Learner
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.service.nudges import Nudges
from slurm_hetero.service.placer import Placer
from slurm_hetero.service.view import Snapshot, build_cluster
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore

log = logging.getLogger(__name__)
_REST_SECONDS = 0.1  # between looks, however many nudges come
_PARTITION_POLLS = 5  # partitions are read once in this many polls
_FRESH_POLLS = 5


class Service:
    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        self._slurm = Slurm()
        connection = Connection(config.redis_url)
        self._live, self._history = LiveStore(connection), History(connection, config.keep_days * 86400)
        self._metrics = Metrics()
        self._apps = Apps(self._slurm, config.apps)
        self._hands = Hands(self._slurm, self._metrics)
        self._decisions = Decisions(self._history, self._metrics)
        self._harvester = Harvester(self._live, self._history, self._apps, self._metrics)
        self._learner = Learner(self._history, self._metrics)
        self._outage = Outage(log, self._metrics.count_error)
        self._partitions: dict[str, Partition] = {}
        self._partitions_due = 0.0

    def run(self) -> None:
        nudges = self._listen()
        self._learner.start()
        due = time.monotonic()
        while True:
            users = nudges.wait(due)
            with self._outage.of("pass", Exception):
                if time.monotonic() >= due or self._have_gated_jobs(users):
                    due = time.monotonic() + self._config.poll_seconds
                    self._pass()
            time.sleep(_REST_SECONDS)

    def _listen(self) -> Nudges:
        host, port = self._config.host, self._config.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            nudges = Nudges(family, host, port)
            Api(family, self._config, self._metrics, self._history, self._learner.wake).start()
        except OSError as error:
            raise HeteroError(f"cannot listen on {host}:{port}: {error}. Change `host` or `port`") from error
        log.info("listening on %s:%d", host, port)
        return nudges

    def _have_gated_jobs(self, users: set[int]) -> bool:
        # slurmctld picks out one user's jobs itself. For more, it sends them all anyway.
        jobs = self._slurm.pending_jobs(users if len(users) == 1 else ()) if users else []
        return any(steering.is_gated(job, time.time()) for job in jobs)

    def _pass(self) -> None:
        snapshot, knowledge, cluster = self._read_slurm(), self._learner.knowledge, None
        self._apps.start_pass(snapshot.jobs)
        self._decisions.forget_all_but(snapshot.jobs)
        with self._outage.of("samples", Exception):
            names = list(snapshot.nodes)
            snapshot = replace(snapshot, samples=self._live.samples(names), policies=self._live.policies(names))
            cluster = build_cluster(snapshot, self._config.policy, self._apps, knowledge.for_placing)
            self._metrics.observe(snapshot, cluster, knowledge.predictor, _FRESH_POLLS * self._config.poll_seconds)
        Placer(self._config, self._hands, self._apps, self._decisions, knowledge).run(snapshot.jobs, cluster)
        if cluster is not None:
            with self._outage.of("history", Exception):
                self._decisions.save()
                if self._harvester.run(snapshot, knowledge.predictor):
                    self._learner.wake()

    def _read_slurm(self) -> Snapshot:
        if time.monotonic() >= self._partitions_due:
            self._partitions = {partition.name: partition for partition in self._slurm.partitions()}
            self._partitions_due = time.monotonic() + _PARTITION_POLLS * self._config.poll_seconds
        jobs, nodes = self._slurm.jobs(), {node.name: node for node in self._slurm.nodes()}
        self._metrics.last_pass.set_to_current_time()
        return Snapshot(time.time(), jobs, nodes, self._partitions, {}, {})
