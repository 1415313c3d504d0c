import os

import pytest

from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.agent.sources.pressure import Pressure
from slurm_hetero.agent.sources.processes import Processes
from slurm_hetero.agent.sources.progress import Progress

PID = 4194400  # above any real one
JOBS = [LocalJob(7, (PID, PID + 1))]  # the second has just ended


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def process(proc, cpu_seconds, waited_seconds):
    ticks = os.sysconf("SC_CLK_TCK")
    fields = ["R", *[0] * 10, round(cpu_seconds * ticks), 0, 0, 0, 0, 0, 1, 0, 100 * ticks, 0, 10]
    write(proc / f"{PID}/stat", f"{PID} (a) (b) {' '.join(map(str, fields))}")
    write(proc / f"{PID}/task/{PID}/schedstat", f"0 {round(waited_seconds * 1e9)} 1")


def test_process_rates_cover_the_jobs_life_and_then_each_interval(tmp_path):
    source = Processes(tmp_path)
    process(tmp_path, 2, 0)
    assert source.read(JOBS, 102).jobs[7]["cpu_cores"] == pytest.approx(1)
    process(tmp_path, 4, 2)
    expected = {"cpu_cores": 0.5, "waiting_cores": 0.5, "memory_bytes": 10 * os.sysconf("SC_PAGE_SIZE")}
    assert source.read(JOBS, 106).jobs[7] == pytest.approx(expected)
    process(tmp_path, 1, 2)
    assert "cpu_cores" not in source.read(JOBS, 110).jobs[7], "a total that fell gives no rate"


def test_pressure_of_the_node_and_of_a_jobs_cgroup(tmp_path):
    proc, cgroups = tmp_path / "proc", tmp_path / "cgroup"
    write(proc / f"{PID}/cgroup", "0::/system.slice/slurmstepd.scope/sAB12/step_batch/user/task_0\n")
    (proc / "pressure/io").mkdir(parents=True)  # it exists, but can't be read
    source = Pressure(proc, cgroups)
    for now, total in ((10, 0), (12, 500_000)):
        write(proc / "pressure/cpu", f"some avg10=0.00 total={total}\nfull avg10=0.00 total=0\n")
        write(cgroups / "system.slice/slurmstepd.scope/sAB12/memory.pressure", f"some avg10=0.00 total={2 * total}\n")
        measured = source.read(JOBS, now)
        assert bool(measured.node) == (now == 12), "one reading gives no rate"
    assert (measured.node, measured.jobs) == ({"psi_cpu_some": 0.25}, {7: {"psi_memory_some": 0.5}})


@pytest.mark.parametrize(
    ("content", "count"),
    [("12\n", 12), ("1\n2\n3.5\r\n", 3.5), ("step 7", 7), ("", None), ("-3", None), ("inf", None), ("9" * 40, None)],
)
def test_the_count_in_a_progress_file(tmp_path, content, count):
    write(tmp_path / "s.progress/7", content)
    assert Progress(tmp_path / "s").read(JOBS, 100).jobs[7].get("progress") == count


def test_a_progress_file_that_grows_too_large_is_emptied(tmp_path):
    write(tmp_path / "s.progress/7", "1\n" * 40_000 + "2\n")
    assert Progress(tmp_path / "s").read(JOBS, 100).jobs[7]["progress"] == 2
    assert (tmp_path / "s.progress/7").read_text() == ""
