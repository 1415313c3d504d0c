"""Which app each job runs, from its processes. Only the name leaves this file, never an argument or a variable."""

import contextlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slurm_hetero.agent import files
from slurm_hetero.agent.sources import LocalJob, Measured
from slurm_hetero.predict.identity import real_command
from slurm_hetero.predict.launchers import SHELLS

_CLAIM = re.compile(r"(?:^|\0)SLURM_SPANK_HETERO_APP=([A-Za-z0-9._-]{1,64})\0")
_MOST_WORDS, _MOST_CHARACTERS = 32, 4096


@dataclass(slots=True)
class _Known:
    samples: int = 0
    claim: str | None = None
    command: str | None = None
    mpi: bool = False


class Identity:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._known: dict[int, _Known] = {}

    def read(self, jobs: Sequence[LocalJob], now: float) -> Measured:
        self._known = {job.id: self._known.get(job.id) or _Known() for job in jobs}
        measured = Measured()
        for job in (job for job in jobs if job.threads):
            known = self._known[job.id]
            known.samples += 1
            if known.samples.bit_count() == 1:  # ever more rarely: scripts prepare, and then run
                self._look(job, known)
            measured.claims |= {job.id: known.claim} if known.claim else {}
            measured.commands |= {job.id: known.command} if known.command else {}
            measured.jobs[job.id] = {"mpi": 1.0} if known.mpi else {}
        return measured

    def _look(self, job: LocalJob, known: _Known) -> None:
        for pids in (pids for pids in job.steps.values() if pids and not known.claim):
            if claim := _CLAIM.search(files.text(f"{self._proc}/{pids[0]}/environ")):
                known.claim = claim[1]
        # Between equals, the one that started last.
        folder = f"{self._proc}/{max(reversed(list(job.threads)), key=self._ticks)}"
        words = files.text(f"{folder}/cmdline")[:_MOST_CHARACTERS].rstrip("\0").split("\0")[:_MOST_WORDS]
        if not any(word.endswith("/slurm_script") or word.startswith("slurmstepd") for word in words):
            with contextlib.suppress(OSError):  # the process has ended
                here = Path(folder, "cwd").resolve()
                command = real_command(f"cd {shlex.quote(str(here))}\n{shlex.join(words)}")
                known.command = command if command and command not in SHELLS else known.command
        known.mpi = known.mpi or "/libmpi" in files.text(f"{folder}/maps")

    def _ticks(self, pid: int) -> int:
        return sum(map(int, files.text(f"{self._proc}/{pid}/stat").rpartition(")")[2].split()[11:13]))
