"""On real Open MPI, with topologies that hwloc makes up."""

import itertools
import os
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_hetero.diagnose.deep.communication import advise, read_matrix
from slurm_hetero.diagnose.deep.topology import read_topology
from slurm_hetero.model.base import HeteroError

AS_ANYONE = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def topology(folder, description):
    file = folder / "node.xml"
    subprocess.run(["lstopo-no-graphics", "--force", "--input", description, file], check=True, timeout=60)
    return file


def cpus_of(cpu_bind):
    return np.array([int(cpu) for cpu in cpu_bind.removeprefix("map_cpu:").split(",")])


def between(matrix, groups):
    return np.array(matrix)[np.not_equal.outer(groups, groups)].sum()


def best_of_eight(matrix):
    return min(between(matrix, np.isin(range(8), half)) for half in itertools.combinations(range(8), 4))


@pytest.mark.parametrize(("rows", "columns"), [(2, 4), (4, 4)])
def test_the_binding_of_a_shuffled_stencil_halves_the_traffic_between_sockets(deep, programs, tmp_path, rows, columns):
    ranks = rows * columns
    # As on many real nodes, even CPUs are on one socket, and odd ones on the other.
    numbers = ",".join(map(str, [*range(0, ranks, 2), *range(1, ranks, 2)]))
    node = topology(tmp_path, f"pack:2 l3:1 core:{ranks // 2} pu:1(indexes={numbers})")
    command = "mpirun", "--oversubscribe", "-n", ranks, programs / "stencil", rows, columns, 1
    found = deep("--topology", node, "--html=page.html", "--", *command, environment=AS_ANYONE)
    matrix, cpu_bind = found["communication"]["matrix"], found["communication"]["cpu_bind"]
    halos = np.array(matrix) // (20 * 64 * 8)
    assert (halos.max(), halos.sum()) == (1, 2 * (2 * ranks - rows - columns))
    in_order, bound = between(matrix, np.arange(ranks) < ranks / 2), between(matrix, cpus_of(cpu_bind) % 2)
    assert sorted(cpus_of(cpu_bind)) == list(range(ranks))
    assert bound <= in_order / 2
    assert ranks != 8 or bound <= 1.05 * best_of_eight(matrix)
    assert found["communication"]["between"]["sockets"] == {"in_order": in_order, "bound": bound}
    assert f"--cpu-bind={cpu_bind}" in found["findings"][0]["advice"]
    assert 'alt="Bytes sent between ranks"' in (tmp_path / "page.html").read_text()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["node.xml", "page.html"]


def test_without_hwloc_there_is_a_matrix_and_the_package_is_named(deep, programs, tmp_path):
    (tmp_path / "case").write_text(f"PATH='{os.environ['PATH']}' mpirun --oversubscribe -n 2 {programs}/stencil 1 2 1")
    environment = AS_ANYONE | {"PATH": str(tmp_path), "OMPI_MCA_pml": "ob1"}
    found = deep("--measure=communication", "--", shutil.which("sh"), "case", environment=environment)
    assert (found["communication"]["matrix"][0][1] > 10_000, found["communication"]["cpu_bind"]) == (True, None)
    assert "package hwloc-nox" in found["not_measured"][0]["reason"]


@pytest.fixture(scope="module")
def two_sockets(tmp_path_factory):
    """Each has two caches over two cores of two threads, numbered in that order."""
    return read_topology(topology(tmp_path_factory.mktemp("node"), "pack:2 [numa] l3:2 core:2 pu:2"))


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.floats(0.1, 1))
def test_any_eight_ranks_are_bound_within_5_percent_of_the_best(two_sockets, seed, density):
    random = np.random.default_rng(seed)
    matrix = random.integers(1, 1000, (8, 8)) * (random.random((8, 8)) < density)
    cpus = cpus_of(advise(matrix, two_sockets)[0].cpu_bind)
    assert sorted(cpus) == list(range(0, 16, 2))
    assert between(matrix, cpus // 8) <= 1.05 * best_of_eight(matrix)


@pytest.mark.parametrize(("ranks", "used"), [(4, 4), (6, 6), (12, 12), (24, 8)])
def test_pairs_share_a_cache_with_spare_cores_on_hardware_threads_and_on_several_nodes(two_sockets, ranks, used):
    matrix = np.kron(np.eye(ranks // used, dtype=np.int64), 1000 * np.eye(used, k=used // 2, dtype=np.int64) + 1)
    communication, finding = advise(matrix, two_sockets)
    cpus = cpus_of(communication.cpu_bind)
    assert (len(set(cpus)), list(cpus[: used // 2] // 4)) == (used, list(cpus[used // 2 :] // 4))
    assert ("--ntasks-per-node=8" in finding.advice) == (ranks == 24)


def test_a_one_sided_read_flows_to_its_reader_and_collectives_count_once(tmp_path):
    files = [tmp_path / "0", tmp_path / "1"]
    files[0].write_text("".join(f"{kind}\t0\t1\t{10**n} bytes\t1 msgs sent\n" for n, kind in enumerate("EISRC")))
    files[1].touch()
    assert read_matrix(files).tolist() == [[0, 111], [1000, 0]]
    for some, complaint in ((files[:1], "share the current folder"), ([], "package openmpi-bin")):
        with pytest.raises(HeteroError, match=complaint):
            read_matrix(some)


def test_a_topology_reads_the_same_as_windows_saves_it_and_another_file_is_refused(tmp_path):
    file = topology(tmp_path, "pack:2 core:2 pu:1")
    clean = read_topology(file)
    file.write_text(file.read_text(), encoding="utf-16", newline="\r\n")
    assert read_topology(file) == clean
    for content in (b"", b"Machine (24GB)", b"<html/>", b"\x89PNG", b"<a><object type='PU'/></a>"):
        file.write_bytes(content)
        with pytest.raises(HeteroError, match=r"lstopo-no-graphics node\.xml"):
            read_topology(file)
