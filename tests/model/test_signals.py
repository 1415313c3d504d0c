import pytest

from slurm_hetero.model.fairness import fairness, jain_index
from slurm_hetero.model.signals import app_features, core_wait_slowdown, pressure, work_rate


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
    assert app_features({}, {"cores": 4}) == {}
    assert app_features({"cpu_cores": 2}, {"cores": 4}) == {"pressure": 0.5, "sensitivity": 1}


def test_fairness():
    assert (fairness([1, 2]), jain_index([1, 2]), jain_index([3, 3])) == pytest.approx((0.5, 0.9, 1))


def test_time_lost_to_a_jobs_own_quota_is_no_neighbours_doing():
    assert core_wait_slowdown({"cpu_cores": 0.5, "waiting_cores": 0.5, "throttled_cores": 0.5}) == 1


@pytest.mark.parametrize(
    ("job", "node", "expected"),
    [
        ({}, {}, 0.1),
        ({"memory_bytes_per_second": 60}, {"peak_memory_bytes_per_second": 100}, 0.6),
        ({"cache_misses_per_second": 1}, {"peak_memory_bytes_per_second": 128}, 0.5),
        ({}, {"probe_latency_slowdown": 2.2, "cpu_cores": 2}, 0.25),
        ({}, {"probe_latency_slowdown": 1.05, "cpu_cores": 2}, 0.1),
    ],
)
def test_one_core_of_ten_can_press_harder_through_memory(job, node, expected):
    assert pressure({"cpu_cores": 1, **job}, {"cores": 10, **node}) == pytest.approx(expected)


def test_counters_become_features_that_do_not_grow_with_the_job():
    readings = {"cycles_per_second": 8, "instructions_per_second": 4, "memory_stall_cycles_per_second": 2}
    assert app_features(readings, {}) == {"instructions_per_cycle": 0.5, "memory_stall_share": 0.25}
    assert work_rate(readings | {"gpus": 1}) is None, "its threads may only be spinning"
