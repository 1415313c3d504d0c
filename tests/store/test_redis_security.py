"""A real Redis, with the users that `config redis-users` writes, over TLS."""

import contextlib
import re
import subprocess

import pytest
from site_kit import HETERO
from waiting import eventually

from slurm_hetero.demo.machine import shipped
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.doctor.daemons import check_redis
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.store.connection import Connection, RedisConfig, StoreError
from slurm_hetero.store.control import Control
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore


def write_users(nodes, folder, url="redis://head:6379/0", *options):
    return subprocess.run(
        [*HETERO, "config", "redis-users", nodes, folder, "--url", url, *options], capture_output=True, text=True
    )


@pytest.fixture
def url_of(start_redis, tmp_path):
    (port,), key, certificate = free_ports(1), tmp_path / "tls.key", tmp_path / "tls.crt"
    write_users("n1", tmp_path, f"rediss://127.0.0.1:{port}/0", "--make-certificate").check_returncode()
    write_users("n10", tmp_path, f"rediss://127.0.0.1:{port}/0").check_returncode()
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    start_redis("--bind", "127.0.0.1", "127.0.0.2", "--aclfile", tmp_path / "users.acl", *tls)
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


def test_tls_takes_a_password_and_the_very_certificate_for_that_host(url_of, tmp_path):
    url = url_of("service")
    assert Connection(url).ping() and Connection(url_of("nodes/n10")).time()
    write_users("n1", tmp_path / "other", "rediss://127.0.0.1/0", "--make-certificate").check_returncode()
    bare, others = url.partition("?")[0], url_of("other/service").partition("?")[2]
    for wrong, why in (
        (bare, "certificate"),
        (f"{bare}?{others}", "certificate"),
        (url.replace("@127.0.0.1", "@127.0.0.2"), "mismatch"),
        (re.sub("//.*@", "//", url), "uthentication"),
    ):
        with pytest.raises(StoreError, match=why):
            Connection(wrong).ping()
    assert Connection(f"{bare}?ssl_ca_certs={tmp_path}/tls.crt").ping()


def test_the_certificate_outlasts_the_cluster_and_is_not_given_out_for_another_host(tmp_path):
    write_users("n1", tmp_path, "rediss://head:6380/0", "--make-certificate").check_returncode()
    lasts = ["openssl", "x509", "-in", tmp_path / "tls.crt", "-checkend", str(50 * 365 * 86400)]
    subprocess.run(lasts, check=True, capture_output=True)
    before = (tmp_path / "nodes/n1.url").read_text()
    assert "no certificate for other" in write_users("n1", tmp_path, "rediss://other:6380/0").stderr
    assert "rediss://" in write_users("n1", tmp_path, "redis://head:6379/0", "--make-certificate").stderr
    assert (tmp_path / "nodes/n1.url").read_text() == before


@pytest.fixture
def restarted(redis_server, tmp_path):
    """The service's connection to one run of a Redis with the shipped settings, on the files of the run before."""
    (port,) = free_ports(1)
    write_users("n1", tmp_path, f"redis://127.0.0.1:{port}/0").check_returncode()
    connection = Connection(RedisConfig(redis_url_file=tmp_path / "service.url").redis)

    def is_up():
        with contextlib.suppress(StoreError):
            return connection.ping()

    @contextlib.contextmanager
    def run():
        command = [redis_server, shipped("deploy") / "redis/slurm-hetero.conf", "--aclfile", "users.acl", "--save", ""]
        command += ["--bind", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=tmp_path) as server:
            try:
                eventually(is_up)
                yield connection
            finally:
                server.kill()

    return run


def test_what_was_stored_outlasts_a_crash(restarted):
    summary = JobSummary(job=7, user=1, end=100, app="a", node="n1", device="cpu", succeeded=True, listed=False)
    finished, imported = Run("a", "cpu", 1), Run("b", "cpu", 2)
    with restarted() as connection:
        History(connection, 3600).add_finished(summary, [finished])
        History(connection, 3600).add_runs([imported])
    with restarted() as connection:
        history, (finding,) = History(connection, 3600), check_redis(connection)
        (runs := history.runs()).refresh()
        assert (history.summary(7), runs.items, finding.state) == (summary, [finished, imported], "ok")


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
