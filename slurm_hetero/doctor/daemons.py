"""The service and its rights, Redis, the agents, and everyone's clock."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

from slurm_hetero.doctor.finding import Finding
from slurm_hetero.model.status import MOST_CLOCK_SKEW_SECONDS, Health
from slurm_hetero.slurm.words import host_list
from slurm_hetero.store.connection import Connection

_OLDEST_REDIS = (6, 2)
_REPLICAS = 2  # one to take over, and one to confirm its writes


def check_service(health: Health) -> Iterator[Finding]:
    if health.switched_off:
        yield Finding("service", "warning", "placement is switched off", "On the controller: slurm-hetero switch on")
    elif health.version != (own := version("slurm-hetero")):
        yield Finding(
            "service", "warning", f"it is version {health.version}, and this command {own}", "Upgrade and restart both"
        )
    else:
        yield Finding("service", "ok", f"version {health.version}")
    if not health.steers:
        what = 'no job is steered, since no node\'s mode is "on". A config with no mode only watches'
        fix = 'To steer jobs, write mode = "on" under [policy] in the service\'s config, and restart it'
        yield Finding("mode", "ok", what, fix)
        yield Finding("rights", "ok", "no node is on, so the service needs none")
    elif health.rights != "administrator":
        fix = "Run it as root or SlurmUser, or: sacctmgr modify user NAME set AdminLevel=Administrator"
        yield Finding(
            "rights",
            "fault",
            f"to Slurm the service is only a plain {health.rights}, and cannot write AdminComment",
            fix,
        )
    elif health.moves and health.uid != 0:
        what = "it cannot test a move as the job's owner, so it moves no other user's job to a device"
        yield Finding("rights", "warning", what, "Run it as root, or take [devices] out of its config")
    else:
        yield Finding("rights", "ok", "the service is a Slurm administrator")


def check_agents(health: Health) -> Iterator[Finding]:
    if (agents := health.agents) is None:
        yield Finding("agents", "fault", "the service cannot read Slurm or Redis", "See its log")
        return
    troubles = (
        (
            agents.silent,
            "no fresh sample from",
            "There: systemctl status slurm-hetero-agent. Its `node` must be Slurm's name",
        ),
        (agents.invalid_policy, "an invalid file on", "There: slurm-hetero config check /etc/slurm-hetero/agent.toml"),
        (agents.failing_source, "a source has failed or hangs on", "There: slurm-hetero agent --once"),
    )
    found = [Finding("agents", "fault", f"{what} {_some(nodes)}", fix) for nodes, what, fix in troubles if nodes]
    yield from found or [Finding("agents", "ok", f"{agents.reporting} report")]


def check_redis(connection: Connection) -> Iterator[Finding]:
    about = connection.about()
    release = str(about["redis_version"])
    if tuple(map(int, release.split(".")[:2])) < _OLDEST_REDIS:
        yield Finding("Redis", "fault", f"version {release} is too old", "Install 6.2 or later")
    elif not about.get("aof_enabled"):
        yield Finding("Redis", "warning", "a restart would lose the newest runs", "In redis.conf: appendonly yes")
    elif about.get("maxmemory") and about.get("maxmemory_policy") != "noeviction":
        yield Finding(
            "Redis", "warning", "it may evict runs and the lease", "In redis.conf: maxmemory-policy noeviction"
        )
    elif connection.has_sentinels and about["connected_slaves"] < _REPLICAS:
        what = "the primary has only one replica, so placement stops if either of them fails"
        yield Finding("Redis", "warning", what, f"Run {_REPLICAS} replicas")
    else:
        name = f"Valkey {about['valkey_version']}" if "valkey_version" in about else f"version {release}"
        yield Finding("Redis", "ok", f"{name}, with its append-only file on")


def check_clocks(offsets: Mapping[str, float], skewed_nodes: Sequence[str]) -> Iterator[Finding]:
    """`offsets` are from this host's clock. The gate is 10 s, by slurmctld's clock and the service's."""
    wrong = [
        f"{name} is {offset:+.0f} s from this host"
        for name, offset in offsets.items()
        if abs(offset) > MOST_CLOCK_SKEW_SECONDS
    ]
    wrong += [f"{_some(skewed_nodes)} differ from Redis"] if skewed_nodes else []
    if wrong:
        yield Finding("clocks", "fault", "; ".join(wrong), "Run chrony or another NTP client on every host")
    elif offsets:
        yield Finding("clocks", "ok", f"{', '.join(offsets)} and this host agree")


def _some(nodes: Sequence[str]) -> str:
    return host_list(nodes[:200])[:200]
