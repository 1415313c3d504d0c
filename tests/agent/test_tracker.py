import pytest

from slurm_hetero.agent.tracker import MOST_STRETCHES, Tracker

HALVED = {"cpu_cores": 0.5, "waiting_cores": 0.5}


def test_time_is_split_by_neighbours_and_unmeasured_time_gives_no_slowdown():
    tracker = Tracker(10, started=10)
    tracker.add(12, (), {}, {})
    tracker.add(16, (8,), HALVED, {"cores": 2})
    tracker.add(17, (8,), {}, {})
    report = tracker.report(17)
    assert [(each.neighbours, each.seconds, each.slowdown) for each in report.stretches] == [
        ((), 2, None),
        ((8,), 5, 2),
    ]
    assert (report.seconds, report.features) == (7, pytest.approx({"pressure": 0.5, "sensitivity": 1}))


def test_a_long_job_keeps_only_its_longest_stretches():
    tracker = Tracker(0)
    tracker.add(1000, (1,), HALVED, {})
    for neighbour in range(2, 1000):
        tracker.add(1000 + neighbour, (neighbour,), HALVED, {})
    report = tracker.report(2000)
    assert (len(report.stretches), report.stretches[0].neighbours, report.seconds) == (MOST_STRETCHES, (1,), None)
