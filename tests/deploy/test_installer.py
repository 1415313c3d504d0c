"""The whole installer, run again and again on a host whose admin edits its files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from deploy.host_kit import HEAD, started

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the installer runs as root")

CONTROLLER = "kit/install controller n1 --service head"
NODE = "kit/install node /root/hetero-users/nodes/n1.url"
UNIT = "/etc/systemd/system/slurm-hetero-service.service"
EVERYTHING = (
    "find /etc/{slurm*,redis,*.d/*hetero*,systemd/system/*hetero*} /root/hetero-users /usr/lib/slurm-hetero /run/units"
)
EVERYTHING += " -type f -exec sha256sum {} + | sort -k 2"
EDITS = f"""
sed -i 's/^mode = "on"/mode = "shadow"/' /etc/slurm-hetero/service.toml
sed -i 's/^CapabilityBoundingSet=.*/User=slurm/' {UNIT}
sed -i 's/^optional/#optional/' /etc/slurm/plugstack.conf
sed -i /JobSubmitPlugins/d /etc/slurm/slurm.conf
sed -i /hetero.lua/d /etc/slurm/job_submit.lua
sed -i '/hetero-node-n1 /s/ on / off /; $a user monitor off +info' /etc/redis/users.acl
sed -i 's|/0?|/0?ssl_ciphers=HIGH\\&|' /etc/slurm-hetero/*.url /root/hetero-users/nodes/n2.url
echo TZ=UTC >> /etc/slurm-hetero/environment
echo '# mine' | tee -a /etc/profile.d/slurm-hetero.sh /etc/slurm-hetero/agent.toml /etc/redis/slurm-hetero*.conf
echo '-- mine' >> /usr/lib/slurm-hetero/hetero.lua
systemctl disable slurm-hetero-agent"""
# What `install controller n1 --service head --placement` and `install node` of 11bce34 left.
OLD_INSTALL = f"""
old=/opt/slurm-hetero/lib/python3/site-packages/slurm_hetero/deploy; mkdir -p $old /etc/slurm-hetero
cp -r kit/deploy/systemd $old; sed -i 's/^Description=.*/Description=old/' $old/systemd/*
cp $old/systemd/* /etc/systemd/system
/opt/slurm-hetero/bin/slurm-hetero config redis-users 'n[1-2]' /root/hetero-users --url redis://head:6379/0
sed -i 's/ +client|list//' /root/hetero-users/users.acl; cp /root/hetero-users/users.acl /etc/redis
cp {Path(__file__).with_name("redis-11bce34.conf")} /etc/redis/slurm-hetero.conf
echo include /etc/redis/slurm-hetero.conf >> /etc/redis/redis.conf
cp kit/deploy/*.toml /root/hetero-users/service.url /etc/slurm-hetero
cp /root/hetero-users/nodes/n1.url /etc/slurm-hetero/node.url
echo 'export HETERO_URL=http://head:9787' > /etc/profile.d/slurm-hetero.sh
for unit in redis slurm-hetero-{{service,agent,release.timer}}; do systemctl enable $unit; done
systemctl restart redis"""
STAY_CONNECTED = """import redis, sys
client = redis.Redis.from_url(open(sys.argv[1]).read().strip(), protocol=2)
print(client.time(), flush=True); input()"""


@pytest.fixture
def host(tmp_path):
    with started(tmp_path) as host:
        yield host


def ask(host, file, call, **options):
    program = f"import redis; print(redis.Redis.from_url(open('{file}').read().strip(), protocol=2).{call})"
    return host.run(f'{sys.executable} -c "{program}"', **options).strip()


def connected(host, file):
    command = host.enter(sys.executable, "-c", STAY_CONNECTED, file)
    client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert client.stdout.readline()
    return client


def test_no_edit_is_undone_by_a_rerun_or_an_upgrade_nor_lost_by_removal(host):
    install = f"{CONTROLLER.replace('n1', 'n1,n2')} --placement; {NODE}"
    host.run(f"{install}; grep '^mode = \"on\"' /etc/slurm-hetero/service.toml; {EDITS}")
    edited = host.run(EVERYTHING)
    said = host.run(install)
    assert host.run(EVERYTHING) == edited
    assert "change: " not in said and 'does not say mode = "on"' in said and "no longer loads" in said

    host.run("sed -i 's/^RestartSec=2/RestartSec=3/' kit/deploy/systemd/*; " + CONTROLLER.replace("n1", "n3"))
    assert {"User=slurm", "RestartSec=3"} <= set(host.run(f"cat {UNIT}").split())
    assert host.run("cut -d ' ' -f 2,3 /etc/redis/users.acl").splitlines()[2:] == [
        "hetero-node-n1 off", "hetero-node-n2 on", "monitor off", "hetero-node-n3 on"]  # fmt: skip
    assert ask(host, "/root/hetero-users/nodes/n3.url", "time()")

    before = host.run(f"cat {UNIT}")
    said = host.run("sed -i 's/CAP_SETGID/CAP_KILL/' kit/deploy/systemd/*; kit/install login")
    assert host.run(f"cat {UNIT}") == before and f"{UNIT}.new" in said

    host.run(
        "echo mine > /opt/slurm-hetero/notes; mkdir /etc/systemd/system/slurm-hetero-agent.service.d; echo x > $_/mine"
    )
    before = set(host.run(f"{EVERYTHING}; sha256sum /opt/slurm-hetero/notes").splitlines())
    copies = host.run("kit/install remove").split()[-1]
    left = host.run(
        f"find /etc/{{slurm,redis}} /root/hetero-users /usr/lib/slurm-hetero {copies} -type f -exec sha256sum {{}} +"
    )
    assert {each for each in before if "/run/" not in each} - set(left.replace(copies, "").splitlines()) == set()
    assert host.run("stat -c %a /var/backups/slurm-hetero; test ! -e /etc/slurm-hetero") == "700\n"


@pytest.mark.parametrize("line", ['mode = "shadow" # "shadow" changes no job', ""])
def test_the_first_placement_on_a_standby_leaves_the_mode_of_its_copied_config(host, line):
    host.run(f"mkdir /etc/slurm-hetero; echo '[policy]\n{line}' > /etc/slurm-hetero/service.toml")
    said = host.run("echo unix:///none > url; kit/install service url --service head --placement")
    assert host.run("cat /etc/slurm-hetero/service.toml") == f"[policy]\n{line}\n" and "does not say mode" in said


def test_redis_takes_only_tls_and_only_at_the_nodes_address(host):
    assert "127.0.1.1, which no node can reach" in host.run(CONTROLLER.replace("head", "n1"), fails=True)
    host.run(f"{CONTROLLER} --dry-run; test ! -e /root/hetero-users -a ! -e /var/lib/slurm-hetero-installer")
    host.run(f"{CONTROLLER}; {NODE}")
    assert host.redis_listens_at() == {f"{HEAD}:6380"}
    assert host.run("cat /etc/slurm-hetero/node.url").startswith("rediss://hetero-node-n1:")
    assert host.run("stat -c %a /etc/redis/*.key /root/hetero-users/tls.key").split() == ["640", "600"]

    before = host.run("cat /etc/slurm-hetero/node.url")
    said = host.run("sed s/6380/6381/ /etc/slurm-hetero/node.url > shut.url; kit/install node shut.url", fails=True)
    assert host.run("cat /etc/slurm-hetero/node.url") == before and "does not work" in said


def test_an_image_holds_no_name_and_no_password_and_each_node_gets_in_with_it(host):
    host.run(f"""/usr/sbin/mungekey --keyfile /etc/slurm/key; {CONTROLLER.replace("n1", "n[1-2]")} --key /etc/slurm/key
        cp /root/hetero-users/{{node,nodes/n1}}.url .; touch /run/no-slurmctld""")
    assert "one host's own" in host.run("kit/install image n1.url", fails=True)
    assert "one host's name or password" in host.run("kit/install image node.url", fails=True)

    host.run("""rm -r /etc/slurm-hetero /root/hetero-users /var/{lib,backups}/slurm-hetero* /etc/slurm/plugstack.conf
        ln -sf /usr/bin/systemctl bin/; echo 'plugstackconfig = /etc/slurm/spank # ours' >> /etc/slurm/slurm.conf
        hostname builder; kit/install image node.url --service head""")
    assert host.run("kit/install image node.url") == "Nothing to change.\n"
    host.run("""test -L /etc/systemd/system/multi-user.target.wants/slurm-hetero-agent.service
        grep service=head /etc/slurm/spank; cmp node.url /etc/slurm-hetero/node.url
        ! grep -r builder /etc/slurm-hetero /var/lib/slurm-hetero-installer""")
    ask_as = "hostname {}; /opt/slurm-hetero/bin/python kit/deploy/install/ask_redis.py time /etc/slurm-hetero/node.url"
    host.run(ask_as.format("n2.cluster"))
    assert "invalid username-password" in host.run(ask_as.format("n3"), fails=True)


def test_an_upgrade_to_tls_keeps_the_data_the_edits_and_the_old_port_until_every_node_has_moved(host):
    host.run(
        f"{OLD_INSTALL}; sed -i 's/^RestartSec=2/RestartSec=7/' {UNIT}; cp /root/hetero-users/nodes/n2.url old.url"
    )
    ask(host, "/etc/slurm-hetero/service.url", "set('hetero:1:learned', 7)")
    host.run(f"{CONTROLLER} --placement; grep '^mode = \"shadow\"' /etc/slurm-hetero/service.toml")
    assert "RestartSec=7" in (unit := host.run(f"cat {UNIT}")) and "Description=old" not in unit

    host.run(NODE)
    with connected(host, "/etc/slurm-hetero/node.url"):
        assert "Not yet seen there: n2." in host.run(CONTROLLER), "it may be down"
        with connected(host, "/root/hetero-users/nodes/n2.url"):
            with connected(host, "old.url"):
                assert "Not yet seen there: n2." in host.run(CONTROLLER)
            host.run(CONTROLLER)
    assert host.redis_listens_at() == {f"{HEAD}:6380"}
    assert ask(host, "/etc/slurm-hetero/service.url", "get('hetero:1:learned')") == "b'7'"


@pytest.mark.long
def test_an_upgrade_leaves_an_admins_own_tls_as_it_is_and_narrows_the_address_when_told(host):
    host.run(f"""{OLD_INSTALL}
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=head \\
            -addext subjectAltName=DNS:head -keyout /etc/redis/redis.key -out /etc/redis/redis.crt
        sed -i -E 's/^# (port|tls-)/\\1/' /etc/redis/slurm-hetero.conf
        sed -i 's|^redis|rediss|; s|$|?ssl_ca_certs=/etc/redis/redis.crt|' \\
            /etc/slurm-hetero/*.url /root/hetero-users/{{service,nodes/*}}.url""")
    urls = "cat /etc/slurm-hetero/*.url /root/hetero-users/nodes/*"
    before = host.run(urls)
    host.run(f"{CONTROLLER} --close")
    assert (host.run(urls), host.redis_listens_at()) == (before, {f"{HEAD}:6379"})
