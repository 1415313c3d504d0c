"""When evidence is taken in, and at what cost."""

import pytest

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.run import OUTPUT, WALL, JobSummary, Run
from slurm_hetero.model.trust import Trust
from slurm_hetero.predict.learner import Learner

APP = "7/a"


def end(learner, now, app="7/usual", **fields):
    known = {"job": 1, "user": 7, "end": now, "node": "n", "device": "cpu", "succeeded": True, "listed": False}
    learner.add_summary(now, JobSummary(app=app, seconds=50, **known | fields))
    learner.add_run(now, Run(app, "cpu", 50, source=WALL), Trust.OBSERVED)


def rate(device, seconds, job, app=APP):
    return Run(app, device, seconds, source=OUTPUT, time=5, job=job, owner=7)


@pytest.fixture
def learner():
    """At a site that is past its first days."""
    learner = Learner(1e9)
    for _ in range(100):
        end(learner, 0)
    assert learner.refit(10).fitted == 10
    return learner


def test_a_first_rate_is_taken_in_at_once_without_a_fit(learner):
    running = [rate("gpu:old", 4, 1), rate("gpu:new", 1, 2)]
    knowledge = learner.refit(20, running, may_fit=False)
    assert (knowledge.fitted, knowledge.updated_apps) == (10, {APP})
    assert knowledge.predictor.ratio(APP, 7, "gpu:old", "gpu:new").centre > 1
    assert learner.refit(30, list(running)) is None


def test_a_stored_job_replaces_its_running_rate_and_a_fit_keeps_the_others(learner):
    running = [rate("gpu:old", 400, 1), rate("gpu:new", 1, 2)]
    learner.refit(20, running)
    learner.add_run(30, rate("gpu:old", 1, 1), Trust.VOUCHED)
    knowledge = learner.refit(40, running)
    assert knowledge.fitted == 40 and knowledge.predictor.runs_by_source(APP, 7) == {OUTPUT: 2}
    assert knowledge.predictor.ratio(APP, 7, "gpu:old", "gpu:new").centre == pytest.approx(0)


def test_a_running_jobs_word_on_a_shared_app_reaches_nobody_else(learner):
    predictor = learner.refit(20, [rate("gpu:old", 4, 1, "wrf"), rate("gpu:new", 1, 2, "wrf")]).predictor
    assert (
        predictor.ratio("wrf", 8, "gpu:old", "gpu:new").centre == 0 < predictor.ratio("wrf", 7, "gpu:old", "gpu:new")[0]
    )


def test_a_forgotten_app_does_not_come_back_through_a_job_that_still_runs(learner):
    running = [rate("gpu:old", 4, 1)]
    assert learner.refit(20, running).predictor.has_times(APP, 7)
    learner.forget({APP: 25})
    assert not learner.refit(30, running).predictor.has_times(APP, 7)


@pytest.mark.parametrize(
    ("fields", "is_news"), [({}, False), ({"app": APP}, True), ({"failure": Failure.TIME_LIMIT}, True)]
)
def test_news_is_taken_in_at_once_and_any_other_job_within_ten_minutes(learner, fields, is_news):
    end(learner, 20, **fields)
    soon, later = learner.refit(21), learner.refit(620)
    assert (bool(soon), bool(later), (soon or later).fitted) == (is_news, not is_news, 10)


def test_after_an_update_nobody_is_shown_another_users_first_job_of_a_shared_app(learner):
    end(learner, 20, "wrf")
    knowledge = learner.refit(21)
    assert knowledge.predictor.has_times("wrf", 8) and not knowledge.for_showing("wrf", 8).has_times("wrf", 8)
