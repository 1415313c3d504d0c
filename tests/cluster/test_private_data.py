"""Two users on a cluster with PrivateData: slurm-hetero shows each no more of the other than Slurm does."""

import json
import os
import pwd
import urllib.request

import pytest
from waiting import eventually

from slurm_hetero.cli.top_view import watch
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.draft import Draft
from slurm_hetero.slurm.munge import Munge

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.every_slurm,
    pytest.mark.skipif(os.geteuid() != 0, reason="acting as other users takes root"),
]

PRIVATE = "accounts,jobs,usage,users"
LAYOUT = Layout(
    (NodeLayout("cpu1", "cpu", core=0), NodeLayout("cpu2", "cpu", core=1)),
    slurm_conf={"PrivateData": PRIVATE},
    service={"apps": [{"name": "shared", "commands": ["sleep"]}]},
)
ANN, BOB = (pwd.getpwnam(name).pw_uid for name in ("nobody", "daemon"))
DRAFT = Draft(partitions=("cpu",), cores=1, command="sleep")


def by(user):
    return f"--uid={user}", "--export=NIL", "--output=/dev/null", "--chdir=/"


@pytest.fixture
def as_user(site, monkeypatch):
    """From then on, the product's commands in this process prove that they are that user."""
    site.folder.chmod(0o711)

    def switch(user):
        def sign(_, purpose):
            return site.run("munge", "-S", site.folder / "munge.sock", "-s", purpose, user=user).stdout.strip()

        monkeypatch.setattr(Munge, "sign", sign)
        return ServiceClient(site.cluster.url)

    return switch


def scrape(site, token=""):
    request = urllib.request.Request(f"{site.cluster.url}/metrics", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request, timeout=10) as reply:
        return reply.read().decode()


def start_both(site):
    bobs = site.start(*by(BOB), "--nodelist=cpu2", "--account=hush", script="/bin/sleep 600")
    anns = site.start(*by(ANN), "--nodelist=cpu1", script="/bin/sleep 600")
    eventually(lambda: site.metric("hetero_running_jobs") == 2)
    return anns, bobs


def test_nothing_tells_of_another_users_job(site, as_user, capsys):
    anns, bobs = start_both(site)
    assert site.run("squeue", "--noheader", "--format=%i", user=ANN).stdout.split() == [anns]

    status = as_user(ANN).status("", 10)
    assert [(node.name, node.running, node.pressure, [job.job for job in node.jobs]) for node in status.nodes] == [
        ("cpu1", None, {}, [anns]),
        ("cpu2", None, {}, []),
    ]
    assert (status.job_count, status.fairness, as_user(ANN).job_file(bobs)) == (None, {}, None)
    watch(site.cluster.url, "", None)
    assert "PrivateData hides" in capsys.readouterr().out
    assert json.loads(site.hetero("top", "--json").stdout)["job_count"] == 2, "root sees all"

    old, token = (site.hetero("metrics-token", *more).stdout.strip() for more in ((), ("--new",)))
    told = [[word in scrape(site, each) for word in ("hush", "cpu2")] for each in ("", old, token)]
    assert told == [[False, False], [False, False], [True, True]]


def test_a_dry_run_shows_a_shared_apps_time_only_to_the_one_user_who_ran_it(site, as_user):
    site.finish(*by(BOB), script="/bin/sleep 1")
    eventually(lambda: as_user(BOB).dry_run(DRAFT).learned_from.get("wall") == 1)
    bobs, anns = (as_user(user).dry_run(DRAFT) for user in (BOB, ANN))
    assert bobs.chosen.seconds > 0.5
    assert (anns.app, anns.learned_from, anns.chosen.seconds, anns.chosen.cost) == ("shared", {}, None, None)


@pytest.mark.long
def test_private_nodes_are_followed_with_no_restart(site, as_user, capsys):
    anns, _ = start_both(site)
    service, config = as_user(ANN), site.folder / "slurm.conf"
    assert service.health().agents.reporting == 2
    config.write_text(config.read_text().replace(PRIVATE, "nodes"))
    site.run("scontrol", "reconfigure")
    eventually(lambda: "denied" in site.run("sinfo", user=ANN, check=False).stderr)
    eventually(lambda: service.status("", 10).node_count is None)

    status = service.status("cpu1,cpu2,cpu3", 10)
    assert ([(node.name, node.mode) for node in status.nodes], status.unknown_nodes) == ([("cpu1", None)], ())
    watch(site.cluster.url, "", None)
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines() if "cpu" in line] == [[anns, "cpu1"]]
    assert "cpu2" not in scrape(site)
    for ask in (service.health, lambda: service.dry_run(DRAFT), lambda: service.advice(DRAFT)):
        with pytest.raises(HeteroError, match="PrivateData"):
            ask()
