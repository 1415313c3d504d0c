import pytest
from builders import job

from slurm_hetero.model.run import JobSummary
from slurm_hetero.model.sample import JobReport, Segment
from slurm_hetero.predict.runs import runs_of

SUMMARY = JobSummary(job=7, user=1, end=100, app="a", node="n", device="cpu", succeeded=True, listed=False)
REPORT = JobReport(
    seconds=50, segments=(Segment(neighbours=(), seconds=10), Segment(neighbours=(8,), seconds=40, slowdown=2))
)


def runs(summary=SUMMARY, report=REPORT, **fields):
    found = runs_of(job(nodes=("n",), **fields), summary, report, {8: "b"}, claimed=False)
    return [(run.source, run.neighbours, run.seconds) for run in found]


def test_a_job_gives_a_run_for_each_segment_and_one_for_its_wall_time():
    assert runs() == [("core-wait", ("b",), 2), ("wall", ("b",), 50)]


@pytest.mark.parametrize(
    "changes",
    [{"summary": SUMMARY.model_copy(update={"succeeded": False})}, {"restarts": 1}, {"report": JobReport(seconds=50)}],
)
def test_a_job_that_failed_was_requeued_or_went_unseen_teaches_nothing(changes):
    assert runs(**changes) == []


def test_the_steps_that_a_failed_job_printed_still_count():
    report = JobReport(printed=True, segments=(Segment(neighbours=(8,), seconds=50, slowdown=2, seconds_per_count=3),))
    assert runs(SUMMARY.model_copy(update={"succeeded": False}), report) == [("output", ("b",), 3)]


def test_a_job_that_ran_to_its_limit_has_no_wall_time():
    assert "wall" not in [source for source, _, _ in runs(time_limit=51)]


def test_progress_and_the_times_of_a_claimed_app_rest_on_the_owners_word():
    report = JobReport(seconds=50, segments=(Segment(neighbours=(8,), seconds=50, slowdown=2, seconds_per_count=0.1),))
    for claimed, wall_owner in ((False, None), (True, 1000)):
        found = runs_of(job(nodes=("n",)), SUMMARY, report, {8: "b"}, claimed)
        assert {run.source: run.owner for run in found} == {"progress": 1000, "core-wait": None, "wall": wall_owner}


def test_neighbours_on_the_same_gpu_are_told_from_those_on_the_host():
    summary = SUMMARY.model_copy(update={"device": "gpu:a100"})
    report = JobReport(seconds=50, segments=(Segment(neighbours=(8, 9), seconds=50, slowdown=2),))
    found = runs_of(job(nodes=("n",)), summary, report, {8: "b", 9: "c"}, False, on_device={8})
    companies = {run.source: (run.neighbours, run.host_neighbours) for run in found}
    assert companies == {"wall": (("b",), ("c",)), "core-wait": ((), ("b", "c"))}


@pytest.mark.parametrize(("device", "nodes", "expected"), [("cpu", 1, [1, 3]), ("cpu", 2, []), ("gpu", 1, [])])
def test_instructions_compare_within_one_job_that_does_not_spin(device, nodes, expected):
    segments = [Segment(neighbours=each, seconds=9, seconds_per_counted=s) for each, s in (((), 1), ((8,), 3))]
    report, summary = (
        JobReport(segments=segments, counter="instructions"),
        SUMMARY.model_copy(update={"device": device}),
    )
    found = runs_of(job(nodes=("n",), node_count=nodes), summary, report, {8: "b"}, False)
    assert [run.seconds for run in found if (run.source, run.job, run.owner) == ("instructions", 7, None)] == expected
