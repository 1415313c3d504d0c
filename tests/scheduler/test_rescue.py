"""A job with --hetero-retry is run once more, on a device that should serve."""

from dataclasses import replace

import pytest
from progress_kit import Agents
from story_kit import Story, cpu, gpu

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import State
from slurm_hetero.model.node import Hardware
from slurm_hetero.model.run import WALL
from slurm_hetero.scheduler.instructions import RequeueJob, StoreFinished, UpdateJob

MEMORY, HOUR = Failure.GPU_MEMORY, 3600


def campus(*more, **settings):
    """Slurm prefers `old`."""
    return Story(gpu("old", "k80"), *(replace(each, weight=2) for each in (gpu("new", "a100"), *more)), **settings)


def on_old(story, **fields):
    others = [story.occupy(name) for name in story.slurm.nodes if name != "old"]
    job = story.submit(gpus=1, **{"retry": True} | fields)
    story.wait(12)
    assert story.node_of(job) == "old"
    for other in others:
        story.end(other, wait=0)
    return job


@pytest.mark.parametrize("hidden", [False, True])
def test_a_job_that_its_device_fails_runs_on_another_while_its_dependent_waits(hidden):
    job = on_old(story := campus(cpu("cpu1")))
    after = story.submit(marked=False, depends_on=(int(job),))
    story.fail(job, MEMORY, hidden, wait=5)
    assert (story.job(job).restarts, story.slurm.allowed_nodes(job)) == (1, {"new"})
    story.wait(125)
    assert (story.node_of(job), story.node_of(after)) == ("new", None)
    assert (story.decision(job).rescued_from, story.decision(job).rescued_for) == ("gpu:k80", MEMORY)
    story.end(job)
    stored = [each for each in story.all_told(StoreFinished) if each.job == job]
    attempts = [(each.summary.device, each.summary.failure, each.summary.succeeded) for each in stored]
    assert attempts == [("gpu:k80", MEMORY, False), ("gpu:a100", None, True)]
    assert WALL not in [run.source for run in stored[0].runs]


@pytest.mark.parametrize(
    ("fields", "failure"),
    [
        ({"retry": False}, MEMORY),
        ({"may_requeue": False}, MEMORY),
        ({}, Failure.OWN),
        ({"on": "old"}, MEMORY),
        ({"devices": ("gpu:k80",)}, Failure.ARCHITECTURE),
    ],
)
def test_no_rescue_without_consent_a_devices_fault_and_another_device(fields, failure):
    job = on_old(story := campus(), **fields)
    story.fail(job, failure, wait=40)
    assert (story.job(job).state, story.job(job).restarts) == (State.FAILED, 0)


@pytest.mark.parametrize(("mib", "allowed"), [(8000, None), (16000, None), (40000, {"third"})])
def test_a_job_that_lacks_memory_is_rescued_only_onto_more(mib, allowed):
    story = campus(gpu("third", "other"), gpu_mib={"old": 16000, "new": 12000, "third": mib})
    story.fail(job := on_old(story), MEMORY, wait=40)
    assert (story.slurm.allowed_nodes(job) if story.job(job).restarts else None) == allowed
    assert (story.decision(job).outcome == "not_rescued") == (allowed is None)


@pytest.mark.parametrize(("sets", "restarts"), [({"sse4_2"}, 0), ({"avx", "avx2"}, 1), ({"sse4_2", "avx"}, 1)])
def test_an_illegal_instruction_is_not_rescued_onto_a_processor_with_fewer_instructions(sets, restarts):
    has = {"old": {"sse4_2", "avx"}, "other": sets}
    nodes = [replace(cpu(name, 1, name), hardware=Hardware(name, (), frozenset(own))) for name, own in has.items()]
    story = Story(*nodes)
    story.occupy("other")
    story.fail(job := story.submit(retry=True, wait=12), Failure.ARCHITECTURE, wait=40)
    assert story.job(job).restarts == restarts


def test_a_job_is_not_rescued_onto_a_device_that_has_failed_its_app():
    story = campus()
    story.fail(story.submit(gpus=1, on="new", wait=12), Failure.ARCHITECTURE)
    story.fail(job := on_old(story), MEMORY, wait=40)
    assert (story.job(job).restarts, story.decision(job).outcome) == (0, "not_rescued")


def test_a_job_is_not_rescued_twice_even_by_a_new_leader():
    story = campus(gpu("third", "other"))
    story.fail(job := on_old(story), Failure.ARCHITECTURE, wait=130)
    story.restart_service()
    story.fail(job, Failure.ARCHITECTURE, wait=40)
    assert (story.job(job).state, story.job(job).restarts) == (State.FAILED, 1)


def test_a_new_leader_finishes_a_rescue_that_was_cut_short():
    job = on_old(story := campus())
    story.hanging = (RequeueJob,)
    story.fail(job, MEMORY)
    assert (story.job(job).mark.rescued_from, story.job(job).restarts) == ("gpu:k80", 0)
    story.hanging = ()
    story.restart_service(wait=135)
    assert story.node_of(job) == "new"


def test_it_keeps_off_the_device_though_the_service_dies_and_the_other_is_full():
    job = on_old(story := campus(patience_seconds=10))
    blocker = story.occupy("new")
    story.slurm.on_change = lambda: story.job(job).restarts and story.kill_service()
    story.fail(job, MEMORY, wait=600)
    assert (story.job(job).restarts, story.node_of(job)) == (1, None)
    story.end(blocker)
    assert story.node_of(job) == "new"


@pytest.mark.parametrize("stop", [Story.kill_service, Story.lose_store, lambda story: story.switch(off=True)])
def test_with_the_service_down_or_off_the_job_ends_as_it_would_have(stop):
    job = on_old(story := campus())
    stop(story)
    story.wait(2)
    story.fail(job, MEMORY, wait=40)
    assert (story.job(job).state, story.job(job).restarts) == (State.FAILED, 0)


def test_a_job_that_has_ended_meanwhile_is_not_requeued():
    job = on_old(story := campus())
    with story.slow(UpdateJob):
        story.fail(job, MEMORY, wait=35)
    assert (story.job(job).state, story.all_told(RequeueJob)) == (State.FAILED, [])


def test_each_task_of_an_array_is_rescued_by_itself():
    story = campus()
    array = story.sweep("app", 2, None, gpus=1, retry=True, wait=15)
    tasks = {story.node_of(task): task for task in (f"{array}_0", f"{array}_1")}
    story.fail(tasks["old"], MEMORY, wait=5)
    assert [story.job(tasks[node]).restarts for node in ("old", "new")] == [1, 0]
    assert story.slurm.allowed_nodes(tasks["old"]) == {"new"}


def timed_campus(new_seconds, **settings):
    story = campus(poll_seconds=10, **settings)
    for app in "abcdef" if new_seconds else "":
        story.teach((app, "gpu:k80", 100), (app, "gpu:a100", new_seconds))
    return story


@pytest.mark.parametrize(
    ("hours", "new_seconds", "shows", "overtime", "restarts"),
    [
        (2, 25, "fraction", 0, 1),
        (0.95, 25, "fraction", 0, 0),
        (2, 80, "fraction", 0, 0),
        (2, None, "fraction", 0, 0),
        (2, 25, "count", 0, 0),
        (2, 25, "fraction", 2 * HOUR, 0),
    ],
)
def test_a_job_is_rescued_early_if_it_will_miss_its_limit_here_and_not_there(
    hours, new_seconds, shows, overtime, restarts
):
    story = timed_campus(new_seconds, partitions={"gpu": {"overtime": overtime}})
    job = on_old(story, seconds=hours * HOUR, time_limit=HOUR, shows=shows)
    story.wait(600)
    assert story.job(job).restarts == 0
    story.wait(400)
    assert (story.job(job).restarts, story.node_of(job)) == (restarts, "new" if restarts else "old")
    assert not restarts or story.store.summaries[int(job)].failure is Failure.TIME_LIMIT


@pytest.mark.parametrize(("speedup", "restarts"), [(1, 1), (3, 0)])
def test_slow_first_minutes_do_not_get_a_job_killed(speedup, restarts):
    job = on_old(story := timed_campus(25), time_limit=HOUR)
    Agents(story).follow(job, lambda ran: (min(ran, 400) + speedup * max(0, ran - 400)) / (2.5 * HOUR))
    story.wait(930)
    assert story.job(job).restarts == restarts


@pytest.mark.parametrize(("speedup", "restarts"), [(1, 1), (2, 0)])
def test_a_warm_up_that_outlasts_the_first_look_does_not_get_a_job_killed(speedup, restarts):
    job = on_old(story := timed_campus(None), time_limit=10 * HOUR)
    story.teach(*((app, *time) for app in "abcdef" for time in (("gpu:k80", 100), ("gpu:a100", 25))))
    Agents(story).follow(job, lambda ran: (min(ran, 1000) + speedup * max(0, ran - 1000)) / (18 * HOUR))
    story.wait(3700)
    assert story.job(job).restarts == restarts
