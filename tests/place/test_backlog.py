from builders import NOW, cluster, host, job, occupant, timed

from slurm_hetero.model.job import Mark
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.resources import Gres
from slurm_hetero.place.placement import Step
from slurm_hetero.place.plan import Plan
from slurm_hetero.place.request import Request
from slurm_hetero.predict.predictor import Predictor

FAST, SLOW = Gres("gpu", "fast", 1), Gres("gpu", "slow", 1)
PREDICTOR = timed(
    ("keen", "gpu:fast", 1000), ("keen", "gpu:slow", 9000), ("easy", "gpu:fast", 1000), ("easy", "gpu:slow", 1100)
)


def gpu_host(name, gres, left=None):
    return host(name, *[occupant(left=left, gres=[gres], device=gres.device)] * bool(left), gres=[gres])


def request(app, until=None, **fields):
    return Request(job(id=app, gres=[Gres("gpu", None, 1)], partitions=("gpu",), **fields), app, until=until)


def plan(requests, *hosts, reaction=4, **options):
    placements = Plan(requests, cluster(*hosts, predictor=PREDICTOR, **options), reaction)
    return {each.options.request.job.id: (each.step, *sorted(each.nodes)) for each in placements}


def test_the_scarce_device_goes_to_the_job_that_gains_most_even_if_it_is_second():
    placed = plan([request("easy"), request("keen")], gpu_host("gpu1", FAST), gpu_host("gpu2", SLOW))
    assert placed == {"easy": (Step.START, "gpu2"), "keen": (Step.START, "gpu1")}


def test_the_head_job_is_pinned_to_the_slot_that_suits_it_so_that_the_next_can_pass():
    placed = plan([request("keen"), request("easy")], gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW))
    assert placed == {"keen": (Step.PASS, "gpu1"), "easy": (Step.START, "gpu2")}


def test_a_job_whose_own_nodes_are_down_is_not_pinned_outside_its_partition():
    movable = Request(job(id="keen", mark=Mark(("cpu", "gpu"))), "keen", ("cpu", "gpu"))
    nodes = host("cpu1", available=False), gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW)
    assert plan([movable], *nodes) == {"keen": (Step.START, "gpu2")}


def test_a_job_whose_patience_is_over_takes_what_is_free():
    placed = plan(
        [request("keen", until=NOW + 2), request("easy")], gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW)
    )
    assert placed["keen"] == (Step.START, "gpu2")


def test_no_job_waits_for_a_slot_beyond_its_patience():
    placed = plan([request("keen")], gpu_host("gpu1", FAST, left=2000), gpu_host("gpu2", SLOW))
    assert placed == {"keen": (Step.START, "gpu2")}


def test_without_lookahead_jobs_start_in_their_order():
    hosts = gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW)
    placed = plan([request("keen"), request("easy")], *hosts, policy=Policy(lookahead=0))
    assert placed == {"keen": (Step.START, "gpu2"), "easy": (Step.LEAVE,)}


def test_on_a_full_cluster_one_job_holds_the_next_slot_for_a_matching_if_that_pays():
    def placed(reaction):
        hosts = gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW, left=200)
        return plan([request("keen"), request("easy")], *hosts, reaction=reaction)

    assert placed(4) == {"keen": (Step.STOP, "gpu1"), "easy": (Step.LEAVE,)}
    assert placed(100_000) == {"keen": (Step.LEAVE,), "easy": (Step.LEAVE,)}


def test_a_job_that_lets_others_by_stays_where_it_is_and_the_next_one_holds():
    waiting = request("keen", mark=Mark(to=frozenset({"gpu3"}), yields=True))
    hosts = gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW, left=200), gpu_host("gpu3", FAST, left=400)
    assert plan([waiting, request("easy")], *hosts) == {"keen": (Step.PASS, "gpu3"), "easy": (Step.STOP, "gpu2")}


def test_a_node_with_a_job_pinned_to_it_is_not_given_to_another():
    nodes = cluster(gpu_host("gpu1", FAST), gpu_host("gpu2", SLOW), predictor=PREDICTOR)
    nodes.awaited[nodes.positions["gpu1"]] = "large job"
    assert [each.nodes for each in Plan([request("keen")], nodes)] == [{"gpu2"}]


def test_a_job_does_not_go_on_waiting_for_a_device_that_suits_it_badly():
    steered = request("keen", mark=Mark(to=frozenset({"gpu2"})))
    placed = plan([steered, request("easy")], gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW, left=200))
    assert placed["keen"] == (Step.STOP, "gpu1")


def test_a_job_is_not_pinned_for_losing_a_slot_to_an_earlier_one():
    hosts = gpu_host("gpu1", FAST), gpu_host("gpu2", SLOW, left=200)
    assert plan([request("keen"), request("easy")], *hosts) == {"keen": (Step.START, "gpu1"), "easy": (Step.LEAVE,)}


def test_when_every_job_in_the_matching_lets_others_by_the_next_one_holds():
    def waiting(app, node):
        return request(app, mark=Mark(to=frozenset({node}), yields=True))

    hosts = gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW, left=200), gpu_host("gpu3", SLOW, left=400)
    placed = plan(
        [waiting("keen", "gpu1"), waiting("easy", "gpu2"), request("third")], *hosts, policy=Policy(lookahead=2)
    )
    assert placed["third"] == (Step.STOP, "gpu3")


def test_between_polls_one_newcomer_waits_for_the_better_device_and_the_next_does_not():
    nodes = cluster(gpu_host("gpu1", FAST, left=300), gpu_host("gpu2", SLOW), predictor=PREDICTOR)
    first = Plan((), nodes).place_newcomer(request("keen"))
    assert (first.step, *first.nodes) == (Step.PASS, "gpu1")
    nodes.awaited[nodes.positions["gpu1"]] = "another"
    second = Plan((), nodes).place_newcomer(request("keen"))
    assert (second.step, *second.nodes) == (Step.START, "gpu2")


def test_a_job_is_not_sent_beside_a_hog_because_another_was_matched_to_the_quiet_node():
    hosts = host("cpu1", occupant(0.0, left=9000), cores=8), host("cpu2", occupant(1.0, left=9000), cores=8)
    nodes = cluster(*hosts, predictor=Predictor([], {"idle": {"pressure": 0, "sensitivity": 1}}))
    queue = [Request(job(id=str(number)), "idle") for number in range(3)]
    assert [min(each.nodes) for each in Plan(queue, nodes)] == ["cpu1"] * 3
