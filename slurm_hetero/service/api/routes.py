"""Which handler answers each route. A replica that stands by passes on what only the leader can answer."""

import contextlib
import http.client
import json
from collections.abc import Callable
from http import HTTPStatus

from flask import Flask, Response, request
from prometheus_client.exposition import choose_encoder
from werkzeug.exceptions import MethodNotAllowed, NotFound
from werkzeug.routing import BaseConverter

from slurm_hetero.client.service import (
    ADVICE,
    APPS,
    ARRAYS,
    CASES,
    DECISIONS,
    DEVICES,
    DRY_RUN,
    FORGET,
    GPU_MEMORY,
    HEALTH,
    JOBS,
    NARROWING,
    NEIGHBOURS,
    NODES,
    OWN_JOBS,
    PROFILES,
    purpose,
)
from slurm_hetero.service.api.access import Refusal
from slurm_hetero.service.api.gpu_memory import GpuMemoryRoutes
from slurm_hetero.service.api.handlers import Handlers
from slurm_hetero.service.metrics import Scrape
from slurm_hetero.store.connection import StoreError

Leader = Callable[[], tuple[str, int] | None]  # the address of another replica, if that one leads
_MAX_PATH_BYTES = 4096
_PASSED_ON = "Hetero-Passed-On"
_LEADER_SECONDS = 10


class _JobId(BaseConverter):
    regex = r"[0-9]{1,10}(?:[_+][0-9]{1,10})?"


def make_app(handlers: Handlers, leader: Leader) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.url_map.converters["job"] = _JobId

    def route(method: str, path: str, answer: Callable[..., bytes], needs_leader: bool = False) -> None:
        """`answer` gets the caller's uid, and any part of the path that is named."""

        def view(**parts: str) -> Response:
            body = request.get_data() if method == "POST" else None
            authorization = request.headers.get("Authorization", "")
            if needs_leader and _PASSED_ON not in request.headers and (address := leader()):
                return _pass_on(address, authorization, body)
            return _json(answer(handlers.access.caller(authorization, purpose(_target(), body)), **parts))

        app.add_url_rule(path, path, view, methods=[method])

    route("GET", f"{DECISIONS}<job:job>", handlers.decision)
    route("GET", f"{JOBS}<job:job>", handlers.job, needs_leader=True)
    route("GET", f"{ARRAYS}<int(max=4294967295):array>/<int(max=4294967295):first>", handlers.array)
    route("GET", f"{NEIGHBOURS}<job:job>/<node>", handlers.neighbours, needs_leader=True)
    route("GET", OWN_JOBS, lambda caller: handlers.own_jobs(caller, request.args.to_dict()), needs_leader=True)
    route("GET", APPS, lambda caller: handlers.apps(caller, request.args.get("name", "")), needs_leader=True)
    route("POST", FORGET, lambda caller: handlers.forget(caller, request.get_data()), needs_leader=True)
    route("GET", DEVICES, lambda _: handlers.devices())
    route("GET", HEALTH, handlers.health, needs_leader=True)
    route("GET", NODES, lambda caller: handlers.nodes(caller, request.args.to_dict()), needs_leader=True)
    route("POST", DRY_RUN, lambda caller: handlers.dry_run(caller, request.get_data()), needs_leader=True)
    route("POST", ADVICE, lambda caller: handlers.advice(caller, request.get_data()), needs_leader=True)
    route("POST", PROFILES, lambda caller: handlers.store_profile(caller, request.get_data()))
    route("POST", CASES, lambda caller: handlers.store_case(caller, request.get_data()))
    gpus = GpuMemoryRoutes(handlers.live, handlers.access)
    route("GET", GPU_MEMORY, gpus.reported)
    route("POST", NARROWING, lambda _: gpus.narrowing(request.args.get("cluster"), request.get_data()))

    @app.get("/metrics")
    def metrics() -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        sees_all = handlers.access.sees_all_metrics(request.headers.get("Authorization", ""))
        return Response(encode(Scrape(handlers.metrics.registry, sees_all)), content_type=content_type)

    @app.get("/healthz")
    def probe() -> Response:
        return _json(handlers.probe())

    app.before_request(_check_path)
    for kind in (Refusal, StoreError, NotFound, MethodNotAllowed):
        app.register_error_handler(kind, _refuse)
    return app


def _target() -> str:
    """The path and query as they were sent, and so as they were signed."""
    return str(request.environ["REQUEST_URI"])


def _check_path() -> None:
    if len(target := _target()) > _MAX_PATH_BYTES or not (target.isascii() and target.isprintable()):
        raise Refusal(HTTPStatus.REQUEST_URI_TOO_LONG, f"send a path of at most {_MAX_PATH_BYTES} plain characters")


def _json(body: bytes, status: int = HTTPStatus.OK) -> Response:
    return Response(body, status, content_type="application/json")


def _refuse(error: Exception) -> Response:
    if isinstance(error, StoreError):
        error = Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the service cannot reach Redis")
    elif not isinstance(error, Refusal):
        error = Refusal(HTTPStatus.NOT_FOUND, f"no such route. Try /metrics or {DECISIONS}JOBID")
    return _json(json.dumps({"error": error.why}).encode(), error.status)


def _pass_on(leader: tuple[str, int], authorization: str, body: bytes | None) -> Response:
    try:
        with contextlib.closing(http.client.HTTPConnection(*leader, timeout=_LEADER_SECONDS)) as connection:
            connection.request(request.method, _target(), body, {"Authorization": authorization, _PASSED_ON: "1"})
            reply = connection.getresponse()
            return _json(reply.read(), reply.status)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the leading replica does not answer. Try in 10 s") from error
