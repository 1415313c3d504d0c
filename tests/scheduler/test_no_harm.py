"""A marked job, and everyone around it, is no worse off than under plain Slurm."""

from dataclasses import replace

import pytest
from story_kit import UNDO_TIMER_SECONDS, USER, Story, cpu, gpu, two_gpus

from slurm_hetero.model.job import State
from slurm_hetero.model.node import Access
from slurm_hetero.model.shape import Shape
from slurm_hetero.place import steering
from slurm_hetero.place.options import AWAITED
from slurm_hetero.place.packing import KEPT_WHOLE
from slurm_hetero.place.plan import PASSES
from slurm_hetero.scheduler.instructions import CountAddedWait, CountIdleRoom, CountPutBack, ReadNode, UpdateJob

ANYWHERE = ("cpu", "gpu")
CPUS = cpu("cpu1"), cpu("cpu2")  # two, so that a job that is not moved is still seen to be steered


def solver_site(*nodes, on_gpu=60, **settings):
    story = Story(*nodes, **settings)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", on_gpu))
    return story


def waits_for_the_fast_gpu(**settings):
    story = two_gpus(**settings)
    story.occupy("fast1", "brief", cores=1)
    return story, story.submit("keen", gpus=1)


@pytest.mark.parametrize("poll_seconds", [1, 300], ids=["seen by a poll", "come since the last poll"])
def test_no_job_is_moved_to_a_gpu_that_slurm_keeps_for_an_older_one(poll_seconds):
    story = solver_site(*CPUS, gpu("gpu1", "a", 2), poll_seconds=poll_seconds)
    story.submit(marked=False, gpus=1)
    story.submit(marked=False, gpus=2)
    story.service.nudge(USER)  # so that the next one is not answered with a poll
    story.wait(1)
    story.submit(marked=False, gpus=2)
    job = story.submit("solver", ANYWHERE)
    assert (story.steered_to(job), AWAITED in story.reasons(job)) == ("cpu1", True)


@pytest.mark.parametrize(("is_wanted", "node"), [(True, "cpu1"), (False, "gpu1")])
def test_a_planned_node_is_kept_only_while_a_job_waits_that_it_can_be_meant_for(is_wanted, node):
    story = solver_site(*CPUS, gpu("gpu1", "a"))
    story.slurm.nodes["gpu1"] = replace(story.slurm.nodes["gpu1"], planned=True)
    if is_wanted:
        story.submit(marked=False, gpus=1, eligible=int(story.now) + 100)
    story.wait(2)
    assert story.steered_to(story.submit("solver", ANYWHERE)) == node


def test_no_job_is_moved_to_a_node_that_backfill_has_just_planned():
    story = solver_site(*CPUS, gpu("gpu1", "a"))
    with story.slow(ReadNode):
        job = story.submit("solver", ANYWHERE)
        assert [each.node for each in story.unanswered] == ["gpu1"]
        story.submit(marked=False, gpus=1, eligible=int(story.now) + 100, wait=0)
        story.slurm.nodes["gpu1"] = replace(story.slurm.nodes["gpu1"], planned=True)
    story.wait(2)
    assert (story.steered_to(job), story.job(job).request.gres) == ("cpu1", ())


def test_no_job_is_moved_to_where_it_could_be_preempted():
    story = solver_site(*CPUS, gpu("gpu1", "a"), partitions={"gpu": {"preemptible": True}})
    job = story.submit("solver", ANYWHERE)
    assert (story.steered_to(job), story.reasons(job)) == ("cpu1", ["in partition gpu, the job could be preempted"])


@pytest.mark.parametrize(("qos", "node"), [("a,b", "gpu1"), ("a,c", "cpu1")])
def test_a_job_with_several_qos_may_go_where_one_of_them_is_allowed(qos, node):
    story = solver_site(*CPUS, gpu("gpu1", "a"), partitions={"gpu": {"qos": Access(frozenset("b"))}})
    assert story.steered_to(story.submit("solver", ANYWHERE, qos=qos)) == node


@pytest.mark.parametrize(("licensed", "node"), [(True, "cpu1"), (False, "gpu1")])
def test_a_job_that_needs_a_licence_is_steered_and_not_moved(licensed, node):
    story = solver_site(*CPUS, gpu("gpu1", "a"))
    assert story.steered_to(story.submit("solver", ANYWHERE, shape=Shape(licensed=licensed))) == node


@pytest.mark.parametrize(("on_gpu", "node"), [(60, "gpu1"), (2000, None)])
def test_a_job_that_slurm_might_spread_over_nodes_is_moved_only_to_a_faster_device(on_gpu, node):
    story = solver_site(cpu("cpu1"), gpu("gpu1", "a", cores=2), on_gpu=on_gpu)
    story.occupy("cpu1", cores=1, time_limit=1e6)
    assert story.node_of(story.submit("solver", ANYWHERE, cores=2, shape=Shape(may_span=True))) == node


@pytest.mark.parametrize(("preempts", "node"), [(True, "slow1"), (False, None)])
def test_a_job_that_may_preempt_is_never_made_to_wait(preempts, node):
    story, job = waits_for_the_fast_gpu(partitions={"gpu": {"preempts": preempts}})
    assert story.node_of(job) == node


@pytest.mark.parametrize(("may_span", "node"), [(True, "slow1"), (False, None)])
def test_a_job_that_may_span_nodes_is_never_made_to_wait(may_span, node):
    story = two_gpus()
    story.occupy("fast1", "brief")
    assert story.node_of(story.submit("keen", gpus=1, shape=Shape(may_span=may_span))) == node


@pytest.mark.parametrize(("asleep", "node"), [(True, "slow1"), (False, None)])
def test_no_job_is_made_to_wait_while_slurm_could_wake_a_node_for_it(asleep, node):
    story = Story(gpu("fast1", "fast"), gpu("slow1", "slow"), replace(gpu("z", "fast"), available=False, asleep=asleep))
    story.teach(("keen", "gpu:fast", 100), ("keen", "gpu:slow", 2000), ("brief", "gpu:fast", 3))
    story.occupy("fast1", "brief")
    assert story.node_of(story.submit("keen", gpus=1)) == node


def test_a_placed_job_goes_by_a_waiting_one_at_the_next_backfill_and_is_told_so():
    story, job = waits_for_the_fast_gpu()
    later = story.submit("easy", gpus=1)
    assert (story.node_of(later), story.decision(later).why.endswith(PASSES)) == (None, True)
    story.wait(32)
    assert (story.node_of(later), story.node_of(job), story.slurm.allowed_nodes(job)) == ("slow1", None, {"fast1"})
    waited = story.job(later).start - story.job(later).submitted
    counted = [each.seconds for each in story.all_told(CountAddedWait) if each.cause == "slot"]
    assert waited > 15 and counted == [pytest.approx(waited, abs=2)] and not story.all_told(CountPutBack)


def test_a_wait_is_given_up_once_it_holds_up_a_job_that_is_left_to_slurm():
    story = Story(gpu("fast1", "fast"), gpu("slow1", "slow", 2))
    story.teach(("keen", "gpu:fast", 100), ("keen", "gpu:slow", 2000), ("brief", "gpu:fast", 3))
    story.occupy("fast1", "brief")
    job = story.submit("keen", gpus=1)
    assert story.job(job).yields
    later = story.submit(gpus=1, marked=False, wait=3)
    assert (story.node_of(job), story.node_of(later)) == ("slow1", "slow1")


@pytest.mark.parametrize(("backfill_seconds", "node"), [(60, None), (300, "slow1"), (None, "slow1")])
def test_no_job_is_made_to_wait_where_backfill_is_too_rare_to_start_the_next(backfill_seconds, node):
    story, job = waits_for_the_fast_gpu(backfill_seconds=backfill_seconds)
    assert (story.node_of(job), story.decision(job).outcome) == (node, "steered")


def test_no_job_is_moved_in_behind_one_that_is_made_to_wait():
    story, _ = waits_for_the_fast_gpu()
    story.teach(("solver", "cpu", 900), ("solver", "gpu:slow", 60))
    job = story.submit("solver", ANYWHERE)
    assert (story.node_of(job), AWAITED in story.reasons(job)) == ("cpu1", True)


@pytest.mark.parametrize("marked", [False, True])
def test_a_job_stops_waiting_for_a_node_whose_free_cores_another_needs(marked):
    story, job = waits_for_the_fast_gpu(cores=4)
    assert story.job(job).yields
    other = story.submit(marked=marked, cores=2, partitions=("gpu",), wait=4)
    assert (story.node_of(other), story.node_of(job)) == ("fast1", "slow1")


def test_it_does_so_too_if_the_others_need_is_not_seen():
    story = Story(gpu("fast1", "fast", cores=4), gpu("slow1", "slow", cores=4))
    story.teach(("keen", "gpu:fast", 100), ("keen", "gpu:slow", 2000), ("brief", "gpu:fast", 3))
    story.occupy("fast1", "brief", cores=1)
    assert story.job(story.submit("keen", gpus=1)).yields
    other = story.submit(marked=False, partitions=("gpu",), on="fast1", wait=0)
    story.slurm.hide_request(other, excluded=frozenset())
    story.wait(14)
    assert story.node_of(other) == "fast1"


@pytest.mark.parametrize(("cores", "node"), [(4, "slow1"), (1, None)])
def test_with_rare_polls_no_job_waits_on_a_node_with_free_cores(cores, node):
    story = two_gpus(cores=cores, poll_seconds=20)
    story.occupy("fast1", "brief", cores=1, wait=30)
    assert story.node_of(story.submit("keen", gpus=1)) == node


def test_with_the_service_dead_no_job_goes_on_waiting():
    story, job = waits_for_the_fast_gpu(patience_seconds=1800)
    story.wait(2 * UNDO_TIMER_SECONDS)
    assert story.job(job).yields
    story.kill_service()
    story.wait(UNDO_TIMER_SECONDS + 1)
    assert story.node_of(job) == "slow1"


def test_with_the_service_dead_a_job_whose_node_is_drained_takes_an_idle_one():
    story = Story(cpu("cpu1"), cpu("cpu2"))
    story.occupy("cpu1", cores=1)
    job = story.submit(eligible=int(story.now) + 8)
    (node,) = story.slurm.allowed_nodes(job)
    story.kill_service()
    story.slurm.drain(node)
    story.wait(UNDO_TIMER_SECONDS + 1)
    assert story.node_of(job) not in (None, node)


@pytest.mark.parametrize(("other_gpus", "node"), [((), "cpu1"), ((gpu("gpu2", "a"),), "gpu2")])
def test_no_job_is_moved_to_a_gpu_whose_epilog_still_runs(other_gpus, node):
    story = solver_site(*CPUS, gpu("gpu1", "a"), *other_gpus)
    story.slurm.epilog_seconds = 100
    story.end(story.occupy("gpu1"))
    assert story.steered_to(story.submit("solver", ANYWHERE)) == node


def test_nor_to_one_whose_epilog_has_begun_since_the_poll():
    story = solver_site(*CPUS, gpu("gpu1", "a", 2), poll_seconds=300)
    story.slurm.epilog_seconds, other = 100, story.submit(marked=False, gpus=1)
    with story.slow(ReadNode):
        job = story.submit("solver", ANYWHERE)
        story.end(other, wait=0)
    assert story.steered_to(job) == "cpu1"


def test_a_job_that_does_not_start_where_it_is_sent_is_put_back_and_counted():
    story = Story(cpu("cpu1"), cpu("cpu2"))
    story.occupy("cpu1", cores=1)
    story.slurm.secretly_full.add("cpu1")
    job = story.submit(wait=8)
    assert steering.is_steered(story.job(job))
    story.wait(4)
    assert (story.node_of(job), story.decision(job).outcome) == ("cpu2", "left")
    assert [8 < each.seconds < 12 for each in story.all_told(CountAddedWait) if each.cause == "stall"] == [True]
    story.end(job, wait=35)
    assert story.store.summaries[int(job)].harm.put_back and len(story.all_told(CountPutBack)) == 1


def test_the_room_that_a_waiting_job_leaves_idle_is_counted():
    story, job = waits_for_the_fast_gpu()
    story.wait(70)
    story.end(job, wait=35)
    harm = story.store.summaries[int(job)].harm
    assert harm.idle_core_seconds == pytest.approx(sum(each.core_seconds for each in story.all_told(CountIdleRoom)))
    waited = story.job(job).start - story.job(job).submitted
    assert waited > 40 and (harm.idle_core_seconds, harm.wait_seconds) == pytest.approx((waited, waited), abs=2)


def roomy(slowed=200, **settings):
    story = Story(*(cpu(f"cpu{number}", 4) for number in range(4)), **settings)
    story.teach(("hog", "cpu", 100), ("hog", "cpu", slowed, "hog"))
    story.teach(*((f"app{n}", "cpu", 100, *beside) for n in range(4) for beside in ((), ("app0",), ("app1",))))
    return story


@pytest.mark.parametrize(("app", "spreads", "nodes"), [("unknown", False, 1), ("hog", False, 3), ("unknown", True, 3)])
def test_where_slurm_packs_only_jobs_that_clearly_mind_each_other_are_spread(app, spreads, nodes):
    story = roomy(partitions={"cpu": {"spreads": spreads}})
    jobs = [story.submit(app) for _ in range(3)]
    assert all(map(story.steered_to, jobs)) and len(set(map(story.node_of, jobs))) == nodes
    assert (KEPT_WHOLE in story.reasons(jobs[1])) == (nodes == 1)


@pytest.mark.parametrize(
    ("large_jobs", "since", "policy", "nodes"),
    [(3, 0, {}, 1), (2, 0, {}, 2), (3, 250, {}, 2), (3, 0, {"keep_whole_nodes": False}, 2), (3, 0, {"slowed": 200}, 2)],
)
def test_a_mild_slowdown_is_borne_while_jobs_that_need_whole_nodes_keep_coming(large_jobs, since, policy, nodes):
    story = roomy(**{"slowed": 115} | policy)
    for _ in range(large_jobs):
        story.submit(marked=False, exclusive=True, seconds=20, wait=0)
    story.wait(25 + since)
    jobs = [story.submit("hog") for _ in range(2)]
    assert all(map(story.steered_to, jobs)) and len(set(map(story.node_of, jobs))) == nodes
    assert (KEPT_WHOLE in story.reasons(jobs[1])) == (nodes == 1)


def test_a_partition_with_a_setting_that_is_not_modelled_is_left_to_slurm():
    story = Story(cpu("cpu1"), cpu("cpu2"), partitions={"cpu": {"unmodelled": "ExclusiveUser=YES"}})
    job = story.submit()
    assert story.job(job).state is State.RUNNING and "ExclusiveUser=YES" in story.decision(job).why
    assert [each.update.excluded for each in story.all_told(UpdateJob)] == [None]


def test_a_job_whose_id_was_used_before_is_not_taken_for_the_old_one():
    story = solver_site(*CPUS, gpu("gpu1", "a"))
    story.end(old := story.submit("solver", ANYWHERE), wait=400)
    story.slurm.reset_ids()
    new = story.submit("another")
    assert (new, story.decision(new).app, story.decision(new).time > story.now - 5) == (old, f"{USER}/another", True)
