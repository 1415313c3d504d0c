"""A job's life, when nothing goes wrong."""

from dataclasses import replace

import pytest
from story_kit import Story, cpu, gpu, two_gpus

from slurm_hetero.model.job import Mark
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.scheduler.instructions import CountAddedWait, FetchScripts, UpdateJob
from slurm_hetero.scheduler.settings import Settings

ANYWHERE = ("cpu", "gpu")


def hogs(first="cpu1", cores=2, **settings):
    """Two hogs halve each other's speed, and an idler neither minds nor harms one. Slurm fills the `first` node."""
    story = Story(*(replace(cpu(name, cores), weight=1 + (name != first)) for name in ("cpu1", "cpu2")), **settings)
    story.teach(("hog", "cpu", 100), ("hog", "cpu", 200, "hog"), ("hog", "cpu", 100, "idler"))
    story.teach(("idler", "cpu", 100), ("idler", "cpu", 100, "hog"))
    return story


@pytest.mark.parametrize(("busy", "idle"), [("cpu1", "cpu2"), ("cpu2", "cpu1")])
def test_a_hog_joins_the_idler_with_one_update(busy, idle):
    story = hogs(first=busy)
    story.occupy(busy, "hog", cores=1)
    story.occupy(idle, "idler", cores=1)
    job = story.submit("hog")
    assert (story.node_of(job), story.decision(job).outcome) == (idle, "steered")
    assert len(story.all_told(UpdateJob)) == 1
    assert story.all_told(CountAddedWait) == [CountAddedWait("gate", 0)]


def test_a_burst_does_not_pile_onto_the_node_that_looked_best():
    story = hogs(cores=3)
    story.occupy("cpu1", "idler", cores=1)
    jobs = story.submit("hog", wait=0), story.submit("hog")
    assert sorted(map(story.node_of, jobs)) == ["cpu1", "cpu2"]


def test_a_burst_larger_than_one_step_is_placed_inside_its_gate():
    story = Story(*(cpu(f"cpu{number}", 100) for number in range(3)))
    jobs = [story.submit(wait=0) for _ in range(200)]
    story.wait(3)
    assert all(map(story.steered_to, jobs))
    assert len(story.all_told(UpdateJob)) == sum(len(each.jobs) for each in story.all_told(FetchScripts)) == 200


@pytest.mark.parametrize(("on_gpu", "node", "outcome"), [(60, "gpu1", "moved"), (2000, "cpu1", "steered")])
def test_a_job_goes_to_the_listed_device_where_it_is_fastest(on_gpu, node, outcome):
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a"))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", on_gpu))
    job = story.submit("solver", ANYWHERE)
    decision = story.decision(job)
    assert (story.steered_to(job), decision.outcome) == (node, outcome)
    assert {each.lost_because for each in decision.runners_up if each.device != decision.chosen.device} == {
        "slower there"
    }


@pytest.mark.parametrize(("app", "node", "outcome"), [("never-seen", None, "left"), ("solver", "gpu1", "moved")])
def test_under_the_bare_flag_only_an_app_that_has_worked_on_a_device_is_moved_to_it(app, node, outcome):
    story = Story(cpu("cpu1"), gpu("gpu1", "a"), partitions={"gpu": {"billing_weights": {"cpu": 0.1}}})
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    story.submit("solver", ANYWHERE, seconds=60, wait=90)
    story.occupy("cpu1")
    job = story.submit(app, wait=20)
    assert (story.node_of(job), story.decision(job).outcome) == (node, outcome)
    assert story.job(job).partitions == (("gpu",) if node else ("cpu",))


def test_a_listed_device_is_tried_once_and_then_only_within_the_budget():
    story, nodes = Story(cpu("cpu1"), gpu("gpu1", "a")), []
    for _ in range(4):
        nodes.append(story.node_of(job := story.submit("tour", ANYWHERE)))
        story.wait(3 if nodes[-1] == "cpu1" else 30)
        story.end(job)
    assert nodes == ["cpu1", "gpu1", "cpu1", "cpu1"]


def test_a_move_is_taken_back_if_the_device_goes_while_it_is_under_way():
    story = Story(cpu("cpu1"), gpu("gpu1", "a"))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    with story.slow(UpdateJob):
        job = story.submit("solver", ANYWHERE)
        assert [each.update.partitions for each in story.unanswered] == [("gpu",)]
        story.occupy("gpu1", time_limit=36_000)
    assert (story.node_of(job), story.job(job).request.gres) == ("cpu1", ())


def test_a_job_whose_slot_was_taken_is_steered_again():
    story = hogs()
    story.occupy("cpu1", "hog", cores=1)
    job = story.submit("hog", eligible=int(story.now) + 8)
    assert story.slurm.allowed_nodes(job) == {"cpu2"}
    story.occupy("cpu2", time_limit=360_000)
    story.wait(6)
    assert story.node_of(job) == "cpu1"


@pytest.mark.parametrize(("order", "first_freed"), [(("keen", "easy"), "slow1"), (("easy", "keen"), "fast1")])
def test_a_slot_goes_to_the_waiting_job_that_suits_it_though_another_is_first(order, first_freed):
    story = two_gpus(backfill_seconds=2)
    blockers = {node: story.occupy(node, "brief") for node in ("fast1", "slow1")}
    head, second = (story.submit(app, gpus=1) for app in order)
    story.end(blockers.pop(first_freed), wait=5)
    assert (story.node_of(head), story.node_of(second)) == (None, first_freed)


def test_when_its_patience_ends_a_job_takes_the_worse_device():
    story = two_gpus()
    story.occupy("fast1", "brief")
    job = story.submit("keen", gpus=1, wait=40)
    assert (story.node_of(job), story.job(job).yields) == (None, True)
    story.wait(22)
    assert story.node_of(job) == "slow1"
    assert [40 < each.seconds <= 62 for each in story.all_told(CountAddedWait) if each.cause == "slot"] == [True]


def test_the_canary_steers_only_its_own_jobs_and_weighs_the_rest():
    story = hogs(canary={"accounts": ["staff"]})
    story.occupy("cpu1", "hog", cores=1)
    outside = story.submit("hog", account="others", wait=4)
    decision = story.decision(outside)
    assert (story.node_of(outside), decision.outcome, decision.chosen.node) == ("cpu1", "shadow", "cpu2")
    story.end(outside)
    assert story.store.summaries[int(outside)].saving == decision.saving > 0.5
    assert story.node_of(story.submit("hog", account="staff")) == "cpu2"


@pytest.mark.parametrize(
    ("service", "agents", "node", "outcome"),
    [(None, None, "cpu1", "shadow"), ("on", None, "cpu2", "steered"), (None, "on", "cpu2", "steered")],
)
def test_a_job_is_only_watched_unless_some_config_says_on(service, agents, node, outcome):
    story = hogs(mode=service)
    story.store.policies |= dict.fromkeys(story.slurm.nodes, NodePolicy(mode=agents))
    story.occupy("cpu1", "hog", cores=1)
    job = story.submit("hog", mark=Mark(app="hog"), wait=4)
    assert (story.node_of(job), story.decision(job).outcome) == (node, outcome)


def test_a_service_that_comes_back_with_no_mode_frees_the_jobs_that_were_steered():
    story = two_gpus()
    story.occupy("fast1", "brief")
    job = story.submit("keen", gpus=1)
    assert story.node_of(job) is None
    story.settings = Settings(poll_seconds=1)
    story.restart_service(wait=4)
    assert story.node_of(job) == "slow1"


def test_the_kill_switch_undoes_steering():
    story = two_gpus()
    story.occupy("fast1", "brief")
    job = story.submit("keen", gpus=1)
    assert story.node_of(job) is None
    story.is_off = True
    story.wait(3)
    assert (story.node_of(job), story.decision(job).why) == ("slow1", "an admin has switched slurm-hetero off")


def test_a_node_whose_policy_changes_is_used_by_it():
    story = Story(cpu("cpu1"), gpu("gpu1", "a", 2))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    nodes = []
    for policy in (NodePolicy(mode="off"), NodePolicy()):
        story.store.policies["gpu1"] = policy
        story.wait(2)
        nodes.append(story.node_of(story.submit("solver", ANYWHERE)))
    assert nodes == ["cpu1", "gpu1"]


def test_a_decision_that_was_carried_out_is_not_rewritten_by_shadow_mode():
    story = hogs()
    story.occupy("cpu1", "hog", cores=1)
    job = story.submit("hog")
    story.settings = Settings(poll_seconds=1)
    story.restart_service(wait=30)
    assert (story.node_of(job), story.decision(job).outcome) == ("cpu2", "steered")


def test_a_poll_with_many_changes_is_taken_in_over_several_steps(monkeypatch):
    monkeypatch.setattr("slurm_hetero.scheduler.jobs._CHANGES_A_STEP", 2)
    story = Story(*(cpu(f"cpu{number}", 10) for number in range(3)))
    jobs = [story.submit(wait=0) for _ in range(20)]
    story.restart_service(wait=3)
    assert all(map(story.steered_to, jobs)) and len(story.all_told(UpdateJob)) == 20
