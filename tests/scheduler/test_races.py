"""Owners, admins and timers change jobs too, at any moment."""

from dataclasses import replace

import pytest
from story_kit import UNDO_TIMER_SECONDS, Story, cpu, gpu

from slurm_hetero.model.job import Mark, State
from slurm_hetero.place import steering
from slurm_hetero.scheduler.instructions import CheckAdmission, CountFailOpen, ReadJob, ReadNode, UpdateJob

ANY = ("cpu", "gpu")
STEPS = [CheckAdmission, ReadNode, UpdateJob, ReadJob]


def site(**settings):
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a"), **settings)
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    return story


def is_whole(job):
    return job.partitions == (("gpu",) if job.request.gres else ("cpu",))


@pytest.mark.parametrize(("devices", "step"), [((), UpdateJob), *((ANY, step) for step in STEPS)])
def test_an_owners_begin_time_stands_whenever_it_comes(devices, step):
    story = site()
    with story.slow(step):
        job = story.submit("solver", devices, wait=0.2)
        assert story.unanswered
        story.slurm.edit(job, eligible=(begin := int(story.now) + 3600))
    story.wait(60)
    assert (story.job(job).eligible, story.job(job).partitions, story.job(job).request.gres) == (begin, ("cpu",), ())
    assert not story.all_told(CountFailOpen)


def test_an_owners_exclusion_stands_and_the_job_is_placed_anew():
    story = site()
    with story.slow(UpdateJob):
        job = story.submit("solver", wait=0.2)
        assert story.unanswered[0].update.mark.to == {"cpu1"}
        story.slurm.edit(job, excluded=frozenset({"cpu1"}))
    story.wait(1)
    assert (story.node_of(job), story.decision(job).chosen.node) == ("cpu2", "cpu2")


@pytest.mark.parametrize(("edits", "node"), [(False, "gpu1"), (True, "cpu1")])
def test_a_partition_that_its_owner_has_edited_keeps_a_job_with_the_bare_flag(edits, node):
    story = site(partitions={"gpu": {"billing_weights": {"cpu": 0.1}}})
    story.submit("solver", ANY, seconds=60, wait=90)
    job = story.submit("solver", wait=0)
    if edits:
        story.slurm.edit(job, partitions=("cpu",))
    story.wait(2)
    assert story.node_of(job) == node


def test_an_edit_that_a_poll_has_shown_stops_an_update_before_it_is_sent():
    story = site()
    with story.slow(CheckAdmission):
        job = story.submit("solver", ANY, wait=0.2)
        story.slurm.edit(job, eligible=int(story.now) + 3600)
        story.wait(2)
    assert story.all_told(UpdateJob) == []


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("has_old_lua", [False, True])
def test_the_kill_switch_stops_a_move_in_flight(step, has_old_lua):
    story = site()
    story.slurm.has_old_lua = has_old_lua
    with story.slow(step):
        job = story.submit("solver", ANY, wait=0.2)
        story.is_off = True
        story.wait(1.5)
    story.wait(3)
    assert (story.node_of(job), story.job(job).request.gres) == ("cpu1", ())


@pytest.mark.parametrize("has_old_lua", [False, True])
@pytest.mark.parametrize("mender", ["service", "timer"])
def test_a_release_that_crosses_a_moves_last_step_leaves_the_job_whole(has_old_lua, mender):
    story = site()
    story.slurm.has_old_lua, story.slurm.secretly_full = has_old_lua, {"gpu1"}
    with story.slow(ReadJob):
        job = story.submit("solver", ANY, wait=0.2)
        half_moved = story.job(job)
    if mender == "timer":
        story.kill_service()
    story.slurm.update(half_moved, steering.release(half_moved, story.now, everything=True))
    assert is_whole(story.job(job)) != has_old_lua
    story.slurm.make_room()
    story.wait(UNDO_TIMER_SECONDS + 2 if mender == "timer" else 4)
    assert (story.node_of(job), is_whole(story.job(job))) == ("gpu1", True)


def test_a_new_leader_puts_a_half_moved_job_back_at_once():
    story = site()
    story.hanging = (ReadJob,)
    job = story.submit("solver", ANY, wait=0.2)
    assert steering.is_half_moved(story.job(job))
    story.hanging = ()
    story.restart_service(wait=2)
    assert (story.node_of(job), is_whole(story.job(job))) == ("cpu1", True)


def test_a_job_that_a_dead_service_left_half_moved_never_starts_without_its_device():
    story = site()
    story.hanging = (ReadJob,)
    job = story.submit("solver", ANY, wait=0.2)
    story.kill_service()
    story.wait(UNDO_TIMER_SECONDS + 1)
    assert (story.node_of(job), is_whole(story.job(job))) == ("cpu1", True)


def test_a_put_back_that_is_lost_is_sent_again():
    story = site()
    story.occupy("cpu1", cores=1)
    story.slurm.secretly_full.add("cpu1")
    job, update, lost = story.submit(wait=5), story.slurm.update, []
    story.slurm.update = lambda *change: update(*change) if lost else lost.append(change) or "Socket timed out"
    story.wait(10)
    assert (len(lost), story.node_of(job)) == (1, "cpu2")


def test_a_refusal_does_not_outlast_its_limit_for_a_new_job():
    story = Story(cpu("cpu1"), cpu("cpu2"), gpu("gpu1", "a", 3))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    story.gpus_a_user = 1
    story.submit(marked=False, gpus=1)
    story.occupy("cpu1"), story.occupy("cpu2")
    waiting = story.submit("solver", ANY, wait=5)
    assert story.job(waiting).state is State.WAITING
    story.gpus_a_user = 3
    assert story.node_of(story.submit("solver", ANY)) == "gpu1"


def test_nor_for_a_waiting_job_once_its_owners_other_job_has_ended():
    story = Story(cpu("cpu1"), gpu("gpu1", "a", 2))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    story.gpus_a_user, first = 1, story.submit(marked=False, gpus=1)
    story.occupy("cpu1")
    waiting = story.submit("solver", ANY, wait=20)
    assert story.node_of(waiting) is None and len(story.all_told(CheckAdmission)) <= 2, "not one for each poll"
    story.end(first, wait=3)
    assert story.node_of(waiting) == "gpu1"


def test_a_move_that_is_refused_says_nothing_of_a_job_that_asks_for_the_device_itself():
    story = Story(cpu("cpu1"), gpu("gpu1", "a"), gpu("gpu2", "b"))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60), ("solver", "gpu:b", 2000))
    story.slurm.nodes["gpu1"] = replace(story.slurm.nodes["gpu1"], weight=9)
    story.why_refused = lambda check: "a change of partition would erase the job's age" if check.is_move else None
    story.submit("solver", ("cpu", "gpu:a"), wait=0.5)
    assert story.steered_to(story.submit("solver", gpus=1)) == "gpu1"


def test_a_waiting_job_is_told_why_it_did_not_get_the_device_that_has_freed():
    story = site()
    *_, on_gpu = (story.occupy(node) for node in ("cpu1", "cpu2", "gpu1"))
    job = story.submit("solver", ANY, wait=12)
    story.why_refused = lambda check: "it would break a limit"
    story.end(on_gpu)
    assert "it would break a limit" in story.reasons(job)


@pytest.mark.parametrize("edit", [{"qos": "no-gpu"}, {"account": "other"}, {"time_limit": 9e6}])
def test_a_job_whose_terms_are_edited_during_a_move_gets_no_device_unchecked(edit):
    story = site()
    with story.slow(ReadJob):
        job = story.submit("solver", time_limit=3600, mark=Mark(ANY, options=("time",)), wait=0.2)
        story.why_refused = lambda check: "it would break a limit"
        story.slurm.edit(job, **edit)
    story.wait(3)
    assert (story.node_of(job), {name: getattr(story.job(job), name) for name in edit}) == ("cpu1", edit)


def test_a_move_that_is_taken_back_leaves_the_owners_new_time_limit_and_a_later_chance():
    story = site()
    with story.slow(ReadJob):
        job = story.submit("solver", ANY, time_limit=3600, wait=0.2)
        story.slurm.edit(job, time_limit=1800)
        story.slurm.hold(job)
    story.slurm.release(job)
    story.wait(3)
    assert (story.node_of(job), story.job(job).time_limit) == ("gpu1", 1800)


def test_a_move_that_is_given_up_does_not_bring_back_steering_that_its_owner_has_replaced():
    story = site()
    story.teach(("solver", "cpu", 1800, "other"))
    holder, _ = story.occupy("gpu1", gpus=1), story.occupy("cpu2", wait=70)
    story.slurm.secretly_full = {"cpu1", "cpu2"}
    job = story.submit("solver", ANY)
    assert story.job(job).mark.to == {"cpu1"}
    story.before_update = lambda _: story.slurm.drain("gpu1")
    story.slurm.edit(job, excluded=frozenset({"cpu1"}))
    story.told.clear()
    story.end(holder)
    assert [each.update.mark.to for each in story.all_told(UpdateJob)][:2] == [{"gpu1"}, set()]
