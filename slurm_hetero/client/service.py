"""The user's side of the HTTP API."""

import hashlib
import http.client
import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import TypeVar

from pydantic import TypeAdapter

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.case import Case
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.draft import Advice, Draft
from slurm_hetero.model.facts import JobFile, TaskPage
from slurm_hetero.model.learned import Learned
from slurm_hetero.model.narrowing import Limits, Narrowing, ReportedNodes
from slurm_hetero.model.own import AppList, AppName, JobList, JobQuery
from slurm_hetero.model.policy import DeviceOffer
from slurm_hetero.model.profile import Profile
from slurm_hetero.model.status import ClusterStatus, Health
from slurm_hetero.slurm.munge import Munge

T = TypeVar("T")
DECISIONS, DEVICES, NODES, PROFILES = "/v1/decisions/", "/v1/devices", "/v1/nodes", "/v1/profiles"
CASES, DRY_RUN, HEALTH, JOBS = "/v1/cases", "/v1/dry-run", "/v1/health", "/v1/jobs/"
ADVICE, ARRAYS, NEIGHBOURS = "/v1/advice", "/v1/arrays/", "/v1/neighbours/"
OWN_JOBS, APPS, FORGET = "/v1/jobs", "/v1/apps", "/v1/apps/forget"
GPU_MEMORY, NARROWING = "/v1/gpu-memory", "/v1/narrowing"
OFFERS = TypeAdapter(dict[str, DeviceOffer])
_TIMEOUT_SECONDS, _PROBE_SECONDS = 12, 3
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # a credential is for the service alone


def purpose(path: str, body: bytes | None = None) -> str:
    """What a request's credential must hold, so that it is good for no other."""
    return path if body is None else f"{path} {hashlib.sha256(body).hexdigest()}"


class _NotFound(HeteroError):
    pass


class ServiceClient:
    def __init__(
        self, url: str, environment: Mapping[str, str] | None = None, seconds: float = _TIMEOUT_SECONDS
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise HeteroError(f"{url!r} is not an HTTP address. Set HETERO_URL to one such as http://head:9787")
        self._url, self._munge, self._seconds = url.rstrip("/"), Munge(environment), seconds

    def metrics(self) -> str:
        with _DIRECT.open(f"{self._url}/metrics", timeout=4 * _TIMEOUT_SECONDS) as reply:
            return str(reply.read().decode())

    def is_alive(self) -> bool:
        try:
            with _DIRECT.open(f"{self._url}/healthz", timeout=_PROBE_SECONDS):
                return True
        except (OSError, http.client.HTTPException):
            return False

    def decision(self, job: str) -> Decision | None:
        try:
            return self._call(TypeAdapter(Decision), DECISIONS + job)
        except _NotFound:
            return None

    def job_file(self, job: str) -> JobFile | None:
        try:
            return self._call(TypeAdapter(JobFile), JOBS + job)
        except _NotFound:
            return None

    def tasks(self, array: int, first: int) -> TaskPage:
        return self._call(TypeAdapter(TaskPage), f"{ARRAYS}{array}/{first}")

    def learned(self, job: str, node: str) -> Learned:
        return self._call(TypeAdapter(Learned), NEIGHBOURS + urllib.parse.quote(f"{job}/{node}"))

    def own_jobs(self, query: JobQuery) -> JobList:
        asked = query.model_dump(exclude_none=True) | {"states": ",".join(sorted(query.states))}
        return self._call(TypeAdapter(JobList), f"{OWN_JOBS}?{urllib.parse.urlencode(asked)}")

    def apps(self, name: str = "") -> AppList:
        query = urllib.parse.urlencode({"name": name}, errors="replace")
        return self._call(TypeAdapter(AppList), f"{APPS}?{query}" if name else APPS)

    def forget(self, name: str) -> None:
        self._call(TypeAdapter(AppName), FORGET, json.dumps({"app": name}).encode())

    def dry_run(self, draft: Draft) -> Decision:
        return self._call(TypeAdapter(Decision), DRY_RUN, draft.model_dump_json().encode())

    def advice(self, draft: Draft) -> Advice:
        return self._call(TypeAdapter(Advice), ADVICE, draft.model_dump_json().encode())

    def gpu_memory(self) -> ReportedNodes:
        return self._call(TypeAdapter(ReportedNodes), GPU_MEMORY)

    def narrowing(self, limits: Limits, cluster: str | None) -> Narrowing:
        query = f"?{urllib.parse.urlencode({'cluster': cluster})}" if cluster else ""
        return self._call(TypeAdapter(Narrowing), NARROWING + query, limits.model_dump_json().encode())

    def health(self) -> Health:
        return self._call(TypeAdapter(Health), HEALTH)

    def devices(self) -> dict[str, DeviceOffer]:
        return self._call(OFFERS, DEVICES)

    def status(self, names: str, limit: int) -> ClusterStatus:
        query = urllib.parse.urlencode({"names": names, "limit": limit})
        return self._call(TypeAdapter(ClusterStatus), f"{NODES}?{query}")

    def store_profile(self, profile: Profile) -> int:
        """Returns how many runs it made."""
        return self._call(TypeAdapter(dict[str, int]), PROFILES, profile.model_dump_json().encode())["runs"]

    def store_case(self, case: Case) -> str:
        """Returns the app that it now describes."""
        return self._call(TypeAdapter(dict[str, str]), CASES, case.model_dump_json().encode())["app"]

    def _call(self, answer: TypeAdapter[T], path: str, body: bytes | None = None) -> T:
        headers = {"Authorization": f"Munge {self._munge.sign(purpose(path, body))}"}
        try:
            with _DIRECT.open(urllib.request.Request(self._url + path, body, headers), timeout=self._seconds) as reply:
                return answer.validate_json(reply.read())
        except urllib.error.HTTPError as error:
            kind = _NotFound if error.code == 404 else HeteroError
            raise kind(f"the service at {self._url} refused: {_complaint(error)}") from error
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise HeteroError(
                f"no answer from the service at {self._url} ({getattr(error, 'reason', type(error).__name__)}). "
                "Check HETERO_URL. While the service is down, jobs still run where Slurm puts them"
            ) from error


def _complaint(error: urllib.error.HTTPError) -> str:
    try:
        return str(json.load(error)["error"])
    except (ValueError, KeyError, TypeError):
        return f"{error.code} {error.reason}"
