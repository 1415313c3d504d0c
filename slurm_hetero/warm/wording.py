"""What an admin is told of a warm start."""

from collections.abc import Iterator

from slurm_hetero.model.text import counted
from slurm_hetero.model.warm_start import KEPT_DAYS, WarmStart
from slurm_hetero.predict.estimate import Z90, LogEstimate


def lines_on(warm: WarmStart) -> Iterator[str]:
    jobs, users = sum(len(each.jobs) for each in warm.habits), len({each.user for each in warm.habits})
    yield f"Loaded the usual times of {counted(users, 'user')}, from their latest {counted(jobs, 'job')}."
    for group in warm.speeds:
        first, *others = group
        yield f"Loaded the usual job's time against that on {first}, with its 90% interval:"
        for device in sorted(others, key=group.__getitem__):
            ratio = LogEstimate(group[device].log_seconds, Z90 * group[device].variance ** 0.5).plain()
            yield f"  {device:{max(map(len, others))}}  {ratio.value:.2f}× ({ratio.low:.2f} to {ratio.high:.2f})"
    if not warm.speeds:
        yield "Loaded no speeds: there is one model, or too few batches of like jobs were spread over several."
    yield f"This gives way to what the service measures, and goes after {KEPT_DAYS} days, or with --undo."
