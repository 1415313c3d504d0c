"""Runs that were stored under `cpu` or `gpu`, before their nodes' models had names."""

import pytest
from builders import finished, timed

from slurm_hetero.model.sample import POWER
from slurm_hetero.predict.experience import Experience
from slurm_hetero.predict.load import Neighbour

BEFORE = [("a", "cpu", 100), ("a", "cpu", 300, "b"), ("a", "cpu", 102, "c"), ("a", "gpu", 10)]
SINCE = [("x", "cpu:rome", 50), ("x", "cpu:rome", 55, "y"), ("x", "cpu:haswell", 60)]


@pytest.mark.parametrize("since", [[], SINCE])
def test_times_and_slowdowns_count_for_each_model_of_the_kind(since):
    predictor = timed(*BEFORE, *since)
    assert predictor.seconds("a", "cpu:rome").value == pytest.approx(100, rel=0.15)
    assert predictor.seconds("a", "gpu:t4").value == pytest.approx(10, rel=0.15)
    slowdowns = [predictor.slowdown("a", "cpu:rome", [Neighbour(each, 1.0)]).value for each in "bc"]
    assert slowdowns == pytest.approx([3, 1.02], rel=0.1)


def test_a_models_own_runs_come_before_those_of_its_kind():
    predictor = timed(*BEFORE, ("a", "cpu:rome", 50), ("a", "cpu:rome", 60, "b"))
    assert predictor.seconds("a", "cpu:rome").value == pytest.approx(50, rel=0.1)
    assert predictor.slowdown("a", "cpu:rome", [Neighbour("b", 1.0)]).value == pytest.approx(1.2, rel=0.1)


def test_an_apps_watts_on_the_kind_come_before_other_apps_on_the_model():
    experience = Experience([finished("a", "cpu", **{POWER: 90}), finished("b", "cpu:rome", **{POWER: 200})])
    asked = ("a", "cpu:rome"), ("b", "cpu:rome"), ("c", "cpu:rome"), ("c", "cpu:genoa"), ("a", "gpu:t4")
    assert [experience.watts(*each) for each in asked] == [90, 200, 200, 90, None]


def test_a_failure_on_a_model_cancels_a_success_on_its_kind():
    worked, failed = finished("a", "gpu"), finished("a", "gpu:t4").model_copy(update={"succeeded": False})
    assert [Experience(each).proven_devices(1000, "a") for each in ([worked], [worked, failed])] == [{"gpu"}, set()]
