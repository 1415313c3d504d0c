"""Redis's access lists. A node may write its own keys, and can read nothing."""

import hashlib

from slurm_hetero.store.connection import PREFIX

SERVICE_USER = "hetero-service"
# Under Sentinel: the servers and sentinels as they speak to each other, and the daemons as they ask for the primary.
PEER_USER, FINDER_USER = "hetero-redis", "hetero-finder"
# No client can be this user. But Redis replays its append-only file with these rights, and drops the transactions
# and scripts that they forbid.
DEFAULT_RULE = "user default off ~* +@all"
# With the list of clients, the installer sees which nodes have moved to TLS.
_SERVICE_COMMANDS = (
    "+get +mget +set +del +pttl +xadd +xdel +xrange +eval +multi +exec +ping +time +info +select +client|list"
)


def node_user(node: str) -> str:
    return f"hetero-node-{node}"


def service_rule(password: str) -> str:
    return _rule(_user(SERVICE_USER, password), f"{PREFIX}:*", _SERVICE_COMMANDS)


def node_rule(node: str, *passwords: str) -> str:
    return _rule(_user(node_user(node), *passwords), f"{PREFIX}:node:{node}:*", "+set +time +select")


def with_replicas(rule: str) -> str:
    return f"{rule} +wait"


def peer_rule(password: str) -> str:
    return f"{_user(PEER_USER, password)} ~* &* +@all"


def finder_rule(password: str) -> str:
    return f"{_user(FINDER_USER, password)} resetchannels -@all +sentinel|masters"


def _rule(user: str, keys: str, commands: str) -> str:
    return f"{user} ~{keys} resetchannels -@all {commands}"


def _user(name: str, *passwords: str) -> str:
    return f"user {name} on " + " ".join(f"#{hashlib.sha256(each.encode()).hexdigest()}" for each in passwords)
