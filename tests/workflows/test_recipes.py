"""docs/reference/recipes.md, with the real tools, on a private cluster. Run it with scripts/test-workflows."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from site_kit import HETERO, private_site
from waiting import eventually

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.demo.layout import Layout
from slurm_hetero.model.own import JobQuery

pytestmark = [pytest.mark.workflows, pytest.mark.timeout(400)]

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".venv/workflows/bin"
PROGRAM = """
def train(value):
    import os
    return value, os.environ["HETERO_DEVICE"]

def score(value):
    import os
    return -value, os.environ["HETERO_DEVICE"]

if __name__ == "__main__":
{recipe}
    print(results)
"""
ON_LOOPBACK = {
    "DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS": "{'host': '127.0.0.1', 'dashboard_address': '127.0.0.1:0'}",
    "DASK_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS": "['--host', '127.0.0.1', '--no-dashboard']",
}


@pytest.fixture(scope="module")
def site():
    with private_site(Layout(accounting=True)) as site:  # the tools ask sacct how their jobs are doing
        yield site


def recipe(tool):
    section = (ROOT / "docs/reference/recipes.md").read_text().partition(f"## {tool}\n")[2].partition("\n##")[0]
    return re.findall(r"```\w+\n(.*?)```", section, flags=re.DOTALL)


def run(site, folder, command):
    """Returns its output, and the app and device of each job that it submitted, once all have been placed."""
    service = ServiceClient(site.cluster.url, site.cluster.environment)
    earlier = {row.job for row in service.own_jobs(JobQuery()).jobs}
    own = {"PATH": f"{folder}:{TOOLS}:{site.cluster.environment['PATH']}", "XDG_CACHE_HOME": str(folder), **ON_LOOPBACK}
    output = site.run("bash", "-c", command, cwd=folder, env=site.cluster.environment | own, timeout=300).stdout
    site.clear()
    site.wait_for_pass()

    def rows():
        return [row for row in service.own_jobs(JobQuery()).jobs if row.job not in earlier]

    eventually(lambda: all(row.end and row.device for row in rows()))
    for row in rows():
        decision = service.decision(row.job)
        assert decision.outcome in ("steered", "moved"), decision
        assert (decision.chosen.node, decision.app) == (row.node, f"{os.geteuid()}/{row.app}")
    return output, sorted((row.app, row.device) for row in rows())


@pytest.mark.parametrize(("tool", "name"), [("submitit", "submitit"), ("Dask-jobqueue", "dask"), ("Parsl", "parsl")])
def test_a_python_tool(site, tmp_path, tool, name):
    (code,) = recipe(tool)
    code = code.replace("label=label", 'label=label, address="127.0.0.1"')
    (tmp_path / "flow.py").write_text(PROGRAM.format(recipe=re.sub("(?m)^", "    ", code)))
    output, jobs = run(site, tmp_path, "python flow.py && python flow.py")
    assert output.splitlines() == ["[(1, 'cpu'), (-2, 'cpu')]"] * 2
    assert jobs == [(f"{name} score", "cpu")] * 2 + [(f"{name} train", "cpu")] * 2


def test_snakemake_on_the_demo(tmp_path):
    command, *recipes = recipe("Snakemake")
    rules = """
rule all:
    input: "model.txt", "folded.txt", "a.sorted", "b.sorted"
rule sort:
    output: "{sample}.sorted"
    shell: "echo $HETERO_DEVICE > {output}"
"""
    (tmp_path / "Snakefile").write_text(rules + "".join(recipes))
    (tmp_path / "train.py").write_text("import sys\nprint(sys.argv[-1])\n")
    (tmp_path / "fold.py").write_text("import os\nprint(os.environ['HETERO_DEVICE'])\n")
    explain = "for job in $(squeue -h -t all -o %i); do slurm-hetero explain $job --json > $job.json; done"
    own = {"PATH": f"{TOOLS}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}
    demo = *HETERO, "demo", "--", "bash", "-ec", f"timeout 300 {command}{explain}"
    subprocess.run(demo, cwd=tmp_path, env=os.environ | own, check=True, timeout=380)
    decisions = [json.loads(each.read_text())["decision"] for each in tmp_path.glob("*.json")]
    assert {each["outcome"] for each in decisions} <= {"steered", "moved"}
    placed = sorted((each["app"].partition(" ")[2], each["chosen"]["device"]) for each in decisions)
    trained_on = (tmp_path / "model.txt").read_text().strip()
    assert placed == [("fold", "gpu"), ("sort", "cpu"), ("sort", "cpu"), ("train", trained_on)]
    assert [(tmp_path / name).read_text() for name in ("folded.txt", "a.sorted")] == ["gpu\n", "cpu\n"]
