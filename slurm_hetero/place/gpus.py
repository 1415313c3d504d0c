"""Which of a node's GPUs Slurm gives a job. A GPU is held whole or in shares, never both at once.

A node's shards are taken to be dealt evenly among its GPUs. Slurm's liking for a GPU near the cores is not modelled.
"""

import functools
from collections.abc import Iterable, Sequence

from slurm_hetero.model.device import SHARE_NAMES
from slurm_hetero.model.node import Gpu, Node
from slurm_hetero.model.resources import Gres, Resources

Held = tuple[Gres | None, tuple[int, ...]]  # a job's accelerator, and the GPUs that it is on


def pick(node: Node, held: Iterable[Held], wanted: Gres | None) -> tuple[int, ...] | None:
    """None if it does not fit. Empty where the choice makes no difference."""
    if wanted is None or not node.gpus or wanted.name not in ("gpu", *SHARE_NAMES):
        return ()
    left = _shares_left(node, held)
    alike = [index for index, gpu in enumerate(node.gpus) if wanted.model in (None, gpu.model)]
    if wanted.name == "gpu":
        unused = [index for index in alike if left[index] == node.gpus[index].shares]
        return tuple(unused[: wanted.count]) if len(unused) >= wanted.count else None
    fitting = [index for index in alike if left[index] >= wanted.count]
    if node.spreads_shares:
        fitting.sort(key=lambda index: -left[index] / node.gpus[index].shares)
    return (fitting[0],) if fitting else None


def room_on_gpus(node: Node, free: Resources, held: Iterable[Held]) -> Resources:
    """What one more job can get: Slurm's count of free GPUs includes those with shares in use."""
    if not node.gpus:
        return free
    return _room(node.gpus, free, tuple(_shares_left(node, held)))


@functools.lru_cache(maxsize=1 << 14)
def _room(gpus: tuple[Gpu, ...], free: Resources, left: tuple[int, ...]) -> Resources:
    def usable(gres: Gres) -> int:
        alike = [(gpu, rest) for gpu, rest in zip(gpus, left, strict=True) if gres.model in (None, gpu.model)]
        if gres.name in SHARE_NAMES:
            return max([0, *(rest for _, rest in alike)])
        return min(gres.count, sum(rest == gpu.shares for gpu, rest in alike)) if gres.name == "gpu" else gres.count

    return free._replace(gres=tuple(gres._replace(count=usable(gres)) for gres in free.gres))


def deal(node: Node, wanted: Sequence[Gres | None], known: Sequence[tuple[int, ...] | None]) -> list[tuple[int, ...]]:
    """The GPUs of a node's running jobs, oldest first. Where they are not known, as Slurm would have picked them."""
    gpus, whole = list(known), list(node.whole_gpus)
    for index, gres in enumerate(wanted):
        if gres and gres.name == "gpu" and node.gpus:
            alike = [gpu for gpu in whole if gres.model in (None, node.gpus[gpu].model)]
            gpus[index] = gpus[index] or tuple(alike[: gres.count]) or None
            whole = [gpu for gpu in whole if gpu not in (gpus[index] or ())]
    for index, gres in enumerate(wanted):
        if gpus[index] is None:
            gpus[index] = pick(node, zip(wanted, (each or () for each in gpus), strict=True), gres)
    return [each or () for each in gpus]


def _shares_left(node: Node, held: Iterable[Held]) -> list[int]:
    """-1 for a GPU that is held whole."""
    left = [gpu.shares for gpu in node.gpus]
    for gres, gpus in held:
        for index in gpus:
            if gres and index < len(left):
                left[index] = -1 if gres.name == "gpu" else left[index] - -(-gres.count // len(gpus))
    return left
