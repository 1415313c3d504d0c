"""The cluster's status, laid out for a terminal."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from slurm_hetero.cli.terminal import UNKNOWN, plain_console, plain_table
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.status import MOST_NODES_SHOWN, ClusterStatus, NodeStatus
from slurm_hetero.model.text import counted, printable

_RESOURCES = ("cpu", "cache", "bandwidth", "memory", "io", "gpu")


def watch(url: str, names: str, interval: float | None, as_json: bool = False) -> None:
    console, service = plain_console(), ServiceClient(url)
    live = interval is not None and console.is_terminal
    status = service.status(names, max(1, (console.height - 6) // 2) if live else MOST_NODES_SHOWN)
    if status.unknown_nodes:
        raise HeteroError(f"Slurm has no node {', '.join(status.unknown_nodes)}. See sinfo for their names")
    if as_json:
        print(status.model_dump_json(indent=2))
        return
    if not (live and interval):
        console.print(Group(*_view(status)))
        return
    with contextlib.suppress(KeyboardInterrupt), Live(console=console, screen=True, auto_refresh=False) as screen:
        view: RenderableType = Group(*_view(status))
        while True:
            screen.update(view, refresh=True)
            time.sleep(interval)
            try:
                view = Group(*_view(service.status(names, max(1, (console.height - 6) // 2))))
            except HeteroError as error:
                view = Text(str(error), style="red")


def _view(status: ClusterStatus) -> Iterator[RenderableType]:
    fairness = "".join(f", {basis} fairness {value:.2f}" for basis, value in status.fairness.items())
    if status.node_count is None or status.job_count is None:
        yield Text("The site's PrivateData hides the rest of the cluster. A dash is hidden, or not measured.\n")
    else:
        counts = f"{counted(status.node_count, 'node')}, {counted(status.job_count, 'job')}"
        yield Text(f"{counts}{fairness}. A dash is not measured.\n")
    resources = [name for name in _RESOURCES if any(name in node.pressure for node in status.nodes)]
    nodes = plain_table("node", "mode", "devices", "jobs", *resources, "")
    for node in status.nodes:
        shares = (f"{node.pressure[name]:.0%}" if name in node.pressure else UNKNOWN for name in resources)
        running = UNKNOWN if node.running is None else str(node.running)
        nodes.add_row(node.name, node.mode, ",".join(node.devices), running, *shares, _trouble(node))
    if status.node_count is not None:
        yield from (nodes, Text())
    jobs = plain_table("job", "node", "app", "device", "cores", "slowdown", "predicted")
    rows = [(node.name, job) for node in status.nodes for job in node.jobs]
    for name, job in sorted(rows, key=lambda row: -(row[1].measured_slowdown or row[1].predicted_slowdown or 1)):
        app = printable((job.app or UNKNOWN).removeprefix(f"{job.user}/"))
        cores = UNKNOWN if job.cpu_cores is None else f"{job.cpu_cores:.1f}"
        jobs.add_row(
            job.job,
            name,
            Text(app),
            job.device,
            cores,
            *map(_slowdown, (job.measured_slowdown, job.predicted_slowdown)),
        )
    if rows:
        yield jobs


def _trouble(node: NodeStatus) -> Text:
    return Text(printable(", ".join(node.faults)) if node.has_sample else "no sample", style="red")


def _slowdown(ratio: float | None) -> Text:
    if ratio is None:
        return Text(UNKNOWN)
    return Text(f"{ratio:.2f}×", style="red" if ratio >= 1.5 else "yellow" if ratio >= 1.1 else "")
