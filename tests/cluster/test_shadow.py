"""Shadow mode, on a cluster with neither the plugin nor the Lua module."""

import json
import os
import re

import pytest
from site_kit import HOG
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.run import Run

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    nodes=(NodeLayout("cpu1", "cpu", core=0), NodeLayout("cpu2", "cpu", core=1)),
    slurm_conf={"JobSubmitPlugins": '""', "PlugStackConfig": "/dev/null"},
    service={"policy": {}},  # it is the default
    undo_timer=False,
)


def test_every_job_is_decided_and_reported_and_none_is_changed(site):
    assert site.run("sbatch", "--hetero-auto", "--wrap=true", check=False).returncode != 0
    app = f"{os.geteuid()}/sha256sum"  # with no runs, its saving would be a guess
    site.history.add_runs([Run(app, "cpu", 100), Run(app, "cpu", 400, (app,))] * 5)
    site.finish(script="sleep 2")
    first = site.start_measured("cpu1", HOG)
    site.wait_for_pass()
    second = site.start(script=f"timeout 6 {HOG}; true")
    decision = eventually(lambda: site.history.decision(second))
    assert (decision.outcome, decision.app.partition("/")[2]) == ("shadow", "sha256sum")
    assert (site.node_of(second), decision.actual.node, decision.chosen.node) == ("cpu1", "cpu1", "cpu2")
    assert decision.saving > 0.1
    assert "would have gone to cpu on cpu2" in site.hetero("explain", second).stdout
    assert eventually(lambda: site.history.decision(first)).outcome == "shadow"

    assert eventually(lambda: site.history.summary(int(second))).saving == decision.saving
    site.hetero("report", "report.html")
    page = (site.folder / "report.html").read_text()
    assert re.search(r"neighbours cost (?!0\.0 min \(0\.0%)", page) and "1 of them had a better slot free" in page

    # Reading a script, like an update, would take rights.
    assert (site.calls("REQUEST_UPDATE_JOB"), site.calls("REQUEST_BATCH_SCRIPT")) == (0, 0)


def test_doctor_asks_for_no_plugin_and_no_rights(site):
    checks = json.loads(site.hetero("doctor", "--json").stdout)["checks"]
    assert {each["check"]: each["state"] for each in checks}["plugin"] == "ok"
    printed = site.hetero("doctor").stdout
    assert "not needed yet" in printed and "the service needs none" in printed
    assert "no job is steered" in printed
