"""What `jobs` says under a row: why it waits, when it should end, what is wrong with it, and how its tasks ended."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from slurm_hetero.cli.terminal import short_time
from slurm_hetero.client.waiting import clock, reason_words, start_words
from slurm_hetero.diagnose.units import listed
from slurm_hetero.model.ending import COMPLETED, FAILED
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.holdout import HELD_OUT
from slurm_hetero.model.own import JobRow

_PLAIN = ("pending", "running", "completed", "cancelled")  # an array's own row says it all


def ending_of(job: JobRow) -> str:
    """Its failure's class comes first, where that says more than Slurm does."""
    if job.failure is Failure.OWN and job.ending and job.ending.state == COMPLETED:
        return "crashed"
    if job.failure and job.failure is not Failure.OWN:
        return job.failure.words
    if job.ending and job.ending.state == FAILED and job.node is None:
        return "refused"
    return str(job.ending or job.state.replace("succeeded", "completed"))


def tally(words: Iterable[tuple[str, int]]) -> str:
    """Such as `6 completed, 2 with exit code 3`."""
    counts = Counter[str]()
    for word, count in words:
        counts[word] += count
    with_noun = {word: f"with {word}" for word in counts if word.startswith(("exit", "wrong", "node"))}
    with_noun["time limit"] = "out of time"
    return ", ".join(f"{count:,} {with_noun.get(word, word)}" for word, count in counts.most_common())


def notes_on(row: Sequence[JobRow], now: float) -> Iterator[str]:
    """Of a job, or of an array's tasks."""
    if len(row) > 1 and (len(set(map(ending_of, row))) > 1 or ending_of(row[0]) not in _PLAIN):
        yield f"Its tasks: {tally((ending_of(job), job.tasks) for job in row)}."
    running = [job for job in row if job.state == "running"]
    if len(row) == 1 and running:
        job = running[0]
        yield from ["Stalled: its progress has stopped."] * bool(job.stalled) + ["Its GPU is idle."] * bool(
            job.gpu_idle
        )
        yield from filter(None, [_outlook(job, now)])
    elif ends := [job for job in running if job.expected_end]:
        last = max(ends, key=lambda job: job.expected_end or 0)
        which = "Of those that run, " * any(job.state == "pending" for job in row)
        yield f"{which}{last.job} should end last, {_time_left(last, now)}."
    yield from _troubles(running) if len(row) > 1 else ()
    if waiting := [job for job in row if job.state == "pending"]:
        first = min(waiting, key=lambda job: job.expected_start or float("inf"))
        reason = f"Reason: {reason_words(first.reason)}. " if first.reason else ""
        yield reason + start_words(first.reason, first.expected_start, now, is_next=len(row) > len(waiting))
        yield from ["It keeps off nodes on which it would be lost: see `explain`."] * first.barred
    elif row[0].reason and ending_of(row[0]) == "refused":
        yield f"Reason: {reason_words(row[0].reason)}."
    if any(job.held_out for job in row):
        yield f"Left to Slurm: {HELD_OUT}."


def _troubles(tasks: Sequence[JobRow]) -> Iterator[str]:
    troubles = {
        "Will miss its limit": [job.job for job in tasks if job.misses_limit and job.end_basis == "progress"],
        "Likely to miss its limit": [job.job for job in tasks if job.misses_limit and job.end_basis != "progress"],
        "Stalled": [job.job for job in tasks if job.stalled],
        "With an idle GPU": [job.job for job in tasks if job.gpu_idle],
    }
    return (f"{words}: {listed(jobs)}." for words, jobs in troubles.items() if jobs)


def _outlook(job: JobRow, now: float) -> str | None:
    if job.expected_end is None:
        return None
    if job.limit_end is None or job.misses_limit is False:
        return f"It should end {_time_left(job, now)}."
    verdict = "May" if job.misses_limit is None else "Will" if job.end_basis == "progress" else "Is likely to"
    limit = short_time(max(0.0, job.limit_end - now))
    return f"{verdict} miss its limit, which is in {limit}. It would end {_time_left(job, now)}."


def _time_left(job: JobRow, now: float) -> str:
    ends = (each or job.expected_end or now for each in (job.expected_end, job.earliest_end, job.latest_end))
    left, least, most = (short_time(max(0.0, end - now)) for end in ends)
    basis = ", going by earlier runs" * (job.end_basis == "history")
    return f"at {clock(job.expected_end or now, now)}, in {left}{f' ({least} to {most})' * (least != most)}{basis}"
