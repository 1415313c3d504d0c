"""Joins what Slurm knows with what the agents see, into the snapshot that placement works on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from slurm_hetero.model.job import Job, State
from slurm_hetero.model.node import Node, Partition
from slurm_hetero.model.policy import NodePolicy, Policy
from slurm_hetero.model.sample import JobSample, NodeSample, load_features
from slurm_hetero.place.cluster import Cluster, Host, Occupant, time_left
from slurm_hetero.predict.predictor import Predictor
from slurm_hetero.service.apps import Apps


@dataclass(frozen=True)
class Snapshot:
    time: float
    jobs: list[Job]
    nodes: dict[str, Node]
    partitions: dict[str, Partition]
    samples: Mapping[str, NodeSample]
    policies: Mapping[str, NodePolicy]

    def running(self) -> Iterable[tuple[Job, Node]]:
        for job in self.jobs:
            if job.state is State.RUNNING:
                yield from ((job, self.nodes[name]) for name in job.nodes if name in self.nodes)


def build_cluster(snapshot: Snapshot, policy: Policy, apps: Apps, predictor: Predictor) -> Cluster:
    hosts = {
        name: Host(node, policy.on_node(snapshot.policies.get(name)), node.free)
        for name, node in snapshot.nodes.items()
    }
    for job, node in snapshot.running():
        sample = snapshot.samples.get(node.name, NodeSample())
        seen = sample.jobs.get(job.id, JobSample())
        app, device = apps.of(job, seen.app, needed=False), node.device_for(job.request)
        elapsed = max(0.0, snapshot.time - (job.start or snapshot.time))
        left, left_at_most = time_left(predictor.job_seconds(job, app, device), job.time_limit, elapsed)
        pressure = load_features(seen.readings, sample.readings).get("pressure")
        occupant = Occupant(app, device, job.request, left, left_at_most, pressure, job.exclusive, job.user)
        hosts[node.name].occupants.append(occupant)
    return Cluster(hosts, snapshot.partitions)
