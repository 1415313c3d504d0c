"""Names the app of each job, fetching each batch script at most once."""

import logging
from collections.abc import Iterable, Sequence

from slurm_hetero.model.job import Job
from slurm_hetero.model.policy import CatalogueApp
from slurm_hetero.predict.identity import app_of, real_command
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError

log = logging.getLogger(__name__)
_NEIGHBOUR_SCRIPTS_A_PASS = 25  # a service that starts on a full cluster learns the names over a few passes


class Apps:
    def __init__(self, slurm: Slurm, catalogue: Sequence[CatalogueApp]) -> None:
        self._slurm, self._catalogue = slurm, catalogue
        self._commands: dict[int, str | None] = {}  # by submission
        self._claims: dict[int, str] = {}
        self._fetches_left = 0

    def start_pass(self, jobs: Iterable[Job]) -> None:
        alive = {job.submission for job in jobs}
        self._commands = {key: command for key, command in self._commands.items() if key in alive}
        self._claims = {key: name for key, name in self._claims.items() if key in alive}
        self._fetches_left = _NEIGHBOUR_SCRIPTS_A_PASS

    def of(self, job: Job, reported: str | None = None, needed: bool = True) -> str | None:
        """`reported` is the --hetero-app that an agent saw: an unmarked job has no other way to pass it on."""
        key = job.submission
        if claim := (job.mark and job.mark.app) or reported:
            self._claims[key] = claim
        script_matters = key not in self._claims or self._entry(self._claims[key]) is not None
        if script_matters and key not in self._commands and job.batch and (needed or self._fetches_left > 0):
            self._fetches_left -= 1
            self._commands[key] = self._command(job)
        return app_of(job.user, self._claims.get(key), self._commands.get(key), self._catalogue)

    def catalogue_devices(self, app: str | None) -> tuple[str, ...]:
        """A claim is enough for these: the risk is the claimer's own."""
        entry = self._entry((app or "").split("/", 1)[-1])
        return entry.devices if entry else ()

    def is_claimed(self, job: Job, app: str | None) -> bool:
        """Whether the name rests on its owner's word alone."""
        return app == f"{job.user}/{self._claims.get(job.submission)}"

    def _entry(self, name: str) -> CatalogueApp | None:
        return next((entry for entry in self._catalogue if entry.name == name), None)

    def _command(self, job: Job) -> str | None:
        try:
            return real_command(self._slurm.script(job))
        except SlurmError as error:
            log.info("job %s: no script to name its app from: %s", job.name, error)
            return None
