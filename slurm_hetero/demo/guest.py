"""`slurm-hetero demo -- COMMAND`: runs a command against a fresh private cluster."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys

from slurm_hetero.demo.cluster import PrivateCluster
from slurm_hetero.demo.machine import program
from slurm_hetero.demo.orphans import adopt_orphans, end_descendants


def run_guest(command: list[str]) -> int:
    """Returns the command's exit status, as a shell would give it."""
    adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        with PrivateCluster() as cluster:
            print("slurm-hetero: a private cluster is up. Its GPU and Phi are stand-ins.", file=sys.stderr)
            return _run(command, _with_own_srun(cluster))
    finally:
        end_descendants()


def _with_own_srun(cluster: PrivateCluster) -> dict[str, str]:
    """Snakemake drops $SLURM_CONF before it calls srun, which would then look for the system's Slurm."""
    conf, real = shlex.quote(cluster.environment["SLURM_CONF"]), shlex.quote(program("srun"))
    (folder := cluster.folder / "bin").mkdir()
    (folder / "srun").touch(mode=0o755)
    (folder / "srun").write_text(f'#!/bin/sh\nSLURM_CONF=${{SLURM_CONF:-{conf}}} exec {real} "$@"\n')
    return cluster.environment | {"PATH": f"{folder}{os.pathsep}{cluster.environment['PATH']}"}


def _run(command: list[str], environment: dict[str, str]) -> int:
    try:
        guest = subprocess.Popen(command, env=environment)
    except OSError as error:
        print(f"slurm-hetero: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    try:
        status = guest.wait()
    except (KeyboardInterrupt, SystemExit):
        # Ctrl-C reached the command too. Give it a moment to tidy up while the cluster is still there.
        with contextlib.suppress(subprocess.TimeoutExpired):
            guest.wait(2)
        guest.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            guest.wait(2)
        raise
    return status if status >= 0 else 128 - status
