"""A real Redis, with the users that `config redis-users` writes, over TLS."""

import re
import subprocess

import pytest
from site_kit import HETERO

from slurm_hetero.demo.machine import shipped
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.run import Run
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.store.connection import Connection, RedisConfig, StoreError
from slurm_hetero.store.control import Control
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore


def write_users(nodes, folder, url="redis://head:6379/0"):
    return subprocess.run(
        [*HETERO, "config", "redis-users", nodes, folder, "--url", url], capture_output=True, text=True
    )


@pytest.fixture
def url_of(start_redis, tmp_path):
    (port,), key, certificate = free_ports(1), tmp_path / "redis.key", tmp_path / "redis.crt"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    write_users("n[1,10]", tmp_path, f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}").check_returncode()
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    start_redis("--bind", "127.0.0.1", "--aclfile", tmp_path / "users.acl", *tls)
    return lambda name: RedisConfig(redis_url_file=tmp_path / f"{name}.url").redis


def test_a_node_writes_its_own_keys_and_nothing_else(url_of):
    node, service = Connection(url_of("nodes/n1")), Connection(url_of("service"))
    LiveStore(node).publish("n1", NodeSample(), NodePolicy(mode="off"), 60)
    for forbidden in (
        lambda: LiveStore(node).publish("n10", NodeSample(), NodePolicy(mode="off"), 60),
        lambda: LiveStore(node).samples(["n1"]),
        lambda: History(node).add_runs([Run("a", "cpu", 1)]),
        lambda: Control(node).set_off(True),
        lambda: Control(node).claim("me", 5),
    ):
        with pytest.raises(StoreError, match="permission"):
            forbidden()
    assert LiveStore(service).policies(["n1", "n10"]) == {"n1": NodePolicy(mode="off")}


def test_tls_takes_a_password_and_a_certificate_that_can_be_trusted(url_of):
    url = url_of("service")
    assert Connection(url).ping()
    for wrong, why in ((url.partition("?")[0], "certificate"), (re.sub("//.*@", "//", url), "uthentication")):
        with pytest.raises(StoreError, match=why):
            Connection(wrong).ping()


def test_adding_a_node_keeps_the_others_passwords_and_the_example_is_true(tmp_path):
    write_users("n001", tmp_path)
    before = (tmp_path / "nodes/n001.url").read_text()
    write_users("n002", tmp_path)
    assert ((tmp_path / "nodes/n001.url").read_text(), (tmp_path / "service.url").stat().st_mode & 0o77) == (before, 0)
    rules = re.sub(r"#\w+", "#SHA256_OF_PASSWORD", (tmp_path / "users.acl").read_text())
    assert rules == (shipped("deploy") / "redis/users.acl.example").read_text()


@pytest.mark.parametrize("nodes", ["n*", "../n", "n 1", "n[1-"])
def test_a_name_that_would_widen_a_rule_is_refused(tmp_path, nodes):
    done = write_users(nodes, tmp_path)
    assert (done.returncode, "Traceback" in done.stderr, list(tmp_path.iterdir())) == (1, False, [])
