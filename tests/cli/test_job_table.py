"""What `jobs` prints."""

import time

import pytest
from rich.cells import cell_len
from typer.testing import CliRunner

from slurm_hetero.cli import app
from slurm_hetero.cli.job_table import print_jobs
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import JobList, JobRow

NOW = int(time.mktime((2026, 5, 17, 12, 0, 0, 0, 0, -1)))
AHEAD = {"done": 0.25, "expected_end": NOW + 1800, "earliest_end": NOW + 1500, "latest_end": NOW + 2400}


def row(job="7", state="running", **fields):
    array = int(job.partition("_")[0]) if "_" in job else None
    return JobRow(**{"job": job, "state": state, "array": array, "node": "n1", "end_basis": "progress"} | fields)


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def printed(*jobs, placement=False):
        print_jobs(JobList(jobs=jobs), NOW, placement)
        lines = capsys.readouterr().out.splitlines()
        assert max(map(cell_len, lines)) <= 80
        return " ".join(" ".join(lines).split())

    return printed


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (AHEAD, "running 25% It should end at 12:30, in 30 min (25 min to 40 min)."),
        (AHEAD | {"end_basis": "history"}, "running ~25% It should end at 12:30, in 30 min (25 min to 40 min), going"),
        (AHEAD | {"limit_end": NOW + 600, "misses_limit": True}, "Will miss its limit, which is in 10 min. It would"),
        (AHEAD | {"limit_end": NOW + 2000}, "May miss its limit, which is in 33 min."),
        (AHEAD | {"limit_end": NOW + 600, "misses_limit": True, "end_basis": "history"}, "Is likely to miss"),
        (AHEAD | {"limit_end": NOW + 6000, "misses_limit": False}, "25% It should end"),
        ({"stalled": True, "gpu_idle": True}, "running Stalled: its progress has stopped. Its GPU is idle."),
        ({"state": "pending", "reason": "Priority", "expected_start": NOW + 86400}, "should start by May 18 12:00."),
        ({"state": "pending", "reason": "BeginTime", "expected_start": NOW + 60}, "BeginTime. It may start from 12:01"),
        ({"state": "pending", "reason": "QOSMaxJobsPerUserLimit"}, "QOSMaxJobsPerUserLimit. Slurm has no start time"),
        ({"state": "pending", "barred": True}, "It keeps off nodes on which it would be lost: see `explain`."),
        ({"state": "failed", "ending": Ending("FAILED", 15, 53)}, "- failed to launch"),
        ({"state": "failed", "ending": Ending("FAILED"), "node": None, "reason": "BadConstraints"}, "refused Reason:"),
    ],
)
def test_what_is_said_of_one_job(printed, fields, words):
    assert words in printed(row(**fields))


def test_an_array_is_one_row_and_the_totals_count_its_tasks(printed):
    done = {"state": "succeeded", "ending": Ending("COMPLETED"), "cores": 2, "name": "sweep"}
    tasks = [
        row("25_1", run_seconds=30, cpu_efficiency=1, memory_efficiency=0.2, **done),
        row("25_2", run_seconds=10, cpu_efficiency=0.2, memory_efficiency=0.7, **done),
        row("25_3", "failed", ending=Ending("FAILED", 3)),
    ]
    assert printed(*tasks).endswith(
        "state 25_* sweep - - 30 s 80% 70% 1 of 3 failed Its tasks: 2 completed, 1 with exit code 3. "
        "3 jobs: 2 completed, 1 failed. CPU time held: 80 s, 80% used."
    )
    late = [row(f"25_{index}", **AHEAD, misses_limit=True) for index in (4, 5)]
    said = printed(*tasks, *late, row("25", "pending", array=25, tasks=995, reason="JobArrayTaskLimit"))
    assert "Of those that run, 25_4 should end last" in said
    assert "Will miss its limit: 25_4 and 25_5." in said and "1,000 jobs: 995 pending, 2 completed, 2 running" in said


@pytest.mark.parametrize("placement", [False, True])
def test_the_widest_row_fits_and_a_name_stays_text(printed, placement):
    name = "nf-NFCORE_RNASEQ\x1b[2J" + "漢" * 90 + "_(s12)"
    figures = dict.fromkeys(("cpu_efficiency", "memory_efficiency", "gpu_efficiency", "slowdown"), 1)
    times = dict.fromkeys(("wait_seconds", "run_seconds", "added_wait_seconds"), 9e5) | {"saved_seconds": -9e5}
    names = {"name": name, "app": name, "device": "gpu:a100-sxm4-80gb"}
    said = printed(
        row("12345678_1234", "failed", failure=Failure.ARCHITECTURE, **names | figures | times), placement=placement
    )
    assert "12345678_1234 nf" in said and "\x1b" not in said and "1 jobs" not in said
    assert "saved 0 s of run time and cost 250.0 h" in said if placement else "wrong architecture" in said


@pytest.mark.parametrize(("option", "words"), [("--state=done", "completed"), ("--since=2 days", "not a time")])
def test_a_bad_filter_is_refused_with_its_forms(option, words):
    result = CliRunner().invoke(app, ["jobs", option], env={"COLUMNS": "200"})
    assert result.exit_code == 2 and words in result.output


def test_cancelled_tasks_are_not_counted_as_failed(printed):
    stopped = [row(f"25_{index}", "failed", ending=Ending("CANCELLED")) for index in (1, 2)]
    assert printed(*stopped).endswith("- 2 cancelled 2 jobs: 2 cancelled.")
    assert "1 of 3 failed" in printed(*stopped, row("25_3", "failed", ending=Ending("FAILED", 3)))
