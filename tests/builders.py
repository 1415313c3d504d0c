"""Small clusters and jobs for tests that need no Slurm."""

from dataclasses import replace

from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Resources
from slurm_hetero.place.cluster import Cluster, Host, Occupant

NOW = 1_000_000


def job(cores=1, gres=(), **fields):
    defaults = {"id": 7, "name": "7", "user": 1000, "state": State.WAITING, "partitions": ("cpu",), "mark": Mark()}
    return Job(request=Resources(cores, 100, tuple(gres)), **defaults | fields)


def occupant(pressure=0.5, left=100.0, cores=1, gres=(), **fields):
    made = Occupant(None, "cpu", Resources(cores, 100, tuple(gres)), left, left, pressure)
    return replace(made, **fields)


def host(name, *occupants, cores=2, gres=(), policy=None, **fields):
    total = Resources(cores, 1000, tuple(gres))
    made = Host(Node(name, total, total, **fields), policy or Policy(), total)
    for each in occupants:
        made.reserve(each)
    return made


def cluster(*hosts):
    """A node's partition is its name without the digits."""
    partitions = {}
    for each in hosts:
        partitions.setdefault(each.node.name.rstrip("0123456789"), set()).add(each.node.name)
    return Cluster(
        {each.node.name: each for each in hosts},
        {name: Partition(name, frozenset(nodes)) for name, nodes in partitions.items()},
    )
