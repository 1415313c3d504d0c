"""Puts a node's GPUs in Slurm's order, since the service knows a GPU only by Slurm's number for it."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import TypeVar

from slurm_hetero.agent.readers import in_background
from slurm_hetero.model.sample import Readings
from slurm_hetero.slurm.gres_conf import GpuConfig, gpu_config

log = logging.getLogger(__name__)
# As Slurm's packages have it, as a configless slurmd keeps it, and as a build from source has it.
_USUAL_PLACES = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf")
_FILES_FOUND_BY = {"nvml": "/dev/nvidia", "nvidia": "/dev/nvidia", "rsmi": "/dev/dri/", "full": "/dev/"}
_READ_AGAIN_SECONDS, _WAIT_SECONDS = 600, 2
T = TypeVar("T")


class GpuOrder:
    def __init__(self, node: str, slurm_conf: Path | None) -> None:
        self._node, self._given = node, slurm_conf or os.environ.get("SLURM_CONF")
        self._config, self._due, self._fault = GpuConfig("full"), -math.inf, ""

    def of(self, gpus: Mapping[str, Sequence[Readings]], now: float) -> list[Readings]:
        if len(gpus) > 1 and now >= self._due:
            self._due = now + _READ_AGAIN_SECONDS
            futures.wait([in_background(self._read)], _WAIT_SECONDS)  # the files may be on a hung file system
        return in_slurms_order(gpus, self._config, {})

    def of_models(self, models: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
        """Empty unless all are known."""
        ordered = in_slurms_order(models, self._config, "")
        return tuple(ordered) if all(ordered) else ()

    def _read(self) -> None:
        path = self._given or next(filter(os.path.exists, _USUAL_PLACES), _USUAL_PLACES[0])
        try:
            self._config, self._fault = gpu_config(Path(path), self._node), ""
        except (OSError, ValueError) as error:
            if self._fault != str(error):
                log.warning("Slurm's order of GPUs is not known: %s. Set slurm_conf in the agent's config", error)
            self._fault = str(error)


def in_slurms_order(gpus: Mapping[str, Sequence[T]], config: GpuConfig, absent: T) -> list[T]:
    """`gpus` is in the bus's order, and has one entry for each MIG part. GPUs that are not Slurm's come last."""
    listed = [next(filter(gpus.__contains__, files), None) for files in config.files]
    if config.autodetect in _FILES_FOUND_BY:
        found = [file for file in gpus if file.startswith(_FILES_FOUND_BY[config.autodetect])]
        found = [file for file in found if file in listed] or found
        # Slurm sorts by the bus only the GPUs whose links it knows. The rest follow, by the numbers of their files.
        linked = [file for file in found if config.autodetect != "nvidia" and len(gpus[file]) == 1]
        rest = sorted(set(found).difference(linked), key=lambda file: (len(file), file))
        listed = [file for file in (*linked, *rest) for _ in gpus[file]]
    left = {file: iter(parts) for file, parts in gpus.items()}
    ordered = [next(left[file], absent) if file else absent for file in listed] if any(listed) else []
    return ordered + [part for parts in left.values() for part in parts]
