import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """A folder with those of programs/, built."""
    folder, cpu = tmp_path_factory.mktemp("programs"), Path("/proc/cpuinfo").read_text()
    for source in Path(__file__).with_name("programs").glob("*.c"):
        compiler = "mpicc" if "<mpi.h>" in source.read_text() else "gcc"
        wide = ["-mavx2"] if " avx2 " in cpu else []  # fewer accesses for Valgrind
        subprocess.run([compiler, "-O3", *wide, "-pthread", source, "-o", folder / source.stem], check=True, timeout=60)
    return folder


@pytest.fixture
def deep(tmp_path):
    """Runs `diagnose --deep` with no service, and returns its JSON, or with check=False its process."""

    def run(*arguments, check=True, environment=(), **options):
        command = [sys.executable, "-m", "slurm_hetero", "diagnose", "--deep", "--no-store", *["--json"] * check]
        options = {"cwd": tmp_path, "env": os.environ | dict(environment), "timeout": 170} | options
        done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stderr
        return json.loads(done.stdout) if check else done

    return run
