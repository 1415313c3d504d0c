"""Names the app of each job, fetching each batch script at most once."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from slurm_hetero.model.job import State
from slurm_hetero.model.policy import CatalogueApp
from slurm_hetero.model.sample import JobReport
from slurm_hetero.naming.owner import app_of
from slurm_hetero.naming.script import Reading, read_script
from slurm_hetero.scheduler.instructions import FetchScripts, Steps
from slurm_hetero.scheduler.outbox import NoAnswer, Outbox
from slurm_hetero.scheduler.readings import JobReadings
from slurm_hetero.scheduler.tracked import TrackedJob

_MOST_NAMES = 50_000
_RUNNING_A_POLL = 200  # a service that starts on a full cluster learns the names over several polls
_SCRIPTS_A_QUESTION = 50
_RETRY_SECONDS = 10
_LEAST_WORK_SECONDS, _LEAST_WORK_SHARE = 1.0, 0.1  # of CPU time, and of the job's, for a command to correct a name
_UNREAD = Reading(None)


class Apps:
    def __init__(
        self,
        outbox: Outbox,
        catalogue: Sequence[CatalogueApp],
        reads_scripts: bool,
        on_named: Callable[[Iterable[str]], None],
    ) -> None:
        """Without scripts, an app is known once an agent has seen its processes. `on_named` gets the job's nodes."""
        self._outbox, self._reads_scripts, self._on_named = outbox, reads_scripts, on_named
        self._catalogue = {entry.name: entry for entry in reversed(catalogue)}
        self.named = functools.lru_cache(_MOST_NAMES)(functools.partial(app_of, catalogue=catalogue))
        self.corrections: Mapping[tuple[int, str], str] = {}  # the command that works, by user and kind of script
        self.names_every_marked_job = False  # also one that no pass has reached
        self._unnamed = deque[TrackedJob]()  # running jobs whose script may not have come yet

    def of(self, tracked: TrackedJob, seen: JobReadings | JobReport | None = None) -> str | None:
        """`seen` is by an agent. An unmarked job has no other way to pass on its --hetero-app."""
        job, known = tracked.job, tracked.submission
        script = known.script or _UNREAD
        known.given_app = (job.mark and job.mark.app) or (seen and seen.app) or known.given_app
        if seen and seen.command and not script.name:
            known.seen_command = seen.command
        _, command = self.correction(tracked, seen) if isinstance(seen, JobReport) else (None, None)
        return self.named(job.user, known.given_app, command or self.command_of(job.user, script) or known.seen_command)

    def of_waiting(self, tracked: TrackedJob) -> str | None:
        """None until its script has been read. It changes nothing, so any thread may ask."""
        job, known = tracked.job, tracked.submission
        if (script := known.script) is None:
            return None
        given = (job.mark and job.mark.app) or known.given_app
        return self.named(job.user, given, self.command_of(job.user, script) or known.seen_command)

    def command_of(self, user: int, script: Reading) -> str | None:
        """As the user's last job of such a script turned out."""
        return self.corrections.get((user, script.kind or ""), script.name)

    def correction(self, tracked: TrackedJob, report: JobReport) -> tuple[str | None, str | None]:
        """The kind of the job's script, and the command that did its work, if its agent saw enough to tell."""
        job, script = tracked.job, tracked.submission.script or _UNREAD
        least = max(_LEAST_WORK_SECONDS, _LEAST_WORK_SHARE * ((job.end or 0) - (job.start or 0)))
        is_shared = self.named(job.user, None, script.name) in self._catalogue
        if report.command and report.command_seconds >= least and script.kind and not is_shared:
            return script.kind, script.corrected_by(report.command)
        return None, None

    def catalogue_devices(self, app: str | None) -> tuple[str, ...]:
        """Its owner's word is enough for these: the risk is their own."""
        entry = self._catalogue.get((app or "").split("/", 1)[-1])
        return entry.devices if entry else ()

    def is_awaited(self, tracked: TrackedJob, seconds: float) -> bool:
        """Whether its script was asked for less than so long ago, and may still come."""
        asked = tracked.submission.script_asked
        return asked is not None and self._outbox.now < asked[0] + seconds and self._outbox.is_open(asked[1])

    def note_started(self, started: Iterable[TrackedJob]) -> None:
        """Call it after each poll."""
        self._unnamed += started
        oldest = list[TrackedJob]()
        while self._unnamed and len(oldest) < _RUNNING_A_POLL:
            if (tracked := self._unnamed.popleft()).job.state is State.RUNNING and self.lacks_script(tracked):
                oldest.append(tracked)
        self._unnamed += oldest
        self.fetch(oldest)

    def fetch(self, jobs: Iterable[TrackedJob]) -> None:
        """Asks for the scripts that `of` will need."""
        wanted = [*{each.submission: each for each in jobs if self.lacks_script(each) and self._may_ask(each)}.values()]
        for first in range(0, len(wanted), _SCRIPTS_A_QUESTION):
            self._outbox.run(self._take_scripts(wanted[first : first + _SCRIPTS_A_QUESTION]), "scripts")

    def wait_for_scripts(self, jobs: Sequence[TrackedJob]) -> Steps[None]:
        self.fetch(jobs)
        with contextlib.suppress(NoAnswer):
            for tracked in jobs:
                if (asked := tracked.submission.script_asked) and self._outbox.is_open(asked[1]):
                    yield from asked[1].ask()

    def _take_scripts(self, jobs: Sequence[TrackedJob]) -> Steps[None]:
        question = FetchScripts([each.job for each in jobs])
        for tracked in jobs:
            tracked.submission.script_asked = self._outbox.now, question
        for tracked, script in zip(jobs, (yield from question.ask()), strict=True):
            tracked.submission.script, tracked.submission.script_asked = _UNREAD, None
            with self._outbox.guard("scripts"):
                tracked.submission.script = read_script(script) if script else _UNREAD
            tasks = tracked.array.shown.values() if tracked.array else [tracked]
            self._on_named(node for each in tasks if each.job.state is State.RUNNING for node in each.job.nodes)

    def _may_ask(self, tracked: TrackedJob) -> bool:
        asked = tracked.submission.script_asked
        return not asked or (self._outbox.now > asked[0] + _RETRY_SECONDS and not self._outbox.is_open(asked[1]))

    def lacks_script(self, tracked: TrackedJob) -> bool:
        job, known = tracked.job, tracked.submission
        is_read = self._reads_scripts or (job.mark and (job.pending or self.names_every_marked_job))
        if known.script is not None or not job.batch or not is_read:
            return False
        given = (job.mark and job.mark.app) or known.given_app
        return not given or given in self._catalogue
