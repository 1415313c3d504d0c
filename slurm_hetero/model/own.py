"""What `slurm-hetero jobs` and `apps` show. These models are their `--json`: see docs/reference/json.md."""

from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeVar

from pydantic import Field

from slurm_hetero.model.base import Message
from slurm_hetero.model.ending import Ending
from slurm_hetero.model.failure import Failure

T = TypeVar("T")
MOST_JOBS_LISTED, MOST_APPS_LISTED = 1000, 200
JobState = Literal["pending", "running", "succeeded", "failed"]


class JobRow(Message):
    job: str
    state: JobState
    name: str | None = None  # the command asks Slurm for it, since it is never stored
    array: int | None = None
    tasks: int = 1  # more for an array's waiting tasks, which are one entry
    reason: str | None = None  # in Slurm's word: why it waits, or was refused
    expected_start: int | None = None  # by Slurm's plan
    barred: bool = False  # it waits, and keeps off nodes on which it would be lost
    held_out: bool = False  # it was left to Slurm, for the site's comparison
    ending: Ending | None = None
    failure: Failure | None = None
    app: str | None = None
    device: str | None = None
    node: str | None = None
    start: int | None = None
    end: int | None = None
    wait_seconds: float | None = None
    run_seconds: float | None = None
    cores: int | None = None  # on all of its nodes
    # Shares of its request, on the node that ran its script. Of a running job, they are those of its last sample.
    cpu_efficiency: float | None = None
    memory_efficiency: float | None = None  # at its peak
    gpu_efficiency: float | None = None
    slowdown: float | None = None  # as measured
    saved_seconds: float | None = None  # of run time, as predicted
    added_wait_seconds: float | None = None
    # Of a running job. Each is None if it is not known.
    done: float | None = None  # from 0 to 1
    expected_end: int | None = None  # if it had no limit
    earliest_end: int | None = None  # with `latest_end`, the doubt of `expected_end`
    latest_end: int | None = None
    end_basis: Literal["progress", "history"] | None = None  # its own printed total, or a guess from its app's runs
    limit_end: int | None = None  # when Slurm will end it
    misses_limit: bool | None = None  # None too while the limit lies within the doubt
    stalled: bool | None = None
    gpu_idle: bool | None = None


class JobQuery(Message):
    limit: int = Field(MOST_JOBS_LISTED, gt=0, le=MOST_JOBS_LISTED)
    whole_arrays: bool = False  # an array counts as one toward `limit`
    states: frozenset[JobState] = frozenset()
    since: int | None = None  # with `until`: it waited or ran at some time between them
    until: int | None = None

    def within_limit(self, jobs: Sequence[T], entry: Callable[[T], Hashable], runs: Callable[[T], bool]) -> list[T]:
        """Of jobs in their order, those that run and then the last. The tasks of one `entry` stay or go together."""
        first = dict.fromkeys(map(entry, sorted(jobs, key=runs)[::-1]))
        kept = set([*first][: self.limit])
        return [job for job in jobs if entry(job) in kept]


class JobList(Message):
    jobs: tuple[JobRow, ...]
    more: bool = False  # older ones were left out


class Figure(Message):
    """With its 90% interval."""

    value: float
    low: float
    high: float


class Sizing(Message):
    """What some jobs took, and the request that fits them all."""

    completed: int
    out_of_time: int = 0
    out_of_memory: int = 0
    usual_seconds: float | None = None  # the median, of those that completed
    longest_seconds: float | None = None
    peak_memory_bytes: float | None = None  # on the node that ran the script, as sampled
    ask_seconds: int | None = None
    ask_memory_mb: int | None = None  # for each node


class AppOnDevice(Message):
    device: str
    jobs: int = 0  # the caller's
    crashes: int = 0  # likewise, since one last ended well there
    barred_for: Failure | None = None  # the caller's jobs keep off it, while they have another device
    barred_why: str | None = None
    seconds: Figure | None = None  # of a usual job, alone
    speed: Figure | None = None  # over that on the app's `reference` device
    sensitivity: Figure | None = None
    sensitivity_measures: int = 0
    pressure: Figure | None = None
    pressure_measures: int = 0
    sizing: Sizing | None = None  # from the caller's recent jobs there


class AppRow(Message):
    app: str
    shared: bool = False  # it is in the site's catalogue
    last_job_end: int | None = None
    learned_from: dict[str, int] = Field(default_factory=dict)  # its runs, by source
    reference: str | None = None
    devices: tuple[AppOnDevice, ...] = ()
    sizing: Sizing | None = None  # from the caller's recent jobs, on any device


class AppList(Message):
    apps: tuple[AppRow, ...]
    more: bool = False  # those that ran longest ago were left out


class AppName(Message):
    app: str = Field(min_length=1, max_length=200)
