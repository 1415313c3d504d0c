"""Plans a profile, and submits its jobs one after another, since they all write the script's real outputs."""

import math
import os
import re
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.device import CPU, checked_device, kind_of
from slurm_hetero.model.policy import DeviceOffer
from slurm_hetero.model.profile import Probe, Trial
from slurm_hetero.model.run import PROFILING_APP
from slurm_hetero.model.variant import needs_on
from slurm_hetero.slurm import sbatch, words
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.script import Script, read_command_line
from slurm_hetero.slurm.variants import read_variant

_SPARE_SECONDS = 120  # for a probe to start, and the script to end
_POLL_SECONDS = (0.5, 10.0)
_FOR_ONE_DEVICE = re.compile(r"--hetero-(variant|gpu-mem)(=|\s+)\S+")


def read_single_job(words: Sequence[str]) -> Script:
    """From what would follow `sbatch`."""
    script = read_command_line(words)
    if script.options.get("nodes", "1") != "1" or script.options.keys() & {"array", "hetjob"}:
        raise HeteroError(f"{script}: only a single job on one node can be profiled. Profile one task, on one node")
    return script


def _own_device(script: Script) -> str:
    if accelerators := [gres for gres in words.gres_list(script.options.get("gres", "")) if gres.is_accelerator]:
        return accelerators[0].device
    kinds = map(kind_of, script.options.get("hetero-auto", "").split(","))
    for_any_gpu = "hetero-gpu-mem" in script.options and CPU not in kinds
    return "gpu" if for_any_gpu or any(name.startswith("gpus") for name in script.options) else CPU


def options_by_device(script: Script, listed: str | None, offers: Mapping[str, DeviceOffer]) -> dict[str, list[str]]:
    """The sbatch options that put the script on each device that it may use."""
    own = _own_device(script)
    options = {}
    for device in (listed or script.options.get("hetero-auto") or own).split(","):
        try:
            checked_device(device)
            needs = needs_on(device, map(read_variant, script.options.get("hetero-variant", "").split()))
        except ValueError as error:
            raise HeteroError(str(error)) from error
        offer = offers.get(device) or next((offers[name] for name in offers if kind_of(name) == kind_of(device)), None)
        if kind_of(device) == kind_of(own):
            options[device] = [f"--hetero-auto={device}"]
        elif own != CPU:
            raise HeteroError(f"{script} asks for a {own} itself, so it can't run on {device}. Use --devices {own}")
        elif offer is None:
            raise HeteroError(f"the site offers no {device}. It offers: {', '.join([CPU, *offers])}")
        else:
            # A model may be no GRES type. The list keeps the job to it.
            gres = offer.gres if device in offers or ":" not in device else f"{offer.wanted.name}:{offer.wanted.count}"
            options[device] = [f"--hetero-auto={device}", f"--partition={offer.partition}", f"--gres={gres}"]
            options[device] += [f"--cpus-per-task={needs.cpus}"] if needs and needs.cpus else []
            options[device] += [f"--mem={needs.memory.megabytes}"] if needs and needs.memory else []
        if kind_of(device) == "gpu" and (size := script.options.get("hetero-gpu-mem")):
            options[device].append(f"--hetero-gpu-mem={size}")
    return options


def run_job(
    slurm: Slurm, script: Script, options: Sequence[str], probe: Probe | None, cap: float, folder: Path
) -> tuple[int, Trial, str | None]:
    """Returns the job's id, its result, and its node."""
    result, log = folder / "result.json", folder / "output"
    result.unlink(missing_ok=True)
    if (path := script.path) is None:
        (path := folder / "wrapped").write_bytes(os.fsencode(script.text))
    body = [sys.executable, "-P", "-m", "slurm_hetero.profile.trial", str(result), str(cap), probe or "", str(path)]
    directives = [_FOR_ONE_DEVICE.sub("", line) for line in script.directives]
    wrapper = "\n".join(["#!/bin/sh", *directives, f"exec {shlex.join([*body, *script.arguments])}\n"])
    # With the whole node, nothing else disturbs the measurement, and the probe slows nobody else.
    own = ["--exclusive", "--no-requeue", f"--hetero-app={PROFILING_APP}", f"--job-name={PROFILING_APP}"]
    own += [f"--time={math.ceil((cap + _SPARE_SECONDS) / 60)}", f"--output={log}", f"--error={log}"]
    given = (each.word for each in script.given if not _FOR_ONE_DEVICE.match(f"--{each.name}={each.value}"))
    name = sbatch.submit(wrapper, [*given, *own, *options])
    try:
        pause = _POLL_SECONDS[0]
        while (job := slurm.job(name)) and not job.finished:
            time.sleep(pause)
            pause = min(1.1 * pause, _POLL_SECONDS[1])
    except BaseException:
        slurm.cancel(name)
        raise
    trial = Trial.model_validate_json(result.read_bytes()) if result.exists() else None
    if trial is None or trial.status not in (0, None):
        what = f"the script ended with status {trial.status}" if trial else "it gave no result"
        ending = log.read_text(errors="replace").splitlines()[-10:] if log.exists() else []
        raise HeteroError("\n".join([f"job {name}: {what}. Its output ends:", *ending]))
    return int(name), trial, job.batch_node if job else None
