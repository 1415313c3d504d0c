import pytest

from slurm_hetero.agent.tracker import MOST_SEGMENTS, Tracker

HALVED = {"cpu_cores": 0.5, "waiting_cores": 0.5}


def test_time_is_split_by_neighbours_and_unmeasured_time_gives_no_slowdown():
    tracker = Tracker(10)
    tracker.note_start(10)
    tracker.add(12, (), {}, {})
    tracker.add(16, (8,), HALVED, {"cores": 2})
    tracker.add(17, (8,), {}, {})
    report = tracker.report(17)
    assert [(each.neighbours, each.seconds, each.slowdown) for each in report.segments] == [
        ((), 2, None),
        ((8,), 5, 2),
    ]
    assert (report.seconds, report.features) == (7, pytest.approx({"pressure": 0.5, "sensitivity": 1}))


def test_a_long_job_keeps_only_its_longest_segments():
    tracker = Tracker(0)
    tracker.note_start(900)
    tracker.add(1000, (1,), HALVED, {})
    for neighbour in range(2, 1000):
        tracker.add(1000 + neighbour, (neighbour,), HALVED, {})
    report = tracker.report(2000)
    assert (len(report.segments), report.segments[0].neighbours, report.seconds) == (MOST_SEGMENTS, (1,), None)


def test_progress_counts_only_between_writes_beside_the_same_neighbours():
    tracker = Tracker(0)
    looks = [
        (1, (), 0.5, 10),
        (2, (), 0.5, 10),
        (3, (), 2.5, 30),
        (4, (8,), 3.5, 35),
        (6, (8,), 5.5, 45),
        (7, (8,), 6.5, 0),
    ]
    for now, neighbours, written, count in looks:
        tracker.add(now, neighbours, {"progress": count, "progress_time": written}, {})
    assert [each.seconds_per_count for each in tracker.report(7).segments] == [0.1, 0.2]


def test_a_report_has_each_readings_mean_the_jobs_power_and_its_peak_of_gpu_memory():
    tracker, node = Tracker(0), {"cpu_power_watts": 200, "cpu_cores": 4}
    tracker.add(1, (), {"cpu_cores": 1, "gpu_power_watts": 100, "gpu_memory_bytes": 9}, node)
    tracker.add(4, (), {"cpu_cores": 1, "gpu_power_watts": 300, "gpu_memory_bytes": 5}, node)
    means = {"cpu_cores": 1, "gpu_power_watts": 250, "gpu_memory_bytes": 6}
    assert tracker.report(None).usage == means | {"power_watts": 300, "gpu_memory_peak_bytes": 9}


@pytest.mark.parametrize(
    ("also", "counter", "slowdown"),
    [({}, "instructions", 1.25), ({"mpi": 1}, None, None), ({"gpus": 1, "gpu_activity": 0.5}, "gpu-activity", 1)],
)
def test_on_cores_of_its_own_a_jobs_counters_show_its_slowdown_unless_it_spins(also, counter, slowdown):
    tracker = Tracker(0)
    tracker.add(10, (), {"instructions_per_second": 100, **also}, {})
    tracker.add(20, (8,), {"instructions_per_second": 80, **also}, {})
    assert (tracker.report(20).counter, tracker.live.get("counted_slowdown")) == (counter, slowdown)


def printed(count, time, unit=1, **more):
    return {"progress_printed": count, "progress_printed_time": time, "progress_printed_unit": unit, **more}


def test_a_printed_total_foretells_the_end_and_another_count_starts_afresh():
    tracker = Tracker(0)
    for now, count in ((1, 0), (3, 900)):
        tracker.add(now, (), printed(count, now), {})
    for now, count in ((5, 0), (15, 20)):
        tracker.add(now, (), printed(count, now, unit=2, progress_printed_left=100 - count), {})
    pauses = {"progress_quiet_seconds": 0, "progress_longest_pause_seconds": 10}
    assert tracker.live_readings(1000) == {"progress_end": 1055, "progress_seconds_per_count": 0.5} | pauses
    assert (tracker.report(15).printed, tracker.report(15).segments[0].seconds_per_count) == (True, 0.5)


def test_a_jobs_own_file_comes_before_what_it_prints():
    tracker = Tracker(0)
    for now in (1, 3):
        tracker.add(now, (), printed(now, now, progress=10 * now, progress_time=now), {})
    assert (tracker.report(3).printed, tracker.report(3).segments[0].seconds_per_count) == (False, 0.1)
