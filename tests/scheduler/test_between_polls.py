"""What is known, and done, while no poll comes."""

import pytest
from story_kit import USER, Story, cpu, gpu

from slurm_hetero.model.job import State
from slurm_hetero.scheduler import events, instructions
from slurm_hetero.scheduler.polling import LONGEST_REST_SECONDS, PollSchedule


def without_polls(*nodes):
    story = Story(*nodes)
    story.wait(2)
    story.service._next_poll.set = lambda _: None
    story.service._schedule.answers_a_nudge = lambda _: False
    story.wait(2)
    return story


def tell(story, *jobs):
    """As the service does when agents have named these."""
    shown = [story.job(each) for each in jobs]
    nodes = {name: story.slurm.nodes[name] for job in shown for name in job.nodes}
    story.service.handle(events.ChangesRead(story.now, shown, nodes))
    story.wait(0.5)


def rest(story, seconds):
    for _ in range(seconds // 4):
        story.wait(3.5)
        tell(story)


def whole_poll(story):
    return events.QueueRead(story.now, 1, story.slurm.jobs(), dict(story.slurm.nodes), story.slurm.partitions)


@pytest.mark.parametrize("taken, other", [("cpu1", "cpu2"), ("cpu2", "cpu1")])
def test_a_start_and_an_end_change_where_the_next_job_goes(taken, other):
    story = without_polls(cpu("cpu1"), cpu("cpu2"))
    tell(story, first := story.occupy(taken))
    assert story.dry_run("app").chosen.node == other
    story.end(first, wait=1)
    tell(story, first, story.occupy(other))
    assert story.steered_to(story.submit()) == taken


@pytest.mark.parametrize("marked_job_waits", [False, True])
def test_an_ended_job_is_stored(marked_job_waits):
    story = without_polls(cpu("cpu1"))
    tell(story, job := story.occupy("cpu1"))
    if marked_job_waits:
        story.submit(cores=2, eligible=int(story.now) + 600)
        tell(story, str(int(job) + 1))
    story.end(job, wait=1)
    assert not story.all_told(instructions.StoreFinished)
    tell(story, job)
    assert len(story.all_told(instructions.StoreFinished)) == 1


def test_a_new_job_that_sent_no_nudge_is_placed():
    story = without_polls(cpu("cpu1"))
    story.service.nudge = lambda _: None
    tell(story, job := story.submit(wait=1))
    assert not story.is_gated(job) and story.decision(job)


def test_a_job_that_has_started_holds_its_slot_once():
    story = without_polls(cpu("cpu1"), cpu("cpu2"))
    tell(story, story.occupy("cpu1"))
    story.submit(cores=2, eligible=int(story.now) + 600)  # so that no pass follows
    tell(story, "2", job := story.submit())
    assert (story.node_of(job), story.service.scheduler.view.cluster.host("cpu2").free.cores) == ("cpu2", 1)


def test_a_slow_poll_does_not_undo_what_has_been_read_since_it_began():
    story = without_polls(cpu("cpu1"), cpu("cpu2"))
    tell(story, ending := story.occupy("cpu1"))
    slow = whole_poll(story)
    story.end(ending, wait=1)
    tell(story, ending, new := story.occupy("cpu2"))
    story.service.handle(slow)
    story.wait(0.5)
    tracked = story.service.scheduler.view.jobs.tracked
    assert (tracked[ending].job.state, tracked[new].job.state) == (State.SUCCEEDED, State.RUNNING)
    assert story.dry_run("app").chosen.node == "cpu1"


def test_an_ended_job_is_not_brought_back_by_an_older_answer():
    story = without_polls(cpu("cpu1"))
    running = story.job(job := story.occupy("cpu1"))
    story.end(job, wait=1)
    story.service.handle(whole_poll(story))
    story.service.handle(events.ChangesRead(story.now + 0.1, [running]))
    assert story.service.scheduler.view.jobs.tracked[job].job.finished


def test_no_job_is_moved_past_an_unmarked_one_that_came_between_polls():
    story = without_polls(cpu("cpu1"), gpu("gpu1", "a", 2))
    story.teach(("solver", "cpu", 900), ("solver", "gpu:a", 60))
    holder = story.submit(marked=False, gpus=1, user=USER + 1, wait=1)
    story.submit(cores=2, eligible=int(story.now) + 600, wait=0)  # so that no pass follows
    tell(story, holder, "2", story.submit(marked=False, gpus=2, cores=2, user=USER + 1, wait=1))
    assert story.node_of(story.submit("solver", devices=("cpu", "gpu"))) == "cpu1"


def test_jobs_are_placed_through_a_rest_but_not_once_polls_have_stopped():
    story = without_polls(cpu("cpu1"))
    rest(story, LONGEST_REST_SECONDS)
    assert story.service.scheduler.readiness.can_place
    rest(story, 20)
    assert story.service.scheduler.readiness.must_fail_open


def test_a_rest_ends_after_a_minute_or_with_a_nudge_that_a_poll_can_answer_in_time():
    for took, is_answered in ((2, True), (30, False)):
        schedule = PollSchedule(4)
        schedule.note_start(0)
        schedule.note_end(took, took)
        assert not schedule.answers_a_nudge(57)
        schedule.note_skipped(58)
        assert (schedule.due, schedule.may_skip(59), schedule.may_skip(60)) == (60, True, False)
        assert schedule.answers_a_nudge(59) == is_answered
        schedule.end_rest(59)
        assert schedule.due == 59
