"""Small clusters and jobs for tests that need no Slurm."""

import math

from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.node import Node, Partition, gpus_of
from slurm_hetero.model.policy import DeviceOffer, Policy
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.run import Drawn, JobSummary, Run
from slurm_hetero.place.cluster import Cluster
from slurm_hetero.place.forecast import Forecast, Solo
from slurm_hetero.place.host import Host, Occupant
from slurm_hetero.place.plan import Plan
from slurm_hetero.predict.estimate import Estimate
from slurm_hetero.predict.experience import Experience
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.predictor import Predictor

NOW = 1_000_000
OFFERS = {"gpu": DeviceOffer(partition="gpu", gres="gpu:1", max_cores=2)}


def job(cores=1, gres=(), **fields):
    defaults = {"raw_id": 7, "id": "7", "user": 1000, "state": State.WAITING, "partitions": ("cpu",), "mark": Mark()}
    return Job(request=Resources(cores, 100, tuple(gres)), **defaults | fields)


def occupant(pressure=0.5, left=100.0, cores=1, gres=(), left_at_most=None, **fields):
    """One that has just started, and takes `left` seconds alone."""
    solo = Solo(Estimate(left, left, left_at_most or left), left, left)
    return Occupant(None, "cpu", Resources(cores, 100, tuple(gres)), NOW, solo, pressure=pressure)._replace(**fields)


def switched_on(policy):
    """Unless the test names a mode."""
    return Policy(**{"mode": "on"} | (policy.model_dump(exclude_unset=True) if policy else {}))


def host(name, *occupants, cores=2, gres=(), policy=None, gpu_memory=(), reserved_from=math.inf, **fields):
    free = total = Resources(cores, 1000, tuple(gres))
    for each in occupants:
        free = free.without(each.holds)
    node = Node(name, total, total, gpus=gpus_of(total.gres), **fields)
    return Host(node, switched_on(policy), free, list(occupants), gpu_memory, reserved_from)


def cluster(*hosts, predictor=None, summaries=(), policy=None, spreads=False, interferes=True):
    """A node's partition is its name without the digits. Jobs on one host are taken to slow each other."""
    members = {}
    for each in hosts:
        members.setdefault(each.node.name.rstrip("0123456789"), set()).add(each.node.name)
    partitions = {name: Partition(name, frozenset(nodes), spreads=spreads) for name, nodes in members.items()}
    predictor = predictor or Predictor()
    forecast = Forecast(
        Knowledge(predictor.assuming_interference() if interferes else predictor, Experience(summaries))
    )
    return Cluster(hosts, partitions, forecast, NOW, switched_on(policy), OFFERS)


def timed(*rows):
    """A predictor that has seen each of these runs often: app, device, seconds, and any neighbours."""
    return Predictor([Run(app, device, seconds, tuple(beside)) for app, device, seconds, *beside in rows] * 5)


def finished(app, device, **usage):
    return JobSummary(
        job=1, user=1000, end=1, app=app, node="n", device=device, succeeded=True, listed=True, usage=usage
    )


def place(request, nodes):
    (placement,) = Plan([request], nodes)
    return placement


def decide(request, nodes):
    return place(request, nodes).decision(nodes)


def drawn_job(number, held_out, seconds=100, user=0, failure=None, **drawn):
    """A finished job of the comparison with plain Slurm."""
    drawn = Drawn(
        **{"held_out": held_out, "share": 0.5, "submission": number, "likeness": 0, "billing_rate": 1} | drawn
    )
    where = {"app": f"{user}/solver", "node": "n1", "device": "cpu", "listed": False}
    times = {"start": 1, "end": 1 + round(seconds)}
    return JobSummary(job=number, user=user, succeeded=not failure, failure=failure, drawn=drawn, **where, **times)
