"""The agent's TOML file."""

import socket as sockets
from pathlib import Path

from pydantic import Field

from slurm_hetero.model.base import Config
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.store.connection import DEFAULT_URL, RedisUrl


class AgentConfig(Config):
    node: str = Field(default_factory=lambda: sockets.gethostname().partition(".")[0], pattern=r"^[\w.-]+$")
    redis_url: RedisUrl = DEFAULT_URL
    socket: Path = Path("/run/slurm-hetero/agent.sock")
    interval_seconds: float = Field(5, ge=0.5, le=300)
    slurmd_spool_dir: Path | None = None
    policy: NodePolicy = NodePolicy()
