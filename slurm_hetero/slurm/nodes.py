"""Nodes, from the rows of sinfo, and from scontrol for what sinfo does not show."""

import functools
import re
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.model.node import Node, gpu_types, gpus_of
from slurm_hetero.model.resources import Resources
from slurm_hetero.slurm import setting_classes, words

FIELDS = (
    *("NodeList", "StateComplete", "CPUsState", "SocketCoreThread", "Memory", "AllocMem", "Disk"),
    *("Gres", "GresUsed", "features_act", "Weight"),
)
_USABLE = {"idle", "mixed", "allocated", "completing", "planned", "cloud", "dynamic", "dynamic_norm"}
_BOOTING = {"powering_up", "not_responding"}  # Slurm gives such a node jobs, which start once it is up
_ASLEEP = {"powered_down", "powering_down", "power_down", "not_responding"}
_FREE_TEXT = re.compile(r"(?m)^ +(OS|Reason|Comment|Extra)=.*$")


class Details(NamedTuple):
    """What a node keeps for its system, and any setting that placement cannot follow."""

    kept_cpus: int = 0
    kept_memory_mb: int = 0
    unmodelled: str | None = None


def fields_by_node(text: str) -> Iterator[dict[str, str]]:
    """From `scontrol show node`."""
    for record in re.finditer(r"(?m)^NodeName=.*(?:\n .*)*", text):
        yield words.fields(_FREE_TEXT.sub("", record[0]))


def details_by_node(text: str) -> dict[str, Details]:
    """Only for the nodes that have any."""
    found = {}
    for fields in fields_by_node(text):
        kept_cpus = int(fields["CPUTot"]) - int(fields["CPUEfctv"])
        details = Details(kept_cpus, int(fields.get("MemSpecLimit", 0)), setting_classes.NODE.unmodelled(fields))
        if any(details):
            found[fields["NodeName"]] = details
    return found


@functools.lru_cache(maxsize=256)
def _features(text: str) -> frozenset[str]:
    return frozenset(words.names(text))


def node_from_row(row: Mapping[str, str], spreads_shares: bool = False, details: Details | None = None) -> Node:
    allocated, _, _, cpus = map(int, row["CPUsState"].split("/"))
    sockets, cores, _ = map(int, row["SocketCoreThread"].split(":"))
    kept_cpus, kept_memory_mb, unmodelled = details or Details()
    total = Resources(cpus - kept_cpus, int(row["Memory"]) - kept_memory_mb, words.gres_list(row["Gres"]))
    gpus, state = gpus_of(total.gres), set(row["StateComplete"].lower().split("+"))
    # For shares, Slurm 22.05 gives the number of GPUs that they are on. They are counted from the jobs instead.
    used = tuple(gres for gres in words.gres_list(row["GresUsed"]) if not (gpus and gres.name in SHARE_NAMES))
    available = state <= (_USABLE | _BOOTING if "powering_up" in state else _USABLE)
    return Node(
        name=sys.intern(row["NodeList"]),
        total=total,
        free=total.without(Resources(allocated, int(row["AllocMem"]), used)),
        features=_features(row["features_act"]),
        available=available,
        threads_per_core=max(1, cpus // max(1, sockets * cores)),  # a site may count cores as CPUs
        weight=int(row["Weight"]),
        gpus=gpus,
        whole_gpus=tuple(
            gpu for gpu in words.gpus_in_use(row["GresUsed"], ("gpu",)) if gpu < len(gpu_types(total.gres))
        ),
        spreads_shares=spreads_shares,
        disk_mb=int(row["Disk"]),
        asleep=state <= _USABLE | _ASLEEP and any(each.startswith("power") for each in state),
        completing="completing" in state,
        planned="planned" in state,
        unmodelled=unmodelled,
    )
