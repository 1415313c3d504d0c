"""Jobs that are known to slow each other are not packed beside an idle node that no waiting job needs."""

import pytest
from builders import cluster, host, job, occupant, place, timed

from slurm_hetero.model.resources import Gres
from slurm_hetero.place.backlog import Backlog
from slurm_hetero.place.request import Request

OTHERS = [(f"x{n}", "cpu", s, *beside) for n in range(9) for s, *beside in ((100,), (300, "x0"), (300, "x1"))]


def running(app, count=1):
    return [occupant(None, 9000, app=app)] * count


def hogs(slowed, others=()):
    return timed(("hog", "cpu", 100), ("hog", "cpu", slowed, "hog"), *others)


def test_not_even_to_leave_it_to_a_later_job_that_might_mind_more():
    hosts = [host(f"cpu{n}", *running("hog")) for n in range(5)]
    nodes = cluster(*hosts, host("cpu9"), predictor=hogs(115, OTHERS))
    assert place(Request(job(), "hog"), nodes).nodes == {"cpu9"}


@pytest.mark.parametrize(("waiting", "node"), [([], "cpu2"), ([job(id="8", node_count=2, exclusive=True)], "cpu1")])
def test_but_for_a_job_that_waits(waiting, node):
    nodes = cluster(host("cpu1", *running("hog")), host("cpu2"), predictor=hogs(200))
    nodes.backlog = Backlog(waiting, whole_nodes={"cpu": 2})
    assert place(Request(job(), "hog"), nodes).nodes == {node}


def test_a_scarce_node_is_not_taken_while_any_node_in_use_will_do():
    calm = [("calm", "cpu", 100), ("calm", "cpu", 100, "hog"), ("hog", "cpu", 100, "calm")]
    hosts = host("cpu1", *running("hog", 3), cores=4), host("cpu2", *running("calm"), cores=4), host("cpu3", cores=4)
    nodes = cluster(*hosts, predictor=hogs(200, calm * 3))
    nodes.backlog = Backlog(whole_nodes={"cpu": 1})
    assert place(Request(job(), "hog"), nodes).nodes == {"cpu2"}


@pytest.mark.parametrize(("neighbour", "node"), [("a", "gpu1"), ("b", "gpu2")])
def test_a_new_site_shares_a_gpu_among_jobs_of_one_app_and_seldom_with_a_stranger(neighbour, node):
    def gres(model):
        return [Gres("gpu", model, 1), Gres("shard", model, 2)]

    shard = [Gres("shard", None, 1)]
    there = occupant(None, 9000, gres=shard, app=neighbour, device="gpu:new", gpus=(0,))
    hosts = host("gpu1", there, gres=gres("new")), host("gpu2", gres=gres("old"), weight=2)
    nodes = cluster(*hosts, predictor=timed(("a", "gpu:new", 100), ("a", "gpu:old", 450)), spreads=True)
    assert place(Request(job(gres=shard, partitions=("gpu",)), "a"), nodes).nodes == {node}
