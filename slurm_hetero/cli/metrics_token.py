from typing import Annotated

import typer

from slurm_hetero.cli.site import ConfigOption, connect


def metrics_token(
    new: Annotated[bool, typer.Option("--new", help="Replace it, so that the old one stops working.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print the token with which Prometheus gets all metrics on a cluster with PrivateData."""
    from slurm_hetero.store.control import Control

    print(Control(connect(config)).make_metrics_token(replace=new))
