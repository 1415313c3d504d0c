"""On made-up apps whose true slowdown is known."""

import itertools
import math
import random
import statistics

import pytest
from builders import job
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_hetero.model.job import Mark
from slurm_hetero.model.run import CORE_WAIT, OUTPUT, PROFILE, PROGRESS, WALL, Run
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor, company

APPS = [f"a{index}" for index in range(10)]
SENSITIVITY = {app: 0.2 + 0.1 * index for index, app in enumerate(APPS)}
PRESSURE = {app: 0.1 + 0.1 * (3 * index % 10) for index, app in enumerate(APPS)}


def truth(app, *neighbours, exponent=0.0):
    excess = sum(SENSITIVITY[app] * PRESSURE[other] for other in neighbours)
    return 100 * (1 + excess * max(1, len(neighbours)) ** exponent)


def table(share=1.0, device="cpu", **fields):
    chance = random.Random(1)
    pairs = [pair for pair in itertools.product(APPS, APPS) if chance.random() < share]
    solo = [Run(app, device, truth(app), **fields) for app in APPS]
    return solo + [Run(app, device, truth(app, other), (other,), **fields) for app, other in pairs]


def seconds(predictor, app, *neighbours, device="cpu", **options):
    return predictor.seconds(app, device, company(neighbours), **options).value


def mean_error(predictor, cases, **options):
    return statistics.fmean(abs(seconds(predictor, *case) / truth(*case, **options) - 1) for case in cases)


PAIRS = list(itertools.product(APPS, APPS))
CROWDS = [tuple(random.Random(seed).choices(APPS, k=4)) for seed in range(120)]


@pytest.fixture(scope="module")
def half_seen():
    return Predictor(table(0.5))


def test_unseen_pairs_are_predicted(half_seen):
    assert mean_error(half_seen, PAIRS) < 0.02


def test_from_pairs_alone_excesses_are_summed(half_seen):
    assert mean_error(half_seen, CROWDS) < 0.04


def test_runs_with_three_or_more_jobs_refine_the_sum():
    crowded = [Run(app, "cpu", truth(app, *others, exponent=-0.5), tuple(others)) for app, *others in CROWDS[:20]]
    assert mean_error(Predictor(table(0.5) + crowded), CROWDS[20:], exponent=-0.5) < 0.04


def test_it_learns_from_crowds_alone():
    crowded = [Run(app, "cpu", truth(app, *others), tuple(others)) for app, *others in CROWDS[:100]]
    assert mean_error(Predictor(table(0) + crowded), CROWDS[100:]) < 0.12  # ignoring neighbours errs by 0.5


def test_outliers_do_little_harm():
    wild = [Run(app, "cpu", 50 * truth(app, other), (other,)) for app, other in PAIRS[5::19]]
    wild += [Run("a0", "cpu", value) for value in (100, 100, 9000)]
    predictor = Predictor(table(0.7) + wild)
    assert mean_error(predictor, [pair for pair in PAIRS if pair not in PAIRS[5::19]]) < 0.02


def test_slowdown_can_be_below_one():
    runs = [Run(app, "cpu", 100) for app in APPS] + [Run(app, "cpu", 70, (other,)) for app, other in PAIRS[::3]]
    predictor = Predictor(runs)
    assert seconds(predictor, "a0", "a1") == pytest.approx(70, rel=0.03)
    assert seconds(predictor, "a0", *APPS) == pytest.approx(70, rel=0.03)


def test_it_follows_an_app_that_changes_and_keeps_what_it_knew_of_its_slowdown():
    old = [Run("a", "cpu", 100 + time % 3, time=time) for time in range(40)]
    old += [Run("a", "cpu", 150, ("b",), time=time) for time in range(5)]
    new = [Run("a", "cpu", 300, time=time) for time in range(100, 106)]
    assert seconds(Predictor(old + new[:1]), "a") == pytest.approx(101, rel=0.02)
    assert seconds(Predictor(new + old), "a") == pytest.approx(300, rel=0.01)
    assert seconds(Predictor(new + old), "a", "b") == pytest.approx(450, rel=0.03)


def test_a_new_gpu_model_starts_from_the_old_ones_with_a_wider_interval():
    slow_cpu = [Run(app, "cpu", 1000) for app in APPS]
    predictor = Predictor(table(0.5, "gpu:old") + slow_cpu)
    old, new = (predictor.seconds("a9", device, company(["a3"])) for device in ("gpu:old", "gpu:new"))
    assert new.value == pytest.approx(old.value, rel=0.2)
    assert new.low < old.low and old.high < new.high


def test_one_run_on_a_new_model_places_the_other_apps_there():
    runs = table(0, "gpu:old") + [Run(app, "gpu:new", 25) for app in APPS[:3]]
    assert seconds(Predictor(runs), "a9", device="gpu:new") == pytest.approx(25, rel=0.3)


def test_features_choose_the_device_of_an_app_with_no_runs():
    sizes = {f"k{power}": 10.0**power for power in range(12)}
    runs = [Run(app, "cpu", size) for app, size in sizes.items()] + [
        Run(a, "gpu", 1e3 * s**0.5) for a, s in sizes.items()
    ]
    predictor = Predictor(runs, {app: {"size": size} for app, size in (sizes | {"small": 30, "large": 3e10}).items()})
    assert seconds(predictor, "small") < seconds(predictor, "small", device="gpu")
    assert seconds(predictor, "large") > seconds(predictor, "large", device="gpu")


def test_slowdown_is_a_ratio_within_one_source_and_size():
    runs = [Run("a", "cpu", 100, source=WALL, cores=1), Run("a", "cpu", 30, source=WALL, cores=4)]
    for number, unit in ((1, 0.01), (2, 7)):
        runs += [
            Run("a", "cpu", unit, (), PROGRESS, job=number),
            Run("a", "cpu", 2 * unit, ("b",), PROGRESS, job=number),
        ]
    predictor = Predictor(runs)
    assert (seconds(predictor, "a", "b", cores=1), seconds(predictor, "a", "b", cores=4)) == pytest.approx(
        (200, 60), rel=0.03
    )


def test_an_app_that_never_ran_alone_is_still_placed():
    others = [run for run in table() if run.app != "a5"]
    predictor = Predictor(others + [Run("a5", "cpu", truth("a5", other), (other,)) for other in APPS[:6]])
    assert mean_error(predictor, [("a5", other) for other in APPS[6:]]) < 0.05


def test_a_profile_compares_devices_in_its_own_unit():
    runs = [
        Run("a", "cpu", 1000, source=WALL),
        *(Run("a", d, s, (), PROFILE, job=1) for d, s in (("cpu", 4), ("gpu", 1))),
    ]
    assert seconds(Predictor(runs), "a", device="gpu") == pytest.approx(250, rel=0.01)


def test_a_few_wall_times_of_any_length_do_not_outweigh_what_was_measured():
    measured = [Run("a", "cpu", 4), Run("a", "gpu", 1), *[Run("a", "cpu", 8, ("b",))] * 2]
    walls = [Run("a", "cpu", each, source=WALL) for each in (100, 900, 300, 2500)]
    predictor = Predictor([*measured, *walls, Run("a", "gpu", 2000, source=WALL), Run("a", "cpu", 50, ("b",), WALL)])
    assert seconds(predictor, "a") / seconds(predictor, "a", device="gpu") == pytest.approx(4, rel=0.2)
    assert predictor.slowdown("a", "cpu", [Neighbour("b")]).value == pytest.approx(2, rel=0.1)


def test_readings_say_who_is_harmless_and_live_pressure_stands_in_for_a_name():
    features = {"busy": {"pressure": 1, "sensitivity": 1}, "idle": {"pressure": 0, "sensitivity": 0}}
    predictor = Predictor([Run("busy", "cpu", 2, ("busy",), CORE_WAIT)] * 5, features)

    def slowdown(app, neighbour):
        return predictor.slowdown(app, "cpu", [neighbour]).value

    assert slowdown("busy", Neighbour("busy")) == pytest.approx(2, rel=0.03)
    assert max(slowdown("busy", Neighbour("idle")), slowdown("idle", Neighbour("busy"))) < 1.05
    assert (
        slowdown("busy", Neighbour("busy", pressure=0)) < 1.05 < 1.2 < slowdown("busy", Neighbour("idle", pressure=1))
    )
    assert slowdown("busy", Neighbour(None, pressure=0.1)) < slowdown("busy", Neighbour(None, pressure=0.9))


@pytest.mark.parametrize("pressure", [0, 0.02, 0.125, 1])
def test_runs_without_readings_still_count_where_the_only_measured_app_is_idle(pressure):
    runs = [Run("a", "cpu", 900), Run("a", "cpu", 1800, ("b",))] * 5
    beside_half = Predictor(runs, {"other": {"pressure": pressure}}).slowdown("a", "cpu", [Neighbour(None, 0.5)])
    assert 0.8 < beside_half.low < 1.25 < beside_half.value < beside_half.high < 3.5


def test_a_users_lies_about_shared_apps_reach_only_their_own_jobs(half_seen):
    lies = []
    for number, (app, other) in enumerate(PAIRS[::4]):
        lies += [Run(app, "cpu", 1, (), PROGRESS, job=number, owner=666)]
        lies += [Run(app, "cpu", 4, (other,), PROGRESS, job=number, owner=666)] * 3
    predictor = Predictor(table(0.5) + lies)
    for device, user in itertools.product(("cpu", "gpu"), (None, 1000)):
        for case in PAIRS[::7]:
            assert seconds(predictor, *case, device=device, user=user) == seconds(half_seen, *case, device=device)
    assert seconds(predictor, "a0", "a0", user=666) > 300


def test_lies_about_their_own_apps_move_the_predictions_for_others_only_a_little(half_seen):
    """The liar has ten times the apps and the runs of everyone else together, and has it in for two neighbours."""
    lies = []
    for number, other in enumerate(APPS * 100):
        app, said = f"666/x{number // 10}", 1e4 if other in ("a1", "a2") else 0.5
        lies += [Run(app, "cpu", s, beside, OUTPUT, job=number, owner=666) for s, beside in ((1, ()), (said, (other,)))]
    predictor = Predictor(table(0.5) + lies)
    shifts = {case: abs(seconds(predictor, *case, user=1000) / seconds(half_seen, *case) - 1) for case in PAIRS}
    assert statistics.fmean(shifts.values()) < 0.02 and max(shifts.values()) < 0.5
    assert max(shifts[run.app, *run.neighbours] for run in table(0.5) if run.neighbours) < 0.02, "what was measured"
    assert predictor.slowdown("666/x0", "cpu", company(["a1"]), 666).value <= 10


def test_lies_about_devices_do_not_turn_the_choice_for_another_users_new_app():
    honest = [Run(app, device, s) for app in APPS for device, s in (("cpu", 400), ("gpu", 100))]
    lies = [
        Run(f"666/x{number}", device, said, (), OUTPUT, job=number, owner=666)
        for number in range(200)
        for device, said in (("cpu", 1), ("gpu", 1e9))
    ]
    predictor = Predictor([*honest, *lies, Run("1/new", "cpu", 100)])
    assert seconds(predictor, "1/new", device="gpu", user=1) < 100


def printed(device, *rates, first=0, beside=()):
    return [Run("7/a", device, each, beside, OUTPUT, job=job, owner=7) for job, each in enumerate(rates, first)]


def gain(runs):
    predictor = Predictor(runs)
    return seconds(predictor, "7/a", user=7) / seconds(predictor, "7/a", device="gpu", user=7)


def test_rates_across_jobs_compare_devices_though_some_jobs_count_in_other_steps():
    walls = [Run("7/a", device, s, source=WALL) for device in ("cpu", "gpu") for s in (100, 3000, 500)]
    rates = printed("cpu", 3, 3.1, 30, 2.9) + printed("gpu", 0.2, 1, 1.02, 0.98, first=10)
    assert gain(walls + rates) == pytest.approx(3, rel=0.1)


def test_rates_across_jobs_show_a_neighbour_that_no_job_saw_come_or_go():
    runs = printed("cpu", 1, 1, 5, 1) + printed("cpu", 2, 2, 0.3, 2, first=10, beside=("b",))
    assert Predictor(runs).slowdown("7/a", "cpu", company(["b"]), 7).value == pytest.approx(2, rel=0.05)


def test_wall_times_overrule_a_count_that_they_contradict():
    walls = [Run("7/a", device, s + n, source=WALL) for device, s in (("cpu", 900), ("gpu", 100)) for n in range(9)]
    assert gain(walls + printed("cpu", 1, 1, 1) + printed("gpu", 1, 1, 1, first=10)) > 7


@pytest.mark.parametrize("told_by", ["size", "limit"])
def test_a_silent_jobs_size_explains_its_time(told_by):
    jobs = [("cpu", 3, size) for size in (10, 20, 200, 30, 500)] + [("gpu", 1, size) for size in (900, 2000, 90, 4000)]
    runs = [Run("7/a", device, s * size, source=WALL, **{told_by: size}) for device, s, size in jobs]
    assert gain(runs) == pytest.approx(3, rel=0.3)
    asked = job(user=7, mark=Mark(size=300)) if told_by == "size" else job(user=7, time_limit=300)
    assert Predictor(runs).job_seconds(asked, "7/a", "cpu").value == pytest.approx(900, rel=0.25)


def test_a_crowd_can_do_what_none_of_its_pairs_shows():
    def overflowing(app, *others):
        return truth(app, *others) * (1.6 if app == "a0" else 1)

    crowded = [Run(app, "cpu", overflowing(app, *others), tuple(others)) for app, *others in CROWDS[:80]]
    predictor = Predictor(table() + crowded)
    assert seconds(predictor, "a0", "a1", "a1", "a1") == pytest.approx(overflowing("a0", "a1", "a1", "a1"), rel=0.12)


def test_before_any_shared_run_two_apps_that_fit_on_a_gpu_together_hardly_slow_each_other():
    predictor = Predictor([], {"light": {"gpu_pressure": 0.3}, "heavy": {"gpu_pressure": 0.95}})
    light, heavy = (predictor.slowdown(each, "gpu", company([each])).value for each in ("light", "heavy"))
    assert light < 1.03 and 1.4 < heavy < 1.6


NAMES = st.sampled_from(["a", "1/b", "c"])
RUNS = st.builds(
    Run,
    app=NAMES,
    device=st.sampled_from(["cpu", "gpu:x"]),
    seconds=st.floats(1e-12, 1e12),
    neighbours=st.lists(NAMES, max_size=3).map(tuple),
    source=st.sampled_from(["", WALL, CORE_WAIT, OUTPUT]),
    job=st.sampled_from([None, 1, 2]),
    size=st.none() | st.floats(1e-30, 1e30),
    time=st.none() | st.floats(0, 10),
    owner=st.sampled_from([None, 1]),
)


@settings(max_examples=40)
@given(st.lists(RUNS, max_size=12), st.lists(st.sampled_from("abz"), max_size=4), st.sampled_from(["cpu", "phi"]))
def test_any_runs_give_a_finite_answer_inside_its_interval(runs, neighbours, device):
    estimate = Predictor(runs, {"a": {"pressure": 0.0, "x": -1e300}}).seconds("a", device, company(neighbours), user=1)
    assert 0 < estimate.low <= estimate.value <= estimate.high < math.inf


def test_an_unknown_neighbour_that_leaves_the_gpu_idle_counts_for_little():
    idle, busy = (Predictor().slowdown("a", "gpu", [Neighbour(None, gpu_pressure=each)]).value for each in (0, 1))
    assert idle < 1.02 < 1.25 < busy
