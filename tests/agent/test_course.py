import pytest

from slurm_hetero.agent.course import Course
from slurm_hetero.agent.gpus import Gpu, divide
from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.model import sample
from slurm_hetero.model.sample import DONE, EARLIEST_END, LATEST_END, LONGEST_PAUSE, QUIET


def printed(time, count, total=None, first=0, unit=1):
    whole = {sample.PRINTED_LEFT: total - first - count, sample.PRINTED_TOTAL: total} if total else {}
    return {sample.PRINTED: count, sample.PRINTED_TIME: time, sample.PRINTED_UNIT: unit} | whole


def after(samples, quiet=0):
    course = Course()
    for each in samples:
        course.add(time := each.get(sample.PRINTED_TIME) or each["progress_time"], each)
    course.add(time + quiet, each)
    return course.readings(0)


def test_a_steady_job_has_one_end_and_a_resumed_one_counts_its_earlier_work_as_done():
    found = after(printed(100 + 5 * count, count, 1000, first=500) for count in range(101))
    assert (found[DONE], found[EARLIEST_END], found[LATEST_END]) == (0.6, 2600, 2600)


def test_the_ends_span_its_pace_so_far_and_its_pace_of_late():
    found = after(printed(time, time / 10 if time < 200 else time - 180, 1220) for time in range(5, 401, 5))
    assert found[EARLIEST_END] == pytest.approx(1400, abs=1)
    assert found[LATEST_END] == pytest.approx(400 + 1000 * 395 / 219.5, abs=1)


def test_one_step_leaves_much_doubt():
    found = after([printed(100, 0, 11), printed(200, 1, 11)])
    assert (found[EARLIEST_END], found[LATEST_END], QUIET in found) == (700, 2200, False)


def test_pauses_outlast_a_change_of_count_and_ends_do_not():
    bar = [printed(time, count, 100) for count, time in enumerate((5, 10, 70, 75))]
    assert after([*bar, printed(80, 0, unit=2)], quiet=30) == {QUIET: 30, LONGEST_PAUSE: 60}


def test_the_jobs_own_file_shows_pauses_too():
    assert after(({"progress": n, "progress_time": 7.0 * n} for n in range(1, 6)), 9) == {QUIET: 9, LONGEST_PAUSE: 7}


@pytest.mark.parametrize(("last", "is_watched"), [(80, True), (90, False), (100, False)])
def test_silence_after_the_last_step_is_no_pause(last, is_watched):
    assert (QUIET in after((printed(1 + n, n, 100) for n in range(0, last + 1, 10)), quiet=999)) is is_watched


def test_a_bar_that_has_ended_does_not_hide_a_pause_in_the_jobs_own_file():
    own = ({"progress": n, "progress_time": 7.0 * n} | printed(1, 5, 5) for n in range(1, 6))
    assert after(own, quiet=99)[QUIET] == 65


OURS, OTHER = 11, 99
MEMORY = {sample.GPU_MEMORY: 1.0}
AT_WORK, AT_REST = (MEMORY | {sample.GPU_ACTIVITY: share} for share in (0.5, 0.0))


@pytest.mark.parametrize(
    ("whole", "processes", "idle", "stray"),
    [
        (AT_WORK, {OURS: AT_WORK}, 0, 0),
        (AT_REST, {OURS: AT_REST}, 1, 0),
        (AT_REST, {}, None, 0),
        (AT_WORK, {OTHER: AT_WORK}, None, 1),  # as in a container that a daemon has started
        (AT_WORK, {}, None, 1),  # graphics
        (MEMORY, {OURS: MEMORY}, None, 0),  # MIG gives no activity
        (MEMORY, {}, None, 0),
        ({}, {}, None, 1),  # it does not answer
    ],
)
def test_a_gpu_is_taken_to_work_unless_it_is_seen_not_to(whole, processes, idle, stray):
    measured = divide([Gpu("/dev/nvidia0", whole, processes)], [LocalJob(7, {OURS: [OURS]})])
    assert (measured.jobs.get(7, {}).get(sample.IDLE_GPUS), measured.node[sample.STRAY_GPUS]) == (idle, stray)
