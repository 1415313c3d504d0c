"""How an app's devices compare."""

import math
import random

import pytest

from slurm_hetero.model.run import OUTPUT, TIMEOUT, WALL, Run
from slurm_hetero.predict.predictor import Predictor

OLD, NEW = "gpu:old", "gpu:new"


def ratio(predictor, app, one=OLD, other=NEW, user=7):
    return math.exp(predictor.relative(app, user, one).centre - predictor.relative(app, user, other).centre)


def test_with_nothing_known_all_devices_tie_and_the_doubt_is_wide():
    assert ratio(Predictor(), None) == ratio(Predictor([Run("a", OLD, 5)]), "a") == 1
    assert Predictor().relative(None, 7, OLD).reach > 0.5
    assert not Predictor([Run("a", OLD, 5), Run("b", NEW, 1)]).has_compared(OLD, NEW)


def test_an_unknown_app_has_the_ratio_of_the_others_and_a_known_one_its_own():
    runs = [Run(f"a{n}", device, s * (n + 1)) for n in range(12) for device, s in ((OLD, 4), (NEW, 1))]
    predictor = Predictor([*runs, Run("odd", OLD, 1), Run("odd", NEW, 1)])
    assert (ratio(predictor, None), ratio(predictor, "odd")) == pytest.approx((3.6, 1), rel=0.1)
    assert predictor.has_compared(OLD, NEW) and not predictor.has_compared(OLD, "gpu:third")


def rates(app, device, *values, first=0, **fields):
    owner = int(app.partition("/")[0])
    return [
        Run(app, device, each, source=OUTPUT, job=job, owner=owner, **fields) for job, each in enumerate(values, first)
    ]


def walls(app, device, *values, source=WALL, **fields):
    return [Run(app, device, each, source=source, **fields) for each in values]


def sweeps(users, seed=1):
    """Silent apps with a sweep on each device. By chance or by choice, the long sweeps were on the new one."""
    chance, runs = random.Random(seed), []
    for user in users:
        for device, level in ((OLD, 6), (OLD, 7), (NEW, 7), (NEW, 8)):
            level += chance.gauss(0, 1)
            runs += walls(f"{user}/silent", device, *(chance.lognormvariate(level, 0.3) for _ in range(4)))
    return runs


def printing(users):
    return [run for user in users for run in rates(f"{user}/a", OLD, 4, 4) + rates(f"{user}/a", NEW, 1, 1, first=9)]


def test_a_few_apps_rates_outweigh_many_noisy_wall_times_for_the_site_and_for_a_silent_app():
    predictor = Predictor(sweeps(range(20, 32)) + printing(range(8)))
    assert 2.5 < ratio(predictor, None) < 4.5
    assert all(ratio(predictor, f"{user}/silent", user=user) > 1.5 for user in range(20, 32))


def test_long_jobs_on_the_fast_device_do_not_fool_the_site_however_many_apps_have_them():
    predictor = Predictor(sweeps(range(20, 120)) + printing(range(6)))
    assert ratio(predictor, None) == pytest.approx(4, rel=0.1)


def test_one_wall_time_on_each_of_two_models_is_no_evidence_and_one_rate_on_each_is():
    assert not Predictor(walls("7/a", OLD, 10) + walls("7/a", NEW, 900)).has_compared(OLD, NEW)
    predictor = Predictor(rates("7/a", OLD, 4) + rates("7/a", NEW, 1, first=9))
    assert predictor.has_compared(OLD, NEW) and 3 < ratio(predictor, "7/a") < 4


def test_jobs_that_are_never_alone_give_clean_rates_though_one_counts_in_another_step():
    runs = []
    for job, (device, rate) in enumerate([(OLD, 4), (OLD, 4), (OLD, 12), (NEW, 0.4), (NEW, 1), (NEW, 1)]):
        for crowd in (1, 2, 3):
            runs += rates("7/a", device, rate, first=job, host_neighbours=(f"b{job}",) * crowd, time=job)
    assert ratio(Predictor(runs), "7/a") == pytest.approx(4, rel=0.1)


def test_jobs_that_time_out_on_the_old_model_show_it_slow_though_only_short_ones_finish_there():
    finished = walls("7/a", NEW, 20, 20, 100, 100, 100, 100) + walls("7/a", OLD, 80, 80)
    assert ratio(Predictor(finished), "7/a") < 1.3
    assert ratio(Predictor(finished + walls("7/a", OLD, *[300] * 4, source=TIMEOUT)), "7/a") > 2


def test_jobs_that_run_to_their_limit_everywhere_say_nothing_of_devices():
    runs = [run for device in (OLD, NEW) for run in walls("7/a", device, *[3600] * 20, source=TIMEOUT)]
    assert ratio(Predictor(runs + printing(range(4))), "7/a") == pytest.approx(4, rel=0.15)


def test_a_change_of_time_limit_is_not_taken_for_a_change_of_speed():
    runs = walls("7/a", OLD, 76, 76, limit=172800) + walls("7/a", NEW, 76, 76, limit=300)
    assert ratio(Predictor(runs), "7/a") == pytest.approx(1)


def test_only_jobs_of_one_size_compare_two_models_whatever_cores_come_with_a_gpu():
    runs = rates("7/a", OLD, 4, 4, gpus=1, cores=2) + rates("7/a", NEW, 2, 2, first=5, gpus=1, cores=8)
    runs += rates("7/a", NEW, 0.5, 0.5, 0.5, first=9, gpus=4)
    assert ratio(Predictor(runs), "7/a") == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("others", [[], [Run("b", "cpu:rome", 5)], [Run("b", "cpu:rome", 5), Run("b", "cpu:turin", 5)]])
def test_runs_under_a_bare_kind_count_for_its_models(others):
    predictor = Predictor([Run("a", "cpu", 900), Run("a", NEW, 60), *others])
    assert predictor.seconds("a", "cpu:rome").value == pytest.approx(900, rel=0.03)
    assert predictor.has_compared("cpu:rome", NEW)


def test_the_reach_of_a_ratio_narrows_with_each_job_and_an_update_gives_what_a_fit_would():
    few, more = (rates("7/a", OLD, *[4] * count) + rates("7/a", NEW, *[1] * count, first=9) for count in (1, 3))
    first, updated = Predictor(few), Predictor(few).updated({"7/a": more}, [])
    assert updated.ratio("7/a", 7, OLD, NEW) == pytest.approx(Predictor(more).ratio("7/a", 7, OLD, NEW), abs=0.01)
    assert updated.ratio("7/a", 7, OLD, NEW).reach < 0.2 < 0.4 < first.ratio("7/a", 7, OLD, NEW).reach
