import csv
import subprocess
import sys
from dataclasses import replace

import pytest

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.run import Run
from slurm_hetero.simulate.baselines import settings
from slurm_hetero.simulate.compare import OURS, compare
from slurm_hetero.simulate.example import write_example
from slurm_hetero.simulate.figures import figures
from slurm_hetero.simulate.folder import read_scenario
from slurm_hetero.simulate.hetero import Hetero
from slurm_hetero.simulate.scenario import Arrival, Measured, Scenario, SimNode
from slurm_hetero.simulate.world import World

TRUTH = Measured(
    [Run("a", "cpu", 10), Run("b", "cpu", 10), Run("a", "cpu", 20, ("b",)), Run("b", "cpu", 40, ("a",))], "t"
)


@pytest.fixture
def folder(tmp_path):
    write_example(tmp_path / "example")
    return tmp_path / "example"


def test_jobs_advance_at_the_speed_of_their_company():
    work = {Arrival("1", 0, "a", None): 10, Arrival("2", 50, "b", None): 5}
    scenario = Scenario([SimNode("n", "cpu", 2)], work, [], TRUTH)
    result = World(scenario, settings(scenario)["pack"]).run()
    # a is half done at 50, and needs 100 more beside b. By then b is half done, and needs 25 more alone.
    assert [(each.job.name, each.end) for each in result.outcomes] == [("1", 150), ("2", 175)]
    assert (figures(result).turnaround, figures(result).fairness) == (137.5, 0.5)


def test_the_policy_beats_slurms_settings_on_the_example_within_its_patience(folder):
    results = {name: figures(each) for name, each in compare(read_scenario(folder), Policy()).items()}
    ours = results.pop(OURS)
    assert ours.turnaround < 0.95 * min(each.turnaround for each in results.values())
    assert ours.overtaken <= 2 * Policy().patience_seconds


def test_the_policy_cannot_see_a_jobs_work(folder):
    """Until a job ends, a different length for it changes no decision."""

    def starts(scenario):
        outcomes = World(scenario, Hetero(scenario.nodes, scenario.history, Policy())).run().outcomes
        return {each.job.name: (each.start, each.node.name, each.end) for each in outcomes}

    scenario = read_scenario(folder)
    work = dict(list(scenario.work.items())[:60])
    longest = max(work, key=work.get)
    before, after = (starts(replace(scenario, work=work | {longest: work[longest] * factor})) for factor in (1, 9))
    early = {name: each[:2] for name, each in before.items() if each[0] < before[longest.name][2]}
    assert len(early) > 10 and early == {name: after[name][:2] for name in early}


def test_the_command_writes_the_same_schedule_each_time_and_a_plot(folder, tmp_path):
    def run(name, *options):
        command = [sys.executable, "-m", "slurm_hetero", "simulate", "--schedule", tmp_path / name, *options]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    printed = run("one.csv", folder, "--plot", tmp_path / "plot.svg")
    assert [line.split()[0] for line in printed.splitlines()] == [
        "policy",
        "pack",
        "least-loaded",
        "exclusive",
        OURS,
        "Synthetic",
    ]
    assert run("two.csv") == printed
    assert (tmp_path / "one.csv").read_text() == (tmp_path / "two.csv").read_text()
    with (tmp_path / "one.csv").open() as file:
        assert sorted(int(row["job"]) for row in csv.DictReader(file)) == list(range(1, 301))
    assert "Synthetic example" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("name", "before", "after", "message"),
    [
        ("cluster.csv", "old2", "old1", "line 3: node 'old1' is on an earlier line"),
        ("cluster.csv", "gpu:old,2", "tpu,2", "line 2: 'tpu' is not a device"),
        ("cluster.csv", "gpu:old,2", "gpu:old,0", "line 2: slots is 0"),
        ("jobs.csv", "submit", "when", "no header with the columns"),
        ("truth.csv", "dense,gpu:old,,", "other,gpu:old,,", "no run of dense on gpu:old alone"),
    ],
)
def test_a_fault_in_a_scenario_is_named(folder, name, before, after, message):
    (folder / name).write_text((folder / name).read_text().replace(before, after, 1))
    with pytest.raises(HeteroError, match=message):
        compare(read_scenario(folder), Policy())


def test_the_example_overwrites_nothing(folder):
    with pytest.raises(HeteroError, match="exists"):
        write_example(folder)
