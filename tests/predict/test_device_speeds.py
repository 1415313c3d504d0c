"""How an app's devices compare."""

import math

import pytest

from slurm_hetero.model.run import Run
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
