import pytest

from slurm_hetero.model.fairness import fairness, jain_index
from slurm_hetero.model.sample import core_wait_slowdown, load_features


@pytest.mark.parametrize(
    ("cpu", "waiting", "allowed", "expected"),
    [
        (0.5, 0.5, 1, 2),  # one thread on a shared core
        (0.01, 0.01, 1, 1.01),  # mostly asleep
        (2, 2, 4, 2),  # four threads, each on a shared core
        (1, 3, 1, 1),  # four threads in each other's way
    ],
)
def test_slowdown_from_waiting_for_cores(cpu, waiting, allowed, expected):
    readings = {"cpu_cores": cpu, "waiting_cores": waiting, "allowed_cores": allowed, "shared_cores": 1}
    assert core_wait_slowdown(readings) == pytest.approx(expected, rel=0.001)


def test_unknown_is_not_zero():
    assert core_wait_slowdown({"cpu_cores": 1}) is None
    assert core_wait_slowdown({"cpu_cores": 1, "waiting_cores": 0, "shared_cores": 0}) is None
    assert load_features({}, {"cores": 4}) == {}
    assert load_features({"cpu_cores": 2}, {"cores": 4}) == {"pressure": 0.5, "sensitivity": 1}


def test_fairness():
    assert (fairness([1, 2]), jain_index([1, 2]), jain_index([3, 3])) == pytest.approx((0.5, 0.9, 1))
