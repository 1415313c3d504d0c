"""A cluster's nodes and partitions, from one call. It may be another cluster than this host's."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from slurm_hetero.model.node import Node
from slurm_hetero.slurm import nodes
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.settings import settings_from


class Inventory(NamedTuple):
    nodes: Mapping[str, Node]
    partitions: Mapping[str, set[str]]
    default_partition: str | None = None


def read_inventory(cluster: str | None = None) -> Inventory | None:
    """None if Slurm's PrivateData hides the nodes or the partitions from this user."""
    command = ["sinfo", "--all", "--noconvert", "--Node", *([f"--clusters={cluster}"] if cluster else [])]
    try:
        table = Commands().table(command, (*nodes.FIELDS, "Partition"))
    except SlurmError as error:
        if "permission denied" in str(error).lower():
            return None
        raise
    found, members, default = dict[str, Node](), defaultdict[str, set[str]](set), None
    for row in map(table.row, table.lines()):
        name, partition = row["NodeList"], row["Partition"].removesuffix("*")
        found[name] = found.get(name) or nodes.node_from_row(row)
        members[partition].add(name)
        default = partition if row["Partition"].endswith("*") else default
    return Inventory(found, dict(members), default)


def own_cluster() -> str:
    return settings_from(Commands().run("scontrol", "show", "config"))["ClusterName"]
