"""`slurm-hetero demo`: the same jobs under two of Slurm's settings and with --hetero-auto, and then an OpenCL job."""

import dataclasses
import json
import random
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from slurm_hetero.client.explain import explain_job
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.demo.burst import Figures, Timing, figures, play, submit
from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.workload import JOB_SECONDS, LAYOUT, NEWER, App, shuffled_bursts
from slurm_hetero.model.base import HeteroError
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.store.connection import Connection
from slurm_hetero.store.history import History

_OPENCL_SECONDS = 90
_REFIT_SECONDS = 15
_WIDTH = 80
_POLICIES = {"packing": ("NO", []), "CR_LLN": ("YES", []), "--hetero-auto": ("NO", ["--hetero-auto"])}
_ANYWHERE = f"--hetero-auto=cpu:{NEWER},gpu,phi"


def show(seed: int | None, as_json: bool = False) -> None:
    console = Console(markup=False, highlight=False, stderr=as_json)
    console.width = min(console.width, _WIDTH)
    seed = random.randrange(1000) if seed is None else seed
    console.print("Starting a private cluster: munged, slurmctld, four slurmd, Redis, four agents and the service.")
    with PrivateCluster(LAYOUT) as cluster:
        bursts = shuffled_bursts(seed)
        console.print(
            "Two nodes stand in for an older and a newer model of CPU. Each has two job slots on one core.\n\n"
            f"Jobs of {JOB_SECONDS} s come in bursts of three: a solver, a gzip, and one that sleeps. The solver dies "
            "of an illegal instruction on the older model. Its owner then submits it again at once, for the newer.\n\n"
            f"There is one burst for each order of the three, shuffled with --seed {seed}. Each is played under "
            "Slurm's packing, under CR_LLN, and with --hetero-auto, which starts with no history and learns from all."
        )
        passes = _play(console, cluster, bursts)
        console.print("", _comparison(passes), sep="")
        if as_json:
            rows = [{"policy": name, **dataclasses.asdict(each)} for name, each in passes.items()]
            print(json.dumps({"policies": rows, "seed": seed}, indent=2), flush=True)
        _show_opencl(console, cluster)
    console.print("\nThe cluster is gone. To try your own jobs on one: slurm-hetero demo -- bash")


def _play(console: Console, cluster: PrivateCluster, bursts: Sequence[Sequence[App]]) -> dict[str, Figures]:
    """The policies take turns, so that whatever else the machine does bears on each alike."""
    timings: dict[str, list[Timing]] = {name: [] for name in _POLICIES}
    for number, burst in enumerate(bursts, 1):
        console.print(f"Burst {number} of {len(bursts)}")
        for name, (least_loaded, options) in _POLICIES.items():
            # A partition's LLN is CR_LLN for that partition alone, and needs no restart.
            Commands(cluster.environment).run("scontrol", "update", "PartitionName=cpu", f"LLN={least_loaded}")
            timings[name] += play(cluster, burst, options)
    return {name: figures(own) for name, own in timings.items()}


def _comparison(by_policy: Mapping[str, Figures]) -> Table:
    table, passes = Table("", *by_policy, "gain", caption="gain: over the better plain setting"), by_policy.values()
    table.add_row("lost jobs", *(str(each.lost_jobs) for each in passes))
    for title, unit, values, more_is_better in (
        ("mean run time of busy jobs", " s", [each.busy_seconds for each in passes], False),
        ("mean turnaround", " s", [each.turnaround for each in passes], False),
        ("worst slowdown", "×", [each.worst_slowdown for each in passes], False),
        ("fairness (1 is even)", "", [each.fairness for each in passes], True),
    ):
        *rivals, ours = values
        gain = min(ours / rival if more_is_better else rival / ours for rival in rivals)
        table.add_row(title, *(f"{value:.2f}{unit}" for value in values), f"{gain:.2f}×")
    return table


def _show_opencl(console: Console, cluster: PrivateCluster) -> None:
    console.print(f"\nAn OpenCL job that can run on any kind of device, submitted twice with {_ANYWHERE}:")
    cluster.environment["XDG_CACHE_HOME"] = str(cluster.folder / "cache")
    for _ in range(2):
        job, result = _run_opencl(cluster)
        console.print(f"\n{explain_job(job, cluster.url, cluster.environment).summary}")
        console.print(f"It saw HETERO_DEVICE={result['device']}, and ran its kernel on {result['opencl']}.")
        if result["stand_in"]:
            console.print("This machine has no such accelerator: PoCL devices stand in for the GPU and the Phi.")


def _run_opencl(cluster: PrivateCluster) -> tuple[str, dict[str, Any]]:
    script = f"{shlex.quote(sys.executable)} -W ignore -m slurm_hetero.demo.kernel_job"
    job, output = submit(cluster, [_ANYWHERE], script)
    history, deadline = History(Connection(cluster.redis_url)), time.monotonic() + _OPENCL_SECONDS
    while (summary := history.summary(int(job))) is None and time.monotonic() < deadline:
        time.sleep(0.2)
    lines = output.read_text().splitlines() if output.exists() else []
    if summary is None or not summary.succeeded:
        raise HeteroError("\n".join(["the OpenCL job failed. On Debian, it needs pocl-opencl-icd.", *lines[-5:]]))
    _wait_for_refit(cluster, history)
    return job, json.loads(lines[-1])


def _wait_for_refit(cluster: PrivateCluster, history: History) -> None:
    runs, deadline = history.runs(), time.monotonic() + _REFIT_SECONDS
    runs.refresh()
    while time.monotonic() < deadline:
        if f"\nhetero_model_runs {len(runs.items)}.0\n" in ServiceClient(cluster.url).metrics():
            return
        time.sleep(0.2)
