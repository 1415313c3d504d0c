"""The curve against Cachegrind, and the binding against exhaustive search: `python benchmarks/diagnose.py`."""

import itertools
import os
import random
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from slurm_hetero.diagnose.deep.diagnosis import diagnose_case
from slurm_hetero.diagnose.units import cache_size

SOURCES = Path(__file__).resolve().parent.parent / "tests/diagnose/programs"
SIZES = 16 << 10, 64 << 10, 256 << 10, 1 << 20
CASES = (
    *(f"./kernels {case}" for case in ("triad 20000 12", "histogram 100000 100000", "columns 301 3", "columns 256 4")),
    *("gzip -kf numbers", "bzip2 -kf numbers", "sort --parallel=1 -o sorted numbers"),
)
GRIDS, SHUFFLES = ((2, 4), (4, 4), (8, 8)), 5


def run(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stderr.decode()


def cachegrind(command: Sequence[str], size: int, ways: int) -> float:
    options = "--tool=cachegrind", "--cache-sim=yes", f"--D1={size},{ways},64", "--cachegrind-out-file=/dev/null"
    counts = dict(re.findall(r"(D1 +misses|D +refs): +([\d,]+)", run("valgrind", *options, *command)))
    accesses, misses = (int(count.replace(",", "")) for count in counts.values())
    return misses / accesses


def curves() -> None:
    print("case: the curve at", ", ".join(map(cache_size, SIZES)), "| the greatest error | overheads")
    for case in CASES:
        found, _ = diagnose_case(case.split(), ["cache"], None, 300)
        assert found.cache and found.cache.method == "sampled"
        curve = [found.cache.miss_ratios[size] for size in SIZES]
        errors = {
            ways: max(abs(own - cachegrind(case.split(), size, ways)) for own, size in zip(curve, SIZES, strict=True))
            for ways in (8, 16)
        }
        print(
            f"{case}: {', '.join(f'{each:.1%}' for each in curve)} |",
            ", ".join(f"{100 * error:.1f} points from {ways} ways" for ways, error in errors.items()),
            f"| {found.summary}",
        )


def bindings() -> None:
    for rows, columns in GRIDS:
        ranks, left, over_best = rows * columns, [], []
        run("lstopo-no-graphics", "--force", "--input", f"pack:2 l3:1 core:{ranks // 2} pu:1", "node.xml")
        for seed in range(1, 1 + SHUFFLES):
            command = f"mpirun --oversubscribe -n {ranks} ./stencil {rows} {columns} {seed}".split()
            found = diagnose_case(command, [], Path("node.xml"), 300)[0].communication
            assert found
            matrix, sockets = np.array(found.matrix), found.between["sockets"]
            left.append(f"{sockets.bound / sockets.in_order:.0%}")
            if ranks == 8:
                halves = (np.isin(range(8), half) for half in itertools.combinations(range(8), 4))
                best = min(matrix[np.not_equal.outer(half, half)].sum() for half in halves)
                over_best.append(f"{sockets.bound / best:.3f}")
        print(f"{rows} × {columns} ranks, traffic left between sockets:", *left, "| over the best:", *over_best or "-")


def main() -> None:
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run("gcc", "-O3", SOURCES / "kernels.c", "-o", "kernels")
        run("mpicc", "-O3", SOURCES / "stencil.c", "-o", "stencil")
        Path("numbers").write_text("\n".join(map(str, random.Random(0).sample(range(10**6), 4000))))
        curves()
        bindings()


if __name__ == "__main__":
    main()
