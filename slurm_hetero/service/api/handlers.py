"""What each route answers."""

import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from importlib.metadata import version
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from slurm_hetero.client.service import OFFERS
from slurm_hetero.model.case import Case
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.draft import Advice, Draft
from slurm_hetero.model.forgetting import is_dropped
from slurm_hetero.model.hardware import devices_on
from slurm_hetero.model.own import MOST_JOBS_LISTED, AppName, JobQuery
from slurm_hetero.model.profile import Profile
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.status import MOST_NODES_SHOWN, Health
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.scheduler.events import AppsForgotten, DryRunAsked, EvidenceAdded
from slurm_hetero.service.api.access import Access, Refusal
from slurm_hetero.service.api.drafts import job_of
from slurm_hetero.service.api.job_files import job_file, running_summary, task_page
from slurm_hetero.service.api.neighbours import learned_of
from slurm_hetero.service.api.nodes import cluster_status
from slurm_hetero.service.api.own_apps import app_list, apps_of
from slurm_hetero.service.api.own_jobs import job_list
from slurm_hetero.service.api.profiles import case_traits, profile_runs
from slurm_hetero.service.api.screening import screened_decision
from slurm_hetero.service.config import ServiceConfig
from slurm_hetero.service.loop import Loop
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.service.overview import Overview
from slurm_hetero.slurm import words
from slurm_hetero.slurm.host_lists import fold
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore
from slurm_hetero.trust import is_trusted

M = TypeVar("M", bound=BaseModel)
_PROFILE_RUNS_A_DAY = 5000  # from one user
_RUNS_A_CASE = 25  # what a case counts as, and forgetting an app
_MOST_DRAFTS, _DRAFT_SECONDS = 4, 8
_FORGET_SECONDS = 5
_NO_APP = "nothing is known of an app of yours with this name. `slurm-hetero apps` lists them"


@dataclass
class Handlers:
    config: ServiceConfig
    metrics: Metrics
    history: History
    live: LiveStore
    access: Access
    loop: Loop
    knowledge: Callable[[], Knowledge]
    _drafts: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_MOST_DRAFTS))
    _runs_sent: Counter[tuple[int, int]] = field(default_factory=Counter)  # by user and day

    def decision(self, caller: int, job: str) -> bytes:
        decision, sight = self.history.decision(job), self.access.sight(caller)
        # The same answer for another user's job as for none, so that it tells nothing.
        if decision is None or not (caller == decision.user or sight.is_operator):
            raise Refusal(HTTPStatus.NOT_FOUND, "no decision on a job of yours with this id")
        return screened_decision(decision, sight).model_dump_json().encode()

    def job(self, caller: int, job: str) -> bytes:
        overview = self._fresh_overview()
        finished, running = self.history.summary_named(job), overview and running_summary(job, overview, self.live)
        if finished and overview and overview.has_newer(finished):
            finished = None
        if finished and running and finished.start == running.start:  # it has ended since the poll
            running = None
        summary, sight = running or finished, self.access.sight(caller)
        if summary is None or not (caller == summary.user or sight.is_operator):
            self._overview()  # refuses if there is none, since the job may then be running
            raise Refusal(HTTPStatus.NOT_FOUND, "no running or finished job of yours with this id")
        found = job_file(summary, summary is running, self.history, self.knowledge(), self.config.devices, sight)
        return found.model_dump_json().encode()

    def array(self, caller: int, array: int, first: int) -> bytes:
        owner = None if self.access.sight(caller).is_operator else caller
        return task_page(array, first, self.history, owner).model_dump_json(exclude_defaults=True).encode()

    def neighbours(self, caller: int, job: str, node: str) -> bytes:
        everyone = self._overview().running.get(node, [])
        own = next((each for each in everyone if job == str(each.job.raw_id) and each.job.user == caller), None)
        if own is None:
            raise Refusal(HTTPStatus.NOT_FOUND, "no job of yours with this id runs on this node")
        others, sight = [each for each in everyone if each is not own], self.access.sight(caller)
        host = self._overview().nodes[node].device_for(Resources(1))
        return learned_of(own, others, self.knowledge(), sight, host).model_dump_json().encode()

    def own_jobs(self, caller: int, asked: Mapping[str, str]) -> bytes:
        query = _parsed(JobQuery, json.dumps({**asked, "states": words.names(asked.get("states", ""))}).encode())
        return (
            job_list(caller, query, self._overview(), self.history, self.live, time.time()).model_dump_json().encode()
        )

    def apps(self, caller: int, name: str) -> bytes:
        knowledge = self.knowledge()
        apps = [app for app in self._apps_of(caller, knowledge) if not name or app in (f"{caller}/{name}", name)]
        if name and not apps:
            raise Refusal(HTTPStatus.NOT_FOUND, _NO_APP)
        jobs = self.history.summaries_of(caller, MOST_JOBS_LISTED)
        found = app_list(caller, apps, knowledge, self.access.sight(caller), self.metrics.overview, jobs)
        return found.model_dump_json().encode()

    def forget(self, caller: int, body: bytes) -> bytes:
        asked = _parsed(AppName, body)
        # The model can be some minutes behind the jobs that have ended.
        recent = (job.app for job in self.history.summaries_of(caller, MOST_JOBS_LISTED))
        known = {*self._apps_of(caller, self.knowledge()), *recent}
        app = next((each for each in (f"{caller}/{asked.app}", asked.app) if each in known), None)
        if app is None:
            raise Refusal(HTTPStatus.NOT_FOUND, _NO_APP)
        if not (app.startswith(f"{caller}/") or is_trusted(caller)):
            why = "all users share this app, so only root may forget it. Give your build a name: --hetero-app=NAME"
            raise Refusal(HTTPStatus.FORBIDDEN, why)
        self._count_sent(caller, _RUNS_A_CASE)
        stored, deadline = self.history.forget(app), time.monotonic() + _FORGET_SECONDS
        self.loop.post(AppsForgotten({app: stored}))
        while not is_dropped(self.knowledge().forgotten, app, stored) and time.monotonic() < deadline:
            time.sleep(0.01)  # so that the caller's next job is placed without it
        return asked.model_dump_json().encode()

    def _apps_of(self, caller: int, knowledge: Knowledge) -> list[str]:
        return apps_of(caller, knowledge, [each.name for each in self.config.apps] if is_trusted(caller) else [])

    def probe(self) -> bytes:
        if self.loop.is_stalled:
            why = f"the service's loop has not turned for {self.loop.seconds_since_turn:.0f} s. Restart it"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, why)
        return b"{}"

    def devices(self) -> bytes:
        return OFFERS.dump_json(self.config.devices)

    def nodes(self, caller: int, asked: Mapping[str, str]) -> bytes:
        try:
            limit, names = int(asked.get("limit", MOST_NODES_SHOWN)), words.hosts_from_a_user(asked.get("names", ""))
        except ValueError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"`limit` is a number, and `names` a host list: {error}") from error
        limit, sight = max(1, min(limit, MOST_NODES_SHOWN)), self.access.sight(caller)
        status = cluster_status(self._overview(), names, limit, caller, sight, self.knowledge())
        return status.model_dump_json().encode()

    def health(self, caller: int) -> bytes:
        if not self.access.sight(caller).nodes:
            raise Refusal(HTTPStatus.FORBIDDEN, "the site's PrivateData hides the nodes. Ask as root or as an operator")
        overview = self._fresh_overview()
        health = Health(
            version=version("slurm-hetero"),
            time=time.time(),
            uid=os.geteuid(),
            rights=self.access.rights(os.geteuid()),
            steers="on" in (overview.modes.values() if overview else [self.config.policy.mode]),
            moves=bool(self.config.devices),
            switched_off=self.metrics.is_off,
            agents=overview.agents() if overview else None,
        )
        return health.model_dump_json().encode()

    def dry_run(self, caller: int, body: bytes) -> bytes:
        return self._decide(caller, body, is_batch=True).model_dump_json().encode()

    def advice(self, caller: int, body: bytes) -> bytes:
        decision, modes = self._decide(caller, body, is_batch=False), self._overview().modes
        node = decision.chosen.node if decision.chosen and decision.outcome == "steered" else None
        unmanaged = fold(name for name, mode in modes.items() if mode != "on")
        return Advice(node=node, why=decision.why, unmanaged=unmanaged).model_dump_json().encode()

    def _decide(self, caller: int, body: bytes, is_batch: bool) -> Decision:
        sight = self.access.sight(caller)
        if not (sight.nodes and sight.partitions):  # a draft can name any partition, and exclude any node
            raise Refusal(HTTPStatus.FORBIDDEN, "the site's PrivateData hides which nodes have room")
        draft, answer = _parsed(Draft, body), Future[Decision | None]()
        busy = Refusal(HTTPStatus.TOO_MANY_REQUESTS, "the service is busy placing jobs. Try again")
        if not self._drafts.acquire(blocking=False):
            raise busy
        try:
            job = replace(job_of(draft, caller), batch=is_batch)
            self.loop.post(DryRunAsked(answer, job, draft.command, draft.script_kind))
            decision = answer.result(_DRAFT_SECONDS)
        except TimeoutError:
            raise busy from None
        except ValueError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from error
        finally:
            self._drafts.release()
        if decision is None:
            why = "the service cannot read Slurm or Redis now. Jobs run where Slurm puts them"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, why)
        return screened_decision(decision, sight)

    def store_profile(self, caller: int, body: bytes) -> bytes:
        nodes = self.metrics.overview.nodes.values() if self.metrics.overview else ()
        profile = _parsed(Profile, body).on({device for node in nodes for device in devices_on(node)})
        runs = profile_runs(profile, caller, is_trusted(caller), self.config.apps)
        self._count_sent(caller, len(runs))
        self.history.add_runs(runs)
        self.loop.post(EvidenceAdded())
        return json.dumps({"runs": len(runs)}).encode()

    def store_case(self, caller: int, body: bytes) -> bytes:
        record = case_traits(_parsed(Case, body), caller, is_trusted(caller), self.config.apps)
        if record is None:
            raise Refusal(HTTPStatus.BAD_REQUEST, "the case names no app. Give `claimed` or `command`")
        self._count_sent(caller, _RUNS_A_CASE)
        self.history.put_traits(record)
        self.loop.post(EvidenceAdded())
        return json.dumps({"app": record.app.removeprefix(f"{caller}/")}).encode()

    def _count_sent(self, caller: int, runs: int) -> None:
        today = caller, int(time.time() // 86400)
        if self._runs_sent[today] + runs > _PROFILE_RUNS_A_DAY:
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"more than {_PROFILE_RUNS_A_DAY} runs today. Try tomorrow")
        self._runs_sent[today] += runs

    def _fresh_overview(self) -> Overview | None:
        overview = self.metrics.overview
        return overview if overview and overview.is_fresh else None

    def _overview(self) -> Overview:
        if (overview := self._fresh_overview()) is None:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the service cannot read Slurm or Redis now. See its log")
        return overview


def _parsed(model: type[M], body: bytes) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
