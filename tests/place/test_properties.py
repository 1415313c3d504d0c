"""Whatever the cluster and the queue, no decision breaks a job's request or overfills a node."""

from collections import Counter

from builders import NOW, cluster, host, job, timed
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_hetero.model.job import ArrayTasks
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Gres
from slurm_hetero.place.placement import Step
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import Request

PREDICTOR = timed(
    ("a", "cpu", 900), ("a", "gpu:a100", 200), ("a", "gpu:k80", 600), ("b", "cpu", 50), ("a", "cpu", 1500, "b")
)
NAMES = ["cpu1", "cpu2", "cpu3", "gpu1", "gpu2", "gpu3"]
FEATURES = st.frozensets(st.sampled_from("xy"))
NODE_GRES = st.sampled_from(
    [
        [Gres("gpu", "a100", 1)],
        [Gres("gpu", "k80", 2), Gres("shard", "k80", 6)],
        [Gres("gpu", "k80", 1), Gres("gpu", "a100", 1)],
    ]
)
JOB_GRES = st.sampled_from([Gres("gpu", None, 1), Gres("gpu", "a100", 1), Gres("gpu", None, 2), Gres("shard", None, 2)])


@st.composite
def hosts(draw):
    return [
        host(
            name,
            cores=draw(st.integers(1, 8)),
            gres=draw(NODE_GRES) if "gpu" in name else (),
            features=draw(st.just(frozenset("xy")) | FEATURES),
            available=draw(st.integers(0, 9)) < 9,
            policy=Policy(
                mode=draw(st.sampled_from(["on"] * 9 + ["off"])), max_slowdown=draw(st.none() | st.just(1.1))
            ),
        )
        for name in NAMES
    ]


@st.composite
def requests(draw, number):
    gres, shape = draw(st.lists(JOB_GRES, max_size=1)), draw(st.sampled_from(["plain"] * 4 + ["wide", "array"]))
    asked = job(
        cores=draw(st.integers(1, 3)),
        gres=gres,
        raw_id=number,
        id=str(number),
        partitions=("gpu",) if gres else ("cpu",),
        features=(draw(st.just(frozenset()) | FEATURES),),
        excluded=draw(st.frozensets(st.sampled_from(NAMES), max_size=2)),
        exclusive=draw(st.integers(0, 5)) == 5,
        time_limit=draw(st.sampled_from([None, 300, 9000])),
        node_count=2 if shape == "wide" else 1,
        tasks=ArrayTasks(number, (range(9),), draw(st.integers(1, 4))) if shape == "array" else None,
    )
    listed = draw(st.sampled_from([(), ("cpu", "gpu"), ("cpu", "gpu:k80")]))
    return Request(asked, draw(st.sampled_from(["a", "b", None])), listed, until=draw(st.none() | st.just(NOW)))


@settings(max_examples=150)
@given(hosts(), st.tuples(*map(requests, range(1, 13))))
def test_no_placement_breaks_a_request_or_overfills_a_node(machines, queue):
    nodes, placed = cluster(*machines, predictor=PREDICTOR), []
    for placement in Plan(queue, nodes):
        request = placement.options.request
        placed.append(request.job.id)
        for name in placement.nodes:
            assert_may_use(request, nodes.host(name), placement)
        if placement.step in (Step.PASS, Step.STOP):
            assert request.until is None, "its patience is over"
            waits_on = nodes.positions[min(placement.nodes)]
            assert not any(waits_on in supply.with_room for supply in placement.options.supplies.values())
        if placement.step is Step.START and not request.job.tasks:
            assert len(placement.nodes) == request.job.node_count
        for each in machines:
            assert_not_overfilled(each)
    assert sorted(placed) == sorted(request.job.id for request in queue)


def assert_may_use(request, chosen, placement):
    asked, node = request.job, chosen.node
    assert node.name not in asked.excluded and asked.features[0] <= node.features
    assert node.available and chosen.policy.mode == "on" and node.total.holds(asked.request)
    if placement.is_move:
        assert not asked.request.gres and placement.best.has_room
        assert "gpu" in request.listed or placement.best.device in request.listed
    else:
        assert node.name.startswith(asked.partitions)
    if placement.step is Step.START and placement.best and not placement.is_move:
        assert placement.best.opening.holds.gres == asked.request.gres
        assert not asked.request.gres or "gpu:k80" not in request.listed or placement.best.device == "gpu:k80"


def assert_not_overfilled(machine):
    total, held = machine.node.total, [each.holds for each in machine.occupants]
    assert sum(each.cores for each in held) <= total.cores
    assert sum(each.memory_mb for each in held) <= total.memory_mb
    assert len(held) == 1 or not any(each.exclusive for each in machine.occupants)
    gpus = sum(gres.count for each in held for gres in each.gres if gres.name == "gpu")
    assert gpus <= sum(gres.count for gres in total.gres if gres.name == "gpu")
    used = Counter()
    for each in machine.occupants:
        for gpu in each.gpus:
            wanted, (model, shares, *_) = each.holds.accelerator, machine.node.gpus[gpu]
            assert wanted.model in (None, model)
            used[gpu] += 1 if wanted.name == "gpu" else wanted.count / shares
    assert all(share <= 1 for share in used.values())
