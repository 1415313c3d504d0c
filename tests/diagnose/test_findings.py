"""On fixtures of readings: this is how NUMA, GPUs and hardware counters are tested."""

import itertools
import re

import pytest

from slurm_hetero.diagnose.job.diagnosis import diagnose_job
from slurm_hetero.diagnose.plots import page_of
from slurm_hetero.model.facts import Elsewhere, JobFacts, JobFile
from slurm_hetero.model.run import Allocation, Sharing, Submitted
from slurm_hetero.model.sample import JobReport, Segment
from slurm_hetero.model.signals import sharing_of

HEALTHY = {
    "cpu_cores": 7.9,
    "waiting_cores": 0.05,
    "allowed_cores": 8,
    "numa_nodes": 1,
    "remote_memory_share": 0.02,
    "threads": 10,
    "active_threads": 8,
    "busiest_thread_cores": 1,
    "power_watts": 50,
    "cycles_per_second": 20e9,
    "instructions_per_second": 40e9,
    "cache_misses_per_second": 1e7,
    "flops_per_second": 100e9,
    "vector_flops_per_second": 90e9,
}
ON_GPU = {"gpus": 1, "gpu_activity": 0.95, "gpu_memory_activity": 0.2, "gpu_power_watts": 30}
NO_TRAFFIC = {"pcie_to_gpu_bytes_per_second": 0, "pcie_from_gpu_bytes_per_second": 0}
ONE_THREAD = {"cpu_cores": 1, "waiting_cores": 0, "active_threads": 1}


def facts(readings=(), **fields):
    readings = {name: value for name, value in (HEALTHY | dict(readings)).items() if value is not None}
    job = {"job": 7, "node": "n", "device": "cpu", "seconds": 100, "allocation": Allocation(cores=8)}
    node = {"node_cores": 32, "numa_nodes": 2, "peak_flops": 1e12, "peak_bytes_per_second": 200e9}
    return JobFacts(readings=readings, **job | node | {"sharing": Sharing()} | fields)


def diagnosis(readings=(), elsewhere=(), **fields):
    return diagnose_job("7", JobFile(facts=facts(readings, **fields), elsewhere=elsewhere))


def kinds(found):
    return [each.kind for each in found.findings]


def test_a_healthy_job_has_no_finding_and_a_place_under_the_roof_of_its_cores():
    found = diagnosis()
    assert (found.findings, found.not_measured, found.roofline.bound) == ((), (), "compute")
    assert found.roofline.compute_share == pytest.approx(100e9 / (1e12 * 7.9 / 32))


@pytest.mark.parametrize(
    ("readings", "kind", "advice"),
    [
        ({"remote_memory_share": 0.7}, "remote-memory", "--mem-bind=local"),
        ({"numa_nodes": 2, "lopsided_memory_share": 0.5}, "remote-memory", "--interleave=all"),
        ({"cache_misses_per_second": 1e9}, "memory-bound", "fuse loops"),
        ({"memory_bytes_per_second": 8e9, "memory_stall_cycles_per_second": 15e9}, "memory-bound", "blocks"),
        ({"waiting_cores": 24, "active_threads": 32}, "too-many-threads", "Ask for 32 cores"),
        ({"cpu_cores": 1, "waiting_cores": 7, "allowed_cores": 1}, "too-many-threads", "bound to 1 of its 8"),
        ({"cpu_cores": 3}, "unbalanced-threads", "more evenly"),
        (ONE_THREAD, "idle-threads", "only 1 core"),
        (ONE_THREAD | {"cpu_cores": 0.1, "busiest_thread_cores": 0.1, "psi_io_some": 0.8}, "idle-threads", "storage"),
    ],
)
def test_one_fault_gives_one_finding(readings, kind, advice):
    (finding,) = diagnosis(readings).findings
    assert (finding.kind, advice in finding.advice, 0 < finding.cost <= 1) == (kind, True, True)


@pytest.mark.parametrize(
    ("readings", "allocation"),
    [
        (ONE_THREAD | {"allowed_cores": 2}, Allocation(cores=2, threads_per_core=2)),
        (ONE_THREAD | {"active_threads": 2, "cpu_cores": 1.03}, Allocation()),
        (ONE_THREAD | {"allowed_cores": 32, "numa_nodes": 2, "lopsided_memory_share": 0.5}, Allocation()),
    ],
    ids=["a core's second hardware thread", "a helper thread", "one unbound thread"],
)
def test_what_is_no_fault(readings, allocation):
    assert kinds(diagnosis(readings, allocation=allocation)) == []


def test_the_most_costly_finding_comes_first():
    faults = {"remote_memory_share": 0.7, "cpu_cores": 4}
    for lost, place in ((0.7, 0), (0.3, 1), (0.11, 2)):
        found = diagnosis(faults, sharing=Sharing(beside=1, known=1, lost=lost))
        assert kinds(found).index("busy-neighbours") == place


@pytest.mark.parametrize(
    ("beside", "readings", "words"),
    [
        ({"slowdown": 2}, {}, "20.0 s of 50.0 s to neighbours, waiting for cores"),
        ({"seconds_per_count": 2}, {}, "through cache and memory bandwidth"),
        (
            {"seconds_per_counted": 2, "slowdown": 4 / 3},
            {"gpu_neighbours": 1},
            "50% of that waiting for cores.*the GPU",
        ),
        ({"seconds_per_counted": 2}, {"shared_physical_cores": 8}, "hardware threads"),
    ],
)
def test_the_time_lost_to_neighbours_has_a_resource(beside, readings, words):
    alone = Segment(neighbours=(), seconds=20, seconds_per_count=1, seconds_per_counted=1)
    sharing = sharing_of(JobReport(segments=(alone, Segment(neighbours=(8,), seconds=80, **beside))))
    (finding,) = diagnosis(readings, sharing=sharing, seconds=50).findings
    assert (finding.cost, bool(re.search(words, finding.evidence))) == (pytest.approx(0.4), True)


def test_a_topic_without_its_readings_is_not_measured_and_says_why():
    missing = dict.fromkeys(["remote_memory_share", "cache_misses_per_second", "waiting_cores", "power_watts"])
    found = diagnosis(missing, sharing=Sharing(beside=1), predicted_slowdown=1.3)
    reasons = {each.topic: each.reason for each in found.not_measured}
    words = {"neighbours": "1.30×", "roofline": "--deep", "numa": "cgroup", "threads": "processes", "devices": "RAPL"}
    assert ({topic: word for topic, word in words.items() if word in reasons[topic]}, found.notes) == (words, ())
    assert "bandwidth" in diagnosis(peak_bytes_per_second=None).not_measured[0].reason


@pytest.mark.parametrize(
    ("readings", "bound", "expected"),
    [
        ({}, "compute", []),
        ({"pcie_to_gpu_bytes_per_second": 10e9}, "compute", []),
        ({"gpu_activity": 0.3, "pcie_to_gpu_bytes_per_second": 8e9}, "transfers", ["transfer-bound"]),
        ({"gpu_activity": 0.3}, "waiting", ["idle-gpu"]),
        ({"gpu_activity": 0.4, "gpu_neighbours": 1}, "compute", []),
        ({"gpu_memory_activity": 0.85}, "memory", ["memory-bound"]),
    ],
)
def test_what_bounds_a_job_on_a_gpu(readings, bound, expected):
    found = diagnosis(ONE_THREAD | ON_GPU | NO_TRAFFIC | readings, device="gpu:a100")
    assert (found.roofline.bound, kinds(found)) == (bound, expected)


def test_gpu_traffic_is_given_in_volumes_and_is_absent_and_not_zero_under_mig():
    rates = {"pcie_to_gpu_bytes_per_second": 2e9, "nvlink_sent_bytes_per_second": 5e9, "gpus": 2}
    found = diagnosis(ON_GPU | NO_TRAFFIC | rates | {"nvlink_received_bytes_per_second": 5e9}, device="gpu")
    assert found.notes[-1].figures == {"to_gpu_bytes": 200e9, "from_gpu_bytes": 0, "between_gpus_bytes": 500e9}
    under_mig = diagnosis({"gpus": 1}, device="gpu")
    assert [each.topic for each in under_mig.not_measured] == ["roofline", "gpu-traffic", "devices"]


def test_devices_side_by_side_say_which_cells_are_measured(tmp_path):
    ran = facts(ON_GPU, job=5, device="gpu:a100", seconds=20)
    elsewhere = [
        Elsewhere(device="gpu:a100", tried=True, time_ratio=(0.2, 0.1, 0.4), latest=ran),
        Elsewhere(device="phi", time_ratio=(0.1, 0.05, 0.2), watts=200),
    ]
    found = diagnosis(elsewhere=elsewhere, app="<b>")
    cells = [[cell and (round(cell.value, 2), cell.basis[0]) for _, cell in list(row)[2:]] for row in found.devices]
    assert cells == [
        [(100, "m"), (5000, "m"), (0.41, "m"), (0.9, "m"), (2, "m")],
        [(20, "m"), (1000, "m"), (0.2, "m"), None, None],
        [(10, "p"), (2000, "p"), None, None, None],
    ]
    assert "--hetero-auto=cpu,gpu:a100" in found.findings[0].advice, "the app may not run on a device it has not tried"
    page_of(found).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ('alt="The job under its roofline"' in page, "<b>" in page) == (True, False)


def test_advice_on_cores_never_names_none_nor_what_the_job_has():
    advised = 0
    for cores, used, waiting, active in itertools.product((1, 2, 8), (0, 0.05, 1, 1.15), (0, 0.4), (0.2, 1, 2)):
        readings = {"cpu_cores": used, "waiting_cores": waiting, "active_threads": active}
        for finding in diagnosis(readings, allocation=Allocation(cores=cores)).findings:
            for only, count in re.findall(r"sk for (only )?(\d+) core", finding.advice):
                assert 0 < int(count) < cores if only else int(count) > cores
                advised += 1
    assert advised > 20


def test_no_advice_names_what_the_job_was_submitted_with():
    def advice(readings=(), elsewhere=(), marked=True, devices=(), **fields):
        found = diagnosis(readings, elsewhere, submitted=Submitted(marked=marked, devices=devices), **fields)
        return found.findings[0].advice

    slowed = {"sharing": Sharing(beside=1, known=1, lost=0.9)}
    assert ["--hetero-auto" in advice(marked=marked, **slowed) for marked in (False, True)] == [True, False]
    assert "--gres" not in advice({"gpu_neighbours": 1}, allocation=Allocation(cores=8, gpus=1), **slowed)
    faster = [Elsewhere(device="gpu:a100", tried=True, time_ratio=(0.1,) * 3)]
    assert "--hetero-auto" not in advice(elsewhere=faster, devices=("cpu", "gpu"))
    assert "--hetero-auto" not in advice(elsewhere=faster, device="gpu:t4")
    assert "--hetero-auto=cpu,phi,gpu:a100" in advice(elsewhere=faster, devices=("cpu", "phi"))
