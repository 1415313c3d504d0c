"""The models and GPU memory that agents have reported. A user keeps a copy, for when the service is down."""

import contextlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.narrowing import ReportedNodes
from slurm_hetero.model.node import Hardware
from slurm_hetero.slurm import words
from slurm_hetero.slurm.host_lists import fold

T = TypeVar("T")


class Reported(NamedTuple):
    """By node."""

    megabytes: Mapping[str, tuple[int, ...]] = {}
    hardware: Mapping[str, Hardware] = {}

    def updated(self, newer: "Reported") -> "Reported":
        return Reported({**self.megabytes, **newer.megabytes}, {**self.hardware, **newer.hardware})

    def packed(self, cluster: str) -> ReportedNodes:
        return ReportedNodes(cluster=cluster, megabytes=_by_hosts(self.megabytes), hardware=_by_hosts(self.hardware))


def ask_for_reported(service: ServiceClient, cluster: str) -> tuple[Reported, str | None]:
    """Also returns what the user can do, if the service did not tell."""
    copy = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "slurm-hetero", f"gpu-memory-{cluster}.json")
    kept = Reported()
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # the last is for a user with no home
        kept = _unpacked(ReportedNodes.model_validate_json(copy.expanduser().read_bytes()))
    try:
        answer = service.gpu_memory()
    except HeteroError:
        return kept, "The service did not answer. Check HETERO_URL, or submit again later"
    if answer.cluster != cluster:
        return kept, f"Set HETERO_URL to the service of {cluster}, or ask by --gres or --constraint"
    if (known := kept.updated(_unpacked(answer))) != kept:
        with contextlib.suppress(OSError, RuntimeError):
            _replace(copy.expanduser(), known.packed(cluster).model_dump_json())
    return known, None


def _by_hosts(by_node: Mapping[str, T]) -> dict[str, T]:
    alike = defaultdict[T, set[str]](set)
    for name, value in by_node.items():
        alike[value].add(name)
    return {fold(names): value for value, names in alike.items()}


def _by_node(by_hosts: Mapping[str, T]) -> dict[str, T]:
    return {name: value for hosts, value in by_hosts.items() for name in words.hosts(hosts)}


def _unpacked(reported: ReportedNodes) -> Reported:
    return Reported(_by_node(reported.megabytes), _by_node(reported.hardware))


def _replace(path: Path, text: str) -> None:
    """A sweep's submissions run side by side."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (new := Path(folder, path.name)).write_text(text)
        new.replace(path)
