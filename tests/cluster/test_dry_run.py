import json
import re

import pytest
from site_kit import BUSY, HETERO, HOG

pytestmark = pytest.mark.cluster


def dry_run(site, lines, *options, check=True):
    (site.folder / "job.sh").write_text(f"#!/bin/sh\n{lines}\n")
    return site.hetero("explain", "--dry-run", "job.sh", *options, check=check)


def test_it_names_the_slot_that_the_job_then_gets_and_submits_nothing(site):
    site.teach(("solver", "cpu", 900), ("solver", "gpu", 60))
    busy = site.start_measured("cpu1", BUSY)
    site.wait_for_pass()
    assert "would be steered to cpu on cpu2" in dry_run(site, f"#SBATCH --hetero-auto\n{HOG}").stdout
    for _ in range(2):  # the first must not keep the one GPU
        chosen = json.loads(dry_run(site, "#SBATCH --hetero-auto=cpu,gpu -t 30\n./solver", "--json").stdout)["decision"]
        assert (chosen["outcome"], chosen["chosen"]["node"]) == ("moved", "gpu1")
        assert chosen["chosen"]["seconds"] == pytest.approx(60, rel=0.2)
    assert site.run("squeue", "--noheader", "--format=%i").stdout.split() == [busy]
    assert site.node_of(site.run("sbatch", "--parsable", "job.sh").stdout.strip()) == "gpu1"


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("#SBATCH -p gpu --gpus 1", "with --hetero-auto, it would be steered to gpu on gpu1"),
        ("#SBATCH -w cpu1", "left to Slurm, since it has --nodelist"),
        ("#SBATCH --partition=none", "partition"),
        ("#SBATCH --hetero-auto=tpu", "Valid devices"),
    ],
)
def test_it_reads_the_scripts_options(site, lines, said):
    site.wait_for_pass()
    done = dry_run(site, lines, check=False)
    assert said in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--mem=2GB --nodes=1-1 --gres=none", "steered to cpu on cpu"),
        ("--constr=cpu2 -t1-0", "steered to cpu on cpu2"),
        ("--part=gpu --gpus-per-n=1", "steered to gpu on gpu1"),
        ("-p gpu --gpus-per-socket=1 --sockets-per-node=1", "left to Slurm, since it has --"),
        ("--mem=5GB", "node configuration is not available"),
    ],
)
def test_it_reads_a_header_as_sbatch_does(site, options, said):
    site.wait_for_pass()
    done = dry_run(site, f"#SBATCH {options}", check=False)
    assert said in done.stdout + done.stderr
    assert (done.returncode == 0) == (site.run("sbatch", "--test-only", "job.sh", check=False).returncode == 0)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("-C cpu2 -Q job.sh -C cpu1 --epochs 3", "steered to cpu on cpu2"),
        ("-pgpu --gpus 1 --ntasks-per-gpu=1 -c2 --hetero-app mine job.sh", "App: mine"),
        ("job.sh -- --json", "\nApp: other"),
        ("-C cpu2 --hetero-auto=off job.sh", "--hetero-auto=off. Slurm would put it on cpu2, in the partition cpu."),
        ("--wrap true -C [cpu2*1]", "without parentheses.\n"),
        ("-C cpu2 : -p gpu job.sh", "heterogeneous job. Slurm would put it on cpu2,gpu1"),
        ("--nonsense job.sh", "unrecognized option"),
    ],
)
def test_it_takes_what_sbatch_would(site, words, said):
    (site.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH --hetero-app=other\n./solver\n")
    site.wait_for_pass()
    done = site.hetero("explain", "--dry-run", *words.split(), check=False)
    assert said in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert site.run("squeue", "--noheader").stdout == ""


def test_it_shows_where_slurm_would_put_a_job_that_is_left_to_it(site):
    (site.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH --gpus-per-socket=1 --sockets-per-node=1\ntrue\n")
    environment = site.cluster.environment | {"SBATCH_PARTITION": "gpu"}
    answer = json.loads(site.run(*HETERO, "explain", "--dry-run", "job.sh", "--json", env=environment).stdout)
    assert (answer["nodes"], answer["decision"]) == (["gpu1"], None)


def test_it_sets_the_request_against_the_apps_last_runs(site):
    site.finish("--hetero-app=brief", script="sleep 1")
    said = dry_run(site, "#SBATCH --hetero-app=brief --time=2-0 --mem=3G\ntrue").stdout
    assert re.search(
        r"Your last run took [\d.]+ s.*\. You ask for 2 days and 3.0 GiB\.\n.*--time=0:05:00 would do", said
    )
    assert "You ask for 2 days" in dry_run(site, "#SBATCH --hetero-app=brief --time=2-0 -w cpu1\ntrue").stdout
    assert site.run("sbatch", "--parsable", "--hetero-auto", "job.sh").stderr == ""
