from collections import Counter

import pytest
from builders import NOW, cluster, host, job, occupant
from hypothesis import given
from hypothesis import strategies as st

from slurm_hetero.model.policy import DeviceOffer, Policy
from slurm_hetero.model.resources import Gres
from slurm_hetero.model.run import Run
from slurm_hetero.place.choose import choose
from slurm_hetero.place.filter import Request
from slurm_hetero.predict.predictor import Predictor

GPU = Gres("gpu", "a100", 1)
OFFERS = {"gpu": DeviceOffer(partition="gpu", gres="gpu:1", max_cores=2)}
FASTER_ON_GPU = Predictor([Run(app="a", device="cpu", seconds=100), Run(app="a", device="gpu:a100", seconds=20)])


def place(request, nodes, predictor=None):
    return choose(request, nodes, predictor or Predictor(), Policy(), OFFERS, NOW)


def test_reservations_spread_a_burst():
    nodes = cluster(*(host(f"cpu{index}", cores=4) for index in range(3)))
    chosen = []
    for _ in range(6):
        placement = place(Request(job()), nodes)
        placement.reserve()
        chosen.append(placement.decision.chosen.node)
    assert set(Counter(chosen).values()) == {2}


def test_an_unmeasured_neighbour_is_not_taken_for_an_idle_one():
    nodes = cluster(host("cpu1", occupant(pressure=None)), host("cpu2", occupant(pressure=0.05)))
    assert place(Request(job()), nodes).decision.chosen.node == "cpu2"


def test_a_neighbour_who_is_about_to_end_counts_less():
    nodes = cluster(host("cpu1", occupant(1.0, left=5000)), host("cpu2", occupant(1.0, left=5)))
    assert place(Request(job()), nodes).decision.chosen.node == "cpu2"


def test_a_waiting_job_leaves_the_quiet_node_to_the_next_busy_one():
    predictor = Predictor([], {"idle": {"pressure": 0, "sensitivity": 0}, "busy": {"pressure": 1, "sensitivity": 1}})
    nodes = cluster(host("cpu1"), host("cpu2", occupant(1.0, app="busy", left=5000)))
    assert [place(Request(job(), app), nodes, predictor).decision.chosen.node for app in ("idle", "busy")] == [
        "cpu2",
        "cpu1",
    ]


def test_max_slowdown_protects_the_jobs_already_there():
    strict = Policy(max_slowdown=1.01)
    nodes = cluster(host("cpu1", occupant(0.1), policy=strict), host("cpu2", occupant(1.0)))
    decision = place(Request(job()), nodes).decision
    assert decision.chosen.node == "cpu2"
    assert "max_slowdown" in decision.runners_up[0].lost_because


def test_a_node_that_is_off_is_never_excluded_or_chosen():
    nodes = cluster(host("cpu1", policy=Policy(mode="off")), host("cpu2", occupant(0.1)), host("cpu3", occupant(1.0)))
    placement = place(Request(job()), nodes)
    assert (placement.decision.chosen.node, placement.avoid) == ("cpu2", {"cpu3"})


def test_on_a_full_cluster_the_first_slot_to_free_needs_no_steering():
    nodes = cluster(host("cpu1", occupant(left=10, cores=2)), host("cpu2", occupant(left=500, cores=2)))
    placement = place(Request(job()), nodes)
    assert (placement.decision.outcome, placement.avoid) == ("left", frozenset())


@pytest.mark.parametrize(("at_most", "avoid"), [(20, {"cpu1"}), (5000, set())])
def test_a_job_waits_for_a_better_slot_only_if_the_wait_is_surely_short(at_most, avoid):
    nodes = cluster(
        host("cpu1", occupant(left=10), occupant(1.0, left=9000)),
        host("cpu2", occupant(left=20, cores=2, left_at_most=at_most)),
    )
    assert place(Request(job(time_limit=2000)), nodes).avoid == avoid


def test_a_move_names_the_gpus_model():
    placement = place(
        Request(job(), "a", ("cpu", "gpu")), cluster(host("cpu1"), host("gpu1", gres=[GPU])), FASTER_ON_GPU
    )
    assert (placement.decision.outcome, placement.best.slot.added) == ("moved", GPU)


@pytest.mark.parametrize(
    ("request_", "gpu_host", "reason"),
    [
        (Request(job(), "a", ("cpu", "gpu")), host("gpu1", occupant(left=1, gres=[GPU]), gres=[GPU]), "no gpu is free"),
        (Request(job(cores=3), "a", ("cpu", "gpu")), host("gpu1", cores=4, gres=[GPU]), "larger than the site allows"),
        (Request(job(), "a", ("cpu", "gpu")), host("gpu1", gres=[GPU], policy=Policy(devices=("cpu",))), "not offer"),
        (Request(job(), "a", ("cpu", "gpu")), host("gpu1", gres=[GPU], available=False), "down, drained"),
        (Request(job(time_limit=15), "a", ("cpu", "gpu")), host("gpu1", gres=[GPU]), "time limit"),
    ],
)
def test_a_faster_device_that_may_not_be_used_is_rejected_with_its_reason(request_, gpu_host, reason):
    decision = place(request_, cluster(host("cpu1", cores=4), gpu_host), FASTER_ON_GPU).decision
    assert decision.chosen.node == "cpu1"
    assert reason in decision.rejected[0].reason


def test_a_trial_takes_the_untried_device():
    known = Predictor([Run(app="a", device="cpu", seconds=100)])
    nodes = cluster(host("cpu1"), host("gpu1", gres=[GPU]))
    assert place(Request(job(), "a", ("cpu", "gpu")), nodes, known).decision.chosen.device == "cpu"
    trial = Request(job(), "a", ("cpu", "gpu"), tried=frozenset({"cpu"}))
    assert place(trial, nodes, known).decision.chosen.device == "gpu:a100"


@given(st.data())
def test_no_placement_breaks_a_request_or_overfills_a_node(data):
    names = ["cpu1", "cpu2", "cpu3", "gpu1", "gpu2"]
    features = st.frozensets(st.sampled_from("ab"))
    nodes = cluster(
        *(
            host(name, cores=data.draw(st.integers(1, 4)), gres=[GPU] * ("gpu" in name), features=data.draw(features))
            for name in names
        )
    )
    for _ in range(6):
        asked = job(
            cores=data.draw(st.integers(1, 3)),
            features=(data.draw(features),),
            excluded=data.draw(st.frozensets(st.sampled_from(names))),
            exclusive=data.draw(st.booleans()),
        )
        listed = data.draw(st.sampled_from([(), ("cpu", "gpu"), ("cpu", "gpu:k80")]))
        placement = place(Request(asked, "a", listed), nodes, FASTER_ON_GPU)
        if placement.best is None:
            assert placement.avoid == frozenset()
            continue
        slot = placement.best.slot
        node = slot.host.node
        assert node.name not in asked.excluded | placement.avoid
        assert asked.features[0] <= node.features
        assert not slot.added or (listed == ("cpu", "gpu") and slot.has_room)
        assert not (asked.exclusive and slot.neighbours)
        placement.reserve()
        if slot.has_room:
            assert slot.host.free.cores >= 0 and all(gres.count >= 0 for gres in slot.host.free.gres)
