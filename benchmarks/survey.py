"""The survey on synthetic exports: `python benchmarks/survey.py [size] [nothing] [today] [truth]`.

size     its time and memory, for 500,000 jobs
nothing  its verdicts on sites that have nothing to gain
today    how often its ranges hold the true speeds, and the true number of lost jobs
truth    how often they hold what the scheduler does with the whole site, on its true hardware
"""

import argparse
import gc
import os
import resource
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("OMP_NUM_THREADS", "1")

from survey_sites import TIMES, Site, export_of, large_export, small_campus

from slurm_hetero.accounting.export import read_export
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.compare import play_marked, play_plain
from slurm_hetero.simulate.slurm import packing
from slurm_hetero.survey.findings import Findings, findings
from slurm_hetero.survey.history import History, history_of
from slurm_hetero.survey.losses import losses_of
from slurm_hetero.survey.models import model_speeds
from slurm_hetero.survey.parts import parts_of
from slurm_hetero.survey.replay import played
from slurm_hetero.survey.sharing import sharing
from slurm_hetero.survey.verdict import headline
from slurm_hetero.survey.wording import ranged

REPLAYS = 6  # as by default


def read(file: Path, lines: Iterable[str]) -> History:
    file.write_text("".join(lines))
    return history_of(read_export(file), {}, str(file))


def surveyed(history: History) -> list[Findings]:
    return list(findings(history, sharing(history), REPLAYS, Settings()))


def size(file: Path, seeds: range) -> None:
    with file.open("w") as opened:
        opened.writelines(large_export(Site(500_000, 70, 3000, load=1), seeds[0], []))
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "slurm_hetero", "survey", "--sacct", file, file.with_suffix(".html")], check=True
    )
    seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB")


def nothing(file: Path, seeds: range) -> None:
    sites = {
        "models that are alike": Site(10_000, 4, 60, differs=False, pinned=0),
        "the same, in a short history": Site(600, 1, 20, differs=False, pinned=0),
    }
    for name, site in sites.items():
        print(name, dict(Counter(headline(surveyed(read(file, large_export(site, seed, [])))) for seed in seeds)))


def today(file: Path, seeds: range) -> None:
    speeds_held, lost_held = [], []
    for seed in seeds:
        lost: list[str] = []
        for part in parts_of(read(file, large_export(Site(10_000, 4, 150), seed, lost))):
            speeds, times = model_speeds(part), TIMES[part.name.lower()]
            true = [next(times[name] for name in times if name in label) for label in part.labels]
            ratios = [(speeds.ratio(model, 0), true[model] / true[0]) for model in range(1, len(true))]
            speeds_held += [ratio.low <= truth <= ratio.high for ratio, truth in ratios]
            count = losses_of(part, speeds).count
            lost_held.append(count.low <= lost.count(part.name.lower()) <= count.high)
            print(seed, part.name, "lost", lost.count(part.name.lower()), "and found", ranged(count))
    print(f"Held: {sum(speeds_held)} of {len(speeds_held)} speeds, {sum(lost_held)} of {len(lost_held)} counts lost")


def truth(file: Path, seeds: range) -> None:
    held = Counter[str]()
    for seed in seeds:
        scenario = small_campus(seed, seed % 2, 600)
        plain = play_plain(scenario, packing)
        devices = sorted({node.device for node in scenario.nodes})
        before, after = (played(scenario, each, devices) for each in (plain, play_marked(scenario, Settings())))
        history = read(file, export_of(scenario, plain))
        (found,) = findings(history, sharing(history), REPLAYS, Settings(), unpins=False)
        ours = found.as_asked.figures
        cases = {
            "hours saved": (before.hours.sum() - after.hours.sum(), ours.hours_saved),
            "wait": (after.waited.sum() / len(history.start), ours.wait),
            "lost": (after.lost.sum(), ours.lost),
            "lost now": (before.lost.sum(), found.now.lost),
        }
        for name, (true, each) in cases.items():  # in whole numbers, as on the page
            held[name] += round(each.low) <= round(true) <= round(each.high)
        shown = "; ".join(f"{name} {true:.0f}, found {ranged(each)}" for name, (true, each) in cases.items())
        print(
            f"{seed} {found.source.part.name} {before.hours.sum():.0f} h, wait {found.now.wait.value:.0f}: "
            f"{shown}; {found.as_asked.verdict.name}",
            flush=True,
        )
    print(f"Held, of {len(seeds)}:", dict(held))


if __name__ == "__main__":
    steps = {each.__name__: each for each in (size, nothing, today, truth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="*", default=list(steps))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    given = parser.parse_args()
    gc.set_threshold(200_000)
    with TemporaryDirectory() as scratch:
        for step in given.steps:
            steps[step](Path(scratch, "jobs.txt"), range(given.first_seed, given.first_seed + given.seeds))
