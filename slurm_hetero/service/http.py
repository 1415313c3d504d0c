"""The HTTP API: /metrics, and each job's decision for its owner."""

import json
import logging
import os
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client.exposition import choose_encoder

from slurm_hetero.service.client import DECISIONS
from slurm_hetero.service.metrics import Metrics
from slurm_hetero.slurm.client import JOB_NAME
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.munge import Munge
from slurm_hetero.store.connection import StoreError
from slurm_hetero.store.history import History

log = logging.getLogger(__name__)

_MOST_CHECKS_AT_ONCE = 8  # each starts a process


class Api(ThreadingHTTPServer):
    def __init__(self, family: socket.AddressFamily, host: str, port: int, metrics: Metrics, history: History) -> None:
        self.address_family = family
        self.metrics, self.history, self.munge = metrics, history, Munge()
        self.checks = threading.BoundedSemaphore(_MOST_CHECKS_AT_ONCE)
        super().__init__((host, port), _Handler)

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="http", daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Api
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send(HTTPStatus.OK, encode(self.server.metrics.registry), content_type)
        elif not (path.startswith(DECISIONS) and JOB_NAME.fullmatch(path.removeprefix(DECISIONS))):
            self._refuse(HTTPStatus.NOT_FOUND, f"no such route. Try /metrics or {DECISIONS}JOBID")
        elif self.server.checks.acquire(blocking=False):
            try:
                self._decision(path)
            finally:
                self.server.checks.release()
        else:
            self._refuse(HTTPStatus.TOO_MANY_REQUESTS, "too many requests at once. Try again")

    def _decision(self, path: str) -> None:
        scheme, _, credential = self.headers.get("Authorization", "").partition(" ")
        if scheme != "Munge":
            return self._refuse(HTTPStatus.UNAUTHORIZED, "send `Authorization: Munge CREDENTIAL`, made for this path")
        try:
            caller = self.server.munge.signer(credential, path)
            decision = self.server.history.decision(path.removeprefix(DECISIONS))
        except SlurmError as error:
            return self._refuse(HTTPStatus.UNAUTHORIZED, str(error))
        except StoreError:
            return self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "the service cannot reach Redis")
        # The same answer for another user's job as for none, so that it tells nothing.
        if decision is None or caller not in (decision.user, 0, os.geteuid()):
            return self._refuse(HTTPStatus.NOT_FOUND, "no decision on a job of yours with this id")
        return self._send(HTTPStatus.OK, decision.model_dump_json().encode())

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        self._send(status, json.dumps({"error": why}).encode())

    def _send(self, status: HTTPStatus, body: bytes, content_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        log.debug("%r", format % args)
