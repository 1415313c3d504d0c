"""`slurm-hetero demo -- COMMAND`, and what it leaves behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest
from site_kit import HETERO
from waiting import eventually

pytestmark = pytest.mark.cluster

ROOT = Path(__file__).parents[2]


def test_a_command_gets_the_promised_cluster_and_its_status_comes_back(tmp_path):
    script = """
    echo "$HETERO_DEMO_DIR"; ls "$HETERO_DEMO_DIR" > files; sinfo -hN -o '%N %P %c' > nodes
    sbatch --hetero-auto --wait -o device --wrap 'env -u SLURM_CONF srun -Q printenv HETERO_DEVICE' >/dev/null
    slurm-hetero explain 1 --json > explanation; exit 5
    """
    done = subprocess.run([*HETERO, "demo", "--", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 5, done.stderr
    assert (tmp_path / "nodes").read_text().splitlines() == ["cpu1 cpu* 2", "cpu2 cpu* 2", "gpu1 gpu 2", "phi1 phi 2"]
    daemons = ["service", "agent-cpu1", "agent-cpu2", "agent-gpu1", "agent-phi1"]
    promised = {"redis.pid", *(f"{name}.{kind}" for name in daemons for kind in ("pid", "toml"))}
    assert promised <= set((tmp_path / "files").read_text().split())
    assert (tmp_path / "device").read_text() == "cpu\n", "srun finds the cluster, as Snakemake calls it"
    assert json.loads((tmp_path / "explanation").read_text())["decision"]["outcome"] == "steered"
    assert not Path(done.stdout.strip()).exists()


@pytest.mark.parametrize(
    "ending",
    [signal.SIGINT, *(pytest.param(each, marks=pytest.mark.long) for each in (signal.SIGTERM, signal.SIGKILL))],
)
def test_it_listens_only_on_loopback_and_leaves_nothing_running(tmp_path, ending):
    job = "setsid sleep 600 & printenv HETERO_PROGRESS > progress; touch started; sleep 600"
    script = f'sbatch --hetero-auto --wrap "{job}"; echo "$HETERO_DEMO_DIR" > folder; exec cat'
    command = [*HETERO, "demo", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, start_new_session=True) as demo:
        try:
            eventually((tmp_path / "started").exists, 90)
            family = psutil.Process(demo.pid).children(recursive=True)
            assert {"munged", "slurmctld", "slurmd", "slurmstepd", "redis-server"} <= {each.name() for each in family}
            sockets = [each for process in family if process.is_running() for each in listening(process)]
            assert len(sockets) >= 8 and all(each.laddr.ip.startswith("127.") for each in sockets)
        finally:
            os.killpg(demo.pid, ending)  # as a terminal does
        assert demo.wait(30) in (128 + ending, -ending)
    eventually(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family))
    assert [name for name in ("folder", "progress") if Path((tmp_path / name).read_text().strip()).exists()] == []


def listening(process):
    try:
        return [each for each in process.net_connections() if not each.raddr]
    except psutil.NoSuchProcess:
        return []


@pytest.mark.long
def test_it_runs_from_a_wheel_and_without_root():
    # Not pytest's own folder, nor the checkout's libraries: another user may be shut out of both.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder)
        libraries = Path(psutil.__file__).parents[1]
        copy = os.link if libraries.stat().st_dev == folder.stat().st_dev else shutil.copy2
        shutil.copytree(libraries, folder / "libraries", copy_function=copy)
        folder.chmod(0o777)
        as_user = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        environment = {"PATH": "/usr/bin:/bin", "PYTHONPATH": f"{folder}:{folder}/libraries", "HOME": name}
        job = "sbatch --hetero-auto=cpu,gpu --wait -o out --wrap 'id -u; srun -Q printenv HETERO_DEVICE'"
        command = [os.path.realpath(sys.executable), "-m", "slurm_hetero", "demo", "--", "sh", "-c", job]
        subprocess.run(command, cwd=folder, env=environment, check=True, timeout=150, **as_user)
        user, device = (folder / "out").read_text().split()
    assert (user != "0", device) == (True, "cpu")
