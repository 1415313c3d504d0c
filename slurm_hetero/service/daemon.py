"""The real world around the scheduler: Slurm, Redis and the clock become events, and instructions calls."""

import contextlib
import ctypes
import gc
import logging
import socket
import sys
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import cast

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.decision import Decision
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler import instructions
from slurm_hetero.scheduler.core import Scheduler
from slurm_hetero.scheduler.events import AppsForgotten, Event, Role, RoleChanged, StoreReached
from slurm_hetero.scheduler.instructions import Instruction
from slurm_hetero.service.api.access import Access
from slurm_hetero.service.api.handlers import Handlers
from slurm_hetero.service.api.routes import make_app
from slurm_hetero.service.api.server import serve
from slurm_hetero.service.config import ServiceConfig
from slurm_hetero.service.fit_process import FitProcess
from slurm_hetero.service.leadership import Leadership
from slurm_hetero.service.loop import Loop
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.service.notices import Notices
from slurm_hetero.service.nudges import Nudges
from slurm_hetero.service.overview import Overview
from slurm_hetero.service.poller import Poller
from slurm_hetero.service.slurm_calls import SlurmCalls
from slurm_hetero.service.store_calls import StoreCalls
from slurm_hetero.service.store_reader import StoreReader
from slurm_hetero.service.workers import keep_calling
from slurm_hetero.slurm.pyslurm_client import best_back_end
from slurm_hetero.store.connection import Connection, StoreError
from slurm_hetero.store.control import Control
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore
from slurm_hetero.store.notices import SentNotices
from slurm_hetero.store.pruning import prune
from slurm_hetero.switch import Switch

log = logging.getLogger(__name__)
_PRUNE_SECONDS, _REST_PER_SECOND_OF_PRUNING = 10, 50
_FORGETTING_SECONDS = 0.5  # less than a standby takes to become the leader
_M_ARENA_MAX = -8  # from glibc's malloc.h


def tune_interpreter() -> None:
    gc.set_threshold(200_000)  # by default it looks for cycles after 700 new objects, and a poll can make a million
    sys.setswitchinterval(0.001)  # NumPy lets other threads in many times in a decision, each for this long
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # or each thread keeps for itself the memory of its largest answer


class Service:
    def __init__(self, config: ServiceConfig) -> None:
        tune_interpreter()  # before any thread starts
        self._config, self._slurm = config, best_back_end(config.max_calls_per_second)
        self._connection = connection = Connection(config.redis)
        self._live, self._history = LiveStore(connection), History(connection, config.keep_seconds)
        self._forgotten = self._history.forgotten()
        self._outage = outage = Outage(log, lambda part: self._metrics.count_error(part))
        self._loop = loop = Loop(outage)
        self._leadership = Leadership(Control(connection), config.host, config.port, lambda: loop.is_stalled)
        self._metrics: Metrics = Metrics(lambda: self._leadership.leads, lambda: loop.seconds_since_turn)
        self._scheduler = Scheduler(config, self._metrics.time_decision)
        self._slurm_calls = SlurmCalls(
            self._slurm, self._leadership, self._metrics, outage, loop.post, self._is_switched_off
        )
        self._store_calls = StoreCalls(self._live, self._history, self._metrics, outage, loop.post)
        sent = SentNotices(connection, config.keep_seconds)
        self._notices = Notices(config.notices, self._slurm, sent, self._metrics.notices, outage, loop.post)
        self._store_reader = StoreReader(self._live, Control(connection), config.policy, outage, loop.post)
        self._poller = Poller(self._slurm, config.poll_seconds, self._store_reader, self._live, outage, loop.post)
        self._fitter = FitProcess(config.redis, config.keep_seconds, outage, loop.post)

    def run(self) -> None:
        self._listen()
        keep_calling("pruning", self._prune, self._outage)
        keep_calling("forgetting", self._follow_forgetting, self._outage)
        self._leadership.start(lambda role: self._loop.post(RoleChanged(role)))
        try:
            while True:
                self._loop.turn(self._handle)
        finally:
            self._leadership.resign()

    def _is_switched_off(self) -> bool:
        with contextlib.suppress(StoreError):  # the lease sees to an outage
            return Switch().is_off() or Control(self._connection).is_off()
        return False

    def _listen(self) -> None:
        host, port, loop = self._config.host, self._config.port, self._loop
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        stores = self._history, self._live
        access = Access(self._slurm, Control(self._connection).metrics_token)
        keep_calling("settings", lambda: time.sleep(access.read_settings()), self._outage)
        handlers = Handlers(self._config, self._metrics, *stores, access, loop, lambda: self._scheduler.knowledge)
        try:
            nudges = Nudges(family, host, port)
            serve(make_app(handlers, lambda: self._leadership.other), family, host, port)
        except OSError as error:
            raise HeteroError(f"cannot listen on {host}:{port}: {error}. Change `host` or `port`") from error
        keep_calling("nudges", lambda: self._take_nudges(nudges, nudges.wait()), self._outage)
        log.info("listening on %s:%d", host, port)

    def _take_nudges(self, nudges: Nudges, users: Iterable[int]) -> None:
        if leader := self._leadership.other:
            nudges.pass_on(users, leader)
        elif users:
            self._poller.nudge(users)

    def _follow_forgetting(self) -> None:
        with contextlib.suppress(StoreError):  # other parts report an outage
            if times := self._forgotten.news():
                self._loop.post(AppsForgotten(times))
        time.sleep(_FORGETTING_SECONDS)

    def _prune(self) -> None:
        started = time.monotonic()
        try:
            size = prune(self._connection, self._config.max_store_mb << 20) if self._leadership.leads else None
            self._metrics.store = size
        finally:
            rest = _REST_PER_SECOND_OF_PRUNING * (time.monotonic() - started)
            time.sleep(max(rest, _PRUNE_SECONDS if self._leadership.leads else 1))

    def _handle(self, event: Event) -> None:
        scheduler, metrics, passes = self._scheduler, self._metrics, self._scheduler.passes
        for instruction in scheduler.handle(event, time.time()):
            self._carry_out(instruction)
        if isinstance(event, RoleChanged):
            for reader in (self._poller, self._store_reader):
                reader.switch(on=event.role is not Role.STANDBY)
        elif isinstance(event, StoreReached):
            metrics.is_off = event.switched_off
            self._store_calls.save_again()
        metrics.knowledge, metrics.comparison = scheduler.knowledge, self._fitter.comparison
        if scheduler.passes != passes:
            shown = scheduler.readiness.can_place
            metrics.overview = Overview(scheduler.view, self._store_reader.states) if shown else None
            metrics.last_pass.set(self._poller.answered)

    def _carry_out(self, instruction: Instruction) -> None:
        match instruction:
            case instructions.Continue():
                self._loop.tick_soon()
            case instructions.RecordDecision(decision):
                self._metrics.count_decision(decision)
                slot = (
                    [decision.chosen.node, decision.chosen.device]
                    if decision.chosen and decision.outcome != "left"
                    else []
                )
                log.info("job %s: %s", decision.job, ", ".join([decision.outcome, decision.why, *slot]))
                self._store_calls.put(decision)
            case instructions.FetchRecords() | instructions.StoreFinished():
                self._store_calls.put(instruction)
            case instructions.SendNotice():
                self._notices.ask(instruction)
            case instructions.Fit():
                self._fitter.ask(instruction)
            case instructions.EndFit():
                self._fitter.kill()
            case instructions.Question():
                self._slurm_calls.ask(instruction)
            case instructions.AnswerDryRun(ticket, decision):
                cast(Future[Decision | None], ticket).set_result(decision)
            case instructions.CountAddedWait(cause, seconds):
                self._metrics.added_wait.labels(cause).observe(seconds)
            case instructions.CountPutBack():
                self._metrics.put_backs.inc()
            case instructions.CountIdleRoom(core_seconds):
                self._metrics.idle_room.inc(core_seconds)
            case instructions.CountFailOpen(reason):
                self._metrics.fail_opens.labels(reason).inc()
            case instructions.ReportFault(part, error):
                self._outage.report(part, error)
