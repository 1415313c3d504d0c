import os
from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.cli.daemons import become_daemon

DEFAULT_CONFIG = Path("/etc/slurm-hetero/service.toml")


def serve(
    config: Annotated[Path, typer.Option(metavar="FILE", help="TOML file.")] = DEFAULT_CONFIG,
) -> None:
    """Run the scoring service, which places marked jobs and learns from all jobs."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the matrices are small, and NumPy's idle threads spin
    from slurm_hetero.config import load_config
    from slurm_hetero.service.config import ServiceConfig

    settings = load_config(config, ServiceConfig)
    from slurm_hetero.service.daemon import Service

    become_daemon()
    Service(settings).run()
