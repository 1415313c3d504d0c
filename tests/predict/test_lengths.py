"""How long a user's next job will run, from jobs as they reach the learner."""

import random

import pytest
from builders import job

from slurm_hetero.model.ending import Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import State
from slurm_hetero.model.node import Node
from slurm_hetero.model.resources import Resources
from slurm_hetero.model.sample import JobReport, Segment
from slurm_hetero.predict.knowledge import learn
from slurm_hetero.predict.predictor import Predictor
from slurm_hetero.predict.runs import Finished, summarise

NODE, NOTHING = Node("n", Resources(8, 1000), Resources(8, 1000)), Predictor()
MINUTES, HOUR, DAYS = 300, 3600, 2 * 86400


class Site:
    def __init__(self):
        self.summaries, self.runs, self.clock = [], [], 1

    def ran(self, seconds, limit=DAYS, ending="COMPLETED", device="cpu", app="a", user=1, cores=1, **reported):
        state, start = State.SUCCEEDED if ending == "COMPLETED" else State.FAILED, self.clock
        self.clock += round(seconds)
        how = {"state": state, "has_error": ending == "FAILED", "ending": Ending(ending), "nodes": ("n",)}
        ended = job(cores, user=user, time_limit=limit, start=start, end=self.clock, **how)
        report = JobReport(seconds=seconds, segments=(Segment(neighbours=(), seconds=seconds),), **reported)
        summary, runs = summarise(Finished(ended, NODE, device, f"{user}/{app}", False, report, {}, ()), NOTHING)
        self.summaries.append(summary.for_learning())
        self.runs += runs
        return self

    @property
    def predictor(self):
        return learn(self.runs, self.summaries).predictor

    def next(self, limit=DAYS, device="cpu", app="a", user=1, cores=1):
        return self.predictor.job_seconds(job(cores, user=user, time_limit=limit), f"{user}/{app}", device)


def where_limits_tell():
    site = Site()
    for user in range(10, 20):
        for limit in (600, 6000, 60000):
            site.ran(limit / 3, limit, user=user)
    return site


@pytest.mark.parametrize("site", [Site, where_limits_tell])
def test_a_time_limit_does_not_outweigh_the_apps_own_times(site):
    site = site().ran(76, DAYS)
    assert site.next(MINUTES).value == pytest.approx(76)
    site.ran(76, MINUTES)
    assert (site.next(MINUTES).value, site.next(DAYS).value) == pytest.approx((76, 76))


def test_limits_that_an_apps_times_have_followed_are_believed_within_their_range():
    site = where_limits_tell()
    assert site.next(1800, user=10).value == pytest.approx(600, rel=0.05)
    assert site.next(10 * DAYS, user=10).value < 50000


def test_a_new_app_is_predicted_from_its_limit_once_enough_apps_show_what_one_means():
    assert where_limits_tell().next(HOUR).value == pytest.approx(1200, rel=0.15)
    assert Site().ran(76).next(app="new") is None


def test_a_new_app_takes_after_its_users_others():
    site = where_limits_tell().ran(20, HOUR).ran(20, HOUR)
    assert site.next(HOUR, app="new").value < 60


@pytest.mark.parametrize("before", [0, 1, 6])
def test_after_four_timeouts_the_prediction_is_past_the_limit(before):
    site = Site()
    for _ in range(before):
        site.ran(20, 60, device="gpu:new")
    for _ in range(4):
        site.ran(60, 60, "TIMEOUT", device="gpu:old")
    assert site.next(60, "gpu:old").value > 80
    assert not before or site.next(60, "gpu:new").value < 60


def test_a_timeout_under_a_short_limit_does_not_shorten_a_long_app():
    site = Site().ran(9000).ran(60, 60, "TIMEOUT").ran(60, 60, "TIMEOUT")
    assert site.next().value == pytest.approx(9000)


def test_a_printed_total_tells_how_long_a_job_that_timed_out_needed():
    assert Site().ran(60, 60, "TIMEOUT", seconds_left=540).next().value == pytest.approx(600)


@pytest.mark.parametrize(
    ("seconds", "ending", "failure"),
    [
        (2, "FAILED", None),
        (2, "CANCELLED", None),
        (2, "COMPLETED", Failure.OWN),
        (900, "COMPLETED", Failure.ARCHITECTURE),
    ],
)
def test_a_crash_says_nothing_of_speed_or_length_whatever_its_exit_code(seconds, ending, failure):
    site = Site().ran(9000, device="cpu:new")
    for _ in range(5):
        site.ran(seconds, ending=ending, device="cpu:old", failure=failure)
    assert [site.next(device=each).value for each in ("cpu:old", "cpu:new")] == pytest.approx([9000, 9000])


@pytest.mark.parametrize("ending", ["FAILED", "CANCELLED"])
def test_a_job_that_stops_after_hours_shows_how_long_a_slot_is_held_and_nothing_of_devices(ending):
    site = Site().ran(5 * HOUR, ending=ending, device="cpu:old")
    assert site.next(device="cpu:old").value == pytest.approx(5 * HOUR)
    assert site.ran(HOUR, ending=ending, device="cpu:new").predictor.ratio("1/a", 1, "cpu:old", "cpu:new").centre == 0


def test_the_latest_jobs_and_those_of_the_same_size_count_most():
    site = Site()
    for seconds in (*[100] * 20, *[1000] * 7):
        site.ran(seconds)
    assert site.next().value == pytest.approx(1000, rel=0.1)
    site.ran(250, cores=4)
    assert (site.next().value, site.next(cores=4).value) == pytest.approx((1000, 250), rel=0.35)


@pytest.mark.parametrize("spread", [0.1, 1.5])
def test_the_interval_holds_nine_jobs_in_ten_at_a_steady_site_and_at_a_wild_one(spread):
    site, chance = Site(), random.Random(1)
    for user in [*range(40)] * 10:
        site.ran(chance.lognormvariate(6, spread), None, user=user)
    predictor = site.predictor
    estimates = [predictor.job_seconds(job(user=user), f"{user}/a", "cpu") for user in range(40)] * 25
    assert 0.86 < sum(each.low < chance.lognormvariate(6, spread) < each.high for each in estimates) / 1000 < 0.96
