"""What a private cluster consists of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NodeLayout:
    name: str
    partition: str
    core: int  # counted among the cores that we may use, and wrapping around
    gres: str = ""  # such as `gpu:1`, `gpu:a100:2` or `gpu:a:1,gpu:b:1`
    features: str = ""
    slots: int = 2
    shards: int = 0  # of all its GPUs together
    weight: int | None = None
    agent: Mapping[str, Any] = field(default_factory=dict)  # more keys of its agent's, such as cpu_model


@dataclass(frozen=True)
class Layout:
    """The first node's partition is the default one."""

    nodes: tuple[NodeLayout, ...] = (
        NodeLayout("cpu1", "cpu", core=0, features="cpu1"),
        NodeLayout("cpu2", "cpu", core=1, features="cpu2"),
        NodeLayout("gpu1", "gpu", core=2, features="gpu1", gres="gpu:1"),
        NodeLayout("phi1", "phi", core=3, features="phi1", gres="phi:1"),
    )
    patience_seconds: int = 30
    policy: Mapping[str, object] = field(default_factory=dict)  # more keys of the service's
    undo_timer: bool = True
    accounting: bool = False  # slurmdbd, with limits enforced and no users yet but root
    cgroups: bool = False  # it takes root, and leaves empty `slurm_NODE` cgroups behind
    slurm_conf: Mapping[str, object] = field(default_factory=dict)  # replaces or adds settings
    slurm_lines: tuple[str, ...] = ()  # more nodes and partitions, with no daemons behind them
    partition_conf: Mapping[str, str] = field(default_factory=dict)  # more settings, by partition
    plugin_settings: str = ""  # more words for its line in plugstack.conf
    site_rules: str = ""  # Lua, at the start of slurm_job_submit
    site_update_rules: str = ""  # Lua, at the start of slurm_job_modify
    redis_lines: tuple[str, ...] = ()
    service: Mapping[str, Any] = field(default_factory=dict)  # replaces or adds top-level keys
    agent: Mapping[str, Any] = field(default_factory=dict)  # likewise
