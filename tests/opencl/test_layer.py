"""The layer under real programs on PoCL, and under a made-up driver for what needs GPUs."""

import os
import re
import subprocess
import sys

import pytest

from slurm_hetero.demo.machine import shipped

DRIVER = r"""
#include <stdio.h>
#include <string.h>
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
static struct made_up { size_t platform; cl_device_type type; cl_uint units; char name[16]; } all[] = {
    { 1, CL_DEVICE_TYPE_CPU, 1, "small cpu" }, { 1, CL_DEVICE_TYPE_CPU, 8, "large cpu" },
    { 1, CL_DEVICE_TYPE_GPU, 4, "integrated" }, { 2, CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT, 40, "Tesla T4" },
    { 2, CL_DEVICE_TYPE_GPU, 108, "A100 one" }, { 2, CL_DEVICE_TYPE_GPU, 108, "A100 two" },
};
static cl_int platforms(cl_uint room, cl_platform_id *out, cl_uint *count) {
    for (size_t i = 0; i < 3; i++) out[i] = (cl_platform_id)(i + 1);
    return *count = 3, CL_SUCCESS;
}
static cl_int devices(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *out, cl_uint *count) {
    *count = 0;
    for (int i = 0; i < 6; i++) if (all[i].platform == (size_t)platform) out[(*count)++] = (cl_device_id)&all[i];
    return *count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}
static cl_int info(cl_device_id id, cl_device_info name, size_t room, void *out, size_t *used) {
    struct made_up *device = (struct made_up *)id;
    if (name == CL_DEVICE_NAME) strcpy(out, device->name);
    else memcpy(out, name == CL_DEVICE_TYPE ? (void *)&device->type : &device->units, room);
    return CL_SUCCESS;
}
int main(void) {
    static const cl_icd_dispatch driver = {
        .clGetPlatformIDs = platforms, .clGetDeviceIDs = devices, .clGetDeviceInfo = info };
    const cl_icd_dispatch *layer;
    cl_platform_id platform[3];
    cl_device_id found[6];
    cl_uint entries, platform_count, count;
    if (clInitLayer(sizeof(driver) / sizeof(void *), &driver, &entries, &layer)) return 1;
    layer->clGetPlatformIDs(3, platform, &platform_count);
    for (cl_uint p = 0; p < platform_count; p++)
        if (layer->clGetDeviceIDs(platform[p], CL_DEVICE_TYPE_ALL, 6, found, &count) == CL_SUCCESS)
            for (cl_uint i = 0; i < count; i++) puts(((struct made_up *)found[i])->name);
    return 0;
}
"""
PYOPENCL = """
import pyopencl as cl
for context in cl.create_some_context(False), cl.Context(dev_type=cl.device_type.GPU):
    print(*(device.name for device in context.devices), sep="\\n")
"""
PROGRAMS = {
    "clinfo": (["clinfo"], r"Device Name +(.*)"),
    "clpeak": (["clpeak", "--kernel-latency"], r"Device: (.*)"),
    "hashcat": (["hashcat", "--backend-info"], r"Name\.{11}: (.*)"),
    "pyopencl, with its own loader": ([sys.executable, "-c", PYOPENCL], r"(.+)"),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer")
    subprocess.run(["make", "--silent", "-C", shipped("spank"), f"OUT={folder}", "layer"], check=True, timeout=120)
    checked = ["cc", "-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    command = [*checked, "-o", folder / "driver", shipped("spank") / "layer.c", "-xc", "-"]
    subprocess.run(command, input=DRIVER, text=True, check=True, timeout=120)
    return folder


def run(command, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HETERO_")} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=150)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("by_name", [False, True])
def test_an_unmodified_program_finds_only_the_chosen_device(built, devices, program, by_name):
    (command, pattern), chosen = PROGRAMS[program], devices[0 if by_name else 1].name
    done = run(
        command,
        OPENCL_LAYERS=str(built / "hetero-opencl.so"),
        HETERO_DEVICE="cpu",
        HETERO_OPENCL_DEVICE=chosen[:11].upper() if by_name else "",
        POCL_DEVICES="pthread basic",
        POCL_MAX_PTHREAD_COUNT="2",
        XDG_DATA_HOME=str(built),  # hashcat keeps sessions there
    )
    assert set(re.findall(pattern, done.stdout)) == {chosen}


EVERY = ["small cpu", "large cpu", "integrated", "Tesla T4", "A100 one", "A100 two"]


@pytest.mark.parametrize(
    ("device", "name", "shown", "complaint"),
    [
        ("", "", EVERY, ""),
        ("cpu", "", ["large cpu"], ""),
        ("gpu", "", EVERY[3:], ""),
        ("gpu:a100", "", EVERY[4:], ""),
        ("gpu:sites_own_name", "", EVERY[3:], ""),
        ("phi:knl", "", ["large cpu"], ""),
        ("gpu", "t4", ["Tesla T4"], ""),
        ("gpu", "small", ["small cpu"], ""),
        ("", "integrated", ["integrated"], ""),
        ("cpu", "a100", ["large cpu"], 'no device of this job has "a100"'),
    ],
)
def test_which_devices_a_job_sees(built, device, name, shown, complaint):
    done = run([built / "driver"], HETERO_DEVICE=device, HETERO_OPENCL_DEVICE=name)
    assert (done.stdout.splitlines(), complaint in done.stderr, bool(done.stderr)) == (shown, True, bool(complaint))


def test_without_a_driver_for_the_jobs_device_the_layer_changes_nothing_and_says_so(built, devices):
    variables = {"OCL_ICD_VENDORS": "pocl.icd", "POCL_DEVICES": "pthread basic", "HETERO_DEVICE": "gpu"}
    done = run(["clinfo", "--list"], OPENCL_LAYERS=str(built / "hetero-opencl.so"), **variables)
    assert (done.stdout.count("Device #"), done.stderr.count("no OpenCL driver offers this job's gpu")) == (2, 1)
