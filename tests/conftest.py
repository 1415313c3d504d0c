import subprocess

import pytest
from hypothesis import settings
from waiting import eventually

from slurm_hetero.demo import machine
from slurm_hetero.store.connection import Connection

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def redis_url(tmp_path):
    """A real, empty Redis."""
    path = tmp_path / "r"
    command = [machine.program("redis-server"), "--port", "0", "--unixsocket", path, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=tmp_path) as server:
        try:
            eventually(path.exists)
            assert Connection(f"unix://{path}").ping()
            yield f"unix://{path}"
        finally:
            server.kill()
