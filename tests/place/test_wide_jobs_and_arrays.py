from builders import cluster, host, job, occupant, place, timed

from slurm_hetero.model.job import ArrayTasks, Mark
from slurm_hetero.model.resources import Gres
from slurm_hetero.place.placement import Step
from slurm_hetero.place.request import Request

ONE_GPU = {"gres": [Gres("gpu", None, 1)], "partitions": ("gpu",)}
PREDICTOR = timed(("a", "gpu:fast", 100), ("a", "gpu:slow", 300))


def gpu_host(name, model, *occupants):
    return host(name, *occupants, cores=8, gres=[Gres("gpu", model, 4)])


def sweep(at_once, **fields):
    return Request(job(tasks=ArrayTasks(7, (range(200),), at_once), **ONE_GPU, **fields), "a")


def task(model):
    return occupant(gres=ONE_GPU["gres"], app="a", device=f"gpu:{model}", array=7)


def test_a_job_on_two_nodes_avoids_the_one_that_would_hold_it_back():
    nodes = cluster(host("cpu1"), host("cpu2", occupant(1.0, left=9000)), host("cpu3", occupant(0.05, left=9000)))
    placement = place(Request(job(node_count=2)), nodes)
    assert (placement.nodes, placement.best.host.node.name) == ({"cpu1", "cpu3"}, "cpu3")


def test_one_fast_node_is_of_no_use_to_a_job_that_also_needs_a_slow_one():
    hosts = gpu_host("gpu1", "fast", occupant(1.0, left=9000)), gpu_host("gpu2", "slow"), gpu_host("gpu3", "slow")
    assert place(Request(job(node_count=2, **ONE_GPU), "a"), cluster(*hosts, predictor=PREDICTOR)).nodes == {
        "gpu2",
        "gpu3",
    }


def test_a_job_on_more_nodes_than_have_room_is_left_to_slurm():
    placement = place(Request(job(node_count=2)), cluster(host("cpu1"), host("cpu2", occupant(cores=2))))
    assert (placement.step, placement.nodes) == (Step.LEAVE, set())


def test_an_array_gets_the_fastest_nodes_that_hold_what_its_throttle_allows():
    def nodes_for(at_once):
        hosts = [gpu_host(f"gpu{index}", "slow" if index < 2 else "fast") for index in range(4)]
        nodes = cluster(*hosts, predictor=PREDICTOR)
        return place(sweep(at_once), nodes).nodes, sum(len(each.occupants) for each in hosts)

    assert nodes_for(8) == ({"gpu2", "gpu3"}, 8)
    assert nodes_for(10) == ({"gpu0", "gpu2", "gpu3"}, 10)
    assert nodes_for(20) == (set(), 0)


def test_a_running_array_keeps_its_nodes_until_faster_ones_are_free():
    def nodes_for(other):
        hosts = gpu_host("gpu1", "slow", *[task("slow")] * 4), gpu_host("gpu2", other)
        return place(sweep(4, mark=Mark(to=frozenset({"gpu1"}))), cluster(*hosts, predictor=PREDICTOR)).nodes

    assert (nodes_for("slow"), nodes_for("fast")) == ({"gpu1"}, {"gpu2"})


def test_an_array_whose_tasks_need_several_nodes_is_left_to_slurm():
    nodes = cluster(*(gpu_host(f"gpu{index}", "fast") for index in range(4)), predictor=PREDICTOR)
    assert [len(place(sweep(1, node_count=count), nodes).nodes) for count in (1, 2)] == [1, 0]
