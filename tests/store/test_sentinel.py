"""Three real servers and three real sentinels, with the users and files that `config redis-users` writes."""

import contextlib
import re
import signal
import subprocess
import threading

import pytest
from waiting import eventually

from slurm_hetero.cli.redis_users import write_users
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.doctor.daemons import check_redis
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.sample import JobReport
from slurm_hetero.store.connection import Connection, RedisConfig, StoreError
from slurm_hetero.store.control import Control
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore
from slurm_hetero.store.sentinel import address_of


class Servers:
    def __init__(self, program, folder, stack, down_after_milliseconds=1200):
        self.program, self.folder, self.stack = program, folder, stack
        ports = free_ports(6)
        write_users("n1", f"redis+sentinel://{','.join(f'127.0.0.1:{each}' for each in ports[3:])}/hetero/0", folder)
        server = f"aclfile {folder}/users.acl\nappendonly yes\nrepl-diskless-sync-delay 0\n" + self.text("server.conf")
        follow = f"replicaof 127.0.0.1 {ports[0]}"
        self.servers = [self.start(port, server + (follow if port != ports[0] else "")) for port in ports[:3]]
        peer = "redis://hetero-redis:" + self.text("server.conf").split()[-1] + "@127.0.0.1:{}"
        primary = Connection(peer.format(ports[0]))
        eventually(lambda: str(works(primary.about)).count("online") == 2)
        watch = [f"monitor hetero 127.0.0.1 {ports[0]} 2", f"down-after-milliseconds hetero {down_after_milliseconds}"]
        sentinel = "".join(f"sentinel {each}\n" for each in [*watch, "failover-timeout hetero 2000"])
        self.sentinels = [self.start(port, sentinel + self.text("sentinel.conf"), "--sentinel") for port in ports[3:]]
        for each in (Connection(peer.format(port)) for port in ports[3:]):
            eventually(lambda each=each: "'slaves': 2, 'sentinels': 3" in str(works(each.about)))

    def text(self, name):
        return (self.folder / name).read_text()

    def start(self, port, config, *options):
        (own := self.folder / str(port)).mkdir()
        (own / "conf").write_text(f"bind 127.0.0.1\nport {port}\nlogfile log\n{config}\n")
        process = self.stack.enter_context(subprocess.Popen([self.program, own / "conf", *options], cwd=own))
        self.stack.callback(process.kill)
        return process

    def connect(self, name):
        return Connection(RedisConfig(redis_url_file=self.folder / f"{name}.url").redis)


def works(call):
    with contextlib.suppress(StoreError):
        return call()
    return None


@pytest.fixture
def servers(redis_server, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Servers(redis_server, tmp_path, stack)


def finish(history, job):
    summary = JobSummary(job=job, user=1, end=100, app="a", node="n1", device="cpu", succeeded=True, listed=False)
    history.add_finished(summary, [Run(app="a", device="cpu", seconds=job)])
    return True


def test_when_the_primarys_host_goes_silent_nothing_that_was_confirmed_is_lost(servers):
    service, node = servers.connect("service"), LiveStore(servers.connect("nodes/n1"))
    history, control = History(service, 3600), Control(service)
    assert eventually(lambda: works(lambda: [each.state for each in check_redis(service)])) == ["ok"]
    for job in range(1, 51):
        finish(history, job)
    node.put_report("n1", 51, JobReport(seconds=5))
    control.set_off(True)
    control.claim("leader", 60)

    for process in (servers.servers[0], servers.sentinels[0]):
        process.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreError):
        finish(history, 51)
    eventually(lambda: works(lambda: finish(history, 51)), 60)
    eventually(lambda: works(lambda: node.put_report("n1", 52, JobReport(seconds=6)) or True))
    assert [entry.item.seconds for entry in history.runs().read_on()] == list(range(1, 52))
    assert [LiveStore(service).report("n1", job).seconds for job in (51, 52)] == [5, 6]
    assert (control.is_off(), control.claim("standby", 5).holder) == (True, "leader")
    assert "only one replica" in next(check_redis(service)).what

    _, replica = sorted(servers.servers[1:], key=lambda each: each.pid != service.about()["process_id"])
    replica.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreError, match="no replica follows"):
        finish(history, 52)

    wrong = re.sub(r"sentinel_password=\w+", "sentinel_password=secret", servers.text("nodes/n1.url").strip())
    servers.sentinels[0].kill()
    with pytest.raises(StoreError, match="check that name") as refusal:
        Connection(wrong).time()
    assert "secret" not in str(refusal.value)


def test_a_reply_that_came_too_late_is_not_taken_for_that_of_the_next_command(redis_server, tmp_path):
    """redis-py up to 8.1 keeps a connection to the primary after a timeout."""
    with contextlib.ExitStack() as stack:
        servers = Servers(redis_server, tmp_path, stack, down_after_milliseconds=60000)
        service = servers.connect("service")
        with service.use() as client:
            client.set("hetero:1:first", "1")
            client.set("hetero:1:second", "2")
        servers.servers[0].send_signal(signal.SIGSTOP)
        with pytest.raises(StoreError, match="Timeout"), service.use() as client:
            client.get("hetero:1:first")
        threading.Timer(0.2, servers.servers[0].send_signal, [signal.SIGCONT]).start()
        with service.use() as client:
            assert client.get("hetero:1:second") == b"2"


def test_a_url_with_tls_gives_the_sentinels_the_certificate_and_their_own_password():
    address = address_of("rediss+sentinel://u:p%40@a,[::1]:7/hetero/2?ssl_ca_certs=/ca&sentinel_password=s")
    tls = {"ssl": True, "ssl_ca_certs": "/ca"}
    assert address == (
        [("a", 26379), ("::1", 7)],
        "hetero",
        {"username": "u", "password": "p@", "db": 2, **tls},
        {"username": None, "password": "s", **tls},
    )


@pytest.mark.parametrize("rest", ["a,b", "a,,b/hetero", "a:port/hetero", "a/hetero/zero"])
def test_a_url_that_lacks_a_part_is_refused_with_its_form(rest):
    with pytest.raises(ValueError, match="HOST,HOST,HOST/NAME/0"):
        RedisConfig(redis_url=f"redis+sentinel://{rest}")


def test_adding_a_node_keeps_the_passwords_of_servers_and_sentinels(tmp_path):
    def files():
        return [(tmp_path / name).read_text() for name in ("server.conf", "sentinel.conf", "nodes/n1.url")]

    write_users("n1", "redis+sentinel://a,b,c/hetero/0", tmp_path)
    before = files()
    write_users("n2", "redis+sentinel://a,b,c/hetero/0", tmp_path)
    assert files() == before
