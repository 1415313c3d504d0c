from enum import StrEnum
from typing import Annotated

import typer

from slurm_hetero.cli.site import ConfigOption, connect
from slurm_hetero.model.base import HeteroError


class Position(StrEnum):
    off = "off"
    on = "on"


def switch(position: Annotated[Position, typer.Argument(metavar="off|on")], config: ConfigOption = None) -> None:
    """The kill switch. `off` stops gating and steering at once, and undoes all steering. Run it on the controller."""
    from slurm_hetero.cli.release import release
    from slurm_hetero.store.control import Control
    from slurm_hetero.switch import Switch

    off, path, faults = position is Position.off, Switch().off_file, []
    try:
        if off:
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            path.touch()
            path.chmod(0o644)  # slurmctld must be able to open it, whatever the umask
        else:
            path.unlink(missing_ok=True)
        print(f"slurmctld on this host {'no longer gates' if off else 'gates'} marked jobs.")
    except OSError as error:
        faults.append(f"{path}: {error.strerror}. Run this as root or SlurmUser")
    try:
        Control(connect(config)).set_off(off)
        print(f"The service {'no longer steers' if off else 'steers'} them.")
    except HeteroError as error:
        faults.append(
            f"the service was not told ({error}). Without Redis it steers nothing; once that is back, run this again"
        )
    if off:
        try:
            release(everything=True)
        except HeteroError as error:
            faults.append(str(error))
    if faults:
        raise HeteroError("\n".join(faults))
