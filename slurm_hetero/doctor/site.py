"""Two kinds of site that slurm-hetero cannot serve: a federation, and one without munge."""

import re
from collections.abc import Iterator, Mapping

from slurm_hetero.doctor.finding import Finding
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.munge import Munge
from slurm_hetero.slurm.settings import limits_rate


def check_federation(commands: Commands) -> Iterator[Finding]:
    if found := re.match(r"Federation: +(\S+)", commands.run("scontrol", "show", "federation")):
        what = (
            f"this cluster is in the federation {found[1]}, which slurm-hetero does not support. "
            "Slurm would copy a job's steering to the other clusters, which have other nodes"
        )
        yield Finding("federation", "fault", what, "Run slurm-hetero switch off, and use it only outside a federation")


def check_rate_limit(settings: Mapping[str, str], service_user: int) -> Iterator[Finding]:
    if limits_rate(settings, service_user):
        what = "rl_enable limits the service's calls to slurmctld, so in a burst most jobs are left to Slurm"
        yield Finding("rate limit", "warning", what, "Run the service as root or SlurmUser, whom Slurm exempts")


def check_munge(munge: Munge, settings: Mapping[str, str]) -> Iterator[Finding]:
    """Slurm offers other programs no way to check a credential of auth/slurm."""
    if (kind := settings.get("AuthType", "auth/munge")) == "auth/munge":
        return
    try:
        munge.signer(munge.sign("doctor"), "doctor")
    except SlurmError:
        what = (
            f"Slurm uses {kind}, and munge does not work here. slurm-hetero's commands, such as explain, top and "
            "doctor, prove who calls them with munge alone"
        )
        fix = f"Run munged, with one key, on the service's host and on the login nodes. Slurm can keep {kind}"
        yield Finding("munge", "fault", what, fix)
    else:
        yield Finding("munge", "ok", f"it works beside Slurm's {kind}")
