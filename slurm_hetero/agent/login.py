"""Who the agent is to Redis. With the URL that all nodes share, it works that out from its host."""

import contextlib
from typing import NamedTuple

from slurm_hetero.agent.config import AgentConfig, host_name
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.store.shared_url import key_file_in, own_url, read_key

_SLURM_SECONDS = 5


class Login(NamedTuple):
    node: str
    url: str


def login_of(config: AgentConfig) -> Login:
    if not (key_file := key_file_in(url := config.redis)):
        return Login(config.node, url)
    node = config.node if "node" in config.model_fields_set else _name_in_slurm()
    return Login(node, own_url(url, read_key(key_file), node))


def _name_in_slurm() -> str:
    """As slurmd finds it, from slurm.conf. A dynamic node is not in there, and has its host's name."""
    names = []
    with contextlib.suppress(SlurmError):
        names = Commands().run("scontrol", "show", "aliases", seconds=_SLURM_SECONDS).split()
    return names[0] if len(names) == 1 else host_name()
