"""The user's side of the API: explains a job from the service's decision and from what Slurm shows."""

import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Mapping

from slurm_hetero.model.base import HeteroError, Message
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.job import Job
from slurm_hetero.place import steering
from slurm_hetero.place.steering import Phase
from slurm_hetero.slurm.client import JOB_NAME, Slurm
from slurm_hetero.slurm.munge import Munge
from slurm_hetero.slurm.words import host_list

DECISIONS = "/v1/decisions/"
_TIMEOUT_SECONDS = 5


class Explanation(Message):
    job: str
    summary: str
    nodes: tuple[str, ...]  # where it runs or ran, while Slurm still knows
    decision: Decision | None


def explain_job(name: str, url: str, environment: Mapping[str, str] | None = None) -> Explanation:
    if not JOB_NAME.fullmatch(name):
        raise HeteroError(f"{name!r} is not a job id. Give one such as 1234, or 1234_7 for an array's task")
    job = Slurm(environment).job(name)
    if job and (job.mark is None or job.unsteerable):
        return _explanation(name, job, None)
    # An array's own id is also the id of its last task.
    asked = job.name if job and "_" in job.name and name != str(job.submission) else name
    decision = _fetch_decision(asked, url, Munge(environment))
    if job is None and decision is None:
        raise HeteroError(f"neither Slurm nor the service knows a job {name} of yours. Check the id")
    return _explanation(name, job, decision)


def _fetch_decision(name: str, url: str, munge: Munge) -> Decision | None:
    path = DECISIONS + name
    if not url.startswith(("http://", "https://")):
        raise HeteroError(f"{url!r} is not an HTTP address. Set HETERO_URL to one such as http://head:9787")
    request = urllib.request.Request(url.rstrip("/") + path, headers={"Authorization": f"Munge {munge.sign(path)}"})
    try:
        # No proxy: the credential is for the service alone.
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=_TIMEOUT_SECONDS
        ) as reply:
            return Decision.model_validate_json(reply.read())
    except urllib.error.HTTPError as error:
        if error.code == 404:
            return None
        raise HeteroError(f"the service at {url} refused: {_complaint(error)}") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise HeteroError(
            f"no answer from the service at {url} ({getattr(error, 'reason', type(error).__name__)}). "
            "Check HETERO_URL. While the service is down, jobs still run where Slurm puts them"
        ) from error


def _complaint(error: urllib.error.HTTPError) -> str:
    try:
        return str(json.load(error)["error"])
    except (ValueError, KeyError, TypeError):
        return f"{error.code} {error.reason}"


def _explanation(name: str, job: Job | None, decision: Decision | None) -> Explanation:
    nodes = job.nodes if job and not job.pending else ()
    summary = f"Job {name} {_what_happened(job, decision)}."
    if job and nodes:
        summary += f" It {'ran' if job.finished else 'runs'} on {host_list(nodes)}."
    return Explanation(job=name, summary=summary, nodes=nodes, decision=decision)


def _what_happened(job: Job | None, decision: Decision | None) -> str:
    now = time.time()
    phase = steering.phase(job, now) if job else None
    if job and job.mark is None and "+" not in job.name:
        return "was not submitted with --hetero-auto, so it is left to Slurm"
    if job and job.unsteerable:
        return f"is left to Slurm: {job.unsteerable}"
    if phase is Phase.SPENT:
        return "is left to Slurm: its steering has expired or was released"
    if decision is None:
        if phase is Phase.BLOCKED:
            return "is not placed yet: it waits for a hold, a dependency, a limit or its begin time"
        return (
            "is not placed yet" if job and job.pending else "has no decision that you may see: it started without one"
        )
    if decision.outcome in ("steered", "moved") and decision.chosen:
        return f"was {decision.outcome} to {decision.chosen.device} on {decision.chosen.node}: {decision.why}"
    return f"was not steered: {decision.why}"
