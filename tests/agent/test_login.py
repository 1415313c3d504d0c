"""The URL that all nodes share, with a real Redis, a key from munge, and Slurm's own word on the node's name."""

import subprocess

import pytest

from slurm_hetero.agent import daemon
from slurm_hetero.agent.config import AgentConfig, host_name
from slurm_hetero.agent.login import login_of
from slurm_hetero.cli.redis_users import write_users
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.store.connection import Connection, LoginRefused, RedisConfig, StoreError
from slurm_hetero.store.live import LiveStore


def new_key(file):
    subprocess.run(["/usr/sbin/mungekey", "--force", "--keyfile", file], check=True, timeout=30)
    return file


def name_this_host(folder, node):
    settings = f"ClusterName=c\nSlurmctldHost=localhost\nNodeName={node} NodeHostname={host_name()} NodeAddr=127.0.0.1"
    (folder / "slurm.conf").write_text(f"{settings}\n")


@pytest.fixture
def site(start_redis, tmp_path, monkeypatch):
    """The key is given once, and the next run remembers it."""
    (port,) = free_ports(1)
    write_users("n1", f"redis://127.0.0.1:{port}/0", tmp_path, key_file=new_key(tmp_path / "our key"))
    write_users("n2", f"redis://127.0.0.1:{port}/0", tmp_path)
    start_redis("--bind", "127.0.0.1", "--port", str(port), "--aclfile", tmp_path / "users.acl")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    return tmp_path


def url_in(file):
    return RedisConfig(redis_url_file=file).redis


def publish(url, node):
    LiveStore(Connection(url)).publish(node, NodeSample(), NodePolicy(), 60)


def test_each_node_has_a_password_of_its_own_that_writes_only_its_keys(site):
    first, second = (login_of(AgentConfig(redis_url_file=site / "node.url", node=node)).url for node in ("n1", "n2"))
    publish(first, "n1")
    publish(second, "n2")
    publish(url_in(site / "nodes/n1.url"), "n1")
    with pytest.raises(StoreError, match="permission"):
        publish(first, "n2")
    new_key(site / "our key")
    of_another_key = login_of(AgentConfig(redis_url_file=site / "node.url", node="n2")).url
    for wrong in (url_in(site / "node.url"), first.replace("node-n1", "node-n2"), of_another_key):
        with pytest.raises(LoginRefused):
            publish(wrong, "n2")


def test_an_agent_that_started_under_a_wrong_name_ends_and_then_publishes_under_slurms(site, monkeypatch):
    monkeypatch.setattr(daemon, "_LOGIN_SECONDS", 0)
    (config := site / "agent.toml").write_text(f'redis_url_file = "{site}/node.url"\nsocket = "{site}/s"\n')
    name_this_host(site, "unknown")
    early = daemon.Agent(config)
    early._publish(NodeSample())  # it is refused, and goes on
    name_this_host(site, "n2")
    with pytest.raises(HeteroError, match="name or password has changed"):
        early._publish(NodeSample())
    daemon.Agent(config)._publish(NodeSample())
    assert [*LiveStore(Connection(url_in(site / "service.url"))).samples(["n1", "n2"])] == ["n2"]


@pytest.mark.parametrize(
    ("content", "mode", "why"), [("k" * 64, 0o644, "every user"), ("short", 0o600, "too short"), (None, 0, "No such")]
)
def test_a_key_that_would_guard_nothing_is_refused_before_anything_is_written(tmp_path, content, mode, why):
    if content:
        (tmp_path / "key").write_text(content)
        (tmp_path / "key").chmod(mode)
    with pytest.raises(HeteroError, match=why):
        write_users("n1", "redis://head/0", tmp_path / "users", key_file=tmp_path / "key")
    assert not (tmp_path / "users").exists()
