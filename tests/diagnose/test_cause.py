"""Why a job or an array's tasks failed, from real files and made-up records."""

import os
import random
import time
from unittest import mock

import pytest

from slurm_hetero.cli.diagnosing import _show, show_job
from slurm_hetero.diagnose.job import array as arrays
from slurm_hetero.diagnose.job.diagnosis import diagnose_array, diagnose_job
from slurm_hetero.diagnose.job.lookup import Array
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import JobList, JobRow
from slurm_hetero.model.run import Allocation, Sharing, Submitted
from slurm_hetero.slurm.words import array_indexes

DONE, ONE, LATE = Ending("COMPLETED"), Ending("FAILED", 1), Ending("TIMEOUT")
IDLE = {"cpu_cores": 0.1, "waiting_cores": 0, "active_threads": 0.1, "memory_peak_bytes": 200 << 20}
SHELL = "slurm_script: line 9: "


def raised(error):
    return f'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n    main()\n{error}\n'


@pytest.fixture
def job(tmp_path):
    def make(ending, text="", index=None, seconds=600, logs=None, marked=False, **fields):
        name, end = "7" if index is None else f"7_{index}", round(time.time())
        if logs is None:
            (logs := [tmp_path / f"slurm-{name}.out"])[0].write_bytes(os.fsencode(text))
        given = {"device": "cpu", "readings": IDLE, "sharing": Sharing(), "running": ending is None} | fields
        return JobFacts(
            **{"job": 7, "id": name, "node": "n1", "start": end - seconds, "end": end, "seconds": seconds} | given,
            ending=ending,
            allocation=Allocation(cores=4, ntasks=1, memory_mb=1024, time_limit=3600),
            submitted=Submitted(marked=marked, logs=tuple(map(str, logs))),
        )

    return make


@pytest.fixture
def shown(capsys):
    def show(found, html=None):
        _show(diagnose_job("7", JobFile(facts=found)) if isinstance(found, JobFacts) else found, html, False)
        return " ".join(capsys.readouterr().out.split())

    return show


GPU = {"device": "gpu:t4"}
NO_KERNEL, ILLEGAL = raised("RuntimeError: no kernel image is available"), f"{SHELL}12 Illegal instruction ./a\n"


@pytest.mark.parametrize(
    ("ending", "text", "fields", "kind", "said"),
    [
        (ONE, raised("ModuleNotFoundError: No module named 'x'"), {}, "own", "activate its environment"),
        (Ending("FAILED", 127), f"{SHELL}gmx: command not found", {}, "own", "127 means that a command"),
        (Ending("FAILED", 139), f"{SHELL}12 Segmentation fault ./a", {}, "own", "stands for SIGSEGV"),
        (Ending("FAILED", 3), "bye", {}, "own", "slurm-7.out: bye Next: Add `set -x`"),
        (DONE, raised("KeyError: 1") + "finished\n", {}, "own", "set -e"),
        (Ending("FAILED", 132), ILLEGAL, GPU, "cpu-architecture", "The GPU is not at fault"),
        (DONE, ILLEGAL + "finished\n", GPU, "cpu-architecture", "-march=native"),
        (ONE, NO_KERNEL, GPU, "gpu-architecture", "--gres=gpu:MODEL:1"),
        (ONE, raised("RuntimeError: CUDA out of memory"), GPU, "gpu-memory", "--hetero-gpu-mem"),
        (Ending("REQUEUED"), "", GPU | {"failure": Failure.GPU_MEMORY}, "gpu-memory", "Next: Nothing"),
        (LATE, "cannot open a cache\nstep 9\n", {"seconds": 3600}, "time-limit", "step 9 What slowed it most"),
        (LATE, "", {"seconds": 3600, "seconds_left": 3600}, "time-limit", "again with --time=3:00:00"),
        (LATE, raised("KeyError: 1"), {}, "time-limit", "may have hung"),
        (Ending("OUT_OF_MEMORY"), "", {}, "memory", "again with --mem=2100M"),
        (ONE, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", {}, "memory", "20% --mem=2100M"),
        (Ending("FAILED", 15, 53), "", {"logs": ["/no/such/7"]}, "launch", "/no/such/7 was never made"),
        (Ending("NODE_FAIL"), "", {}, "cluster", "no fault of the job's"),
    ],
)
def test_a_failure_has_its_cause_and_a_next_step_and_no_tuning_advice(job, shown, ending, text, fields, kind, said):
    found = diagnose_job("7", JobFile(facts=job(ending, text, **fields)))
    assert (found.cause.kind, bool(found.findings)) == (kind, kind in ("time-limit", "cluster"))
    assert said in (out := shown(found)) and "Next: " in out
    assert not any(advice in out for advice in ("Try:", "No finding", "--cpus-per-task", "It completed"))


def test_no_crash_is_read_into_a_job_that_an_agent_has_judged_or_whose_log_is_shared(job, tmp_path):
    (shared := tmp_path / "all.out").write_text(raised("KeyError: 1"))
    jobs = job(DONE, raised("KeyError: 1"), marked=True), job(DONE, logs=[shared]), job(Ending("CANCELLED"), "Error: x")
    assert [(each.cause, len(each.findings)) for each in (diagnose_job("7", JobFile(facts=j)) for j in jobs)] == [
        (None, 1)
    ] * 3


def test_of_two_logs_the_one_with_the_real_error_is_quoted(job, shown, tmp_path):
    (out := tmp_path / "o").write_text("ERROR: Lost atoms\n")
    (err := tmp_path / "e").write_text("srun: error: n1: task 0: Exited with exit code 1\n")
    assert f"in {out}: ERROR: Lost atoms Its other log is {err}." in shown(job(ONE, logs=[out, err]))
    assert f"lines of {out}:" in shown(job(LATE, logs=[out, err]))


def test_a_log_that_is_huge_binary_missing_stale_or_no_file_is_no_trouble(job, shown, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.seek(1 << 40)
        file.write(b"Error: at the end\n")
    (tmp_path / "binary").write_bytes(random.Random(1).randbytes(1 << 20))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "later").write_text("Error: of another job\n")
    os.utime(tmp_path / "later", (time.time() + 60,) * 2)
    said = {"huge": ": Error: at the end", "binary": " ends with no text", "pipe": " is not a plain file"}
    said |= {"loop": " cannot be read: Too many", "gone": " is not there", "later": " has changed since the job ended"}
    for name, words in said.items():
        assert name + words in shown(job(ONE, logs=[tmp_path / name]))
    assert "No log of it is known" in shown(job(ONE, logs=["/dev/null"]))


def test_a_logs_text_and_name_stay_text(job, shown, tmp_path):
    (log := tmp_path / "a\x1b[2J").write_bytes(
        b"Error: <script>x</script> [bold]\x1b]52;c;eA==\x07\x08\xc2\x9b\xff end"
    )
    out, page = shown(job(ONE, logs=[log]), tmp_path / "p.html"), (tmp_path / "p.html").read_text()
    assert "Error: <script>x</script> [bold]?]52;c;eA==???\ufffd end" in out and out.isprintable()
    assert "&lt;script&gt;x" in page and page.replace("\n", "").isprintable()


def of_array(tasks, waiting=(), dropped=(), **fields):
    started = {int(each.id[2:]): each for each in tasks}
    return diagnose_array("7", Array(started, set(waiting), set(dropped), **fields), lambda _: None)


def test_an_array_has_its_counts_its_causes_in_groups_and_one_request(job, shown):
    tasks = [job(DONE, index=index, seconds=100 * index) for index in (1, 2, 4, 5, 7, 8)]
    tasks += [job(ONE, raised(f"FileNotFoundError: 'in{name}'"), index) for index, name in ((3, "a"), (6, "b"))]
    out = shown(of_array(tasks))
    assert out.startswith("Array 7: 6 completed, 2 failed; run those again with --array=3,6 1. 2 tasks (3,6): exit")
    assert "fits every task: --cpus-per-task=1 --mem=300M --time=0:20:00" in out
    tasks += [job(LATE, index=9, seconds=3600), job(DONE, raised("KeyError: 1") + "done\n", 10)]
    found = of_array([*tasks, job(Ending("OUT_OF_MEMORY"), index=11)], dropped=[12])
    assert (found.array.again, found.ending) == (("--array=3,6,9-12",), ONE)
    assert [each.cause.kind for each in found.array.causes] == ["own", "time-limit", "memory", "own"]
    assert [row.next_request for row in found.usage][1:] == ["--mem=2100M", "--time=2:00:00"]


def test_a_request_shrinks_only_once_every_task_has_ended_and_still_fits_one_that_crashed(job):
    short = job(DONE, index=1, seconds=100)
    found = of_array([short, job(None, index=2), job(ONE, index=3)], waiting=[4, 5], most_running=2)
    assert found.summary.endswith("1 failed, 1 running, 2 pending; run the failed ones again with --array=3%2")
    assert (found.ending, [row.next_request for row in found.usage]) == (None, [None] * 3)
    assert of_array([short, job(ONE, index=2, seconds=2000)]).usage[-1].next_request == "--time=0:50:00"
    assert of_array([], waiting=[1, 2]).summary == "Array 7: 2 pending"


def test_thousands_of_indexes_come_in_options_that_sbatch_takes_and_logs_are_read_only_for_a_while(job, shown):
    failed = {*random.Random(1).sample(range(5000), 2000), *range(6000, 9000, 10), *range(9500, 9600)}
    task = job(ONE, "Error: x", 0)
    with mock.patch.object(arrays, "_READING_SECONDS", 0):
        found = of_array([task.model_copy(update={"id": f"7_{index}"}) for index in failed])
    assert [index for each in found.array.again for span in array_indexes(each)[0] for index in span] == sorted(failed)
    assert max(map(len, found.array.again)) < 4096 and found.array.again[-1].endswith("-8990:10,9500-9599")
    assert "The logs of 2,400 tasks were not read" in shown(found)


def test_a_log_that_cannot_be_read_is_the_next_thing_to_see(job, shown):
    assert "Next: See what it printed." in shown(job(ONE, logs=["/no/such/7"]))


@pytest.mark.parametrize(("name", "is_said"), [("7", True), ("8", False)])
def test_a_running_job_is_told_of_its_troubles_as_in_jobs(job, capsys, name, is_said):
    with mock.patch("slurm_hetero.cli.diagnosing.ServiceClient") as service:
        service().own_jobs.return_value = JobList(jobs=(JobRow(job=name, state="running", stalled=True),))
        with mock.patch("slurm_hetero.diagnose.job.diagnosis.look_up", return_value=JobFile(facts=job(None))):
            show_job("7", "http://localhost:1", None, False)
    assert ("Stalled: its progress has stopped." in capsys.readouterr().out) == is_said
