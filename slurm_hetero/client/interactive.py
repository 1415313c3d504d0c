"""Chooses the node of an interactive job before it is submitted, since a person must not wait at a gate."""

import os
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_hetero.client.drafts import draft_of, why_left
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.client.submission import other_clusters
from slurm_hetero.model.base import HeteroError
from slurm_hetero.naming.script import read_script
from slurm_hetero.slurm import option_classes, words
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.host_digest import digest
from slurm_hetero.slurm.host_lists import fold_without
from slurm_hetero.slurm.sbatch import Tested

_AT_ONCE_SECONDS = 3  # for Slurm's estimate of a start, by another host's clock


class Wish(NamedTuple):
    options: Mapping[str, str]
    devices: tuple[str, ...]
    app: str | None
    size: float | None


class Steering(NamedTuple):
    """As hetero.lua takes it."""

    partition: str
    excluded_before: str
    excluded: str
    node: str
    digest: str


def advise(wish: Wish, url: str) -> Steering:
    """Raises HeteroError with why Slurm should choose."""
    slurm = Slurm()
    options = {name: value for name, value in wish.options.items() if name not in option_classes.ONLY_FOR_STEPS}
    if other_clusters(options):
        raise HeteroError("it is for another cluster")
    if why := why_left(options, 1):
        raise HeteroError(why)
    options = {name: value for name, value in options.items() if name in option_classes.MODELLED}
    start, nodes, name = slurm.test_allocation(options)
    partition = next((each for each in slurm.partitions() if each.name == name), None)
    if len(nodes) > 1 or partition is None or "," in options.get("partition", ""):
        raise HeteroError("it takes several nodes, or has several partitions")
    if start > time.time() + _AT_ONCE_SECONDS or options.keys() & {"begin", "dependency", "hold"}:
        raise HeteroError("it has to wait in any case")
    reading = read_script(_command_line())
    draft = draft_of(Tested(options, 1, name), partition.default_seconds, reading, wish.devices, wish.app, wish.size)
    advice = ServiceClient(url).advice(draft)
    if advice.node is None:
        raise HeteroError(advice.why.removesuffix(", so Slurm chooses"))
    own, spared = options.get("exclude", ""), {advice.node, *words.hosts(advice.unmanaged)}
    excluded = ",".join(filter(None, [own, fold_without(partition.nodes, spared | words.host_set(own))]))
    # The service's view is up to a poll old, so Slurm has the last word.
    if slurm.test_allocation(options | {"exclude": excluded})[0] > time.time() + _AT_ONCE_SECONDS:
        raise HeteroError(f"it could not start on {advice.node} at once")
    return Steering(options.get("partition", name), own, excluded, advice.node, digest(excluded))


def _command_line() -> str:
    """Of the srun or salloc that asks. Both take the same options before the command."""
    _, *arguments = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split("\0")[:-1]
    return shlex.join(["srun", *arguments])
