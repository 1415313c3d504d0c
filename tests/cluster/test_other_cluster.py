"""`sbatch --clusters`, with a second slurmctld on the same slurmdbd. Its nodes have no daemons."""

import re
import shutil

import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.demo.machine import program
from slurm_hetero.demo.ports import free_ports
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.sample import GPU_MEMORY_TOTAL, NodeSample

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    nodes=(NodeLayout("n1", "gpu", core=0, gres="gpu:a100:1"),),
    accounting=True,
    plugin_settings="gpu_memory=a100:80G interactive_ms=20000",
)
FAR_NODES = {"n1": "a100", "n2": "h100_80gb", "n3": "v100"}


@pytest.fixture(scope="module", autouse=True)
def far_cluster(shared_site):
    site, far, (port,) = shared_site, shared_site.folder / "far", free_ports(1)
    site.cluster.environment["XDG_CACHE_HOME"] = str(site.folder / "cache")
    site.live.publish("n1", NodeSample(gpus=({GPU_MEMORY_TOTAL: 80 << 30},)), NodePolicy(), 1)
    far.mkdir()
    for name in ("job_submit.lua", "cgroup.conf"):
        shutil.copy(site.folder / name, far)
    own = "ClusterName|SlurmctldPort|StateSaveLocation|SlurmctldPidFile|NodeName|PartitionName"
    lines = [
        re.sub(rf"(?m)^({own})=.*$", "", (site.folder / "slurm.conf").read_text()),
        *("ClusterName=far", f"SlurmctldPort={port}", f"StateSaveLocation={far}", f"SlurmctldPidFile={far}/pid"),
        *(
            f"NodeName={name} NodeAddr=127.0.0.1 Port={own_port} RealMemory=999 Gres=gpu:{model}:1"
            for (name, model), own_port in zip(FAR_NODES.items(), free_ports(3), strict=True)
        ),
        "PartitionName=gpu Nodes=ALL Default=YES\n",
    ]
    (far / "slurm.conf").write_text("\n".join(lines))
    site.cluster.start("far", ["env", f"SLURM_CONF={far}/slurm.conf", program("slurmctld"), "-D"])
    eventually(lambda: "n3" in site.run("sinfo", "--clusters=far", "--Node", check=False).stdout, 60)


def request_there(site, *options, **variables):
    environment = site.cluster.environment | variables
    done = site.run("sbatch", "--parsable", "--hold", *options, "--wrap=true", env=environment)
    job, cluster = done.stdout.strip().split(";")
    shown = site.run("scontrol", f"--clusters={cluster}", "show", "job", job).stdout
    return cluster, *re.search(r"ExcNodeList=(\S+).*TresPerNode=gres.(\S+)", shown, re.DOTALL).groups()


def test_a_size_is_looked_up_on_the_cluster_that_takes_the_job(site):
    expected = "far", "(null)", "gpu:h100_80gb:1"
    assert request_there(site, "-M", "far", "--hetero-gpu-mem=60G") == expected
    assert request_there(site, "--hetero-gpu-mem=60G", SBATCH_CLUSTERS="far") == expected
    assert request_there(site, "-M", "hetero", "--hetero-gpu-mem=60G") == ("hetero", "(null)", "gpu:a100:1")


def test_so_is_a_list(site):
    options = "--gres=gpu:1", "--hetero-auto=gpu:a100,gpu:v100"
    assert request_there(site, *options, SLURM_CLUSTERS="far") == ("far", "n2", "gpu:1")
    assert request_there(site, "-M", "far,hetero", *options)[1:] == ("(null)", "gpu:a100:1")


@pytest.mark.parametrize(
    ("options", "said"),
    [("-M far --gres=gpu:a100:1", "Set HETERO_URL to the service of far"), ("-M far,hetero", "--clusters just one")],
)
def test_a_size_that_is_known_only_here_is_not_taken_for_another_clusters(site, options, said):
    done = site.run("sbatch", "--hetero-gpu-mem=60G", *options.split(), "--wrap=true", check=False)
    assert (done.returncode, said in done.stderr) == (1, True), done.stderr


def test_an_interactive_job_gets_no_advice_about_this_clusters_nodes(site):
    done = site.run("srun", "-M", "far", "--hetero-auto", "--test-only", "true", check=False)
    assert "since it is for another cluster" in done.stderr
