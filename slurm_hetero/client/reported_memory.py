"""The GPU memory that the agents have reported. A user keeps a copy, so that jobs go in while the service is down."""

import contextlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.narrowing import ReportedMemory
from slurm_hetero.slurm import words
from slurm_hetero.slurm.host_lists import fold

ByNode = dict[str, tuple[int, ...]]


def packed(cluster: str, by_node: Mapping[str, tuple[int, ...]]) -> ReportedMemory:
    alike = defaultdict[tuple[int, ...], set[str]](set)
    for name, megabytes in by_node.items():
        alike[megabytes].add(name)
    by_hosts = {fold(names): megabytes for megabytes, names in alike.items()}
    return ReportedMemory(cluster=cluster, megabytes=by_hosts)


def reported_memory(service: ServiceClient, cluster: str) -> tuple[ByNode, str | None]:
    """Also returns what the user can do, if the service did not tell."""
    copy = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "slurm-hetero", f"gpu-memory-{cluster}.json")
    kept = ByNode()
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # the last is for a user with no home
        kept = _unpacked(ReportedMemory.model_validate_json(copy.expanduser().read_bytes()))
    try:
        answer = service.gpu_memory()
    except HeteroError:
        return kept, "The service did not answer. Check HETERO_URL, or ask for the GPU by its model"
    if answer.cluster != cluster:
        return kept, f"Set HETERO_URL to the service of {cluster}, or ask for the GPU by its model"
    if (known := kept | _unpacked(answer)) != kept:
        with contextlib.suppress(OSError, RuntimeError):
            _replace(copy.expanduser(), packed(cluster, known).model_dump_json())
    return known, None


def _unpacked(reported: ReportedMemory) -> ByNode:
    return {name: megabytes for hosts, megabytes in reported.megabytes.items() for name in words.hosts(hosts)}


def _replace(path: Path, text: str) -> None:
    """A sweep's submissions run side by side."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (new := Path(folder, path.name)).write_text(text)
        new.replace(path)
