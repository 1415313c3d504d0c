"""Every panel's query, on a real Prometheus that scrapes the private cluster with its token."""

import json
import re
import time
import urllib.parse
import urllib.request

import pytest
from builders import drawn_job
from site_kit import BUSY, HOG
from waiting import eventually

from slurm_hetero.demo.layout import Layout
from slurm_hetero.demo.machine import shipped
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.model.sample import STRAY_GPUS, NodeSample

pytestmark = [pytest.mark.cluster, pytest.mark.long]

DEPLOY = shipped("deploy")
LAYOUT = Layout(slurm_conf={"PrivateData": "jobs,usage,accounts,users"})
ODD_ACCOUNT = 'a"b\\c{d}'


@pytest.fixture
def ask_prometheus(site):
    config = (DEPLOY / "prometheus/scrape.yml").read_text()
    for sites, ours in (("head:9787", site.cluster.url[7:]), ("15s", "1s"), ("alerts", f"{DEPLOY}/prometheus/alerts")):
        config = config.replace(sites, ours)
    (site.folder / "slurm-hetero.token").write_text(site.hetero("metrics-token").stdout)
    config = config.replace("# authorization", "authorization").replace("/etc/prometheus", str(site.folder))
    (site.folder / "prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    site.cluster.start("prometheus", ["prometheus", f"--web.listen-address={address}", "--storage.tsdb.path=tsdb",
                                      "--config.file=prometheus.yml"])  # fmt: skip

    def ask(query, instant=True):
        """The labels of each series with a number. Grafana draws a graph from a range query."""
        span = {} if instant else {"start": time.time() - 300, "end": time.time(), "step": 1}
        path = f"query{'' if instant else '_range'}?{urllib.parse.urlencode({'query': query, **span})}"
        with urllib.request.urlopen(f"http://{address}/api/v1/{path}", timeout=30) as reply:
            found = json.load(reply)["data"]["result"]
        return [e["metric"] for e in found if any(value != "NaN" for _, value in e.get("values") or [e["value"]])]

    site.cluster.wait_until_up("prometheus", lambda: ask("up == 1"))
    return ask


def queries():
    """Each with whether it is instant, and the labels that its legend or its variable needs."""
    for path in (DEPLOY / "grafana/dashboards").glob("*.json"):
        board = json.loads(path.read_text())
        for variable in (each for each in board["templating"]["list"] if each["type"] == "query"):
            metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
            yield metric, True, {label}
        for target in (target for panel in board["panels"] for target in panel["targets"]):
            query = target["expr"].replace("${node}", "cpu1").replace("$__rate_interval", "5m")
            yield query, target.get("instant", False), set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))


def lacking_data(ask):
    found = ((query, ask(query, instant), labels) for query, instant, labels in queries())
    return [query for query, series, labels in found if not series or any(labels - each.keys() for each in series)]


def test_every_panel_gets_data(site, ask_prometheus):
    for number in range(1000, 1050):  # a comparison takes more jobs than there is time to run
        ended = {"start": int(time.time()) - 60, "end": int(time.time()), "forgotten": True}
        site.history.add_finished(drawn_job(number, number % 2 == 0).model_copy(update=ended), [])
    site.start_measured("cpu1", BUSY, f"--account={ODD_ACCOUNT}")
    for _ in range(3):  # a rate needs two values, and the predictor checks itself on an app that it knows
        site.finish("--hetero-auto", "--exclude=cpu2", script=f"timeout 3 {HOG}; true")
    site.start_measured("cpu1", BUSY)
    with (site.folder / "agent-cpu1.toml").open("a") as config:
        config.write("mode = 7\n")
    # No real source can be made to fail on demand, so the node's agent is stood in for from here on.
    sample = eventually(lambda: (each := site.live.samples(["cpu1"])["cpu1"]).policy_error and each)
    site.kill("agent-cpu1")
    faulty = sample.model_copy(update={"sources": {**sample.sources, "nvml": "hung"}})
    site.live.publish("cpu1", faulty, site.live.policies(["cpu1"])["cpu1"], 120)
    site.start("--partition=gpu", "--gres=gpu:1")
    site.kill("agent-gpu1")  # it has no real GPU to read
    site.live.publish("gpu1", NodeSample(readings={STRAY_GPUS: 0}), site.live.policies(["gpu1"])["gpu1"], 120)

    deadline = time.monotonic() + 30
    while (empty := lacking_data(ask_prometheus)) and time.monotonic() < deadline:
        time.sleep(1)
    assert (empty, len(list(queries())) > 30) == ([], True)
    assert ODD_ACCOUNT in {each["account"] for each in ask_prometheus("hetero_account_jain_index")}

    login = {"Authorization": f"Bearer {site.hetero('metrics-token').stdout.strip()}"}
    with urllib.request.urlopen(
        urllib.request.Request(f"{site.cluster.url}/metrics", headers=login), timeout=30
    ) as reply:
        exported = reply.read().decode()
    site.run("promtool", "check", "metrics", input=exported)
    names = set(re.findall(r"^# TYPE (\w+)", exported, flags=re.MULTILINE))
    assert all(name.startswith(("hetero_", "process_")) for name in names)
    assert not re.search(r"[{,](job|job_?id|user|uid)=", exported)
    in_alerts = re.findall(r"hetero_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())
    assert {re.sub(r"_(sum|count)$", "", name) for name in in_alerts} <= names
    manual = (DEPLOY.parent / "docs/reference/metrics.md").read_text()
    assert [name for name in names if name[0] == "h" and not name.endswith("_created") and name not in manual] == []
