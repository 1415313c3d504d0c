"""Why a job failed, from how it ended and from its log, and what to do next."""

import re
import signal
from collections.abc import Sequence
from typing import Literal

from slurm_hetero.diagnose.job import usage
from slurm_hetero.diagnose.job.log import EMPTY, Log
from slurm_hetero.diagnose.job.remedies import meaning_of, remedy_for
from slurm_hetero.model.base import Message
from slurm_hetero.model.device import is_cpu
from slurm_hetero.model.ending import COMPLETED, NOT_LAUNCHED, OUT_OF_MEMORY, REQUEUED, TIMEOUT, Ending
from slurm_hetero.model.facts import JobFacts, JobFile
from slurm_hetero.model.failure import CANNOT_RUN, Failure
from slurm_hetero.predict import sizing
from slurm_hetero.printed.crash import OTHER_CPU, crash_in
from slurm_hetero.printed.last_error import Excerpt, Weight, last_error, last_lines

Kind = Literal["cpu-architecture", "gpu-architecture", "gpu-memory", "memory", "time-limit", "launch", "cluster", "own"]
_BY_CLUSTER = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED")
_KILLED_FOR_MEMORY = re.compile(r"oom.kill event|Exceeded (?:job|step) memory limit|task \d+: Out Of Memory")
_BRIEF_SECONDS, _LAST_CHARACTERS = 2, 2000


class LogFile(Message):
    path: str
    problem: str | None = None


class Cause(Message):
    kind: Kind
    meaning: str | None
    logs: tuple[LogFile, ...]  # the one that the lines are from comes first
    error: tuple[str, ...] = ()
    last_lines: tuple[str, ...] = ()  # if they show no error, or if work follows it
    advice: str


def has_failed(job: JobFacts) -> bool:
    return bool(job.failure or (job.ending and job.ending.state not in (COMPLETED, "CANCELLED")))


def may_hide_a_crash(job: JobFacts) -> bool:
    """An agent reads only the output of marked jobs, unless the site says otherwise."""
    was_judged = job.submitted.marked and job.sharing
    return bool(job.ending and job.ending.state == COMPLETED and not job.failure and not was_judged)


def as_its_log_shows(job: JobFacts, logs: Sequence[Log]) -> JobFacts:
    """With the class that no agent could give it."""
    if may_hide_a_crash(job):
        found = [crash_in(log.text, False, job.seconds <= _BRIEF_SECONDS) for log in logs if log.is_own]
    elif has_failed(job) and job.failure not in CANNOT_RUN:
        found = [each for log in logs if not log.problem and (each := crash_in(log.text, True)) in CANNOT_RUN]
    else:
        return job
    failure = next((each for each in (*CANNOT_RUN, Failure.OWN) if each in found), job.failure)
    if failure is Failure.GPU_MEMORY and is_cpu(job.device):
        failure = job.failure or Failure.OWN
    return job.model_copy(update={"failure": failure})


def for_sizing(job: JobFacts, kind: Kind | None) -> JobFacts:
    """Slurm's state shows a lack of memory only if that ended the script."""
    return job.model_copy(update={"ending": Ending(OUT_OF_MEMORY), "failure": None}) if kind == "memory" else job


def cause_of(job: JobFacts, logs: Sequence[Log]) -> Cause:
    ending = job.ending or Ending("FAILED")
    read = sorted(((last_error(log.text), log) for log in logs), key=lambda each: (-each[0].weight, not each[0].lines))
    excerpt, log = read[0] if read else (Excerpt(Weight.NONE, ()), Log(""))
    kind = _kind(job, ending, excerpt, logs)
    # A job that was stopped from outside is best shown by where it had got to.
    least = Weight.EXCEPTION if kind in ("time-limit", "cluster") else Weight.PASSED
    error = excerpt.lines if excerpt.weight >= least else ()
    if kind == "time-limit" and not error and read:
        read.sort(key=lambda each: (each[1] is not logs[-1]) or not each[0].lines)
        log = read[0][1]
    is_last = error and excerpt.weight > Weight.PASSED
    is_seen = any(each.text or each.problem == EMPTY for each in logs)
    return Cause(
        kind=kind,
        meaning=_meaning(kind, job, ending),
        logs=tuple(LogFile(path=each.path, problem=_problem(each, found, kind)) for found, each in read),
        error=error,
        last_lines=() if is_last else last_lines(log.text).lines,
        advice=_advice(kind, job, ending, "\n".join(error) if is_last else "", is_seen),
    )


def _kind(job: JobFacts, ending: Ending, excerpt: Excerpt, logs: Sequence[Log]) -> Kind:
    if job.failure is Failure.ARCHITECTURE or ending.killed_by == signal.SIGILL:
        is_the_gpus = not is_cpu(job.device) and ending.killed_by != signal.SIGILL
        return "gpu-architecture" if is_the_gpus and not _names_the_cpu(excerpt) else "cpu-architecture"
    if job.failure is Failure.GPU_MEMORY:
        return "gpu-memory"
    if job.failure is Failure.TIME_LIMIT or ending.state in (TIMEOUT, "DEADLINE"):
        return "time-limit"
    if ending.state in _BY_CLUSTER:
        return "cluster"
    ends = (log.text[-_LAST_CHARACTERS:] for log in logs if not log.problem)
    if ending.state == OUT_OF_MEMORY or any(map(_KILLED_FOR_MEMORY.search, ends)):
        return "memory"
    return "launch" if ending.signal == NOT_LAUNCHED else "own"


def _names_the_cpu(excerpt: Excerpt) -> bool:
    return any(OTHER_CPU.search(line.lower()) for line in excerpt.lines)


def _problem(log: Log, excerpt: Excerpt, kind: Kind) -> str | None:
    if kind == "launch" and not log.exists:
        return "was never made"
    return log.problem or (None if excerpt.lines else "ends with no text")


def _meaning(kind: Kind, job: JobFacts, ending: Ending) -> str | None:
    if kind == "cpu-architecture":
        gpu = "" if is_cpu(job.device) else " The GPU is not at fault."
        return f"A program was built for instructions that the CPU of {job.node} lacks.{gpu}"
    if kind == "own" and ending.state == COMPLETED:
        return "Slurm takes a job's exit code from its script's last line, so jobs that depend on this one still start."
    return {
        "gpu-architecture": "A program does not support this model of GPU.",
        "gpu-memory": "It needed more memory than its GPU had free. --mem does not change that.",
        "memory": "It was killed for using more memory than it had asked for.",
        "launch": "Its script never ran: Slurm could not open its output, error or input file.",
        "cluster": "That is no fault of the job's.",
        "time-limit": None,
    }.get(kind, meaning_of(ending))


def _advice(kind: Kind, job: JobFacts, ending: Ending, error: str, is_seen: bool) -> str:
    if ending.state == REQUEUED:
        return "Nothing: it has been requeued, to run once more on another device."
    took = usage.took(JobFile(facts=for_sizing(job, kind)))
    if kind == "time-limit" and error:
        return "Mend this error first: the job may have hung after it. Then submit it again."
    if kind == "time-limit":
        option = sizing.time_option(sizing.seconds_to_ask(took._replace(state=TIMEOUT)))
        return f"Submit it again with {option}, or have it go on from a checkpoint."
    if kind == "memory":
        megabytes = job.allocation.memory_mb and sizing.megabytes_to_ask(took)
        return f"Submit it again with {sizing.memory_option(megabytes) if megabytes else 'a larger --mem'}."
    if kind == "own":
        unknown = "Add `set -x` to see where the script stops." if is_seen else "See what it printed."
        remedy = remedy_for(error, ending) or ("Mend this error, and submit it again." if error else unknown)
        return remedy + (" Put `set -e` in the script, so that Slurm sees a crash." * (ending.state == COMPLETED))
    return {
        "cpu-architecture": "Build it for the oldest CPU that it may get (without -march=native or -xHost), or ask "
        "for newer nodes with --constraint.",
        "gpu-architecture": "Ask for a model that it supports, as with --gres=gpu:MODEL:1, or build it for this one.",
        "gpu-memory": "Use a smaller batch or model, or ask for a larger GPU, as with --hetero-gpu-mem.",
        "launch": "Make the folder before you submit the job, and check that the node may write to it.",
        "cluster": "Submit it again. With --requeue, Slurm does so itself.",
    }[kind]
