"""Tells the plugin the node's models, for $HETERO_MODEL: the processor's on the first line, and then each GPU's."""

import logging
from pathlib import Path

from slurm_hetero.model.sample import NodeSample
from slurm_hetero.outage import Outage

log = logging.getLogger(__name__)


class ModelFile:
    def __init__(self, socket: Path) -> None:
        self._path, self._outage = Path(f"{socket}.models"), Outage(log)
        self._written: tuple[str, ...] = ()

    def write(self, sample: NodeSample) -> None:
        """A GPU that does not answer keeps the name that it had."""
        models = sample.cpu_model or "", *(sample.gpu_models or self._written[1:])
        if models != self._written:
            with self._outage.of("writing the node's models", OSError):
                (new := self._path.with_suffix(".new")).write_text("".join(f"{each}\n" for each in models))
                new.replace(self._path)
                self._written = models
