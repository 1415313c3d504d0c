"""`python -m slurm_hetero.profile.trial RESULT CAP PROBE SCRIPT [ARGUMENT…]`: the body of one profiling job."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from slurm_hetero.agent.sources.progress import TAIL_BYTES, last_count
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.profile import Trial

_PROBE_START_SECONDS = 90
_PROBE_ALONE_SECONDS = 1.5
_LOOK_SECONDS = 0.05
_GRACE_SECONDS = 10


def _split_cores() -> tuple[set[int], set[int]]:
    """The job holds the whole node. The script gets the cores that it asked for, and the probe the rest, if any."""
    cores = sorted(os.sched_getaffinity(0))
    asked = int(os.environ.get("SLURM_CPUS_PER_TASK", 1)) * int(os.environ.get("SLURM_NTASKS", 1))
    return set(cores[:asked]), set(cores[asked:] or cores)


@contextlib.contextmanager
def _probe(name: str, device: str, cores: set[int], log: IO[str]) -> Iterator[None]:
    command = [sys.executable, "-P", "-W", "ignore", "-m", "slurm_hetero.opencl.probes", name, device]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=log, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    ) as probe:
        try:
            deadline = time.monotonic() + _PROBE_START_SECONDS
            while os.fstat(log.fileno()).st_size == 0:
                if probe.poll() is not None or time.monotonic() > deadline:
                    raise HeteroError(f"the {name} probe did not start")
                time.sleep(_LOOK_SECONDS)
            time.sleep(_PROBE_ALONE_SECONDS)
            yield
            if probe.poll() is not None:
                raise HeteroError(f"the {name} probe ended early")
        finally:
            probe.kill()


def _run_script(command: Sequence[str], cap: float, cores: set[int]) -> tuple[int | None, float, float | None]:
    """Its exit status, its seconds, and its seconds for a count of progress."""
    with Path(command[0]).open(errors="replace") as file:
        interpreter = shlex.split(file.readline().removeprefix("#!"))
    with tempfile.NamedTemporaryFile(prefix="hetero-progress-", dir="/dev/shm") as progress:  # containers see that
        started = time.monotonic()
        process = subprocess.Popen(
            [*interpreter, *command],
            env=os.environ | {"HETERO_PROGRESS": progress.name},
            process_group=0,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        counts: list[tuple[float, float]] = []
        while process.returncode is None and time.monotonic() < started + cap:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_LOOK_SECONDS)
            path = Path(progress.name)
            written, count = path.stat().st_mtime, last_count(path.read_bytes()[-TAIL_BYTES:])
            if count is not None and (not counts or count > counts[-1][1]):
                counts[1:] = [(written, count)]
        status, seconds = process.returncode, time.monotonic() - started
        _end_group(process)
    rose = len(counts) == 2 and counts[1][0] > counts[0][0]
    return status, seconds, (counts[1][0] - counts[0][0]) / (counts[1][1] - counts[0][1]) if rose else None


def _end_group(process: subprocess.Popen[bytes]) -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, ending)
            process.wait(_GRACE_SECONDS)


def _seconds_a_piece(ends: Sequence[float]) -> float | None:
    return (ends[-1] - ends[0]) / (len(ends) - 1) if len(ends) > 1 else None


def run_trial(command: Sequence[str], cap: float, probe: str | None) -> Trial:
    device = os.environ.get("HETERO_DEVICE", "cpu")
    own_cores, other_cores = _split_cores()
    with tempfile.TemporaryFile("w+") as log:
        with _probe(probe, device, other_cores, log) if probe else contextlib.nullcontext():
            began = time.monotonic()
            status, seconds, seconds_per_count = _run_script(command, cap, own_cores)
        log.seek(0)
        stand_in, *ends = [float(line) for line in log if line.endswith("\n")] or [0]
    alone = _seconds_a_piece([end for end in ends if end < began])
    beside = _seconds_a_piece([end for end in ends if began <= end <= began + seconds])
    return Trial.model_validate(
        {
            "device": device,
            "model": os.environ.get("HETERO_MODEL"),
            "probe": probe,
            "status": status,
            "seconds": seconds,
            "seconds_per_count": seconds_per_count,
            "probe_slowdown": beside / alone if alone and beside else None,
            "stand_in": bool(stand_in),
        }
    )


if __name__ == "__main__":
    result, cap_text, probe_name, *script_and_arguments = sys.argv[1:]
    try:
        trial = run_trial(script_and_arguments, float(cap_text), probe_name or None)
    except HeteroError as error:
        sys.exit(f"slurm-hetero: {error}")
    Path(result).write_text(trial.model_dump_json())
