"""The plugin's parsers and its deadline, built with sanitizers and called directly."""

import subprocess
from pathlib import Path

import pytest

from slurm_hetero.demo.machine import shipped

PARTS = "options", "device", "deadline", "opencl"
FLAGS = "-D_GNU_SOURCE", "-fno-sanitize-recover=all", f"-I{shipped('spank')}"
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "hetero.h"
static void answer(const void *text, int fd) {
    if (!strcmp(text, "hang")) pause();
    dprintf(fd, "%s", (const char *)text);
}
int main(int count, char **words) {
    char out[DEVICE_SIZE] = "late";
    if (!strcmp(words[1], "list")) return printf("%d", valid_device_list(words[2])) < 0;
    if (!strcmp(words[1], "model")) return model_of(words[2], atoi(words[3]), words[4], out) && printf("%s", out) < 0;
    if (!strcmp(words[1], "gres")) device_from_gres(words[2], out);
    else if (!strcmp(words[1], "node")) device_on_node(words[2], words[3], words[4], out);
    else run_with_deadline(answer, words[2], strcmp(words[2], "hang") ? 20000 : 50, out, sizeof(out));
    return printf("%s", out) < 0;
}
"""


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    program = tmp_path_factory.mktemp("spank") / "driver"
    sources = [shipped("spank") / f"{name}.c" for name in PARTS]
    build = ["cc", "-fsanitize=address,undefined", *FLAGS]
    subprocess.run([*build, "-o", program, *sources, "-xc", "-", "-lslurm"], input=DRIVER, text=True, check=True)
    return lambda *words: subprocess.check_output([program, *words], text=True, timeout=30)


def test_device_lists(call):
    valid = ["cpu", "cpu,gpu,phi", "gpu:a100,phi:knl", "gpu:nvidia_a100_1g.5gb", "cpu:rome,gpu"]
    invalid = ["", "gp", "cpu,", ",cpu", "cpu:", "gpu:", "gpus", "gpu:a:b", "cpu gpu", "gpu:" + "a" * 300]
    assert [call("list", text) for text in valid + invalid] == ["1"] * len(valid) + ["0"] * len(invalid)


@pytest.mark.parametrize(
    ("gres", "device"),
    [
        ("", "cpu"),
        ("nic:1(CNT:1)", "cpu"),
        ("gpu:1(IDX:0)", "gpu"),
        ("gpu:(null):1(IDX:0)", "gpu"),
        ("nic:2(IDX:0,1),gpu:a100:2(IDX:0,2)", "gpu:a100"),
        ("gpu:2080:1(IDX:0)", "gpu:2080"),
        ("shard:a100:1(0/100,1/100)", "gpu:a100"),
        ("phi(CNT:1)", "phi"),
        ("phi:knl(CNT:1)", "phi:knl"),
    ],
)
def test_the_device_in_a_jobs_gres(call, gres, device):
    assert call("gres", gres) == device


@pytest.mark.parametrize(
    ("written", "device", "gpus", "model"),
    [
        ("rome\nbig\n", "cpu", 0, "rome"),
        ("rome\nbig\n", "gpu", 0b100, "big"),
        ("rome\nbig\nsmall\nbig\n", "gpu:a100", 0b010, "small"),
        ("rome\nbig\nsmall\nbig\n", "gpu:a100", 0b101, "big"),
        ("rome\nbig\nsmall\nbig\n", "gpu:a100", 0b011, "a100"),
        ("rome\nbig\nsmall\n", "gpu", 0, ""),
        ("rome\n", "gpu:a100", 1, "a100"),
        ("rome\nbig\n", "phi:knl", 0, "knl"),
        ("\nbig\n", "cpu", 0, ""),
        (None, "cpu", 0, ""),
    ],
)
def test_a_jobs_model_is_the_agents_or_else_its_gres_type(call, tmp_path, written, device, gpus, model):
    if written:
        (tmp_path / "agent.sock.models").write_text(written)
    assert call("model", device, str(gpus), tmp_path / "agent.sock") == model


@pytest.mark.parametrize(
    ("gres", "in_use", "device"),
    [
        ("gpu:a:1(IDX:2)", "gpu:a:0(IDX:N/A),gpu:b:1(IDX:2)", "gpu:b"),
        ("gpu:a:1(IDX:1)", "gpu:a:2(IDX:0-1),gpu:b:1(IDX:2)", "gpu:a"),
        ("gpu:a:2(IDX:1-2)", "gpu:a:1(IDX:1),gpu:b:1(IDX:2)", "gpu"),
        ("shard:a:1(0/4,0/4,1/4)", "gpu:a:0(IDX:N/A),gpu:b:0(IDX:N/A)", "gpu:b"),
    ],
)
def test_on_a_node_with_two_models_the_gpus_index_names_the_model(call, gres, in_use, device):
    assert call("node", gres, "gpu:a:2(S:0),gpu:b:1(S:1),shard:12", in_use) == device


def test_work_that_hangs_is_cut_off(call):
    assert (call("deadline", "quick"), call("deadline", "hang")) == ("quick", "late")


@pytest.mark.parametrize("runs", [30_000, pytest.param(300_000, marks=pytest.mark.long)])
def test_the_parsers_run_clean_under_a_fuzzer(tmp_path, runs):
    sources = [Path(__file__).with_name("fuzz_parsers.c"), *(shipped("spank") / f"{name}.c" for name in PARTS)]
    build = [
        "clang",
        "-O1",
        "-fsanitize=fuzzer,address,undefined",
        *FLAGS,
        "-o",
        tmp_path / "fuzz",
        *sources,
        "-lslurm",
    ]
    subprocess.run(build, check=True)
    (tmp_path / "corpus").mkdir()
    for index, text in enumerate(
        ["cpu,phi:knl", "gpu:" + "a" * 250, "nic:1,shard:a100:1(0/100,1/100)", "gpu:a:2(IDX:0-1,3)"]
    ):
        (tmp_path / "corpus" / str(index)).write_text(text)
    fuzz = [tmp_path / "fuzz", "-seed=1", f"-runs={runs}", "-max_len=600", "corpus"]
    done = subprocess.run(fuzz, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert (done.returncode, f"Done {runs} runs" in done.stderr) == (0, True), done.stderr[-3000:]
