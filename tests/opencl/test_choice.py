"""Kernels run on PoCL's real devices, but rooflines and timings are given, so that a busy machine changes nothing."""

import os
import time
from collections import Counter

import numpy as np
import pyopencl as cl
import pytest
from shared_memory import SharedMemory
from waiting import eventually

from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.agent.sources.kernels import Kernels
from slurm_hetero.opencl import dispatch
from slurm_hetero.opencl.dispatch import engine, memory, targets
from slurm_hetero.opencl.dispatch.roofline import Roofline
from slurm_hetero.opencl.neighbours import Neighbours

SOURCE = """
kernel void count(global int *out, global const int *in, int rounds) {
    int x = in[get_global_id(0)];
    for (int round = 0; round < rounds; round++) x += 1;
    out[get_global_id(0)] = x;
}
"""
ONE, TWO = "one thread", "two threads"
SIZE, LONG = 4096, 1000


class Bench:
    def __init__(self, devices, folder):
        self.names = dict(zip(devices, (ONE, TWO), strict=True))
        self.folder, self.seconds, self.copy_seconds = folder, {ONE: 0.02, TWO: 0.013}, 1e-6

    def roofline(self, queue):
        units = queue.device.max_compute_units
        return Roofline(
            peak_flops=1e11 * units,
            peak_bytes_per_second=1e10,
            operations_per_second=1e9 * units,
            cache_bytes=1e7,
            empty_kernel_seconds=1e-6,
            launch_seconds=1e-6 if units == 1 else 3e-5,
            copy_bytes_per_second=4 * SIZE / self.copy_seconds,
        )

    def start(self):
        self.queue = dispatch.Dispatcher(list(self.names), cache_dir=self.folder)
        self.count = dispatch.Program(self.queue, SOURCE).build().count
        self.data = dispatch.to_device(self.queue, np.zeros(SIZE, np.int32))
        return self.queue

    def run(self, times=1, items=SIZE, rounds=LONG, on=None, arrays=None):
        device, used = {name: device for device, name in self.names.items()}.get(on), []
        for _ in range(times):
            arguments = *(arrays or (self.data, self.data)), np.int32(rounds)
            event = self.count(self.queue, (items,), None, *arguments, device=device)
            event.wait()
            used.append(self.names[event.command_queue.device])
        return used


@pytest.fixture
def bench(devices, tmp_path, monkeypatch):
    bench = Bench(devices, tmp_path)
    monkeypatch.delenv("HETERO_NEIGHBOURS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(targets, "measure", bench.roofline)
    monkeypatch.setattr(engine, "event_seconds", lambda event: bench.seconds[bench.names[event.command_queue.device]])
    return bench


@pytest.fixture
def copies(monkeypatch):
    made, bring = [], memory.Data.bring
    monkeypatch.setattr(memory.Data, "bring", lambda *arguments: (made.append(arguments[0]), bring(*arguments))[1])
    return made


@pytest.mark.parametrize(
    ("items", "rounds", "device"), [(64, 1, ONE), (SIZE, 1, ONE), (64, LONG, TWO), (1, 10**6, ONE)]
)
def test_a_first_launch_is_predicted_from_its_work(bench, items, rounds, device):
    bench.start()
    assert bench.run(items=items, rounds=rounds) == [device]


def test_timings_overrule_the_prediction_last_across_runs_and_carry_over_to_near_sizes(bench):
    bench.seconds = {ONE: 0.01, TWO: 0.03}
    with bench.start():
        used = bench.run(30)
    assert (used[0], set(used[10:])) == (TWO, {ONE})
    bench.start()
    assert bench.run(items=SIZE // 2) + bench.run() == [ONE, ONE]


def test_trials_cost_little_and_notice_a_device_that_has_become_the_better(bench):
    bench.start()
    assert 2 <= Counter(bench.run(300))[ONE] <= 12
    bench.seconds[ONE] = 0.005
    assert set(bench.run(100)[-10:]) == {ONE}, "1% of the time pays for a trial every 70 launches"


def test_a_kernel_that_is_launched_once_a_run_is_still_tried_elsewhere(bench):
    bench.seconds, used = {ONE: 1, TWO: 3}, []
    for _ in range(4):
        with bench.start():
            used += bench.run()
    assert (used[0], used[-1]) == (TWO, ONE)


def test_arrays_stay_until_a_move_has_paid_for_itself(bench, own_memories, copies):
    bench.copy_seconds = 0.05  # each way, so a move costs what 14 launches save
    bench.start()
    bench.run(3, on=TWO), bench.run(3, on=ONE), copies.clear()
    used = bench.run(40)
    assert (13 <= used.index(TWO) <= 16, set(used[16:]), len(copies)) == (True, {TWO}, 1)


def test_an_array_that_is_only_read_is_copied_once_to_each_device(bench, own_memories, copies):
    bench.start()
    table = dispatch.to_device(bench.queue, np.ones(SIZE, np.int32))
    for device in (ONE, TWO) * 3:
        bench.run(on=device, arrays=(bench.data, table))
    assert Counter(copies) == {bench.data._data: 6, table._data: 2}


def test_results_that_the_host_keeps_reading_count_against_a_far_device(bench, own_memories, monkeypatch):
    near = bench.roofline
    far = {"copy_bytes_per_second": 4 * SIZE / 0.01}
    monkeypatch.setattr(
        targets, "measure", lambda q: near(q).model_copy(update=far if bench.names[q.device] == TWO else {})
    )
    bench.start()
    assert bench.run(20)[-1] == TWO
    assert Counter((bench.run()[0], bench.data.get())[0] for _ in range(20))[ONE] >= 14


def test_a_busy_neighbour_is_spared_and_a_stale_report_is_not_believed(bench, tmp_path, monkeypatch):
    def tell(seconds):
        until = time.clock_gettime(time.CLOCK_BOOTTIME) + seconds
        (tmp_path / "told").write_text(Neighbours(until=until, jobs=1, cores=1, share=0.5).model_dump_json())

    tell(600)
    monkeypatch.setenv("HETERO_NEIGHBOURS", str(tmp_path / "told"))
    bench.start()
    assert Counter(bench.run(40))[ONE] >= 35
    tell(-1)
    eventually(lambda: bench.run(5) == [TWO] * 5)


def test_a_kernel_that_one_device_cannot_build_goes_to_the_other(bench, monkeypatch):
    build = cl.Program.build

    def with_a_fault(program, options, devices, **more):
        return build(program, options + " -Dx=!" * (bench.names[devices[0]] == TWO), devices, **more)

    monkeypatch.setattr(cl.Program, "build", with_a_fault)
    bench.start()
    assert (set(bench.run(20)), set(bench.data.get())) == ({ONE}, {20 * LONG})
    with pytest.raises(dispatch.DispatchError, match="could not build count"):
        bench.run(on=TWO)


def test_a_full_device_evicts_other_arrays_and_what_cannot_fit_goes_elsewhere(bench, own_memories, monkeypatch):
    bench.start()
    small, make, refusals = bench.queue._engine.targets[1].memory, cl.Buffer, []

    def with_room_for_one(context, flags, size):
        if context == small.context and size + sum(data.size for data in small.residents) > 4 * SIZE:
            refusals.append(size)
            code = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
            raise cl.MemoryError(cl._cl._ErrorRecord(msg="", code=code, routine="clCreateBuffer"))
        return make(context, flags, size)

    monkeypatch.setattr(cl, "Buffer", with_room_for_one)
    second, large = dispatch.zeros(bench.queue, SIZE, np.int32), dispatch.zeros(bench.queue, 2 * SIZE, np.int32)
    assert bench.run() + bench.run(arrays=(second, second)) == [TWO, TWO]
    refusals.clear()
    assert (set(bench.run(20, arrays=(large, large))), len(refusals)) == ({ONE}, 2)
    assert [each.get()[0] for each in (bench.data, second, large)] == [LONG, LONG, 20 * LONG]


@pytest.mark.parametrize(
    ("environment", "kinds"),
    [
        ({}, {"cpu", "gpu", "phi"}),
        ({"SLURM_JOB_ID": "1"}, {"cpu"}),
        ({"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}, {"cpu", "gpu"}),
        ({"SLURM_JOB_ID": "1", "HETERO_DEVICE": "phi:knc"}, {"cpu", "phi"}),
    ],
)
def test_a_job_uses_only_the_kinds_of_device_that_it_was_given(environment, kinds):
    assert targets.given_kinds(environment) == kinds


def test_the_agent_hears_how_much_slower_than_alone_the_kernels_run(bench, tmp_path, monkeypatch):
    def tell(jobs):
        (tmp_path / "told").write_text(Neighbours(until=1e12, jobs=jobs).model_dump_json())

    def heard():
        return agent.read([LocalJob(7, {})], 0).jobs.get(7, {}).get("kernel_slowdown")

    agent = Kernels((shm := SharedMemory(tmp_path)).files)
    file = shm.give(7)["kernels"]
    assert heard() is None
    monkeypatch.setenv("HETERO_NEIGHBOURS", str(tmp_path / "told"))
    monkeypatch.setenv("HETERO_KERNELS", str(file))
    monkeypatch.setattr(engine, "_POLL_SECONDS", 0.01)
    tell(jobs=1)
    bench.start(), bench.run(20, on=TWO), time.sleep(0.05)
    assert heard() is None, "it has yet to run alone"
    tell(jobs=0)
    assert eventually(lambda: bench.run(5, on=TWO) and heard()) == 1
    tell(jobs=1)
    bench.seconds[TWO] *= 1.5
    eventually(lambda: bench.run(5, on=TWO) and heard() == pytest.approx(1.5))
