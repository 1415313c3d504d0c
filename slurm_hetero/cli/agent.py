from pathlib import Path
from typing import Annotated

import typer

from slurm_hetero.cli.daemons import become_daemon


def agent(
    config: Annotated[Path, typer.Option(metavar="FILE", help="TOML file.")] = Path("/etc/slurm-hetero/agent.toml"),
) -> None:
    """Run the node agent, which publishes this node's samples and policy to Redis."""
    from slurm_hetero.agent.daemon import Agent

    become_daemon()
    Agent(config).run()
