"""A profile, as its user sees it."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from slurm_hetero.cli.terminal import plain_console, plain_table
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.profile import PROBES, Profile, Trial
from slurm_hetero.model.text import counted
from slurm_hetero.naming.script import real_command
from slurm_hetero.profile.jobs import options_by_device, read_single_job, run_job
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.script import Script


class _Row(NamedTuple):
    device: str
    probe: str
    sensitivity: float | None
    pressure: float | None


def run_profile(
    words: Sequence[str], devices: str | None, cap: float, yes: bool, url: str, as_json: bool = False
) -> None:
    """With JSON on standard output, what is meant for people goes to standard error."""
    for_json = sys.stdout if as_json else None
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        _profile(words, devices, cap, yes, url, for_json)


def _profile(
    words: Sequence[str], devices: str | None, cap: float, yes: bool, url: str, for_json: TextIO | None
) -> None:
    script, service = read_single_job(words), ServiceClient(url)
    claimed, command = script.options.get("hetero-app") or None, real_command(script.text)
    if not (claimed or command):
        raise HeteroError(f"{script}: no command in it names an app. Give it --hetero-app=NAME")
    plan = options_by_device(script, devices, service.devices())
    print(
        f"This submits {len(plan) * (1 + len(PROBES))} jobs, one at a time, each on a whole node: {script} alone and "
        f"beside {len(PROBES)} probes, on {', '.join(plan)}.\n"
        f"Each runs the script again, over its real outputs, and ends it after {cap:g} s, which leaves them cut short. "
        "To keep results that you have, profile a copy in another folder.",
        flush=True,
    )
    if not yes and not _is_confirmed():
        raise HeteroError("nothing was submitted. To go on, answer yes, or give --yes")
    done: list[tuple[int, Trial]] = []
    try:
        _run_all(script, plan, cap, done)
    finally:
        if done:  # what was measured before a failure is kept
            profile = Profile(job=done[0][0], claimed=claimed, command=command, trials=tuple(t for _, t in done))
            _print_profile(shown := profile.on(plan))
            if for_json:
                print(json.dumps({"probes": [row._asdict() for row in _rows(shown)]}, indent=2), file=for_json)
            print(f"Stored {counted(service.store_profile(profile), 'run')}.")


def _is_confirmed() -> bool:
    """A pipe may answer too. Its first line must be the yes: a later one may be meant for another command."""
    print("Go on? [y/N] ", end="", flush=True)
    return bool(sys.stdin) and sys.stdin.buffer.readline(80).strip().lower() in (b"y", b"yes")


def _run_all(script: Script, plan: dict[str, list[str]], cap: float, done: list[tuple[int, Trial]]) -> None:
    slurm = Slurm()
    # Compute nodes must see this folder, as they do the one that jobs are submitted from.
    with tempfile.TemporaryDirectory(prefix=".hetero-profile-", dir=Path.cwd()) as folder:
        for device, options in plan.items():
            same_node: list[str] = []
            for probe in (None, *PROBES):
                job, trial, node = run_job(slurm, script, [*options, *same_node], probe, cap, Path(folder))
                same_node = [f"--nodelist={node}"] if node else []
                done.append((job, trial))
                company = f"beside the {probe} probe" if probe else "alone"
                shown = device if ":" in device else trial.device
                print(f"job {job}: {shown}, {company}, {trial.seconds:.1f} s", flush=True)


def _rows(profile: Profile) -> list[_Row]:
    seconds, rows = {(trial.device, trial.probe): each for trial, each in profile.timed()}, []
    for trial in profile.trials:
        alone, beside = seconds.get((trial.device, None)), seconds.get((trial.device, trial.probe))
        if trial.probe:
            sensitivity = beside / alone if alone and beside else None
            rows.append(_Row(trial.device, trial.probe, sensitivity, trial.probe_slowdown))
    return rows


def _print_profile(profile: Profile) -> None:
    table = plain_table(*_Row._fields)
    for device, probe, *ratios in _rows(profile):
        table.add_row(device, probe, *(f"{each:.2f}×" if each else "not measured" for each in ratios))
    plain_console().print("", table, sep="")
    print("Sensitivity is the script's slowdown beside the probe, and pressure is the probe's beside the script.")
    if len(profile.timed()) < len(profile.trials):
        print("A run that the cap ends has no time. Raise --max-seconds, or write a rising count to $HETERO_PROGRESS.")
    if stand_ins := sorted({trial.device for trial in profile.trials if trial.stand_in}):
        print(f"OpenCL offers no {' or '.join(stand_ins)} there, so those probes ran on the node's CPU.")
