"""The size of an install on a compute node: `python benchmarks/install.py [CHECKOUT…]`. It needs the internet.

It makes each checkout's kit, and has that kit's installer put the package into a scratch folder, so it needs no root.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scale import report

INSTALL = """kind=node kit=$1/kit scratch=$1 dry_run=
. "$kit/deploy/install/changes.sh"; . "$kit/deploy/install/package.sh"
prefix=$1/opt; check_kit; install_wheels ''"""


def output_of(*command: str | Path) -> str:
    environment = os.environ | {"PYTHON": sys.executable}
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment, timeout=1800).stdout


def measure(checkout: Path, folder: Path) -> None:
    output_of(checkout / "deploy/make-kit", folder / "kit")
    output_of("bash", "-euc", INSTALL, "bash", folder)
    for what, place, aim in (("an install on a node", "opt", "150 MB"), ("the kit", "kit", "")):
        size = int(output_of("du", "--summarize", "--block-size=1", folder / place).split()[0])
        report(f"{checkout.resolve().name}: {what}", f"{size / 1e6:.0f} MB, {size / 2**20:.0f} MiB", aim)
    sample = json.loads(output_of(folder / "opt/bin/slurm-hetero", "agent", "--once", "--json"))
    failed = [name for name, source in sample["sources"].items() if source["state"] == "failed"]
    report("sources that fail in its agent", ", ".join(failed) or "none")


if __name__ == "__main__":
    for each in sys.argv[1:] or [str(Path(__file__).parents[1])]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(each).absolute(), Path(scratch))
