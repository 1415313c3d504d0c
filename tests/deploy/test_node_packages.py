"""A compute node gets only the packages in deploy/node-packages.txt. benchmarks/install.py makes a real install."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import grimp
import pytest

from slurm_hetero.demo.machine import shipped

DEPLOY = shipped("deploy")
LISTED = set(re.findall(r"^[\w-]+", (DEPLOY / "node-packages.txt").read_text(), flags=re.MULTILINE))
COMMANDS = "agent", "apps", "explain", "jobs", "profile", "progress", "top"
RUN_ON_A_NODE = (
    *(f"cli.{name}" for name in COMMANDS),
    *("client.hook", "profile.trial", "opencl.peaks", "opencl.probes", "agent.bandwidth_probe", "agent.memory_probe"),
)


@pytest.fixture(scope="module")
def left_out():
    """The modules of the product's other packages."""
    needed = {re.match(r"[\w-]+", each)[0] for each in requires("slurm-hetero") if "extra ==" not in each}
    assert needed > LISTED
    others = needed - LISTED
    found = packages_distributions().items()
    return {module for module, names in found if others & {name.lower().replace("_", "-") for name in names}}


def test_nothing_that_runs_on_a_node_imports_a_package_that_it_lacks(left_out):
    graph = grimp.build_graph("slurm_hetero", include_external_packages=True, cache_dir=None)
    chains = [
        graph.find_shortest_chain(f"slurm_hetero.{start}", package)
        for start in RUN_ON_A_NODE
        for package in left_out & graph.modules
    ]
    assert {"scipy", "sklearn", "matplotlib"} < left_out and list(filter(None, chains)) == []


def test_without_them_the_command_starts_and_says_what_to_do_about_one_that_needs_them(left_out):
    code = f"import sys; sys.modules.update(dict.fromkeys({left_out})); from slurm_hetero.__main__ import main; main()"
    command = [sys.executable, "-c", code, "serve", "--config", DEPLOY / "service.toml"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "install login" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("kind", "has", "gets"),
    [("node", "numpy", "a"), ("image", "numpy", "a"), ("node", "sklearn", "a b"), ("login", "numpy", "a b")],
)
def test_a_node_gets_the_few_unless_it_has_all(tmp_path, kind, has, gets):
    script = f"""mkdir -p wheels opt/lib/python3.9/site-packages/{has}; touch wheels/{{a,b}}.whl
        echo a.whl > node-wheels; echo true > python
        . {DEPLOY}/install/package.sh; kit=. kind={kind} prefix=opt; check_kit; wheels"""
    said = subprocess.run(["bash", "-euc", script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"(\w)\.whl", said) == gets.split()
