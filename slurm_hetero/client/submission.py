"""Finds out what it takes to narrow a job's request, from whichever of Slurm and the service will tell."""

from collections.abc import Mapping

from slurm_hetero.client.narrowing import checked_options, cpu_models, narrow, why_not_listed
from slurm_hetero.client.reported import Reported, ask_for_reported
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import kind_of
from slurm_hetero.model.narrowing import Limits, Narrowing
from slurm_hetero.slurm import words
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.gres_options import ALL, accelerators_asked, with_model
from slurm_hetero.slurm.inventory import own_cluster, read_inventory

_BEARING = (*ALL, "partition", "nodes", "cpus-per-task", "constraint", "nodelist", "exclude")
_SERVICE_SECONDS = 3


def other_clusters(options: Mapping[str, str]) -> str | None:
    """The value of --clusters, unless that is just this host's cluster."""
    named = options.get("clusters") or options.get("cluster")
    return named if named and named.lower() != own_cluster() else None


def narrow_request(options: Mapping[str, str], devices: tuple[str, ...], size: str, table: str, url: str) -> Narrowing:
    """`size` is that of --hetero-gpu-mem, if any. Raises HeteroError with why the job must be refused."""
    cluster = other_clusters(options)
    limits = Limits(
        options={name: options[name] for name in _BEARING if name in options},
        devices=devices,
        gpu_mb=words.megabytes(size.rstrip("Bb")) if size else None,
        table="" if cluster else table,  # another cluster's a100 may be of another size
    )
    asked = accelerators_asked(checked_options(limits))
    if not (size or cpu_models(limits) or any(limits.models(kind_of(gres.device)) for _, gres in asked)):
        return Narrowing()
    if cluster and ("," in cluster or cluster == "all"):
        return _without_nodes(limits, "it is not known which cluster will take the job. Give --clusters just one")
    try:
        inventory = read_inventory(cluster)
    except SlurmError as error:
        return _without_nodes(limits, str(error))
    service, cluster = ServiceClient(url, seconds=_SERVICE_SECONDS), cluster and cluster.lower()
    if inventory is None:
        try:
            answer = service.narrowing(limits, cluster)
        except HeteroError as error:
            return _without_nodes(limits, f"this cluster hides its nodes, and {error}")
        if answer.refusal:
            raise HeteroError(answer.refusal)
        return answer
    types = {gres.device for node in inventory.nodes.values() for gres in node.total.gres if gres.is_accelerator}
    needs_agents = size or any(":" in device and device not in types for device in devices)
    reported, trouble = ask_for_reported(service, cluster or own_cluster()) if needs_agents else (Reported(), None)
    return narrow(limits, inventory, reported, trouble)


def _without_nodes(limits: Limits, why: str) -> Narrowing:
    """A list still holds, by its first model."""
    if limits.gpu_mb or cpu_models(limits):
        raise HeteroError(why)
    changed: dict[str, str] = {}
    for option, gres in accelerators_asked(limits.options):
        listed = limits.models(kind_of(gres.device))
        if listed and gres.model not in (None, *listed):
            raise HeteroError(why_not_listed(gres, option))
        if listed and not gres.model:
            changed |= with_model(limits.options | changed, gres.name, listed[0])
    return Narrowing(options=changed)
