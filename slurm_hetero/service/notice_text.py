"""The words of a notice. The subject says all that matters, since some sites' MailProg sends nothing else."""

import math
from typing import NamedTuple

from slurm_hetero.model.ending import COMPLETED
from slurm_hetero.model.outlook import Notice, Trouble
from slurm_hetero.model.run import Allocation
from slurm_hetero.model.text import printable, span
from slurm_hetero.predict.sizing import Took, seconds_to_ask, time_option

_LONGEST_NAME = 200


class Words(NamedTuple):
    subject: str  # holds no text of a user's, and no comma, by which Slurm's smail would take the job to have ended
    body: str


def words_of(notice: Notice, job_name: str) -> Words:
    job, (headline, facts, advice) = notice.job, _WRITERS[notice.trouble](notice)
    lines = [
        f"Job {job.id} ({printable(job_name)[:_LONGEST_NAME]}) on {notice.node} {headline}.",
        facts,
        advice,
        "",
        "The job has not been touched. `slurm-hetero jobs` shows how it stands now.",
        f"This is the only notice of its kind for {f'the array {job.submission}' if job.tasks else 'the job'}.",
    ]
    return Words(f"Slurm job {job.id} {headline}", "\n".join(lines) + "\n")


def _misses_limit(notice: Notice) -> tuple[str, str, str]:
    job, end, done = notice.job, notice.outlook.end, notice.outlook.done
    assert end and job.start and job.time_limit
    expected, earliest, latest = (span(each - job.start) for each in (end.expected, end.earliest, end.latest))
    is_guess, whole = end.basis == "history", f"it needs about {expected} ({earliest} to {latest}) in all."
    facts = f"It is {done or 0:.0%} done after {span(notice.time - job.start)}. At its pace, {whole}"
    as_diagnosed = seconds_to_ask(Took(COMPLETED, Allocation(), end.expected - job.start))
    limit = time_option(max(as_diagnosed, 60 * math.ceil((end.latest - job.start) / 60))).partition("=")[2]
    advice = f"Submit it again with --time={limit}, or ask an admin for: scontrol update job {job.id} TimeLimit={limit}"
    return (
        f"{'may' if is_guess else 'will'} miss its time limit of {span(job.time_limit)}: it needs about {expected}",
        f"This is a guess. By the earlier runs of its app, {whole}" if is_guess else facts,
        advice + "\nWith --hetero-retry, it may yet be run again on a faster device." * job.may_be_rescued,
    )


def _stalled(notice: Notice) -> tuple[str, str, str]:
    pause = notice.outlook.pause
    assert pause
    return (
        f"has shown no progress for {span(pause.seconds)}",
        f"Its longest pause before was {span(pause.longest)}.",
        f"Look at its output. If it hangs, end it with: scancel {notice.job.id}",
    )


def _gpu_idle(notice: Notice) -> tuple[str, str, str]:
    held, idle = notice.job.request.accelerator, notice.outlook.idle_gpus
    count = held.count if held and held.name == "gpu" else 1
    which = "its GPU" if count == 1 else f"{idle} of its {count} GPUs"
    return (
        f"has left {which} idle for {span(notice.time - notice.outlook.since[Trouble.GPU_IDLE])}",
        "Other jobs cannot use what it holds.",
        "Check that its program is built for a GPU and finds it, or ask for fewer GPUs.",
    )


_WRITERS = {Trouble.MISSES_LIMIT: _misses_limit, Trouble.STALLED: _stalled, Trouble.GPU_IDLE: _gpu_idle}
