"""A device list and --hetero-gpu-mem hold for as long as the job lives. The agents read a stand-in for NVML."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from trees import write
from waiting import eventually

from slurm_hetero.client.service import GPU_MEMORY
from slurm_hetero.demo.layout import Layout, NodeLayout

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]

LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0),
        NodeLayout("a1", "gpu", core=0, gres="gpu:v100:2", shards=4),  # Slurm alone takes the first
        NodeLayout("b1", "gpu", core=1, gres="gpu:a100:1", shards=2),
        NodeLayout("b2", "gpu", core=0, gres="gpu:a100:1"),
        NodeLayout("mig1", "gpu", core=1, gres="gpu:small:1,gpu:half:1"),
        NodeLayout("phi1", "phi", core=0, gres="phi:knc:1"),
        NodeLayout("phi2", "phi", core=1, gres="phi:knl:1"),
    ),
    slurm_conf={"PrivateData": "nodes", "ScronParameters": "enable"},
    plugin_settings="interactive_ms=0",
    site_rules="""
    if (job_desc.comment or ""):match("^gres") then job_desc.tres_per_node = job_desc.comment end
    if job_desc.comment == "excludes" then job_desc.exc_nodes = "cpu1" end
    """,
)
MEGABYTES = {"a1": (16160, 16160), "b1": (40536,), "b2": (81251,), "mig1": (9728, 40192)}
AGENT = (
    "import functools, os, pathlib; from slurm_hetero import cli; from slurm_hetero.agent import registry;"
    "registry.Nvml = functools.partial(registry.Nvml, pathlib.Path(os.environ['GPUS']).parent); cli.main()"
)
A100 = "--partition=gpu", "--hetero-auto=gpu:a100"
NOBODY = pwd.getpwnam("nobody")


@pytest.fixture(scope="module", autouse=True)
def agents_with_gpus(shared_site):
    folder, source = shared_site.folder, Path(__file__).parents[1] / "agent/stand_in_nvml.c"
    shared_site.cluster.environment["XDG_CACHE_HOME"] = str(folder / "cache")
    subprocess.run(["cc", "-shared", "-fPIC", "-DVERSION=1", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    for node, sizes in MEGABYTES.items():
        gpus = folder / f"driver-{node}/gpus"
        write(gpus / "0000:00:00.0", {"mig": 1} if node == "mig1" else {})
        for index, size in enumerate(sizes):
            own = gpus / (f"0000:00:00.0/{index}" if node == "mig1" else f"0000:0{index}:00.0")
            write(own, {"memory": f"{size << 20} 0", "ids": f"{index} 0"})
        variables = f"GPUS={gpus}", f"GPU_CONTROL={gpus.parent}/control", f"LD_LIBRARY_PATH={folder}"
        shared_site.kill(name := f"agent-{node}")
        agent = sys.executable, "-c", AGENT, "agent", f"--config={folder / name}.toml"
        shared_site.cluster.start(name, ["env", *variables, *agent])
    eventually(lambda: shared_site.live.gpu_megabytes(list(MEGABYTES)) == MEGABYTES, 90)
    for node in MEGABYTES:  # what they reported must outlast them
        shared_site.kill(f"agent-{node}")


@pytest.fixture
def switched_off(site):
    (site.folder / "control/off").touch()
    yield
    (site.folder / "control/off").unlink()


def refusal(site, *options, **how):
    done = site.run("sbatch", *options, "--wrap=true", check=False, **how)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def first_choice(site, *options, **how):
    """With nothing to steer it, Slurm itself keeps the job there."""
    done = site.run("sbatch", "--test-only", "--chdir=/", *options, "--wrap=true", **how)
    return done.stderr.partition(" on nodes ")[2].split()[0]


def test_a_job_waits_for_its_list_after_the_kill_switch_and_a_requeue(site):
    blockers = [site.start("--partition=gpu", "--gres=gpu:a100:1") for _ in range(2)]
    array = site.submit(*A100, "--gres=gpu:1", "--array=0-1", "--requeue")
    site.wait_for_pass()
    site.hetero("switch", "off")
    try:
        assert site.node_of(site.submit("--partition=gpu", "--gres=gpu:1")) == "a1"
        site.run("scancel", blockers[0])
        node = site.node_of(f"{array}_0")
        site.run("scancel", f"{array}_1")
        site.run("scontrol", "requeue", f"{array}_0")
        eventually(lambda: site.show(f"{array}_0")["JobState"] == "PENDING")
        site.run("scontrol", "update", f"JobId={array}_0", "StartTime=now")
        assert (node[0], site.show(f"{array}_0")["TresPerNode"][5:]) == ("b", "gpu:a100:1")
    finally:
        site.hetero("switch", "on")


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ("-p gpu --hetero-auto=gpu:a100 --gres=gpu:1 --nodes=2 --deadline=now+1day -t 5", "b[1-2]"),
        ("-p gpu --hetero-auto=gpu:a100 --gres=shard:1", "b1"),
        ("-p gpu --hetero-auto=gpu:a100,gpu:half --gpus=1 --exclude=b1 --comment=excludes", "b1"),
        ("-p phi --hetero-auto=cpu,phi:knl --gres=phi", "phi2"),
    ],
)
def test_a_list_holds_for_a_job_that_is_submitted_with_placement_off(site, switched_off, options, nodes):
    assert first_choice(site, *options.split()) == nodes


@pytest.mark.parametrize("model", ["small", "half"])
def test_a_list_picks_the_slice_within_a_node_and_the_jobs_steps_still_run(site, switched_off, model):
    options = "--partition=gpu", f"--hetero-auto=gpu:{model}", "--gpus-per-task=1", "--ntasks=1"
    assert site.output(site.submit(*options, script="srun --quiet printenv HETERO_DEVICE")) == f"gpu:{model}"


def test_a_list_holds_for_a_gpu_that_the_sites_rule_adds_and_without_the_command(site, switched_off):
    added = "gres/gpu:1" if site.cluster.slurm.version >= (23, 11) else "gres:gpu:1"
    assert first_choice(site, *A100, f"--comment={added}") == "b1"
    bare = site.cluster.environment | {"PATH": "/nowhere"}
    job = site.run(shutil.which("sbatch"), "--parsable", *A100, "--gres=gpu", "--wrap=true", env=bare).stdout.strip()
    assert site.node_of(job) == "b1"


@pytest.mark.parametrize("command", [("srun",), ("salloc", "--quiet")])
def test_a_list_holds_for_an_interactive_job(site, command):
    done = site.run(*command, *A100, "--gpus=1", "sh", "-c", "echo $SLURM_JOB_NODELIST ${SLURM_GPUS:-1}")
    assert (done.stdout.split(), done.stderr) == (["b1", "1"], "")


def test_a_list_holds_for_a_heterogeneous_srun(site):
    done = site.run("srun", *A100, "--gres=gpu:1", ":", *A100, "--gres=gpu:1", "printenv", "SLURMD_NODENAME")
    assert sorted(done.stdout.split()) == ["b1", "b2"]


def test_a_list_and_a_size_hold_for_their_own_part_of_a_heterogeneous_job(site):
    first = "--partition=gpu", "--hetero-auto=gpu:a100", "--gres=gpu:1", "--hetero-gpu-mem=60G"
    job = site.submit(*first, "--hold", ":", "--partition=gpu", "--gres=gpu:1", ":", "--partition=cpu")
    parts = [site.cluster.slurm.job(f"{job}+{part}") for part in range(3)]
    assert [[gres.device for gres in each.request.gres] for each in parts] == [["gpu:a100"], ["gpu"], []]
    assert [site.show(f"{job}+{part}")["ExcNodeList"] for part in range(3)] == ["b1", "(null)", "(null)"]


def test_only_a_list_that_can_change_the_request_starts_the_command(site):
    write(site.folder, {"bin/slurm-hetero": f"#!/bin/sh\necho >> {site.folder}/started"})
    (site.folder / "bin/slurm-hetero").chmod(0o755)
    counted = site.cluster.environment | {"PATH": f"{site.folder}/bin:{os.environ['PATH']}"}
    for options in ("--hetero-auto=gpu --gres=gpu:1", "--hetero-auto=cpu,gpu:a100", "--hetero-auto=gpu:a100 -G1"):
        first_choice(site, "--partition=gpu", *options.split(), env=counted)
        assert (site.folder / "started").exists() == options.endswith("-G1")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-p", "gpu", "--hetero-auto=gpu:h100", "--gres=gpu:1"], "This cluster has gpu:a100, gpu:half"),
        ([*A100, "--gres=gpu:v100:1"], "drop the model from --gres"),
        ([*A100, "--gres=gpu:1", "--comment=gres/gpu:v100:1"], "has gpu:v100, which is not in the list"),
        (["--hetero-auto=gpu:a100", "--gres=gpu:1"], "Give --partition one of gpu"),
        (["--hetero-auto=gpu"], "Add --gres=gpu:1"),
        ([*A100, "--hetero-gpu-mem=81G"], "Ask for at most 80G"),
    ],
)
def test_what_cannot_be_met_is_refused_with_placement_off_too(site, switched_off, options, said):
    assert said in refusal(site, *options)


@pytest.mark.parametrize(
    ("options", "node"), [("16G -w a1", "a1"), ("20G", "b1"), ("40G -x b[1-2]", "mig1"), ("41G", "b2"), ("80G", "b2")]
)
def test_gpu_memory_needs_no_table(site, options, node):
    assert first_choice(site, "--partition=gpu", *f"--hetero-gpu-mem={options}".split()) == node


def test_a_dry_run_keeps_to_a_list_and_a_size(site):
    write(site.folder, {"job.sh": "#!/bin/sh\n#SBATCH -p gpu --hetero-auto=gpu:a100,gpu:v100 --hetero-gpu-mem=60G"})
    assert " on b2" in site.hetero("explain", "--dry-run", "job.sh").stdout.splitlines()[0]


def test_a_move_goes_to_the_larger_of_two_sizes_and_stays_there(site):
    site.start("--exclusive", "--time=600")
    job = site.submit("--hetero-auto=cpu,gpu", "--hetero-gpu-mem=60G", "--time=5")
    assert (site.node_of(job), site.cluster.slurm.job(job).mark.excluded_before) == ("b2", {"b1"})


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user takes root")
def test_where_slurm_hides_its_nodes_a_job_names_a_model_and_learns_of_no_node(site):
    site.folder.chmod(0o711)
    who = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
    assert "denied" in site.run("sinfo", check=False, **who).stderr
    assert (site.status_for(NOBODY.pw_uid, GPU_MEMORY), site.status_for(0, GPU_MEMORY)) == (403, 200)
    for options in (["--hetero-gpu-mem=40G"], ["--hetero-auto=gpu:gone,gpu:a100", "--gres=gpu:1"]):
        done = site.run("sbatch", "--parsable", "--hold", "--partition=gpu", *options, "--wrap=true", **who)
        shown = site.show(done.stdout.strip())
        assert (shown["TresPerNode"][5:], shown["ExcNodeList"], done.stderr) == ("gpu:a100:1", "(null)", "")
    assert "hides its nodes" in refusal(site, "--partition=gpu", "--hetero-gpu-mem=60G", **who)


@pytest.mark.skipif(not shutil.which("scrontab"), reason="Debian 12 does not package scrontab")
@pytest.mark.parametrize("option", ["--hetero-auto", "--hetero-auto=gpu:a100", "--hetero-gpu-mem=8G"])
def test_a_crontab_is_told_that_the_options_cannot_work_there(site, option):
    write(site.folder, {"crontab": f"#SCRON {option}\n0 0 1 1 * true"})
    done = site.run("scrontab", "crontab", check=False)
    assert (done.returncode, "Let the entry run sbatch" in done.stderr) == (1, True)
    assert site.run("squeue", "--noheader").stdout == ""


def test_sizes_outlast_redis_and_then_the_service(site):
    options, fresh = ("--partition=gpu", "--hetero-gpu-mem=60G"), site.folder / "another-cache"
    first_choice(site, *options)
    os.kill(site.cluster.pid("redis"), signal.SIGKILL)
    assert first_choice(site, *options, env=site.cluster.environment | {"XDG_CACHE_HOME": str(fresh)}) == "b2"
    site.kill("service")
    assert (first_choice(site, *options), first_choice(site, *A100, "--gres=gpu:1")) == ("b2", "b1")
    shutil.rmtree(fresh)
    said = refusal(site, *options, env=site.cluster.environment | {"XDG_CACHE_HOME": str(fresh)})
    assert "on a1,b[1-2],mig1 is not known. The service did not answer" in said
