"""Which waits are put down to steering."""

from story_kit import Story, cpu

from slurm_hetero.model.job import GATE_SECONDS
from slurm_hetero.scheduler.instructions import CountAddedWait


def test_the_gate_is_not_charged_to_jobs_that_had_no_room_anyway():
    story = Story(cpu("cpu1", 1), lookahead=1)
    story.occupy("cpu1", seconds=30)
    jobs = [story.submit(seconds=5, wait=0) for _ in range(4)]
    story.wait(100)
    assert any(story.job(job).eligible - story.job(job).submitted == GATE_SECONDS for job in jobs)
    assert [story.store.summaries[int(job)].harm.wait_seconds for job in jobs] == [0] * 4
    assert not any(each.seconds for each in story.all_told(CountAddedWait))


def test_it_is_charged_to_one_that_had():
    story = Story(cpu("cpu1"))
    story.kill_service()
    job = story.submit(seconds=60, wait=45)
    story.restart_service(wait=90)
    assert story.store.summaries[int(job)].harm.wait_seconds == GATE_SECONDS
