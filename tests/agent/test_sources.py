"""The kernel's sources, on fixture trees."""

import os
import shutil

import pytest
from trees import two_sockets, write

from slurm_hetero.agent.cgroups import Cgroups
from slurm_hetero.agent.sources import LocalJob, Missing
from slurm_hetero.agent.sources.cgroup import Cgroup
from slurm_hetero.agent.sources.identity import Identity
from slurm_hetero.agent.sources.phi import Phi
from slurm_hetero.agent.sources.pressure import Pressure
from slurm_hetero.agent.sources.processes import Processes
from slurm_hetero.agent.sources.rapl import Rapl
from slurm_hetero.agent.sources.topology import Topology

JOBS = [LocalJob(7, {11: (11,), 12: (12,)}, steps={10: [11, 12]})]  # the second process has just ended


def process(proc, cpu_seconds, waited_seconds, pid=11, sleeps=0, state="R"):
    ticks = os.sysconf("SC_CLK_TCK")
    fields = ["R", *[0] * 10, round(cpu_seconds * ticks), 0, 0, 0, 0, 0, 1, 0, 100 * ticks, 0, 10, 0]
    files = {
        "stat": f"{pid} (a) (b) {' '.join(map(str, fields))}",
        f"task/{pid}/schedstat": f"{round(cpu_seconds * 1e9)} {round(waited_seconds * 1e9)} 1",
        f"task/{pid}/status": f"Name:\ta\nState:\t{state} (x)\nvoluntary_ctxt_switches:\t{sleeps}\n",
        "io": f"rchar: 1\nread_bytes: {cpu_seconds * 100}\nwrite_bytes: 0\ncancelled_write_bytes: 9",
    }
    write(proc / str(pid), files)


def test_process_rates_cover_the_jobs_life_and_then_each_interval(tmp_path):
    source = Processes(tmp_path)
    process(tmp_path, 2, 0)
    assert source.read(JOBS, 102).jobs[7]["cpu_cores"] == pytest.approx(1)
    process(tmp_path, 4, 2)
    expected = {"cpu_cores": 0.5, "waiting_cores": 0.5, "memory_bytes": 10 * os.sysconf("SC_PAGE_SIZE")}
    expected |= {"threads": 1, "active_threads": 1, "busiest_thread_cores": 1, "mean_thread_cores": 1}
    expected |= {"io_read_bytes_per_second": 50, "io_write_bytes_per_second": 0}
    assert source.read(JOBS, 106).jobs[7] == pytest.approx(expected)
    process(tmp_path, 1, 2)
    assert "cpu_cores" not in source.read(JOBS, 110).jobs[7], "a total that fell gives no rate"


def test_a_starved_thread_wants_its_whole_core_however_late_the_kernel_counts_its_waits(tmp_path):
    source, waiting = Processes(tmp_path), []
    for now, waited in ((101, 0.9), (102, 1.4), (103, 1.4), (104, 3.6)):
        process(tmp_path, (now - 100) / 10, waited)
        waiting.append(source.read(JOBS, now).jobs[7]["waiting_cores"])
    assert waiting == pytest.approx([0.9] * 4)


@pytest.mark.parametrize(("state", "sleeps"), [("R", 1), ("S", 0)], ids=["it fell asleep", "it has not woken"])
def test_a_starved_threads_sleep_is_no_wait(tmp_path, state, sleeps):
    source = Processes(tmp_path)
    process(tmp_path, 0.1, 0.5, state=state)
    source.read(JOBS, 101)
    process(tmp_path, 0.1, 0.5, state=state, sleeps=sleeps)
    assert source.read(JOBS, 102).jobs[7]["waiting_cores"] == 0


@pytest.mark.parametrize(
    ("memberships", "folders"),
    [
        (
            "0::/system.slice/n1_slurmstepd.scope/job_7/step_0/user/task_0",
            {"": "/v2/system.slice/n1_slurmstepd.scope/job_7"},
        ),
        ("0::/system.slice/slurmstepd.scope/sAB12/step_batch/user", {"": "/v2/system.slice/slurmstepd.scope/sAB12"}),
        (
            "3:cpu,cpuacct:/slurm_n1/uid_5/job_7/step_batch/task_0\n2:memory:/system.slice\n0::/system.slice",
            dict.fromkeys(("cpu", "cpuacct"), "/v1/cpu/slurm_n1/uid_5/job_7"),
        ),
        ("0::/../slurmstepd.scope/job_7/step_0", {}),
        ("0::/outer/job_1/step_batch", {}),
    ],
    ids=["v2", "named by SLUID", "v1", "outside our namespace", "the agent's own job"],
)
def test_a_jobs_cgroups_are_found_whatever_slurm_calls_them(tmp_path, memberships, folders):
    mounts = ["/ /v2 rw - cgroup2 cgroup2 rw", "/ /v1/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct"]
    own = {
        "self/mountinfo": "\n".join(f"30 20 0:26 {each}" for each in mounts),
        "self/cgroup": "0::/outer/job_1/step_0",
    }
    write(tmp_path, own | {"11/cgroup": memberships})
    assert Cgroups(tmp_path).of([11, 12]) == folders


def on_v1(n):
    return {
        "cpuacct.usage": n * 3 * 10**9,
        "cpu.stat": f"nr_throttled 4\nthrottled_time {n * 10**9}",
        "memory.stat": f"total_cache 9\ntotal_rss_huge 7\ntotal_rss 100\ntotal_shmem 20\ntotal_pgmajfault {n * 8}",
        "blkio.throttle.io_service_bytes_recursive": f"8:0 Read {n * 10}\n8:0 Write {n * 4}\n8:16 Read {n * 10}",
    }


def on_v2(n):
    return {
        "cpu.stat": f"usage_usec {n * 3 * 10**6}\nuser_usec 1\nthrottled_usec {n * 10**6}",
        "memory.stat": f"anon 100\nfile 999\nshmem 20\nanon_thp 7\npgmajfault {n * 8}",
        "io.stat": f"8:0 rbytes={n * 10} wbytes={n * 4} dbytes=9\n8:16 rbytes={n * 10} wbytes=0",
    }


@pytest.mark.parametrize(("files", "controllers"), [(on_v1, ["cpu", "cpuacct", "memory", "blkio"]), (on_v2, [""])])
def test_both_versions_of_cgroups_give_the_same_readings_until_the_cgroup_vanishes(tmp_path, files, controllers):
    source, jobs = Cgroup(), [LocalJob(7, {11: (11,)}, cgroups=dict.fromkeys(controllers, str(tmp_path / "job")))]
    write(tmp_path / "job", files(1))
    assert source.read(jobs, 10).jobs == {7: {"memory_bytes": 120}}
    write(tmp_path / "job", files(2))
    expected = {"memory_bytes": 120, "cpu_cores": 1.5, "throttled_cores": 0.5, "major_faults_per_second": 4}
    assert source.read(jobs, 12).jobs[7] == expected | {
        "disk_read_bytes_per_second": 10,
        "disk_write_bytes_per_second": 2,
    }
    shutil.rmtree(tmp_path / "job")
    assert source.read(jobs, 14).jobs == {7: {}}
    assert "proctrack/cgroup" in source.read(JOBS, 16).lacking


def test_pressure_of_the_node_and_of_a_jobs_cgroup(tmp_path):
    (tmp_path / "pressure/io").mkdir(parents=True)  # like a file that gives errno 95, it exists and can't be read
    source, jobs = Pressure(tmp_path), [LocalJob(7, {}, cgroups={"": str(tmp_path / "job")})]
    with pytest.raises(Missing, match="psi=1"):
        source.read(jobs, 8)
    for now, total in ((10, 0), (12, 500_000)):
        write(tmp_path, {"pressure/cpu": f"some avg10=0.00 total={total}\nfull avg10=0.00 total=0"})
        write(tmp_path, {"job/memory.pressure": f"some avg10=0.00 total={2 * total}"})
        measured = source.read(jobs, now)
        assert bool(measured.node) == (now == 12), "one reading gives no rate"
    assert (measured.node, measured.jobs) == ({"psi_cpu_some": 0.25}, {7: {"psi_memory_some": 0.5}})


def test_memory_on_one_of_a_jobs_two_sockets_is_remote_to_half_of_its_cores(tmp_path):
    two_sockets(tmp_path)
    write(tmp_path, {"one/memory.numa_stat": "anon N0=400 N1=0", "even/memory.numa_stat": "anon N0=200 N1=200"})
    folders = {1: "one", 2: "even"}
    jobs = [LocalJob(job, {}, frozenset(range(4)), {"": str(tmp_path / name)}) for job, name in folders.items()]
    found = Topology(tmp_path).read(jobs, 0).jobs.values()
    assert [(own["remote_memory_share"], own["lopsided_memory_share"]) for own in found] == [(0, 0.5), (0, 0)]


def test_what_jobs_share_on_two_sockets(tmp_path):
    two_sockets(tmp_path)
    write(tmp_path, {"job/memory.numa_stat": "anon N0=300 N1=100\nfile N0=0 N1=9000"})
    cores = {1: {0}, 2: {4, 1}, 3: {2, 3}, 4: {3}}
    jobs = [LocalJob(job, {}, frozenset(own), {"": str(tmp_path / "job")}) for job, own in cores.items()]
    measured = Topology(tmp_path).read(jobs, 0)
    names = "shared_cores", "shared_physical_cores", "cache_neighbours", "numa_neighbours", "remote_memory_share"
    assert {job: [own[name] for name in names] for job, own in measured.jobs.items()} == {
        1: [0, 1, 1, 1, 0.25],
        2: [0, 1, 1, 1, 0.25],
        3: [1, 1, 1, 1, 0.75],
        4: [1, 1, 1, 1, 0.75],
    }
    assert measured.node == {"caches": 2, "numa_nodes": 2, "cache_bytes": 2 << 20}


def test_where_the_kernel_knows_no_numa_node_or_cache_those_readings_are_absent(tmp_path):
    write(tmp_path, {"cpu/online": "0", "cpu/cpu0/numa_node": "-1"})
    measured = Topology(tmp_path).read([LocalJob(1, {}, frozenset([0]))], 0)
    assert (measured.node, measured.jobs[1].keys()) == ({}, {"allowed_cores", "shared_cores", "shared_physical_cores"})


def test_a_job_is_named_by_its_claim_and_its_busiest_process(tmp_path):
    process(tmp_path, 0, 0)
    process(tmp_path, 5, 0, pid=12)
    write(tmp_path, {"11/environ": "A=1\0SLURM_SPANK_HETERO_APP=mine\0", "12/maps": "0-1 r-xp /usr/lib/libmpi.so.40"})
    write(tmp_path, {"12/cmdline": "/usr/bin/python3\0-u\0train.py\0--token\0secret\0"})
    (tmp_path / "12/cwd").symlink_to("/home/someone/proj")
    measured = Identity(tmp_path).read(JOBS, 0)
    assert (measured.claims, measured.commands, measured.jobs) == (
        {7: "mine"},
        {7: ("python proj/train.py", 5)},
        {7: {"mpi": 1}},
    )


def test_a_process_that_ends_as_it_is_named_is_no_failure(tmp_path, monkeypatch):
    def ended(_):
        raise FileNotFoundError

    write(tmp_path, {f"{pid}/cmdline": "solver\0" for pid in JOBS[0].threads})
    monkeypatch.setattr("pathlib.Path.resolve", ended)
    assert Identity(tmp_path).read(JOBS, 0).commands == {}


def test_package_and_memory_power_across_a_counters_wrap(tmp_path):
    def count(joules):
        for zone, name in {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "package-1", "2": "psys"}.items():
            write(
                tmp_path / f"intel-rapl:{zone}",
                {"name": name, "energy_uj": joules * 10**6, "max_energy_range_uj": 10**9 - 1},
            )

    source = Rapl(tmp_path)
    with pytest.raises(Missing, match="modprobe"):
        source.read([], 8)
    count(950)
    assert source.read([], 10).node == {}
    count(50)
    assert source.read([], 12).node == {"package_power_watts": 100, "dram_power_watts": 50, "cpu_power_watts": 150}


def test_knights_landing_with_part_of_its_mcdram_as_cache(tmp_path):
    nodes = "sys/devices/system/node"
    write(tmp_path, {"proc/cpuinfo": "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 87\nmodel name\t: Phi\n"})
    write(tmp_path / nodes, {"node0/cpulist": "0-271", "node1/cpulist": ""})
    write(tmp_path / nodes, {"node1/meminfo": "Node 1 MemTotal:    8 kB\nNode 1 MemFree:     6 kB"})
    write(
        tmp_path,
        {"run/hwloc/knl_memoryside_cache": "version: 2\ncache_size: 8192", "job/memory.numa_stat": "anon N0=5 N1=2048"},
    )
    measured = Phi(tmp_path).read([LocalJob(7, {}, cgroups={"": str(tmp_path / "job")})], 0)
    assert measured.node == {"mcdram_total_bytes": 8192, "mcdram_bytes": 2048, "mcdram_cache_bytes": 8192}
    assert (measured.jobs, measured.devices[0].name) == ({7: {"mcdram_bytes": 2048}}, "Xeon Phi (Knights Landing)")


def test_knights_corner_cards(tmp_path):
    with pytest.raises(Missing, match="mic driver"):
        Phi(tmp_path).read([], 0)
    for card, state in (("mic0", "online"), ("mic1", "reset_failed")):
        write(tmp_path / "sys/class/mic" / card, {"state": state, "family": "x100", "stepping": "B1"})
    measured = Phi(tmp_path).read([], 0)
    assert measured.node == {"phi_cards": 2, "phi_cards_online": 1}
    assert [device.name for device in measured.devices] == ["mic0: Xeon Phi x100 B1"]
