"""Answers the plugin, while sbatch, srun or salloc is about to submit a job.

The question is names and values by turns, each ended by a zero byte. The command's own options have `--` in front.
`ask` is `node` for an interactive job's node, or `gpu-memory` for that limit and the device list together.
The answer is lines, and the last is `end`:

    set OPTION VALUE      give the command this option
    pass VARIABLE VALUE   for hetero.lua
    say TEXT              tell the user
    refuse TEXT           tell the user, and submit nothing
"""

import os
from collections.abc import Iterator

from slurm_hetero.client.interactive import Wish, advise
from slurm_hetero.client.submission import narrow_request
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import printable


def answer(question: bytes) -> str:
    words = os.fsdecode(question).split("\0")
    given = dict(zip(words[::2], words[1::2], strict=False))
    options = {name[2:]: value for name, value in given.items() if name.startswith("--")}
    devices = () if given["devices"] in ("", "known") else tuple(given["devices"].split(","))
    url = os.environ.get("HETERO_URL") or f"http://{given['service'] or 'localhost:9787'}"
    lines = (_node if given["ask"] == "node" else _limits)(given, options, devices, url)
    return "\n".join(["", *map(printable, lines), "end"])


def _limits(given: dict[str, str], options: dict[str, str], devices: tuple[str, ...], url: str) -> Iterator[str]:
    try:
        narrowing = narrow_request(options, devices, given["size"], given["models"], url)
    except HeteroError as error:
        own = {"--hetero-auto": ":" in given["devices"] and given["devices"], "--hetero-gpu-mem": given["size"]}
        yield f"refuse {' '.join(f'{name}={value}' for name, value in own.items() if value)}: {error}"
        return
    yield from (f"set {name} {value}" for name, value in narrowing.changes_to(options).items())
    parts = ",".join(narrowing.open_kinds), ",".join(narrowing.partitions), narrowing.excluded
    yield f"pass HETERO_NARROWED {';'.join(parts)}"
    if narrowing.gpu_models:
        yield f"pass HETERO_GPU_MODELS {','.join(narrowing.gpu_models)}"


def _node(given: dict[str, str], options: dict[str, str], devices: tuple[str, ...], url: str) -> Iterator[str]:
    wish = Wish(options, devices, given["app"] or None, float(given["work"]) if given["work"] else None)
    try:
        yield f"pass HETERO_ADVICE {';'.join(advise(wish, url))}"
    except HeteroError as error:
        yield f"say --hetero-auto: Slurm chooses the node, since {error}"
