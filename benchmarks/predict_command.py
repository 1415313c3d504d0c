"""Times `slurm-hetero predict` on half of a table's pairs: `python benchmarks/predict_command.py RUNS.csv`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slurm_hetero.tables.runs import read_runs, write_runs

if __name__ == "__main__":
    table = read_runs(Path(sys.argv[1]))
    pairs = [run for run in table if run.neighbours]
    files = {"runs": [run for run in table if not run.neighbours] + pairs[::2], "queries": pairs[1::2]}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "slurm_hetero", "predict"]
        for option, runs in files.items():
            with Path(folder, option).open("w") as file:
                write_runs(runs, file)
            command.append(f"--{option}={file.name}")
        times = []
        for _ in range(5):
            started = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - started)
    print(f"{len(files['runs'])} runs, {len(files['queries'])} queries: {statistics.median(times):.1f} s, median of 5")
