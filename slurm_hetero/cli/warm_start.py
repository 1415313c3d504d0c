import contextlib
import math
import pwd
from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.cli.site import ConfigOption, connect
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.text import counted


def warm_start(
    sacct: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The export that survey read, in place of Slurm.")
    ] = None,
    days: Annotated[float | None, typer.Option(min=0.001, max=3650, help="To ask Slurm for. 30 by default.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Remove what was loaded.")] = False,
    config: ConfigOption = None,
) -> None:
    """Load each model's speed and each user's usual times from Slurm's accounting, in place of any loaded before."""
    if sum(map(bool, (sacct, days, undo))) > 1:
        raise typer.BadParameter("give only one of --sacct, --days and --undo")
    from slurm_hetero.accounting.export import export_from_slurm, read_export
    from slurm_hetero.model.hardware import Models
    from slurm_hetero.slurm.inventory import read_inventory
    from slurm_hetero.store.history import History
    from slurm_hetero.store.live import LiveStore
    from slurm_hetero.warm.reading import warm_start_of
    from slurm_hetero.warm.wording import lines_on

    connection = connect(config)
    history = History(connection)
    if undo:
        return print("Removed the warm start." if history.warm_start().remove() else "No warm start is loaded.")
    if (inventory := read_inventory()) is None:
        raise HeteroError("Slurm's PrivateData hides the nodes from this user. Run this as root")
    hardware, models = LiveStore(connection).hardware(list(inventory.nodes)), Models()
    models.take(hardware)
    learning_since = next((entry.stored for entry in history.summaries().read_on()), math.inf)
    with contextlib.nullcontext(sacct) if sacct else export_from_slurm(days or 30) as export:
        warm, notes = warm_start_of(read_export(export), models.name(inventory.nodes), _uid_of, learning_since)
    if not (warm.speeds or warm.habits):
        fix = "Give this cluster's jobs from before the install, with --allusers and the column User"
        raise HeteroError(" ".join([f"{sacct or 'sacct'}: no job to learn from, so nothing has changed.", *notes, fix]))
    history.warm_start().put(warm)
    if silent := len(inventory.nodes.keys() - hardware.keys()):
        notes.append(f"No agent has named the models of {counted(silent, 'node')}. Run this again once they have.")
    return print(*lines_on(warm), *notes, sep="\n")


def _uid_of(user: str) -> int | None:
    """sacct prints the number of a user whom it cannot name."""
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        return int(user) if user.isdecimal() and len(user) <= 10 else None
