"""The HTTP API. docs/architecture.md lists the routes."""

import json
import logging
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from prometheus_client.exposition import choose_encoder
from pydantic import ValidationError

from slurm_hetero.model.profile import Profile
from slurm_hetero.model.status import MOST_NODES_SHOWN
from slurm_hetero.service.client import DECISIONS, DEVICES, NODES, OFFERS, PROFILES, purpose
from slurm_hetero.service.config import ServiceConfig
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.service.profiles import profile_runs
from slurm_hetero.slurm import words
from slurm_hetero.slurm.client import JOB_NAME
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.munge import Munge
from slurm_hetero.store.connection import StoreError
from slurm_hetero.store.history import History
from slurm_hetero.trust import is_trusted

log = logging.getLogger(__name__)
_MOST_CHECKS_AT_ONCE = 8  # each starts a process
_MAX_BODY_BYTES = 64 * 1024
_PROFILE_RUNS_A_DAY = 5000  # from one user


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        self.status, self.why = status, why


class Api(ThreadingHTTPServer):
    def __init__(
        self,
        family: socket.AddressFamily,
        config: ServiceConfig,
        metrics: Metrics,
        history: History,
        on_runs: Callable[[], None],
    ) -> None:
        self.address_family = family
        self.config, self.metrics, self._history, self._on_runs = config, metrics, history, on_runs
        self._munge = Munge()
        self._checks = threading.BoundedSemaphore(_MOST_CHECKS_AT_ONCE)
        self._runs_sent: Counter[tuple[int, int]] = Counter()  # by user and day
        super().__init__((config.host, config.port), _Handler)

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="http", daemon=True).start()

    def caller(self, authorization: str, signed: str) -> int:
        scheme, _, credential = authorization.partition(" ")
        if scheme != "Munge":
            raise _Refusal(HTTPStatus.UNAUTHORIZED, "send `Authorization: Munge CREDENTIAL`, made for this request")
        if not self._checks.acquire(blocking=False):
            raise _Refusal(HTTPStatus.TOO_MANY_REQUESTS, "too many requests at once. Try again")
        try:
            return self._munge.signer(credential, signed)
        except SlurmError as error:
            raise _Refusal(HTTPStatus.UNAUTHORIZED, str(error)) from error
        finally:
            self._checks.release()

    def decision(self, job: str, caller: int) -> bytes:
        decision = self._history.decision(job)
        # The same answer for another user's job as for none, so that it tells nothing.
        if decision is None or not (caller == decision.user or is_trusted(caller)):
            raise _Refusal(HTTPStatus.NOT_FOUND, "no decision on a job of yours with this id")
        return decision.model_dump_json().encode()

    def nodes(self, query: str, caller: int) -> bytes:
        asked, overview = {name: values[-1] for name, values in parse_qs(query).items()}, self.metrics.overview
        if overview is None or not overview.is_fresh:
            raise _Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the service cannot read Slurm or Redis now. See its log")
        try:
            limit, names = int(asked.get("limit", MOST_NODES_SHOWN)), words.hosts(asked.get("names", ""))
        except ValueError as error:
            raise _Refusal(
                HTTPStatus.BAD_REQUEST, "`limit` is a number, and `names` a host list such as n[1-4]"
            ) from error
        status = overview.status(names, max(1, min(limit, MOST_NODES_SHOWN)), None if is_trusted(caller) else caller)
        return status.model_dump_json().encode()

    def store_profile(self, body: bytes, caller: int) -> bytes:
        try:
            runs = profile_runs(Profile.model_validate_json(body), caller, is_trusted(caller), self.config.apps)
        except ValidationError as error:
            fault = error.errors()[0]
            raise _Refusal(HTTPStatus.BAD_REQUEST, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from error
        today = caller, int(time.time() // 86400)
        if self._runs_sent[today] + len(runs) > _PROFILE_RUNS_A_DAY:
            raise _Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"more than {_PROFILE_RUNS_A_DAY} runs today. Try tomorrow")
        self._runs_sent[today] += len(runs)
        self._history.add_runs(runs)
        self._on_runs()
        return json.dumps({"runs": len(runs)}).encode()


class _Handler(BaseHTTPRequestHandler):
    server: Api
    timeout = 10

    def do_GET(self) -> None:
        path, content_type = self.path.partition("?")[0], "application/json"
        try:
            if (self.command, path) == ("GET", "/metrics"):
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                status, body = HTTPStatus.OK, encode(self.server.metrics.registry)
            else:
                status, body = HTTPStatus.OK, self._answer(path)
        except _Refusal as refusal:
            status, body = refusal.status, json.dumps({"error": refusal.why}).encode()
        except StoreError:
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, b'{"error": "the service cannot reach Redis"}'
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _answer(self, path: str) -> bytes:
        api, authorization = self.server, self.headers.get("Authorization", "")
        if self.command == "GET" and path.startswith(DECISIONS) and JOB_NAME.fullmatch(path.removeprefix(DECISIONS)):
            return api.decision(path.removeprefix(DECISIONS), api.caller(authorization, purpose(path)))
        if (self.command, path) == ("GET", NODES):
            return api.nodes(urlsplit(self.path).query, api.caller(authorization, purpose(self.path)))
        if (self.command, path) == ("GET", DEVICES):
            api.caller(authorization, purpose(path))
            return OFFERS.dump_json(api.config.devices)
        if (self.command, path) == ("POST", PROFILES):
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or len(length) > 9 or int(length) > _MAX_BODY_BYTES:
                raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "send a Content-Length of at most 64 KiB")
            body = self.rfile.read(int(length))
            return api.store_profile(body, api.caller(authorization, purpose(path, body)))
        raise _Refusal(HTTPStatus.NOT_FOUND, f"no such route. Try /metrics or {DECISIONS}JOBID")

    def log_message(self, format: str, *args: object) -> None:
        log.debug("%r", format % args)
