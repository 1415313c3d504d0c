"""What running jobs' progress teaches, long before any of them ends."""

import math

import pytest
from story_kit import USER, Story, gpu

from slurm_hetero.scheduler.instructions import Fit

APP, LONG = f"{USER}/solver", 100_000


def site():
    story = Story(gpu("old1", "old"), gpu("new1", "new"))
    story.speeds["solver", "gpu:new"] = 4
    return story


def sweep(story, seconds=LONG):
    return [story.submit("solver", gpus=1, seconds=seconds, shows="fraction", wait=8) for _ in range(2)]


def gain(story):
    return math.exp(story.service.scheduler.knowledge.predictor.ratio(APP, USER, "gpu:old", "gpu:new").centre)


def test_two_running_jobs_compare_their_devices_within_a_minute():
    story = site()
    jobs = sweep(story)
    story.wait(30)
    assert gain(story) == pytest.approx(3.6, rel=0.2) and not any(story.job(each).finished for each in jobs)
    assert story.service.scheduler.knowledge.predictor.has_compared("gpu:old", "gpu:new")


def test_a_finished_job_counts_once():
    story = site()
    sweep(story, 200)
    story.wait(30)
    assert story.service.scheduler.knowledge.predictor.runs_by_source(APP, USER) == {"output": 2}
    story.wait(300)
    assert story.service.scheduler.knowledge.predictor.runs_by_source(APP, USER) == {"output": 2, "wall": 2}


def test_news_does_not_wait_out_the_rest_after_a_long_fit():
    story = site()
    answer, asked = story.service.answer, []

    def slowly(question):
        if not isinstance(question, Fit):
            return answer(question)
        asked.append(question.may_fit)
        return answer(question)._replace(seconds=100 * question.may_fit)

    story.service.answer = slowly
    story.wait(15)
    sweep(story)
    story.wait(40)
    assert gain(story) > 3 and asked.count(True) == 1
