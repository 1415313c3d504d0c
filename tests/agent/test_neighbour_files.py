import json

from shared_memory import SharedMemory

from slurm_hetero.agent.neighbour_files import tell_of_neighbours
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.sample import JobSample, NodeSample
from slurm_hetero.opencl.neighbours import read_neighbours

JOBS = {
    1: {"cpu_cores": 0.5, "gpu_activity": 0.2, "gpu_neighbours": 1},
    2: {"cpu_cores": 0.51, "waiting_cores": 0.51},
    3: {"cpu_cores": 2, "gpu_activity": 0.3, "gpu_neighbours": 1},
    4: {"cpu_cores": 0.001},
}
CORES = {1: frozenset({0, 1}), 2: frozenset({1}), 3: frozenset({1, 2, 3, 4}), 4: frozenset({0})}
NEVER = 1e12


def tell(shm, until=NEVER):
    jobs = {job: JobSample(app="secret", command="secret", readings=own) for job, own in JOBS.items()}
    sample = NodeSample(readings={"cores": 10}, jobs=jobs)
    tell_of_neighbours(shm.files, sample, CORES, NodePolicy(max_slowdown=3), until)


def test_a_job_that_asks_gets_rounded_totals_and_no_names(tmp_path):
    given = (shm := SharedMemory(tmp_path)).give(1)
    tell(shm)
    assert set(shm.folder.iterdir()) == set(given.values())
    assert json.loads(given["neighbours"].read_text()) == {
        "until": NEVER,
        "jobs": 2,
        "cores": 1.5,
        "by_core": [[1, 1.52, 2]],
        "own_cores": 0.5,
        "share": 0.3,
        "worst_slowdown": 2,
        "gpu_jobs": 1,
        "gpu_pressure": 0.6,
        "max_slowdown": 3,
    }
    assert given["neighbours"].stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_empty_missing_or_stale_tells_nothing(tmp_path):
    file = (shm := SharedMemory(tmp_path)).give(1)["neighbours"]
    assert (read_neighbours(file), read_neighbours(file.with_name("2"))) == (None, None)
    tell(shm)
    assert read_neighbours(file).jobs == 2
    tell(shm, until=1)
    assert read_neighbours(file) is None
