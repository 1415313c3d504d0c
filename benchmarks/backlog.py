"""Job updates under a backlog that is matched, on a private cluster: `python benchmarks/backlog.py`."""

import os
import random

from scale import Bench, counting, report, wait_for

from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.run import Run

JOBS = 40
SECONDS = {"keen": {"fast": 4, "slow": 24}, "easy": {"fast": 5, "slow": 6}}  # the jobs act these
GPU_NODES = [NodeLayout(f"{model}{n}", "gpu", n, f"gpu:{model}:1") for model in ("fast", "slow") for n in (1, 2)]


def main() -> None:
    with PrivateCluster(Layout(tuple(GPU_NODES), patience_seconds=120)) as cluster:
        bench = Bench(cluster)
        runs = [Run(f"{os.geteuid()}/{app}", f"gpu:{m}", s) for app, own in SECONDS.items() for m, s in own.items()]
        bench.history.add_runs(runs * 5)
        wait_for(lambda: any(bench.metric("hetero_model_runs").values()), 60)
        with counting(bench) as calls:
            for app in random.Random(1).choices(list(SECONDS), k=JOBS):
                fast, slow = SECONDS[app].values()
                script = (
                    f'echo {app} $HETERO_DEVICE >>got; [ "$HETERO_DEVICE" = gpu:fast ] && sleep {fast} || sleep {slow}'
                )
                bench.submit("--hetero-auto", f"--hetero-app={app}", "--gres=gpu:1", script=script)
            wait_for(lambda: not bench.run("squeue", "--noheader"), 600)
        keen = [line for line in (cluster.folder / "got").read_text().splitlines() if line.startswith("keen")]
    report("job updates for each marked job", f"{calls['REQUEST_UPDATE_JOB'] / JOBS:.2f}", "3")
    report("jobs that gain sixfold from the fast GPU, and got it", f"{keen.count('keen gpu:fast')} of {len(keen)}")


if __name__ == "__main__":
    main()
