"""Real jobs in each kind of trouble, from their output to their owners' mail. Only the GPU is a stand-in."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from site_kit import private_site
from trees import write
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout

pytestmark = [pytest.mark.cluster, pytest.mark.long, pytest.mark.every_slurm]

AGENT = (
    "import functools, os, pathlib; from slurm_hetero import cli; from slurm_hetero.agent import registry;"
    "registry.Nvml = functools.partial(registry.Nvml, pathlib.Path(os.environ['GPUS']).parent); cli.main()"
)
ODD_NAME = "$(touch x); `y`\n~!z"


def counting(steps, total):
    return f'for n in $(seq {steps}); do echo "step $n/{total}"; sleep 0.3; done; sleep 600'


def give_an_idle_gpu(site):
    folder, source = site.folder, Path(__file__).parents[1] / "agent/stand_in_nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-DVERSION=1", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    write(folder / "driver/gpus/0000:00:00.0", {"memory": "40 0", "percents": "0 0", "processes": ""})
    variables = f"GPUS={folder}/driver/gpus", f"GPU_CONTROL={folder}/driver/control", f"LD_LIBRARY_PATH={folder}"
    site.kill("agent-gpu1")
    agent = sys.executable, "-c", AGENT, "agent", f"--config={folder}/agent-gpu1.toml"
    site.cluster.start("agent-gpu1", ["env", *variables, *agent])


def test_each_trouble_is_shown_and_told_once_even_by_two_leaders(tmp_path):
    mails, told, mail = tmp_path / "mails", tmp_path / "told", tmp_path / "mail"
    mail.write_text(f'#!/bin/sh\necho "$1|$2|$3|$(head -1)" >> {mails}\n')
    mail.chmod(0o755)
    mails.touch()
    notices = {"after_seconds": 2, "command": ["sh", "-c", f'echo "$SLURM_JOB_ID $HETERO_NOTICE" >> {told}']}
    nodes = NodeLayout("cpu1", "cpu", core=0, slots=4), NodeLayout("gpu1", "gpu", core=1, gres="gpu:1")
    with private_site(Layout(nodes, slurm_conf={"MailProg": mail}, service={"notices": notices})) as site:
        marked, wants_mail = "--hetero-auto", ("--mail-type=FAIL", "--mail-user=ann@example.org")
        stalled = site.submit(marked, script=counting(25, 100))
        late = site.submit(marked, *wants_mail, "--time=10", f"--job-name={ODD_NAME}", script=counting(9000, 9000))
        sound = site.submit(marked, *wants_mail, "--time=600", script=counting(9000, 9000))
        give_an_idle_gpu(site)
        idle = site.submit(marked, "--mail-type=END", "--partition=gpu", "--gres=gpu:1")
        eventually(lambda: site.metric("hetero_notices_total", result="sent") == 5, 120)

        def shown():
            rows = {row["job"]: row for row in json.loads(site.hetero("jobs", "--json").stdout)["jobs"]}
            assert 0 < rows[late]["done"] < 0.1 and 2500 < rows[late]["expected_end"] - rows[late]["start"] < 9000
            flags = "misses_limit", "stalled", "gpu_idle"
            return {
                job: [flag for flag in flags if row[flag]] for job, row in rows.items() if row["state"] == "running"
            }

        troubles = {stalled: ["stalled"], late: ["misses_limit"], sound: [], idle: ["gpu_idle"]}
        assert shown() == troubles
        assert (site.metric("hetero_troubled_jobs"), site.metric("hetero_node_idle_gpus", node="gpu1")) == (3, 1)
        site.restart_service()
        eventually(lambda: site.metric("hetero_troubled_jobs") == 3)
        site.wait_for_pass()
        site.wait_for_pass()
        assert (shown(), site.metric("hetero_notices_total")) == (troubles, 0)
        assert sorted(told.read_text().splitlines()) == [f"{job} {own[0]}" for job, own in troubles.items() if own]
        of_late, of_idle = sorted(each for each in mails.read_text().splitlines() if "|Slurm job " in each)
        assert re.match(rf"-s\|Slurm job {late} will miss its time limit of 10 min: .*\|ann@example.org\|", of_late)
        assert "($(touch x); `y`?~!z) on cpu1" in of_late
        assert re.match(
            rf"-s\|Slurm job {idle} has left its GPU idle for \d+ s\|{site.show(idle)['MailUser']}\|", of_idle
        )
