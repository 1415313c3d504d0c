"""How a job ended, and the request to make next time."""

import pytest

from slurm_hetero.diagnose.job.diagnosis import diagnose_job
from slurm_hetero.diagnose.tables import usage_table
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.facts import Elsewhere, JobFacts, JobFile
from slurm_hetero.model.run import Allocation
from slurm_hetero.slurm.words import ending

GIB, HOUR = 2**30, 3600
ASKED = {"cores": 8, "ntasks": 1, "memory_mb": 16384, "time_limit": 10 * HOUR}
FITS, SPARE = {"cpu_cores": 7, "memory_peak_bytes": 12 * GIB}, {"cpu_cores": 1.9, "memory_peak_bytes": GIB}


def diagnosis(state="COMPLETED", readings=FITS, seconds=7 * HOUR, asked=(), elsewhere=(), device="cpu", **fields):
    fields = {"ending": state and Ending(state), "allocation": Allocation(**ASKED | dict(asked))} | fields
    facts = JobFacts(job=7, node="n", device=device, seconds=seconds, readings=readings, **fields)
    return diagnose_job("7", JobFile(facts=facts, elsewhere=elsewhere))


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ({}, ""),
        ({"readings": SPARE, "seconds": HOUR}, "--cpus-per-task=2 --mem=1300M --time=1:30:00"),
        ({"readings": SPARE | {"waiting_cores": 5}}, "--mem=1300M"),
        ({"readings": SPARE, "asked": {"threads_per_core": 2}}, "--cpus-per-task=4 --mem=1300M"),
        ({"readings": SPARE, "asked": {"ntasks": 8}}, "--mem=1300M"),
        ({"readings": SPARE, "asked": {"nodes": 2}}, ""),
        ({"readings": SPARE, "seconds": 20}, "--time=0:05:00"),
        ({"readings": {}}, ""),
        ({"readings": FITS | {"memory_peak_bytes": 15.5 * GIB}, "seconds": 9.5 * HOUR}, "--mem=20G --time=15:00:00"),
        ({"readings": SPARE, "seconds": HOUR, "asked": {"moved": True}, "device": "gpu"}, ""),
        ({"readings": SPARE, "seconds": HOUR, "state": "FAILED"}, ""),
        ({"readings": SPARE, "seconds": HOUR, "state": None, "running": True}, ""),
        ({"readings": SPARE, "seconds": HOUR, "state": "OUT_OF_MEMORY"}, "--mem=32G"),
        ({"readings": SPARE, "seconds": 10 * HOUR, "state": "TIMEOUT"}, "--time=20:00:00"),
        ({"seconds": 10 * HOUR, "state": "TIMEOUT", "seconds_left": 30 * HOUR}, "--time=60:00:00"),
    ],
)
def test_the_next_request(job, options):
    assert [row.next_request for row in diagnosis(**job).usage if row.next_request] == options.split()


def test_a_time_limit_still_fits_the_slowest_model_that_the_request_can_get():
    elsewhere = [
        Elsewhere(device=device, tried=True, time_ratio=(ratio,) * 3) for device, ratio in (("gpu:old", 2), ("cpu", 9))
    ]
    assert diagnosis(seconds=HOUR, device="gpu:new", elsewhere=elsewhere).usage[-1].next_request == "--time=3:00:00"


def test_the_table_has_each_resource_and_a_dash_for_what_was_not_measured():
    readings = {"cpu_cores": 2, "gpus": 1, "gpu_activity": 0.8, "gpu_memory_peak_bytes": 3 * GIB}
    assert [row[:4] for row in usage_table(diagnosis(readings=readings, device="gpu", asked={"gpus": 2})).rows] == [
        ["cores", "8", "2", "25%"],
        ["memory", "16.0 GiB", "-", "-"],
        ["GPUs", "2", "0.8", "40%"],
        ["GPU memory", "-", "3.0 GiB", "-"],
        ["time", "10.0 h", "7.0 h", "70%"],
    ]


@pytest.mark.parametrize(
    ("state", "status", "said"),
    [
        ("COMPLETED", "0", "It completed."),
        ("FAILED", "768", "It failed with exit code 3."),
        ("FAILED", "3:0", "It failed with exit code 3."),
        ("FAILED", "139", "It was killed by SIGSEGV."),
        ("FAILED", "0:11", "It was killed by SIGSEGV."),
        ("FAILED", "0:54", "It was killed by signal 54."),
        ("FAILED", "0:53", "It failed to launch."),
        ("FAILED", "N/A", "It ended as FAILED."),
        ("TIMEOUT", "15", "It ran into its time limit."),
        ("OUT_OF_MEMORY", "0:125", "It ran out of memory."),
        ("CANCELLED", "0:15", "It was cancelled."),
    ],
)
def test_how_it_ended(state, status, said):
    assert diagnosis(ending=ending(state, status)).summary.endswith(f"on n. {said}")
