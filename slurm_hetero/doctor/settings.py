"""The settings in slurm.conf that placement cannot follow."""

from collections import defaultdict
from collections.abc import Iterator

from slurm_hetero.doctor.finding import Finding
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.words import host_list

_NO_HARM = "That does no harm. docs/reference/options.md lists the settings that leave jobs to Slurm"


def check_settings(slurm: Slurm) -> Iterator[Finding]:
    slurm.read_settings()
    partitions, nodes = defaultdict(list), defaultdict(list)
    for partition in (each for each in slurm.partitions() if each.unmodelled):
        partitions[partition.unmodelled].append(partition.name)
    for node in (each for each in slurm.nodes() if each.unmodelled):
        nodes[node.unmodelled].append(node.name)
    found = [f"with {key}, jobs in {', '.join(names)} are left to Slurm" for key, names in partitions.items()]
    found += [f"with {key}, no job is steered to {host_list(names)[:200]}" for key, names in nodes.items()]
    yield from [Finding("slurm.conf", "warning", what, _NO_HARM) for what in found] or [
        Finding("slurm.conf", "ok", "placement follows the settings of every node and partition")
    ]
