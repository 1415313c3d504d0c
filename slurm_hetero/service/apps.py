"""Names the app of each job, fetching each batch script at most once."""

import functools
import itertools
import logging
from collections.abc import Container, Iterable, Sequence

from slurm_hetero.model.job import Job
from slurm_hetero.model.policy import CatalogueApp
from slurm_hetero.model.sample import JobReport, JobSample
from slurm_hetero.predict.identity import app_of, real_command
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError

log = logging.getLogger(__name__)
_MOST_NAMES = 50_000


class Apps:
    def __init__(self, slurm: Slurm, catalogue: Sequence[CatalogueApp], reads_scripts: bool = True) -> None:
        """Without scripts, a job's app is known once an agent has seen its processes."""
        self._slurm, self._catalogue, self._reads_scripts = slurm, catalogue, reads_scripts
        self._seen: dict[int, str] = {}  # the command that an agent saw
        self._commands: dict[int, str | None] = {}  # by submission
        self._claims: dict[int, str] = {}
        self.named = functools.lru_cache(_MOST_NAMES)(functools.partial(app_of, catalogue=catalogue))

    def forget_all_but(self, alive: Container[int]) -> None:
        self._commands = {key: command for key, command in self._commands.items() if key in alive}
        self._seen = {key: command for key, command in self._seen.items() if key in alive}
        self._claims = {key: name for key, name in self._claims.items() if key in alive}

    def fetch(self, jobs: Iterable[Job], most: int | None = None) -> None:
        """Reads the scripts that `of` will need, in one go."""
        wanted = {job.submission: job for job in itertools.islice(filter(self._lacks_script, jobs), most)}
        try:
            scripts = self._slurm.scripts(list(wanted.values()))
        except SlurmError as error:
            log.info("no scripts to name apps from: %s", error)
            return
        self._commands |= {key: script and real_command(script) for key, script in zip(wanted, scripts, strict=True)}

    def of(self, job: Job, seen: JobSample | JobReport | None = None) -> str | None:
        """`seen` is by an agent. An unmarked job has no other way to pass on its --hetero-app."""
        key = job.submission
        if claim := (job.mark and job.mark.app) or (seen and seen.app):
            self._claims[key] = claim
        if seen and seen.command:
            self._seen[key] = seen.command
        return self.named(job.user, self._claims.get(key), self._commands.get(key) or self._seen.get(key))

    def catalogue_devices(self, app: str | None) -> tuple[str, ...]:
        """A claim is enough for these: the risk is the claimer's own."""
        entry = self._entry((app or "").split("/", 1)[-1])
        return entry.devices if entry else ()

    def is_claimed(self, job: Job, app: str | None) -> bool:
        """Whether the name rests on its owner's word alone."""
        return app == f"{job.user}/{self._claims.get(job.submission)}"

    def _entry(self, name: str) -> CatalogueApp | None:
        return next((entry for entry in self._catalogue if entry.name == name), None)

    def _lacks_script(self, job: Job) -> bool:
        if job.submission in self._commands or not job.batch or not (self._reads_scripts or (job.mark and job.pending)):
            return False
        claim = (job.mark and job.mark.app) or self._claims.get(job.submission)
        return not claim or self._entry(claim) is not None
