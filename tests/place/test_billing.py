"""Sites whose models are billed differently."""

from dataclasses import replace

import pytest
from builders import cluster, decide, host, job, occupant, place, timed

from slurm_hetero.model.job import Mark
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Gres
from slurm_hetero.place.billing import BILLED_MORE
from slurm_hetero.place.request import Request

ANY_GPU = {"gres": [Gres("gpu", None, 1)], "partitions": ("gpu",)}
TIMES = timed(("a", "gpu:slice", 1000), ("a", "gpu:whole", 400))


def site(price, weights=(1, 2), busy=None, left=1e6, times=TIMES, **policy):
    """A minute on the whole GPU costs `price` of those on the slice."""

    def node(name, model, weight):
        gres = [Gres("gpu", model, 1)]
        jobs = [occupant(gres=gres, device=f"gpu:{model}", left=left, time_limit=left)] * (model == busy)
        return host(name, *jobs, gres=gres, weight=weight, policy=Policy(**policy))

    nodes = cluster(*map(node, ("gpu1", "gpu2"), ("slice", "whole"), weights), predictor=times)
    prices = {"gres/gpu:slice": 1, "gres/gpu:whole": price}
    nodes.partitions["gpu"] = replace(nodes.partitions["gpu"], billing_weights=prices)
    return nodes


@pytest.mark.parametrize(
    ("price", "weights", "listed", "device"),
    [
        (4, (1, 2), (), "gpu:slice"),
        (4, (1, 1), (), "gpu:slice"),  # Slurm might have taken either
        (4, (2, 1), (), "gpu:whole"),  # Slurm would have given it that too
        (4, (1, 2), ("gpu",), "gpu:whole"),
        (2, (1, 2), (), "gpu:whole"),  # its speed more than pays for it
    ],
)
def test_without_a_list_a_faster_model_is_taken_only_if_it_is_billed_no_more(price, weights, listed, device):
    decision = decide(Request(job(**ANY_GPU), "a", listed), site(price, weights))
    assert decision.chosen.device == device
    assert (BILLED_MORE in [each.reason for each in decision.rejected]) == (device == "gpu:slice")
    assert decision.chosen.billing == pytest.approx((1000 if device == "gpu:slice" else 400 * price) / 60, rel=0.05)


def test_a_job_takes_the_dear_model_if_that_is_where_slurm_would_start_it():
    assert decide(Request(job(**ANY_GPU), "a"), site(4, busy="slice")).chosen.device == "gpu:whole"


@pytest.mark.parametrize(("listed", "device"), [((), "gpu:slice"), (("gpu",), "gpu:whole")])
def test_a_job_does_not_wait_for_a_dearer_model(listed, device):
    nodes = site(40, busy="whole", left=20, times=timed(("a", "gpu:slice", 1000), ("a", "gpu:whole", 100)))
    assert decide(Request(job(**ANY_GPU), "a", listed), nodes).chosen.device == device


@pytest.mark.parametrize(("yields", "node"), [(True, "gpu1"), (False, "gpu2")])
def test_a_job_that_has_let_a_slot_go_gets_no_dearer_one(yields, node):
    waiting = job(**ANY_GPU, mark=Mark(to=frozenset(["gpu1"]), yields=yields))
    assert place(Request(waiting, "a"), site(4, busy="slice", left=20)).nodes == {node}


@pytest.mark.parametrize(
    ("objective", "price", "limit", "device"),
    [
        ("time", 4, 3600, "gpu:whole"),
        ("billing", 4, 3600, "gpu:slice"),
        ("billing", 4, 900, "gpu:whole"),
        ("billing", 2, 3600, "gpu:whole"),
    ],
)
@pytest.mark.parametrize("listed", [(), ("gpu",)])
def test_the_objective_billing_takes_the_cheapest_device_that_meets_the_limit(objective, price, limit, device, listed):
    request = Request(job(**ANY_GPU, time_limit=limit), "a", listed)
    assert decide(request, site(price, (2, 1), objective=objective)).chosen.device == device


def test_a_cheaper_device_on_which_the_job_would_time_out_caps_nothing():
    assert decide(Request(job(**ANY_GPU, time_limit=900), "a"), site(4)).chosen.device == "gpu:whole"
