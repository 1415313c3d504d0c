"""Until a site has shown how strong its interference is, the interval covers both weak and strong."""

import itertools
import math
import random
import statistics

import pytest

from slurm_hetero.model.run import Run
from slurm_hetero.predict.predictor import Predictor, company

APPS = [f"a{index}" for index in range(10)]
_chance = random.Random(0)
SUFFERS, PRESSES = ({app: _chance.lognormvariate(0, 0.5) for app in APPS} for _ in range(2))
LAWS = {
    "worst pair": lambda excesses: 1 + max(excesses),
    "sum": lambda excesses: 1 + sum(excesses),
    "product": lambda excesses: math.prod(1 + each for each in excesses),
}


def runs(device, strength, neighbours, law="sum"):
    def seconds(app, others):
        return 100 * LAWS[law]([strength * SUFFERS[app] * PRESSES[each] for each in others]) if others else 100

    companies = list(itertools.combinations(APPS, neighbours))[:: neighbours or 1]
    return [Run(app, device, seconds(app, others), others) for app in APPS for others in companies]


def held(predictor, asked):
    answers = ((predictor.seconds(run.app, run.device, company(run.neighbours)), run.seconds) for run in asked)
    return statistics.fmean(each.low <= seconds <= each.high for each, seconds in answers)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("strength", [-0.1, 0.02, 0.5, 1.5])
@pytest.mark.parametrize("seen", [0, 4])
def test_with_no_pairs_or_a_few(device, strength, seen):
    pairs = runs(device, strength, 1)
    samples = (random.Random(seed).sample(pairs, seen) for seed in range(3))
    assert statistics.fmean(held(Predictor(runs(device, strength, 0) + each), pairs) for each in samples) >= 0.85


def test_even_where_the_apps_seem_to_fit_on_a_gpu_together():
    predictor = Predictor(runs("gpu", 1.5, 0), {app: {"gpu_pressure": 0.4} for app in APPS})
    assert held(predictor, runs("gpu", 1.5, 1)) >= 0.85


@pytest.mark.parametrize("law", LAWS)
def test_for_groups_from_pairs_alone(law):
    predictor = Predictor(runs("cpu", 0.6, 0) + runs("cpu", 0.6, 1))
    assert held(predictor, runs("cpu", 0.6, 3, law)) >= 0.85


@pytest.mark.parametrize("strength", [0.005, 0.1])
def test_it_narrows_once_a_site_has_shown_that_its_interference_is_weak(strength):
    estimate = Predictor(runs("cpu", strength, 0) + runs("cpu", strength, 1)[10:]).seconds("a0", "cpu", company(["a1"]))
    assert estimate.value == pytest.approx(100 * (1 + strength * SUFFERS["a0"] * PRESSES["a1"]), rel=0.06)
    assert estimate.high < 1.4 * estimate.low
