"""A survey of a million jobs: its time, its memory, and what it finds. `python benchmarks/survey.py`.

The history is synthetic: 30 days on 2,000 nodes. One app in five is slower on the older GPU or CPU, by a known ratio.
"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from slurm_hetero.accounting.export import read_export
from slurm_hetero.slurm.past import COLUMNS
from slurm_hetero.survey.history import history_of
from slurm_hetero.survey.speeds import differences

JOBS, APPS, NODES = 1_000_000, 5000, 500  # nodes of each kind


def planted(app: int) -> float:
    return 1.25 + app % 4 / 4 if app % 5 == 0 else 1


def export(dates: bool) -> Iterator[str]:
    """Jobs come in batches of one size, which tend to land on one kind. A comparison of means would be misled."""
    chance, job = random.Random(1), 0
    yield COLUMNS.replace(",", "|") + "\n"
    while job < JOBS:
        app, submit = int(APPS * chance.random() ** 2), 1_790_000_000 + 30 * 86400 * job // JOBS
        size, is_old = chance.lognormvariate(7.5, 0.7), chance.random() < 0.5
        for _ in range(min(JOBS - job, chance.choice((1, 1, 2, 5, 40)))):
            job, is_old = job + 1, is_old != (chance.random() < 0.15)
            start = submit + chance.randrange(600)
            end = start + round(size * chance.lognormvariate(0, 0.3) * (planted(app) if is_old else 1))
            times = (f"{datetime.fromtimestamp(each, UTC):%FT%T}" if dates else each for each in (submit, start, end))
            width, first = 8 if app % 7 == 1 else 1, chance.randrange(NODES - 8)
            nodes = f"[{first:03}-{first + width - 1:03}]" if width > 1 else f"{first:03}"
            asked = held = f"billing=4,cpu={4 * width},mem={app % 64 + 1}G,node={width}"
            partition, stem = "cpu", "old" if is_old else "new"
            if app % 2:
                partition, stem, asked = "gpu", f"{stem}-g", f"{asked},gres/gpu={width}"
                held = f"{asked},gres/gpu:{'v100' if is_old else 'a100'}={width}"
            name = f"sweep_{job}" if app % 3 == 0 else "solver"
            state = "FAILED" if chance.random() < 0.1 else "COMPLETED"
            cells = job, name, f"u{app}", partition, *times, state, "1-00:00:00", stem + nodes, asked, held, ""
            yield "|".join(map(str, cells)) + "|00:00:00\n"


def main(folder: Path) -> None:
    file = folder / "jobs.txt"
    for dates in (True, False):
        with file.open("w") as opened:
            opened.writelines(export(dates))
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "slurm_hetero", "survey", "--sacct", file, folder / "page.html"], check=True
        )
        seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = used.ru_utime + used.ru_stime - before.ru_utime - before.ru_stime
        print(
            f"times as {'dates' if dates else 'seconds'}: "
            f"{seconds:.0f} s, {cpu:.0f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB"
        )

    history = history_of(read_export(file), {}, str(file))
    found = [(each, planted(int(history.apps[each.app].user[1:]))) for each in differences(history)]
    real, sure = [each for each, truth in found if truth > 1], [truth for each, truth in found if each.sure]
    print(
        f"Of {len(found):,} apps compared, {len(real):,} differ. {sum(each.sure for each in real):,} of those are sure."
    )
    print(f"Of {len(sure):,} called sure, {sure.count(1):,} do not differ.")
    inside = 0
    for each, truth in found:
        is_old = history.kinds[each.slower] in ("gpu:v100", "old*")
        inside += each.ratio.low <= (truth if is_old else 1 / truth) <= each.ratio.high
    print(f"{inside / len(found):.1%} of the 95% intervals hold the truth.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
