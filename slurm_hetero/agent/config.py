"""The agent's TOML file."""

import socket as sockets
from pathlib import Path
from typing import Literal

from pydantic import Field

from slurm_hetero.model.device import Model
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.store.connection import RedisConfig

SourceName = Literal[
    "host", "processes", "cgroup", "pressure", "topology", "identity", "progress", "kernels", "output",
    "perf", "resctrl", "nvml", "amd", "phi", "rapl", "opencl", "bandwidth", "probe",
]  # fmt: skip


def host_name() -> str:
    return sockets.gethostname().partition(".")[0]


class AgentConfig(RedisConfig):
    node: str = Field(default_factory=host_name, pattern=r"^[\w.-]+$")
    socket: Path = Path("/run/slurm-hetero/agent.sock")
    state_dir: Path = Path("/var/lib/slurm-hetero")
    interval_seconds: float = Field(5, ge=0.5, le=300)
    slurmd_spool_dir: Path | None = None
    slurm_conf: Path | None = None
    disabled_sources: tuple[SourceName, ...] = ()
    read_all_output: bool = False
    use_counters: bool = False
    measure_peaks: bool = False
    probe_seconds: float | None = Field(None, ge=1, le=86400)
    idle_seconds: float = Field(60, ge=0)
    cpu_model: Model | None = None
    gpu_model: Model | None = None
    policy: NodePolicy = NodePolicy()
