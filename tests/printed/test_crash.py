"""Lines in the forms that these programs print."""

import pytest

from slurm_hetero.model.failure import Failure
from slurm_hetero.printed.crash import crash_in

ARCHITECTURE, MEMORY, OWN = Failure.ARCHITECTURE, Failure.GPU_MEMORY, Failure.OWN
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
ECHO = "\nfinished at Thu Dec 31 15:00:01 UTC 2026\n"
STEPS = "".join(f"step {n} loss 0.{n}\n" for n in range(9))
SHELL = "/var/spool/slurmd/job7/slurm_script: line 9: "


def raised(error, frame="<module>"):
    return f'Traceback (most recent call last):\n  File "a.py", line 3, in {frame}\n    main()\n{error}\n'


TORCHRUN = raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + (
    "====\na.py FAILED\n----\nFailures:\n  <NO_OTHER_FAILURES>\n----\nRoot Cause (first observed failure):\n"
    "[0]:\n  time : 2026-01-01\n====\n"
)
MPIRUN = (
    "----\nPrimary job  terminated normally, but 1 process returned\n"
    "a non-zero exit code. Per user-direction, the job has been aborted.\n----\n"
    "mpirun noticed that process rank 0 with PID 0 on node n1 exited on signal {}.\n----\n"
)
DEATHS = [
    (raised(OOM), MEMORY),
    ("".join(f"[rank1]: {line}\n" for line in raised(OOM).splitlines()) + TORCHRUN, MEMORY),
    (raised(OOM) + "wandb: Run summary:\nwandb: epoch 3\nwandb: loss 0.2\n" * 9, MEMORY),
    (raised(OOM) + "srun: error: n1: task 0: Exited with exit code 1\n", MEMORY),
    (raised(OOM) + raised("FileNotFoundError: model.pt"), MEMORY),
    (raised(OOM) + "\nDuring handling of the above exception, another exception occurred:\n\n" + raised("X"), MEMORY),
    (raised("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 20.00 MiB"), MEMORY),
    (raised("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), MEMORY),
    (raised("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate"), MEMORY),
    (
        raised("tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:")
        + "Detected at node a\nOOM when allocating tensor with shape[9] on /job:localhost/device:GPU:0 by allocator",
        MEMORY,
    ),
    ("Fatal error:\ncudaMalloc failure: CUDA error #2 (cudaErrorMemoryAllocation): out of memory.\n", MEMORY),
    (f"terminate called after throwing 'x'\n  what():  CUDA error: out of memory\n{SHELL}41 Aborted  ./a\n", MEMORY),
    (f"{SHELL} 4711 Illegal instruction     (core dumped) ./solver\n", ARCHITECTURE),
    ("srun: error: n1: tasks 0-3: Illegal instruction (core dumped)\n", ARCHITECTURE),
    (MPIRUN.format("4 (Illegal instruction)"), ARCHITECTURE),
    ("Program received signal SIGILL: Illegal instruction.\n\nBacktrace for this error:\n#0 ???\n", ARCHITECTURE),
    ("./a: CPU ISA level is lower than required\n", ARCHITECTURE),
    ("Fatal glibc error: CPU does not support x86-64-v3\n", ARCHITECTURE),
    ("Please verify that both the operating system and the processor support AVX2 instructions.", ARCHITECTURE),
    ("Intel MKL FATAL ERROR: This system does not meet the minimum requirements for use of the Library.", ARCHITECTURE),
    (raised("RuntimeError: CUDA error: no kernel image is available for execution on the device"), ARCHITECTURE),
    (raised("RuntimeError: HIP error: invalid device function"), ARCHITECTURE),
    (raised("RuntimeError: FlashAttention only supports Ampere GPUs or newer."), ARCHITECTURE),
    (raised("ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0."), ARCHITECTURE),
    (raised("jaxlib was built using AVX instructions, which your CPU does not support."), ARCHITECTURE),
    ("rocBLAS error: Cannot read TensileLibrary.dat: No such file for GPU arch : gfx906", ARCHITECTURE),
    ("WARNING: The GROMACS binary does not include support for the CUDA\narchitecture.\nFatal error:\n", ARCHITECTURE),
    (raised("KeyError: 'label'"), OWN),
    (raised("KeyError: 'label'") + TORCHRUN, OWN),
    (f"{SHELL} 4711 Segmentation fault      ./solver\n", OWN),
    (MPIRUN.format("11 (Segmentation fault)"), OWN),
    (raised("RuntimeError: CUDA error: an illegal instruction was encountered"), OWN),
    (raised("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"), OWN),
    (raised("ResourceExhaustedError: OOM when allocating tensor on /device:CPU:0 by allocator cpu"), OWN),
    (raised("grpc.RpcError: RESOURCE_EXHAUSTED: quota exceeded"), OWN),
    ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\nsrun: error: n1: task 0: Out Of Memory\n", OWN),
    (f"{OOM}\n" + raised("KeyError: 'label'"), OWN),
    (raised(OOM) + STEPS + raised("FileNotFoundError: model.pt"), OWN),
    ('Traceback (most recent call last):\n  File "a", in <module>\n    "CUDA out of memory" in e\nTypeError: x', OWN),
]  # fmt: skip


@pytest.mark.parametrize(("text", "failure"), DEATHS)
def test_a_death_has_its_class_whether_or_not_an_echo_hides_it(text, failure):
    assert crash_in(STEPS + text, has_failed=True) is failure
    assert crash_in(STEPS + text + ECHO, has_failed=False) is failure
    assert crash_in(text + "\n" + STEPS, has_failed=False) is None


@pytest.mark.parametrize(
    "text",
    [
        raised(OOM) + "Retrying with batch size 16\n",
        raised(OOM) + STEPS,
        "CUDA out of memory, reducing batch size to 8\n",
        "Batch size 512 failed, trying batch size 256\n",
        "WARNING: CUDA out of memory in one batch\n",
        "2026-01-01 10:00:00.1: W bfc_allocator.cc:246] Allocator (GPU_0_bfc) ran out of memory",
        "UserWarning: Flash attention only supports Ampere GPUs or newer\n",
        "Exception ignored in: <function Pool.__del__>\n" + raised("OSError: handle is closed"),
        raised("OSError: [Errno 16] Device or resource busy: '.nfs01'", frame="_run_finalizers"),
        "+ grep -c 'CUDA out of memory' train.log\n",
        f"{SHELL} 4711 Killed                  nvidia-smi -l 5\n",
        "validation error: 0.03\n0 failed\n",
    ],
)
def test_what_a_program_gets_over_is_no_failure(text):
    assert (crash_in(text + ECHO, has_failed=False), crash_in(text, has_failed=True)) == (None, None)


def test_a_bare_message_counts_only_with_a_bad_exit_code():
    assert [crash_in(OOM + ECHO, has_failed) for has_failed in (True, False)] == [MEMORY, None]


@pytest.mark.parametrize("line", [f"{SHELL}python: command not found", "job7/slurm_script: 4: python: not found"])
def test_a_missing_command_counts_only_in_a_job_that_had_no_time_for_other_work(line):
    text = line + ECHO
    assert [crash_in(text, False, is_brief) for is_brief in (True, False)] == [OWN, None]
