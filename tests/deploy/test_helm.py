import json
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.config import load_config
from slurm_hetero.service.config import ServiceConfig

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="install helm, or micromamba for scripts/setup")

CHART = Path(__file__).parents[2] / "helm"
EVERYTHING = """
service:
  port: 9000
  config:
    keep_days: 7
    policy: {mode: "on", patience_seconds: 1200000, max_slowdown: 1.5}
    canary: {accounts: ['a"b'], share: 0.1}
    devices: {"gpu:a100": {partition: gpu, gres: "gpu:a100:1", max_cores: 16}}
    apps: [{name: gromacs, commands: [gmx mdrun], devices: [cpu, gpu]}]
agent: {privileged: true, config: {disabled_sources: [perf], policy: {mode: "off"}}}
redis: {tlsSecret: tls, storageClass: fast}
slurm: {keySecret: slurm-key}
image: {pullSecrets: [login]}
serviceMonitor: {enabled: true, labels: {release: watch}, tokenSecret: scrape}
prometheusRule: {enabled: true}
dashboards: {enabled: true}
"""
NO_MUNGE = "slurm: {keySecret: slurm-key, mungeSecret: ''}"


def helm(*command, values=""):
    return subprocess.run(["helm", *command, CHART, "--values=-"], input=values, capture_output=True, text=True)


def render(values=""):
    done = helm("template", "site", values=values)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def loaded(objects, name, model, folder):
    (folder / name).write_text(objects["ConfigMap", f"site-{name}"]["data"][f"{name}.toml"])
    return load_config(folder / name, model)


@pytest.mark.parametrize("values", ["", EVERYTHING, NO_MUNGE], ids=["defaults", "everything", "no munge"])
def test_it_lints_and_each_pod_finds_what_it_names(values, tmp_path):
    assert helm("lint", "--strict", values=values).returncode == 0
    objects = render(values)
    for workload in (each["spec"] for each in objects.values() if "template" in each.get("spec", {})):
        pod = workload["template"]["spec"]
        claims = [claim["metadata"] for claim in workload.get("volumeClaimTemplates", [])]
        mounts = {mount["name"] for container in pod["containers"] for mount in container["volumeMounts"]}
        assert mounts == {volume["name"] for volume in pod["volumes"] + claims}
        assert workload["selector"]["matchLabels"] == workload["template"]["metadata"]["labels"]
    for kind, name, model in (("Deployment", "service", ServiceConfig), ("DaemonSet", "agent", AgentConfig)):
        container = objects[kind, f"site-{name}"]["spec"]["template"]["spec"]["containers"][0]
        assert container["image"] == f"slurm-hetero:{version('slurm-hetero')}"
        for path in (Path(container["args"][-1]), loaded(objects, name, model, tmp_path).redis_url_file):
            assert any(path.is_relative_to(mount["mountPath"]) for mount in container["volumeMounts"])


def test_by_default_two_replicas_run_in_shadow_mode_with_no_custom_resource(tmp_path):
    objects = render()
    assert objects["Deployment", "site-service"]["spec"]["replicas"] == 2
    assert loaded(objects, "service", ServiceConfig, tmp_path).policy.mode == "shadow"
    assert {"ServiceMonitor", "PrometheusRule"}.isdisjoint(kind for kind, _ in objects)
    assert "site-redis" not in {name for _, name in render("redis: {enabled: false}")}


def test_values_reach_the_configs_the_rules_and_the_dashboards(tmp_path):
    objects = render(EVERYTHING)
    service = loaded(objects, "service", ServiceConfig, tmp_path)
    assert (service.port, service.policy.patience_seconds, service.canary.accounts) == (9000, 1200000, ('a"b',))
    assert (service.devices["gpu:a100"].max_cores, service.apps[0].commands) == (16, ("gmx mdrun",))
    assert loaded(objects, "agent", AgentConfig, tmp_path).policy.mode == "off"
    alerts = yaml.safe_load((CHART.parent / "deploy/prometheus/alerts.yml").read_text())
    assert objects["PrometheusRule", "site-alerts"]["spec"] == alerts
    boards = {json.loads(text)["uid"] for text in objects["ConfigMap", "site-dashboards"]["data"].values()}
    assert boards == {"hetero-cluster", "hetero-gain", "hetero-node", "hetero-health"}
    (endpoint,) = objects["ServiceMonitor", "site-monitor"]["spec"]["endpoints"]
    assert endpoint["authorization"] == {"credentials": {"name": "scrape", "key": "token"}}
    watched = objects["ServiceMonitor", "site-monitor"]["spec"]["selector"]["matchLabels"]
    assert watched.items() <= objects["Service", "site-service"]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("values", "plain", "tls", "secret"),
    [
        ("", 0, 6380, "slurm-hetero-redis"),
        ("redis: {plainPort: true}", 6379, 6380, "slurm-hetero-redis"),
        ("redis: {tlsSecret: own}", 0, 6379, "own"),
    ],
)
def test_redis_takes_tls_and_nothing_else_unless_asked(values, plain, tls, secret):
    objects = render(values)
    pod = objects["StatefulSet", "site-redis"]["spec"]["template"]["spec"]
    assert f"--port {plain} --tls-port {tls} " in " ".join(pod["containers"][0]["args"])
    assert [each["secret"]["secretName"] for each in pod["volumes"] if each["name"] == "tls"] == [secret]
    inside = {each["name"]: each["containerPort"] for each in pod["containers"][0]["ports"]}
    offered = {each["port"]: inside[each["targetPort"]] for each in objects["Service", "site-redis"]["spec"]["ports"]}
    assert offered == {port: port for port in (plain, tls) if port}


def test_under_auth_slurm_only_sackd_has_the_key_and_the_service_has_its_socket():
    pod = render(NO_MUNGE)["Deployment", "site-service"]["spec"]["template"]["spec"]
    (key,) = (each["name"] for each in pod["volumes"] if "slurm-key" in str(each))
    mounts = {each["name"]: {m["mountPath"]: m["name"] for m in each["volumeMounts"]} for each in pod["containers"]}
    assert {name: key in own.values() for name, own in mounts.items()} == {"service": False, "sackd": True}
    assert mounts["service"]["/run/slurm"] == mounts["sackd"]["/run/slurm"]
    assert "slurm.keySecret" in helm("template", values="slurm: {mungeSecret: ''}").stderr


@pytest.mark.parametrize(
    "values", ["service: {replica: 3}", "service: {config: {port: 1}}", "agent: {config: {policy: {mode: on}}}"]
)
def test_the_schema_refuses_a_mistake(values):
    assert "schema" in helm("template", values=values).stderr
