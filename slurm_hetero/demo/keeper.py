"""The parent of all of a private cluster's daemons: `python -m slurm_hetero.demo.keeper FOLDER`.

It starts one daemon for each JSON line on its input. When that input closes, even because its own parent was
killed, it ends every process that descends from it and removes the folder.
"""

import glob
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from slurm_hetero.demo.orphans import adopt_orphans, end_descendants, reap


def _start(folder: Path, order: dict[str, Any]) -> subprocess.Popen[bytes]:
    core = order["core"]
    with (folder / f"{order['name']}.log").open("ab") as log:
        daemon = subprocess.Popen(
            order["command"],
            env=order["environment"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=None if core is None else lambda: os.sched_setaffinity(0, {core}),
        )
    (folder / f"{order['name']}.pid").write_text(f"{daemon.pid}\n")
    return daemon


def main(folder: Path) -> None:
    adopt_orphans()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        while True:
            reap()
            if select.select([sys.stdin], [], [], 0.1)[0]:
                if not (line := sys.stdin.readline()):
                    return
                print(_start(folder, json.loads(line)).pid, flush=True)
    finally:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        end_descendants()
        shutil.rmtree(folder, ignore_errors=True)
        # Those of jobs that were killed with the cluster. They are named after the agents' sockets.
        for file in Path("/dev/shm").glob(f"{glob.escape('-'.join(folder.parts[1:]))}-agent-*"):
            file.unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
