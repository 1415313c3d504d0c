import math
from collections import Counter

import pytest
from builders import NOW, cluster, decide, finished, host, job, occupant, place, timed

from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Gres
from slurm_hetero.model.run import Run
from slurm_hetero.model.sample import GPU_MEMORY_PEAK, GPU_POWER, POWER
from slurm_hetero.place.placement import Step
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import Request
from slurm_hetero.predict.estimate import LogEstimate
from slurm_hetero.predict.predictor import Predictor

GPU, OLD_GPU = Gres("gpu", "a100", 1), Gres("gpu", "k80", 1)
ANY_GPU = {"gres": [Gres("gpu", None, 1)], "partitions": ("gpu",)}
FASTER_ON_GPU = timed(("a", "cpu", 100), ("a", "gpu:a100", 20), ("a", "gpu:k80", 60))


def test_reservations_spread_a_burst():
    nodes = cluster(*(host(f"cpu{index}", cores=4) for index in range(3)), spreads=True)
    chosen = [min(each.nodes) for each in Plan([Request(job(id=str(number))) for number in range(6)], nodes)]
    assert set(Counter(chosen).values()) == {2}


def test_an_unmeasured_neighbour_is_not_taken_for_an_idle_one():
    nodes = cluster(host("cpu1", occupant(pressure=None)), host("cpu2", occupant(pressure=0.05)))
    assert decide(Request(job()), nodes).chosen.node == "cpu2"


def test_a_neighbour_who_is_about_to_end_counts_less():
    nodes = cluster(host("cpu1", occupant(1.0, left=5000)), host("cpu2", occupant(1.0, left=5)))
    assert decide(Request(job()), nodes).chosen.node == "cpu2"


@pytest.mark.parametrize(("app", "node"), [("idle", "cpu2"), ("busy", "cpu1")])
def test_a_waiting_job_leaves_the_quiet_node_to_the_next_busy_one(app, node):
    predictor = Predictor([], {"idle": {"pressure": 0, "sensitivity": 0}, "busy": {"pressure": 1, "sensitivity": 1}})
    nodes = cluster(host("cpu1"), host("cpu2", occupant(1.0, app="busy", left=5000)), predictor=predictor)
    assert decide(Request(job(), app), nodes).chosen.node == node


@pytest.mark.parametrize(("times", "device"), [((40, 56, 78, 112, 160), "gpu:a100"), ((78,) * 5, "gpu:k80")])
def test_a_model_that_slurm_would_take_later_must_lead_by_more_than_the_doubt(times, device):
    runs = [Run("a", "gpu:a100", 100)] * 9 + [Run("a", "gpu:k80", seconds) for seconds in times]
    hosts = host("gpu1", gres=[OLD_GPU], weight=2), host("gpu2", gres=[GPU])
    decision = decide(Request(job(**ANY_GPU), "a"), cluster(*hosts, predictor=Predictor(runs)))
    assert decision.chosen.device == device
    assert min(decision.chosen, *decision.runners_up, key=lambda each: each.seconds).device == "gpu:k80"


@pytest.mark.parametrize("weights", [(1, 2, 3), (1, 1, 1)])
def test_two_models_that_have_been_compared_say_nothing_of_a_third(weights):
    """The unknown one is empty, and as a guess it lies between the others."""
    predictor = timed(*((app, f"gpu:{model}", s) for app in "abc" for model, s in (("new", 100), ("mid", 130))))
    new, mid, old = (Gres("gpu", model, 1) for model in ("new", "mid", "old"))
    hosts = [
        host("gpu1", occupant(gres=[new], device="gpu:new", left=9000), gres=[new], weight=weights[0]),
        host("gpu2", occupant(gres=[mid], device="gpu:mid", left=9000), gres=[mid], weight=weights[1]),
        host("gpu3", gres=[mid], weight=weights[1]),
        host("gpu4", gres=[old], weight=weights[2]),
    ]
    assert place(Request(job(**ANY_GPU), "a"), cluster(*hosts, predictor=predictor, spreads=True)).nodes == {"gpu3"}


@pytest.mark.parametrize(("slowdown", "node"), [(1.02, "cpu2"), (1.1, "cpu1")])
def test_a_slowdown_that_nobody_would_notice_is_no_reason_to_take_an_empty_node(slowdown, node):
    class Certain(Predictor):
        def log_slowdown(self, app, device, neighbours, user):
            return LogEstimate(math.log(slowdown), 0.0)

    nodes = cluster(host("cpu1"), host("cpu2", occupant(left=9000)), predictor=Certain())
    assert decide(Request(job(), "a"), nodes).chosen.node == node


def test_max_slowdown_protects_the_jobs_already_there():
    strict = Policy(max_slowdown=1.01)
    decision = decide(Request(job()), cluster(host("cpu1", occupant(0.1), policy=strict), host("cpu2", occupant(1.0))))
    assert decision.chosen.node == "cpu2"
    assert "max_slowdown" in decision.runners_up[0].lost_because


@pytest.mark.parametrize(("limit", "node"), [(2000, "cpu1"), (1010, "cpu2")])
def test_no_neighbour_is_pushed_past_its_time_limit(limit, node):
    nodes = cluster(host("cpu1", occupant(0.1, left=1000, time_limit=limit)), host("cpu2", occupant(1.0, left=9000)))
    assert decide(Request(job()), nodes).chosen.node == node


@pytest.mark.parametrize(
    "guarded",
    [{"policy": Policy(max_slowdown=1.01), "limit": None}, {"policy": None, "limit": 9010}],
    ids=["max_slowdown", "time limit"],
)
def test_where_the_only_room_would_break_a_rule_the_job_waits_until_its_patience_ends(guarded):
    def step(until):
        there = host("cpu1", occupant(1.0, left=9000, time_limit=guarded["limit"]), policy=guarded["policy"])
        placement = place(Request(job(), until=until), cluster(there, host("cpu2", occupant(left=9000, cores=2))))
        return placement.step, placement.nodes

    assert step(None) == (Step.PASS, {"cpu2"})
    assert step(NOW) == (Step.START, {"cpu1"})


def test_a_node_that_is_off_is_never_excluded_or_chosen():
    nodes = cluster(host("cpu1", policy=Policy(mode="off")), host("cpu2", occupant(0.1)), host("cpu3", occupant(1.0)))
    assert (place(Request(job()), nodes).nodes, nodes.managed(("cpu",))) == ({"cpu2"}, {"cpu2", "cpu3"})


def test_no_job_is_pinned_away_from_a_node_that_is_off():
    hosts = host("gpu1", gres=[OLD_GPU]), host("gpu2", occupant(left=5, gres=[GPU]), gres=[GPU])
    off = host("gpu3", gres=[GPU], policy=Policy(mode="shadow"))
    assert place(Request(job(**ANY_GPU), "a"), cluster(*hosts, off, predictor=FASTER_ON_GPU)).step is Step.START


def test_on_a_full_cluster_the_first_slot_to_free_needs_no_steering():
    nodes = cluster(host("cpu1", occupant(left=10, cores=2)), host("cpu2", occupant(left=500, cores=2)))
    placement = place(Request(job()), nodes)
    assert (placement.decision(nodes).outcome, placement.nodes) == ("left", frozenset())


@pytest.mark.parametrize(("at_most", "to"), [(20, {"cpu2"}), (5000, set())])
def test_a_job_waits_for_a_better_slot_only_if_the_wait_is_surely_short(at_most, to):
    nodes = cluster(
        host("cpu1", occupant(left=10), occupant(1.0, left=9000)),
        host("cpu2", occupant(left=20, cores=2, left_at_most=at_most)),
    )
    assert place(Request(job(time_limit=2000)), nodes).nodes == to


@pytest.mark.parametrize(("left", "step", "node"), [(5, Step.PASS, "gpu2"), (50, Step.START, "gpu1")])
def test_waiting_for_a_better_device_is_weighed_against_starting_on_a_worse(left, step, node):
    hosts = host("gpu1", gres=[OLD_GPU]), host("gpu2", occupant(left=left, gres=[GPU]), gres=[GPU])
    predictor = timed(("a", "gpu:a100", 20), ("a", "gpu:k80", 100))
    placement = place(Request(job(**ANY_GPU), "a"), cluster(*hosts, predictor=predictor))
    assert (placement.step, placement.nodes) == (step, {node})


@pytest.mark.parametrize(
    ("limit", "slots", "step"), [(600, 1, Step.PASS), (86400, 1, Step.START), (86400, 9, Step.PASS)]
)
def test_a_wait_counts_that_the_awaited_job_may_overrun_once_the_free_slot_is_gone(limit, slots, step):
    awaited = occupant(left=100, gres=[GPU], time_limit=limit)
    hosts = host("gpu0", awaited, gres=[GPU]), *(host(f"gpu{n + 1}", gres=[OLD_GPU]) for n in range(slots))
    predictor = timed(("a", "gpu:a100", 100), ("a", "gpu:k80", 600))
    assert place(Request(job(**ANY_GPU), "a"), cluster(*hosts, predictor=predictor)).step is step


def test_a_job_that_waits_for_an_accelerator_is_not_moved_until_one_is_free():
    hosts = (
        host("cpu1"),
        host("cpu2", occupant(left=900, cores=2)),
        host("gpu1", occupant(left=2, gres=[GPU]), gres=[GPU]),
    )
    placement = place(Request(job(), "a", ("cpu", "gpu")), cluster(*hosts, predictor=FASTER_ON_GPU))
    assert (placement.step, placement.nodes, placement.is_move) == (Step.PASS, {"cpu2"}, False)


def test_a_move_names_the_gpus_model():
    nodes = cluster(host("cpu1"), host("gpu1", gres=[GPU]), predictor=FASTER_ON_GPU)
    placement = place(Request(job(), "a", ("cpu", "gpu")), nodes)
    assert (placement.decision(nodes).outcome, placement.best.pool.added) == ("moved", GPU)


@pytest.mark.parametrize(
    ("asked", "gpu_host", "reason"),
    [
        (job(), host("gpu1", occupant(left=1, gres=[GPU]), gres=[GPU]), "no gpu is free"),
        (job(cores=3), host("gpu1", cores=4, gres=[GPU]), "larger than the site allows"),
        (job(), host("gpu1", gres=[GPU], policy=Policy(devices=("cpu",))), "not offer"),
        (job(), host("gpu1", gres=[GPU], available=False), "down, drained"),
        (job(time_limit=15), host("gpu1", gres=[GPU]), "time limit"),
        (job(time_limit=600), host("gpu1", gres=[GPU], reserved_from=NOW + 300), "reserved before"),
        (job(), host("gpu1", gres=[GPU], gpu_memory=((16e9, 0),)), "have needed more memory than gpu:a100 has"),
    ],
)
def test_a_faster_device_that_may_not_be_used_is_rejected_with_its_reason(asked, gpu_host, reason):
    summaries = [finished("a", "gpu:h100", **{GPU_MEMORY_PEAK: 20e9})]
    nodes = cluster(host("cpu1", cores=4), gpu_host, predictor=FASTER_ON_GPU, summaries=summaries)
    decision = decide(Request(asked, "a", ("cpu", "gpu")), nodes)
    assert decision.chosen.node == "cpu1"
    assert reason in decision.rejected[0].reason


def test_a_job_that_ends_before_a_reservation_may_use_its_node():
    nodes = cluster(host("cpu1", occupant(1.0)), host("cpu2", reserved_from=NOW + 700))
    assert decide(Request(job(time_limit=600)), nodes).chosen.node == "cpu2"


def test_a_slot_that_slurm_refuses_gives_way_to_the_next():
    nodes = cluster(host("gpu1", gres=[OLD_GPU]), host("gpu2", gres=[GPU]), predictor=FASTER_ON_GPU)

    (placement,) = Plan(
        [Request(job(**ANY_GPU), "a", refused={("gpu", "gpu:a100"): "it would break the limit"})], nodes
    )
    assert (placement.nodes, placement.decision(nodes).rejected[0].reason) == ({"gpu1"}, "it would break the limit")


def test_a_trial_takes_the_untried_device():
    def device(**fields):
        nodes = cluster(host("cpu1"), host("gpu1", gres=[GPU]), predictor=timed(("a", "cpu", 100)))
        return decide(Request(job(), "a", ("cpu", "gpu"), **fields), nodes).chosen.device

    assert (device(), device(tried=frozenset({"cpu"}))) == ("cpu", "gpu:a100")


def test_a_device_that_is_far_slower_for_every_other_app_gets_no_trial():
    others = [row for app in "bcdefg" for row in ((app, "cpu", 100), (app, "gpu:a100", 3000))]
    nodes = cluster(
        host("cpu1"),
        host("gpu1", gres=[GPU]),
        predictor=timed(("a", "cpu", 100), *others),
        summaries=[finished("a", "cpu")] * 20,
    )
    assert decide(Request(job(), "a", ("cpu", "gpu"), tried=frozenset({"cpu"})), nodes).chosen.device == "cpu"


@pytest.mark.parametrize(
    ("objective", "watts", "device"),
    [
        ("time", 500, "gpu:a100"),
        ("energy", 500, "gpu:k80"),  # 500 W for 20 s against 100 W for 60 s
        ("energy", 200, "gpu:a100"),
        ("energy_delay", 500, "gpu:a100"),
        ("energy_delay", 1200, "gpu:k80"),
        ("energy", None, "gpu:a100"),
    ],
)
def test_the_objective(objective, watts, device):
    policy = Policy(objective=objective)
    power = (
        [
            finished("a", "gpu:a100", **{POWER: watts, GPU_POWER: 1}),
            finished("a", "gpu:k80", **{POWER: 100, GPU_POWER: 1}),
        ]
        if watts
        else []
    )
    hosts = host("gpu1", gres=[OLD_GPU], policy=policy), host("gpu2", gres=[GPU], policy=policy)
    nodes = cluster(*hosts, predictor=FASTER_ON_GPU, summaries=power)
    assert decide(Request(job(**ANY_GPU), "a"), nodes).chosen.device == device


def test_among_thousands_of_nodes_the_one_quiet_neighbour_is_found():
    hosts = [host(f"cpu{index}", occupant(0.02 if index == 1234 else 0.9, left=5000)) for index in range(2000)]
    assert place(Request(job()), cluster(*hosts)).nodes == {"cpu1234"}
