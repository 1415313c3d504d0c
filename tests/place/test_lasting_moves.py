"""A move outlasts its steering, so the job's own request must keep it to its list and its GPU memory."""

import pytest
from builders import OFFERS, cluster, host, job

from slurm_hetero.model.job import Mark
from slurm_hetero.model.policy import DeviceOffer
from slurm_hetero.model.resources import Gres
from slurm_hetero.place.filter import filter_nodes
from slurm_hetero.place.request import Request


def moves(nodes, mark, **fields):
    pools = filter_nodes(Request(job(mark=mark, **fields), "a", mark.devices), nodes).pools
    return sorted(nodes.hosts[position].node.name for pool in pools if pool.added for position in pool.positions)


@pytest.mark.parametrize(
    ("typed", "listed", "excluded", "expected"),
    [
        (True, "gpu:a", (), ["gpu1"]),
        (False, "gpu:a", (), []),
        (False, "gpu:a", ["gpu2"], ["gpu1"]),
        (False, "gpu", (), ["gpu1", "gpu2"]),
    ],
)
def test_a_shard_with_no_type_never_costs_a_job_its_own_nodes(monkeypatch, typed, listed, excluded, expected):
    monkeypatch.setitem(OFFERS, "gpu", DeviceOffer(partition="gpu", gres="shard:1"))
    gres = {model: [Gres("gpu", model, 1), Gres("shard", model if typed else None, 4)] for model in "ab"}
    nodes = cluster(host("cpu1"), host("gpu1", gres=gres["a"]), host("gpu2", gres=gres["b"]))
    assert moves(nodes, Mark(("cpu", listed)), excluded=frozenset(excluded), partitions=("cpu", "gpu")) == expected


@pytest.mark.parametrize(("models", "expected"), [("_", ["gpu1"]), ("a", ["gpu2"]), ("-", [])])
def test_a_move_keeps_to_the_gpus_that_were_large_enough(models, expected):
    gpus = host("gpu1", gres=[Gres("gpu", None, 1)]), host("gpu2", gres=[Gres("gpu", "a", 1)])
    assert moves(cluster(host("cpu1"), *gpus), Mark(("cpu", "gpu"), gpu_models=(models,))) == expected
