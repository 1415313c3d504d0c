"""The parts inside Slurm: plugstack.conf, the plugin and the undo timer."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from slurm_hetero.doctor.finding import Finding
from slurm_hetero.model.text import counted
from slurm_hetero.place import steering
from slurm_hetero.slurm import plugstack
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.switch import Switch

_REBUILD = "Build it against this Slurm's headers: make -C spank install"
_TIMER = "On the controller: systemctl enable --now slurm-hetero-release.timer"
_LATE_SECONDS = 180


def check_plugin(slurm: Slurm, settings: dict[str, str]) -> Iterator[Finding]:
    path = plugstack.plugstack_path(settings)
    if not (line := plugstack.plugin_line(path)):
        yield Finding(
            "plugstack.conf", "fault", f"{path} does not load hetero.so", "Add the line in deploy/slurm/plugstack.conf"
        )
        return
    need, plugin = line[:2]
    if need != "optional":
        yield Finding(
            "plugstack.conf",
            "warning",
            "the plugin is required, so a node without it runs no job",
            f"In {path}, write optional",
        )
    elif not plugstack.service_address(line):
        yield Finding(
            "plugstack.conf", "warning", "jobs wait for the service's next poll", f"In {path}, add service=HOST:PORT"
        )
    else:
        yield Finding("plugstack.conf", "ok", " ".join(line))
    places = [Path(folder, plugin) for folder in settings.get("PluginDir", "").split(":")]
    if (file := next((each for each in places if os.access(each, os.R_OK)), None)) is None:
        yield Finding("plugin", "fault", f"{plugin} cannot be read", _REBUILD)
        return
    running = "{}.{:02}".format(*slurm.version)
    stamp = re.search(rb"hetero plugin for Slurm \0(..)", file.read_bytes(), flags=re.DOTALL)
    built = "{}.{:02}".format(*stamp[1]) if stamp else "an unknown Slurm"
    if built == running:
        yield Finding("plugin", "ok", f"built for Slurm {built}")
    else:
        yield Finding(
            "plugin", "fault", f"built for {built}, so on {running} it takes its options and places nothing", _REBUILD
        )


def check_timer(slurm: Slurm) -> Iterator[Finding]:
    late = [job for job in slurm.pending_jobs() if steering.release(job, time.time() - _LATE_SECONDS, False)]
    overdue = [job.id for job in late if not steering.is_half_moved(job)]
    if stranded := [job.id for job in late if steering.is_half_moved(job)]:
        what = f"{counted(len(stranded), 'job')} cannot start, since a move was left half made, such as {stranded[0]}"
        yield Finding("moved jobs", "fault", what, "On the controller: slurm-hetero release --expired")
    seconds = Switch().seconds_since_release()
    if overdue:
        yield Finding(
            "undo timer",
            "fault",
            f"{counted(len(overdue), 'job')} stayed steered past expiry, such as {overdue[0]}",
            _TIMER,
        )
    elif seconds is None:
        yield Finding("undo timer", "warning", "it has never run on this host", f"{_TIMER}, and run doctor there")
    elif seconds > _LATE_SECONDS:
        yield Finding("undo timer", "fault", f"it last worked {seconds / 60:.0f} minutes ago", _TIMER)
    else:
        yield Finding("undo timer", "ok", f"it ran {seconds:.0f} s ago")
