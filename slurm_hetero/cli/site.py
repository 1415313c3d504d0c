"""How an admin's command finds the site's Redis."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slurm_hetero.cli.serve import DEFAULT_CONFIG
from slurm_hetero.model.base import HeteroError

if TYPE_CHECKING:
    from slurm_hetero.store.connection import Connection

ConfigOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help=f"The service's. By default, HETERO_REDIS_URL, or else {DEFAULT_CONFIG}."),
]


def connect(config: Path | None) -> "Connection":
    from slurm_hetero.config import load_config
    from slurm_hetero.service.config import ServiceConfig
    from slurm_hetero.store.connection import Connection

    url = None if config else os.environ.get("HETERO_REDIS_URL")
    try:
        return Connection(url or load_config(config or DEFAULT_CONFIG, ServiceConfig).redis)
    except ValueError as error:
        raise HeteroError(f"HETERO_REDIS_URL: {error}") from error
