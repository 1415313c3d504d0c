"""What a dry run says of a request, beside its app's history."""

from collections.abc import Iterator

from slurm_hetero.client.history import History
from slurm_hetero.diagnose.units import duration, listed, memory_size
from slurm_hetero.model.own import Sizing
from slurm_hetero.model.text import counted
from slurm_hetero.predict.sizing import memory_option, time_option

_DAY = 86400
_TIME = {"too_little": "This limit is too short.", "tight": "This limit may be too short."}
_MEMORY = {"too_little": "This is too little memory.", "tight": "This may be too little memory."}


def request_in_words(history: History) -> Iterator[str]:
    sizing, limit, megabytes = history.sizing, history.asked_seconds, history.asked_memory_mb
    time = counted(limit / _DAY, "day") if limit and limit >= _DAY else duration(limit) if limit else "no time limit"
    yield f"{_taken(history)} You ask for {time}{f' and {memory_size(megabytes * 2**20)}' if megabytes else ''}."
    spare = []
    for fit, warnings, option in (
        (history.time_fit, _TIME, sizing.ask_seconds and time_option(sizing.ask_seconds)),
        (history.memory_fit, _MEMORY, sizing.ask_memory_mb and memory_option(sizing.ask_memory_mb)),
    ):
        if fit in warnings:
            yield f"{warnings[fit]} Ask for {option or 'more'}."
        spare += [option] if fit == "too_much" and option else []
    if spare:
        yield f"For the same work, {' '.join(spare)} would do, and the job may start sooner."


def took(sizing: Sizing) -> str | None:
    """Such as `took 5 min (9 min at most) and 2.0 GiB`. None if no job completed."""
    if sizing.usual_seconds is None or sizing.longest_seconds is None:
        return None
    usual, longest = duration(sizing.usual_seconds), duration(sizing.longest_seconds)
    peak = f" and {memory_size(sizing.peak_memory_bytes)}" if sizing.peak_memory_bytes else ""
    return f"took {usual}{f' ({longest} at most)' * (usual != longest)}{peak}"


def _taken(history: History) -> str:
    sizing, parts = history.sizing, []
    count = sizing.completed + sizing.out_of_time + sizing.out_of_memory
    if words := took(sizing):
        parts.append((sizing.completed, words))
    parts += [(sizing.out_of_time, "ran out of time"), (sizing.out_of_memory, "ran out of memory")]
    runs = f"last {f'{count} runs' if count > 1 else 'run'}{f' on {history.device}' if history.device else ''}"
    if whole := next((what for number, what in parts if number == count), None):
        return f"Your {runs} {whole}."
    return f"Of your {runs}, {listed([f'{number} {what}' for number, what in parts if number])}."
