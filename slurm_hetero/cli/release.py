import os
from typing import Annotated

import typer

from slurm_hetero.model.base import HeteroError


def release(
    expired: Annotated[
        bool,
        typer.Option(
            "--expired",
            help="Jobs whose steering has expired. All, if the switch is off or the service does not answer "
            "at $HETERO_URL, or else at the service= of plugstack.conf.",
        ),
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every steered or gated job.")] = False,
) -> None:
    """Undo steering, from Slurm alone: it needs neither Redis nor the service. Run it as a Slurm administrator."""
    from slurm_hetero.client.accounting import erase_new_marks
    from slurm_hetero.client.release import release_jobs
    from slurm_hetero.slurm.client import Slurm
    from slurm_hetero.switch import Switch

    if expired == everything:
        raise typer.BadParameter("give either --expired or --all")
    slurm, switch = Slurm(), Switch()
    released, failures = release_jobs(slurm, everything, switch, os.environ.get("HETERO_URL"))
    for job in released:
        print(f"released {job}")
    if failures:
        raise HeteroError("\n".join(f"job {job} is still steered: {why}" for job, why in failures.items()))
    if expired:
        erase_new_marks(slurm, switch)
