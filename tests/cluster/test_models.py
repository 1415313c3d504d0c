"""A partition for each model, and models that only the agents know. The agents are told their names."""

import json
import shutil
import time
import tomllib

import pytest
import tomli_w
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

LAYOUT = Layout(
    nodes=(
        NodeLayout("n1", "old", core=0, gres="gpu:a100:1", agent={"cpu_model": "haswell", "gpu_model": "a100-40gb"}),
        NodeLayout("n2", "new", core=1, gres="gpu:a100:1", agent={"cpu_model": "rome", "gpu_model": "a100-80gb"}),
    ),
    service={"devices": {}},
)
BOTH = "--partition=old,new"
SHOW = "echo $SLURM_JOB_PARTITION $HETERO_DEVICE $(srun --quiet printenv HETERO_MODEL)"


@pytest.fixture(scope="module", autouse=True)
def own_cache(shared_site):
    shared_site.cluster.environment["XDG_CACHE_HOME"] = str(shared_site.folder / "cache")


@pytest.mark.parametrize(
    ("options", "slow", "fast", "seen"),
    [
        ((), "cpu:haswell", "cpu:rome", "new cpu rome"),
        ((), "cpu:rome", "cpu:haswell", "old cpu haswell"),
        (("--gres=gpu:1",), "gpu:a100-40gb", "gpu:a100-80gb", "new gpu:a100 a100-80gb"),
    ],
)
def test_a_job_with_several_partitions_gets_the_model_that_suits_it(site, options, slow, fast, seen):
    site.teach((app := fast.replace(":", "-"), slow, 50), (app, fast, 10))
    job = site.finish(BOTH, "--hetero-auto", f"--hetero-app={app}", *options, script=SHOW)
    assert (site.output(job), site.history.summary(int(job)).device) == (seen, fast)


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ("--hetero-auto=cpu:rome", "new cpu rome"),
        ("--hetero-auto=cpu:rome --gpus=1", "new gpu:a100 a100-80gb"),
        ("--hetero-auto", "new gpu:a100 a100-80gb"),
    ],
)
def test_a_gpu_that_comes_with_a_whole_node_is_not_the_device_of_a_job_that_lists_only_cpus(site, options, seen):
    assert site.output(site.submit("--partition=new", "--exclusive", *options.split(), script=SHOW)) == seen


def test_top_and_the_metrics_show_the_models(site):
    site.finish(BOTH, "--hetero-auto=cpu:rome")
    assert site.metric("hetero_device_nodes", device="gpu:a100-80gb") == 1
    assert site.metric("hetero_decisions_total", device="cpu", model="rome") > 0
    nodes = json.loads(site.hetero("top", "--json").stdout)["nodes"]
    assert [node["devices"] for node in nodes] == [["cpu:haswell", "gpu:a100-40gb"], ["cpu:rome", "gpu:a100-80gb"]]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--hetero-auto=cpu:genoa", "This cluster has cpu:haswell, cpu:rome"),
        ("--hetero-auto=cpu:rome", "Give --partition one of new"),
        ("--hetero-auto=cpu:rome,gpu --hetero-variant=cpu:rome,time=5", "give the job's needs on a CPU with"),
    ],
)
def test_a_list_that_cannot_hold_is_refused(site, options, said):
    assert said in site.run("sbatch", *options.split(), "--wrap=true", check=False).stderr


def test_a_cpu_model_is_refused_where_the_command_is_missing(site):
    bare, options = site.cluster.environment | {"PATH": "/nowhere"}, (BOTH, "--hetero-auto=cpu:rome", "--wrap=true")
    assert "needs the command" in site.run(shutil.which("sbatch"), *options, check=False, env=bare).stderr


def test_a_list_holds_with_the_service_and_the_agents_dead(site):
    blocker = site.start(BOTH, "--hetero-auto=cpu:rome", "--exclusive")
    for name in ("service", "agent-n1", "agent-n2"):
        site.kill(name)
    lists = ["--hetero-auto=cpu:rome"], ["--hetero-auto=gpu:a100-80gb", "--gres=gpu:a100:1"]
    jobs = [site.submit(BOTH, "--begin=now", *options, script="echo $HETERO_MODEL") for options in lists]
    site.hetero("release", "--all")
    assert site.node_of(site.submit(BOTH, script="true")) == "n1"
    assert [site.show(job)["JobState"] for job in jobs] == ["PENDING"] * 2
    site.run("scancel", blocker)
    eventually(lambda: list(map(site.output, jobs)) == ["rome", "a100-80gb"])

    uncached = site.cluster.environment | {"XDG_CACHE_HOME": str(site.folder / "empty")}
    refusal = site.run("sbatch", BOTH, "--hetero-auto=cpu:rome", "--wrap=true", check=False, env=uncached).stderr
    assert "submit again later. Or write cpu in the list with no model" in refusal
    assert site.output(site.submit("--partition=new", "--hetero-auto=cpu", "--begin=now", script="echo ran")) == "ran"


@pytest.fixture
def half_held_out(site):
    def set_share(share):
        for path in site.folder.glob("agent-*.toml"):
            path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | {"policy": {"holdout": share}}))
        eventually(lambda: site.metric("hetero_holdout_share_ratio") == share)
        with site.connection.use() as client:
            since, _ = json.loads(client.get("hetero:1:holdout"))["periods"][-1]
        eventually(lambda: time.time() > since)

    set_share(0.5)
    yield
    set_share(0)


@pytest.mark.long
def test_a_job_that_is_held_out_keeps_to_its_list_and_is_otherwise_slurms(site, half_held_out):
    def first_held_out(flag):
        jobs = (site.finish(BOTH, flag, "--hetero-app=held", script=SHOW) for _ in range(25))
        return next(job for job in jobs if site.history.summary(int(job)).drawn.held_out)

    site.teach(("held", "cpu:haswell", 5000), ("held", "cpu:rome", 10))
    listed, bare = first_held_out("--hetero-auto=cpu:rome"), first_held_out("--hetero-auto")
    assert (site.output(listed), site.output(bare)) == ("new cpu rome", "old cpu haswell")
    site.restart_service()
    assert "was left to Slurm, within its owner's limits: it was drawn at random" in site.explain(bare)["summary"]
    assert "Left to Slurm: it was drawn at random" in site.hetero("jobs").stdout
    eventually(lambda: site.metric("hetero_holdout_submissions", group="held_out") == 2)
    site.hetero("report", f"--config={site.folder}/service.toml")
    assert "Run time: not yet clear" in (site.folder / "hetero-report.html").read_text()
