"""Every question and request that slurm-hetero puts to Slurm."""

import contextlib
import functools
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.job import Job, Update
from slurm_hetero.model.node import Access, Ageing, Node, Pace, Partition, Reservation
from slurm_hetero.model.resources import Resources
from slurm_hetero.slurm import jobs, mail, nodes, partitions, split_tasks, words
from slurm_hetero.slurm.commands import READ_ALL_SECONDS, Commands, SlurmError
from slurm_hetero.slurm.counters import Counters, counters_from
from slurm_hetero.slurm.gres_conf import config_lines
from slurm_hetero.slurm.groups import is_admitted
from slurm_hetero.slurm.limits import FACTOR_COLUMNS, Factors, Limits, accounts_under, factors_from
from slurm_hetero.slurm.sending import send
from slurm_hetero.slurm.settings import (
    Rights,
    ageing_from,
    limits_rate,
    min_job_age_from,
    pace_from,
    rights_from,
    settings_from,
)
from slurm_hetero.slurm.submission import Submission

log = logging.getLogger(__name__)
Raw = TypeVar("Raw")
Parsed = TypeVar("Parsed")

JOB_ID = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
_DATABASE_SECONDS = 3
_SCRIPT_BYTES = 64 * 1024
_ENDED, _ERASED_AT_ONCE = "BF,CA,CD,DL,F,NF,OOM,PR,TO", 200


def check_job_id(name: str, or_else: str = "1234_7 for an array's task") -> None:
    if not JOB_ID.fullmatch(name):
        raise HeteroError(f"{name!r} is not a job id. Give one such as 1234, or {or_else}")


class Slurm:
    def __init__(self, environment: Mapping[str, str] | None = None, calls_a_second: float | None = None) -> None:
        self._commands = Commands(environment, calls_a_second)
        self._polled_jobs, self._polled_nodes = _Unchanged[Job](), _Unchanged[Node]()
        self._settings: dict[str, str] = {}
        self._details: dict[str, nodes.Details] = {}
        self._factors: dict[str, Factors] | None = None
        self.pace, self.ageing = Pace(), Ageing.FIXED

    def poll_jobs(self) -> Iterator[Job]:
        """Every job that slurmctld knows, recently finished ones too. Each is parsed only when it is taken."""
        return self._ask_for_jobs(["--states=all"], self._polled_jobs)

    def poll_nodes(self) -> Iterator[Node]:
        return self._ask_for_nodes([], self._polled_nodes)

    def counters(self) -> Counters | None:
        """None if they cannot be had."""
        with contextlib.suppress(SlurmError):
            return counters_from(self._commands.run("sdiag"))
        return None

    def next_job_id(self) -> int | None:
        return words.number(settings_from(self._commands.run("scontrol", "show", "config")).get("NEXT_JOB_ID", ""))

    def gated_jobs(self, user: int) -> list[Job]:
        """And perhaps a few more. A user can have many thousands of others, which are not even parsed."""
        options, now = ["--states=pending", f"--user={user}"], time.time()
        return list(self._ask_for_jobs(options, _Unchanged(), lambda line: jobs.may_be_gated(line, now)))

    def pending_jobs(self, user: int | None = None) -> list[Job]:
        """slurmctld picks out one user's jobs itself. For more, it would send them all."""
        return self._jobs("--states=pending", *([] if user is None else [f"--user={user}"]))

    def pending_in(self, names: Iterable[str]) -> list[Job]:
        return self._jobs("--states=pending", f"--partition={','.join(names)}")

    def job(self, name: str) -> Job | None:
        """For a task that still waits with the rest of its array, the record of them all."""
        submission, _, task = name.replace("+", "_").partition("_")
        for job in sorted(self.records(submission), key=lambda job: job.id != name):
            in_array = task and job.tasks and any(int(task) in indexes for indexes in job.tasks.indexes)
            if name in (job.id, str(job.raw_id)) or in_array:
                return job
        return None

    def records(self, raw_id: int | str) -> list[Job]:
        """A job's, or all of an array's. Asked for one id, slurmctld sends only those. For two, it sends every job."""
        try:
            return self._jobs("--states=all", f"--jobs={raw_id}")
        except SlurmError as error:
            if "Invalid job id" in str(error):
                return []
            raise

    def tasks(self, array: str) -> list[Job]:
        """Every record of an array that Slurm still shows."""
        return [each for each in self._jobs("--states=all", f"--jobs={array}") if each.tasks]

    def nodes(self, *names: str) -> list[Node]:
        """Asked for one node, slurmctld gives the CPUs and memory in use when all were last read. So one is doubled."""
        return list(self._ask_for_nodes([f"--nodes={','.join((*names, names[0]))}"] if names else [], _Unchanged()))

    def partitions(self) -> list[Partition]:
        settings = self._settings or self.settings()
        found = _readable(lambda line: partitions.partition_from_line(line, settings), self._show("partition"))
        if self.version >= (23, 2) and any(each.accounts != Access() for each in found):
            under = functools.partial(accounts_under, self._accounting("assoc", settings))
            found = [partitions.with_subaccounts(each, under) for each in found]
        return partitions.with_preemption(found)

    def reservations(self) -> list[Reservation]:
        lines = (line for line in self._show("reservation") if line.startswith("ReservationName="))
        return _readable(partitions.reservation_from_line, lines)

    def read_settings(self) -> None:
        """Those that bear on how nodes and partitions are read."""
        self._settings = self.settings()
        self.pace, self.ageing = pace_from(self._settings), ageing_from(self._settings)
        self._commands.limits_users = limits_rate(self._settings)
        shown = self._commands.run("scontrol", "--all", "show", "node", seconds=READ_ALL_SECONDS)
        self._details = nodes.details_by_node(shown)

    @property
    def is_rate_limited(self) -> bool:
        return limits_rate(self._settings, os.geteuid())

    @property
    def ended_jobs_stay_seconds(self) -> float:
        return min_job_age_from(self._settings)

    @property
    def version(self) -> tuple[int, ...]:
        return self._commands.version

    @property
    def batch_size(self) -> int:
        return self._commands.batch_size

    def settings(self) -> dict[str, str]:
        settings = settings_from(self._commands.run("scontrol", "show", "config"))
        if "PriorityFlags" not in settings:  # with priority/basic they are not shown, yet they decide billing
            with contextlib.suppress(OSError):
                lines = config_lines(Path(self._commands.environment.get("SLURM_CONF") or settings["SLURM_CONF"]))
                settings["PriorityFlags"] = ",".join(line.get("priorityflags", "") for line in lines).strip(",").upper()
        return settings

    def rights(self) -> dict[int, Rights]:
        """Of every user who has more than a plain user's."""
        return rights_from(settings := self.settings(), self._accounting("users", settings))

    def controller_time(self) -> int:
        match = re.search(r"^sdiag output at .*\((\d+)\)", self._commands.run("sdiag"), flags=re.MULTILINE)
        if match is None:
            raise SlurmError("sdiag printed no time")
        return int(match[1])

    def test_submission(self, script: str) -> None:
        """Raises SlurmError with sbatch's reason if it is refused."""
        self._commands.run("sbatch", "--test-only", stdin=script)

    def test_allocation(self, options: Mapping[str, str]) -> tuple[int, tuple[str, ...], str]:
        """When an interactive job would start, on which nodes, and in which partition."""
        given = (f"--{name}" if name == "exclusive" else f"--{name}={value}" for name, value in options.items())
        answer = self._commands.run("srun", "--test-only", *given, "true", with_stderr=True)
        if not (match := re.search(r"to start at (\d+) .* on nodes (\S+) in partition (\S+)$", answer, re.MULTILINE)):
            raise SlurmError("srun --test-only named no node")
        return int(match[1]), words.hosts(match[2]), match[3]

    def gpus(self, job: Job) -> dict[str, tuple[int, ...]]:
        """The GPUs that a running job has on each of its nodes."""
        return jobs.gpus_by_node(self._commands.run("scontrol", "--details", "show", "job", str(job.raw_id)))

    def addressee(self, job: Job) -> mail.Addressee:
        return mail.addressee(self._commands, job)

    def scripts(self, wanted: Sequence[Job]) -> list[str | None]:
        """The start of each batch script. They pass through memory, never through a disk."""
        scripts: list[str | None] = []
        for first in range(0, len(wanted), self._commands.batch_size):
            batch = wanted[first : first + self._commands.batch_size]
            with contextlib.ExitStack() as stack:
                files = [stack.enter_context(open(os.memfd_create("script"), "rb")).fileno() for _ in batch]  # noqa: PTH123
                commands = [
                    ("write", "batch_script", str(job.raw_id), f"/proc/self/fd/{file}")
                    for job, file in zip(batch, files, strict=True)
                ]
                self._commands.scontrol_at_once(commands, files)
                scripts += [os.fsdecode(os.pread(file, _SCRIPT_BYTES, 0)) or None for file in files]
        return scripts

    def submit(self, script: str, options: Sequence[str]) -> str:
        return self._commands.run("sbatch", "--parsable", *options, stdin=script).strip().partition(";")[0]

    def cancel(self, name: str) -> None:
        self._commands.run("scancel", name)

    def requeue(self, job: Job) -> str | None:
        """Returns why it was refused. A job that has ended meanwhile, or was cancelled, stays as it is."""
        return self._commands.scontrol(["requeue", "Incomplete", job.id])

    def update(self, changes: Sequence[tuple[Job, Update]]) -> list[str | None]:
        """Returns why each was refused: most often, its job has just started. STALE if it is no longer as given."""
        return send(self._commands, changes)

    def can_act_as(self, user: int) -> bool:
        return os.geteuid() in (0, user)

    def why_not_submitted(self, job: Job, partition: Partition, request: Resources, is_move: bool) -> str | None:
        """Why the job's owner could not submit this request there, or only on other terms than a move would leave."""
        if not self.can_act_as(job.user):
            return "the service must run as root to test a move as the job's owner"
        if not is_admitted(job.user, partition.groups):
            return f"its owner is in no group that partition {partition.name} allows"
        (script,) = self.scripts([job]) if job.raw_id else [None]
        submission = Submission(self._commands, job, script or "", partition, request)
        if (refusal := submission.why_refused()) or not is_move:
            return refusal
        return submission.why_other_terms((self._settings or self.settings()).get("JobSubmitPlugins", ""))

    def has_age(self, job: Job) -> bool:
        return "AccrueTime" in jobs.read_fields(self._commands, job, ["AccrueTime"])

    def accounted_comments(self, first: int, last: int) -> dict[str, str]:
        """The AdminComment of each job that ended between those times, by its id."""
        window = f"--starttime=uts{first}", f"--endtime=uts{last}"
        shown = "--allusers", "--allocations", "--noheader", "--parsable2", "--format=JobID,End,AdminComment"
        answer = self._commands.run("sacct", *shown, *window, f"--state={_ENDED}", seconds=READ_ALL_SECONDS)
        rows = re.findall(r"^([\d_+]+)\|(\d+)\|(.*)$", answer, flags=re.MULTILINE)
        return {name: text for name, end, text in rows if first <= int(end) <= last}

    def erase_accounted_comments(self, names: Sequence[str]) -> None:
        for first in range(0, len(names), _ERASED_AT_ONCE):
            jobs_named = f"jobid={','.join(names[first : first + _ERASED_AT_ONCE])}"
            self._commands.run("sacctmgr", "--immediate", "modify", "job", "where", jobs_named, "set", "AdminComment=")

    def limits(self) -> Limits:
        """Of every QOS and association, and their use."""
        if state := self._accounting("assoc,qos", self._settings or self.settings()):
            try:
                asked = "sacctmgr", "--noheader", "--parsable2", "show", "qos", f"format={FACTOR_COLUMNS}"
                self._factors = factors_from(self._commands.run(*asked, seconds=_DATABASE_SECONDS))
            except SlurmError:
                if self._factors is None:  # or else they are still right: none can change while slurmdbd is down
                    raise
        return Limits(state, self._factors or {})

    def _accounting(self, flags: str, settings: Mapping[str, str]) -> str:
        """Without slurmdbd there is nothing to show, and the question crashes the slurmctld of Slurm 23.11."""
        has_any = "slurmdbd" in settings.get("AccountingStorageType", "")
        return self._commands.run("scontrol", "show", "assoc_mgr", f"flags={flags}") if has_any else ""

    def _show(self, what: str) -> list[str]:
        return self._commands.run("scontrol", "--all", "--oneliner", "show", what).splitlines()

    def _ask_for_nodes(self, options: Sequence[str], earlier: "_Unchanged[Node]") -> Iterator[Node]:
        table = self._commands.table(["sinfo", "--all", "--noconvert", "--Node", *options], nodes.FIELDS)
        spreads, details = "LL_SHARED_GRES" in self._settings.get("SelectTypeParameters", ""), self._details
        version = str(hash((spreads, *details.items())))

        def parse(line: str, _: str) -> Node:
            row = table.row(line)
            return nodes.node_from_row(row, spreads, details.get(row["NodeList"]))

        return earlier.parse(((line, version) for line in table.lines()), parse)

    def _jobs(self, *options: str) -> list[Job]:
        found = list(self._ask_for_jobs(options, _Unchanged()))
        # A job can be steered between the two calls of a read, and then looks as if its owner had edited it.
        return list(self._ask_for_jobs(options, _Unchanged())) if any(job.edited for job in found) else found

    def _ask_for_jobs(
        self, options: Sequence[str], earlier: "_Unchanged[Job]", wanted: Callable[[str], object] = bool
    ) -> Iterator[Job]:
        squeue = ["squeue", "--all", "--noconvert", *split_tasks.unfolding_options(self.version), *options]
        table = self._commands.table(squeue, fields := jobs.fields(self.version))
        alone, hidden = split_tasks.unfold(self._commands, table, filter(wanted, table.lines()))
        for_tasks = [["squeue", "--all", "--noconvert", "--states=all", option] for option in hidden]
        tables = [table, *(self._commands.table(each, fields) for each in for_tasks)]
        lines = filter(wanted, (alone.get(line, line) if alone else line for each in tables for line in each.lines()))

        def parse(line: str, excluded: str) -> Job:
            return jobs.job_from_row({jobs.EXCLUDED: excluded} | table.row(line))

        if jobs.EXCLUDED in fields or not any(map(jobs.needs_exclusions, filter(wanted, table.lines()))):
            return earlier.parse(((line, "") for line in lines), parse)
        # Slurm 22.05 gives excluded nodes only to --format, and AdminComment only to --Format. The revision is in the
        # first answer, so after an edit between the two, any update is refused.
        asked = ((*each, "--noheader", "--format=%A|%x") for each in (squeue, *for_tasks))
        listed = "".join(self._commands.run(*each, seconds=READ_ALL_SECONDS) for each in asked)

        def with_exclusions() -> Iterator[Job]:
            excluded = {each[1]: sys.intern(each[2]) for each in re.finditer(r"(?m)^(\d+)\|(.*)$", listed)}
            for job in earlier.parse(((line, excluded.get(line.partition("|")[0], "")) for line in lines), parse):
                if not job.pending or str(job.raw_id) in excluded:
                    yield job

        return with_exclusions()


class _Unchanged(Generic[Parsed]):
    """Between two polls few records change, and reading one takes a hundred times as long as recognising it."""

    def __init__(self) -> None:
        self._by_hash: dict[int, Parsed] = {}

    def parse(self, records: Iterable[tuple[str, str]], parse: Callable[[str, str], Parsed]) -> Iterator[Parsed]:
        """A record that comes twice, as a node does for each of its partitions, is given once."""
        before, self._by_hash = self._by_hash, {}
        for record in records:
            if (key := hash(record)) not in self._by_hash:
                for parsed in [before.pop(key)] if key in before else _readable(lambda each: parse(*each), [record]):
                    self._by_hash[key] = parsed
                    yield parsed


def _readable(parse: Callable[[Raw], Parsed], records: Iterable[Raw]) -> list[Parsed]:
    """One record that makes no sense must not hide the others."""
    parsed = []
    for record in records:
        try:
            parsed.append(parse(record))
        except (ValueError, KeyError) as error:
            log.warning("skipping a record from Slurm: %r", error)
    return parsed
