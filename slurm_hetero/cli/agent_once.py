"""One sample, and why each missing source is missing."""

import json
import logging
import time
from pathlib import Path

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.agent.watcher import Watcher
from slurm_hetero.cli.terminal import plain_console, plain_table
from slurm_hetero.config import load_config
from slurm_hetero.model.sample import DeviceSample, NodeSample
from slurm_hetero.model.text import printable

_WINDOW_SECONDS, _MOST_WINDOWS = 1.0, 30


def print_one_sample(path: Path | None, as_json: bool) -> None:
    config = load_config(path, AgentConfig) if path else AgentConfig()
    logging.disable()  # the table says it all
    watcher = Watcher(config, passive=True)
    watcher.measure()
    for _ in range(_MOST_WINDOWS):
        time.sleep(_WINDOW_SECONDS)
        watcher.measure()
        if all(status.state != "starting" for status in watcher.readers.statuses.values()):
            break
    sample, statuses = watcher.sample(), watcher.readers.statuses
    if as_json:
        sources = {name: status._asdict() for name, status in statuses.items()}
        print(json.dumps({"node": config.node, **sample.model_dump(exclude_none=True), "sources": sources}, indent=2))
        return
    console, table = plain_console(), plain_table("source", "state", "why")
    for name, (state, why) in statuses.items():
        table.add_row(name, state, why)
    console.print(table)
    models = [f"cpu:{sample.cpu_model}"] * bool(sample.cpu_model) + [f"gpu:{each}" for each in sample.gpu_models]
    console.print(f"\nmodels: {', '.join(dict.fromkeys(models)) or 'not known'}")
    for title, readings in _sections(config.node, sample).items():
        console.print(f"\n{printable(title)}")
        for name, value in sorted(readings.items()):
            console.print(f"  {name:<36}{value:,.0f}" if abs(value) >= 1000 else f"  {name:<36}{value:.3g}")


def _sections(node: str, sample: NodeSample) -> dict[str, dict[str, float]]:
    def figures(device: DeviceSample) -> dict[str, float]:
        return {name: value for name, value in device if isinstance(value, float)}

    return {
        f"node {node}": sample.readings,
        **{f"GPU {index}": readings for index, readings in enumerate(sample.gpus)},
        **{f"device {index}, {each.kind}: {each.name}": figures(each) for index, each in enumerate(sample.devices)},
        **{f"job {job} {own.app or own.command or ''}": own.readings for job, own in sample.jobs.items()},
    }
