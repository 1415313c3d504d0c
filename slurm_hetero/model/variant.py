"""What a job needs on one device, from `--hetero-variant`."""

from collections.abc import Iterable
from typing import NamedTuple

from slurm_hetero.model.device import kind_of
from slurm_hetero.model.shape import Memory


class Needs(NamedTuple):
    """A field that is None stays as the job has it."""

    cpus: int | None = None  # for each task
    memory: Memory | None = None
    seconds: float | None = None


class Variant(NamedTuple):
    device: str
    needs: Needs


def needs_on(device: str, variants: Iterable[Variant], other_names: Iterable[str] = ()) -> Needs | None:
    """A variant for the model comes before one for its kind."""
    by_device = dict(variants)
    return next((by_device[name] for name in (device, *other_names, kind_of(device)) if name in by_device), None)
