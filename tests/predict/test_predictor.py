import pytest

from slurm_hetero.model.run import CORE_WAIT, Run
from slurm_hetero.predict.predictor import Neighbour, Predictor


def test_it_learns_who_slows_whom():
    pairs = {("busy", "busy"): 2, ("busy", "idle"): 1, ("idle", "busy"): 1}
    runs = [Run(app=a, device="cpu", neighbours=(b,), seconds=s, source=CORE_WAIT) for (a, b), s in pairs.items()] * 5
    features = {"busy": {"pressure": 1, "sensitivity": 1}, "idle": {"pressure": 0, "sensitivity": 0}}
    predictor = Predictor(runs, features)
    for (app, other), slowdown in pairs.items():
        assert predictor.slowdown(app, "cpu", [Neighbour(other, 0.5)]) == pytest.approx(slowdown, rel=0.05)


def test_an_app_has_a_time_only_once_it_has_run_and_a_wider_one_on_a_new_device():
    predictor = Predictor([Run(app="a", device="cpu", seconds=seconds) for seconds in (9, 10, 11)])
    known, new = predictor.solo("a", "cpu"), predictor.solo("a", "gpu")
    assert predictor.solo("b", "cpu") is None
    assert known.value == pytest.approx(10, rel=0.02) and new.value == pytest.approx(10, rel=0.1)
    assert new.low < known.low < 10 < known.high < new.high
