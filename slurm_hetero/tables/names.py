"""Matches app names that differ only in letter case, as they do in files typed by different people."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from slurm_hetero.model.run import Run


class Spellings:
    """Two spellings that each have runs of their own are two apps."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._apps = {run.app for run in runs}
        self._folded = {app.casefold(): app for app in sorted(self._apps)}

    def __call__(self, name: str) -> str:
        return name if name in self._apps else self._folded.get(name.casefold(), name.casefold())

    def runs(self, runs: Sequence[Run]) -> Iterator[Run]:
        for run in runs:
            neighbours = tuple(map(self, run.neighbours))
            same = neighbours == run.neighbours and run.device.islower()
            yield run if same else replace(run, neighbours=neighbours, device=run.device.lower())
