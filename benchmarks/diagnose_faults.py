"""What `diagnose --deep` says of planted faults, against the time that mending them saves.

Each program and its mended twin are timed in pairs, on a longer case, with their threads bound to cores.

python benchmarks/diagnose_faults.py
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from scipy import stats

from slurm_hetero.diagnose.deep.diagnosis import CaseDiagnosis, diagnose_case

SOURCES = Path(__file__).resolve().parent.parent / "tests/diagnose/programs"
TIMINGS, LONGER = 9, 10  # the timed runs are so many times as long as the case
FAULTS = (
    *(f"./faults {name} 1000000" for name in ("adjacent", "allocated", "shared")),
    *("./faults alternating 200000", "./faults fields 10000000", "./faults columns 4", "./faults gather 3"),
    *("./faults placed 20", "./teams uneven 30", "./teams locked 30", "./teams tasks 30"),
)
EVERY = 1, 2, 4, 8, 16, 32, 64, 256


def seconds(*command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started


def saved(program: str, name: str, size: str, *rest: str) -> list[float]:
    """The quartiles of the share of the time that the twin saves, over pairs of runs."""
    longer = str(LONGER * int(size))
    pairs = ([seconds(program, name, twin, longer, *rest) for twin in ("faulty", "mended")] for _ in range(TIMINGS))
    return statistics.quantiles(1 - mended / faulty for faulty, mended in pairs)


def study(program: str, name: str, *rest: str, twin: str = "faulty") -> CaseDiagnosis:
    return diagnose_case([program, name, twin, *rest], ["openmp" if "teams" in program else "data"], None, 300)[0]


def main() -> None:
    os.environ |= {"BIND": "1", "OMP_PROC_BIND": "true"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, flag in (("faults", "-pthread"), ("teams", "-fopenmp")):
            subprocess.run(["gcc", "-g", "-O2", flag, SOURCES / f"{name}.c", "-o", name], check=True, timeout=60)
        print("fault | findings | the twin's | time that the twin saves, with quartiles | slowdown")
        for case in map(str.split, FAULTS):
            found, twin, (low, middle, high) = study(*case), study(*case, twin="mended"), saved(*case)
            said = ", ".join(f"{each.kind} {each.cost or 0:.0%}" for each in found.findings)
            slowdown = found.overheads[0].slowdown
            print(
                f"{case[1]} | {said} | {len(twin.findings)} | {middle:.0%} ({low:.0%} to {high:.0%}) | {slowdown:.1f}×"
            )

        print("one update in | transfers | cost given | time that the twin saves")
        counted, real = [], []
        for every in EVERY:
            case = ["./faults", "sometimes", "1000000", str(every)]
            found = study(*case)
            assert found.threads and found.objects is not None
            counted.append(sum(map(sum, found.threads.false_sharing)))
            real.append(saved(*case)[1])
            cost = sum(each.share for each in found.objects if "counters" in each.name)
            print(f"{every} | {counted[-1]:,} | {cost:.0%} | {real[-1]:.0%}")
        print(f"Spearman's rank correlation: {stats.spearmanr(counted, real).statistic:.2f}")


if __name__ == "__main__":
    main()
