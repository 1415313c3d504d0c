import csv
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from builders import job

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.run import Run
from slurm_hetero.scheduler.instructions import FetchRecords
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.agents import SimulatedAgents
from slurm_hetero.simulate.compare import OURS, compare, play_marked, play_plain, usual_backfill_seconds
from slurm_hetero.simulate.examples import write_example
from slurm_hetero.simulate.figures import figures
from slurm_hetero.simulate.folder import read_scenario
from slurm_hetero.simulate.plot import draw
from slurm_hetero.simulate.scenario import Arrival, Measured, Scenario, SimNode
from slurm_hetero.simulate.slurm import packing
from slurm_hetero.simulate.store import SimulatedStore
from slurm_hetero.simulate.timeline import Timeline

TRUTH = Measured(
    [Run("a", "cpu", 10), Run("b", "cpu", 10), Run("a", "cpu", 20, ("b",)), Run("b", "cpu", 40, ("a",))], "t"
)


@pytest.fixture
def folder(tmp_path):
    write_example(tmp_path / "example", "shared-gpus")
    return tmp_path / "example"


def test_jobs_advance_at_the_speed_of_their_company():
    work = {Arrival("1", 0, "a", None): 10, Arrival("2", 50, "b", None): 5}
    scenario = Scenario([SimNode("n", "cpu", 2)], work, [], TRUTH)
    result = play_plain(scenario, packing)
    # a is half done at 50, and needs 100 more beside b. By then b is half done, and needs 25 more alone.
    # Each starts half a second after it is submitted.
    assert [(each.job.name, each.end) for each in result.outcomes] == [("1", 150.5), ("2", 175.5)]
    assert (figures(scenario, result).turnaround, figures(scenario, result).fairness) == (138, 0.5)


def test_the_policy_beats_slurms_settings_on_the_example_within_its_patience(folder):
    scenario = read_scenario(folder)
    results = {name: figures(scenario, each) for name, each in compare(scenario, Settings()).items()}
    ours = results.pop(OURS)
    assert ours.turnaround < 0.95 * min(each.turnaround for each in results.values())
    assert ours.overtaken <= 2 * Policy().patience_seconds
    assert 10 < ours.added_wait_p99 <= 2 * Policy().patience_seconds
    assert {each.added_wait_p99 for each in results.values()} == {0}


@pytest.mark.parametrize("with_history", [False, True])
def test_the_units_of_a_silent_apps_work_have_no_effect_on_the_schedule(folder, with_history):
    scenario = read_scenario(folder)

    def schedule(units):
        work = list(scenario.work.items())[:60]
        changed = Scenario(
            scenario.nodes,
            {replace(each, shows="nothing"): amount / units.get(each.app, 1) for each, amount in work},
            [replace(run, seconds=run.seconds * units.get(run.app, 1)) for run in scenario.history] * with_history,
            lambda app, *rest: scenario.truth(app, *rest) * units.get(app, 1),
        )
        return [(each.job.name, each.node.name, each.start) for each in play_marked(changed, Settings()).outcomes]

    assert schedule({}) == schedule({"dense": 1024, "sparse": 1 / 64})


def test_users_habits_and_steps_are_read_and_may_be_left_out(folder):
    rows = [
        "job,submit,app,work,user,shows,step",
        "1,0,dense,1,ada,Nothing,",
        "2,0,dense,1,1234,fraction,0.5",
        "3,0,dense,1,ada,,",
    ]
    before = {(each.user, each.shows, each.step) for each in read_scenario(folder).work}
    (folder / "jobs.csv").write_text("\n".join(rows))
    read = [(each.user, each.shows, each.step) for each in read_scenario(folder).work]
    assert (before, read) == ({(1000, "count", 1)}, [(1000, "nothing", 1), (1001, "fraction", 0.5), (1000, "count", 1)])
    (folder / "jobs.csv").write_text("\n".join([*rows, "4,0,dense,1,ada,bar,"]))
    with pytest.raises(HeteroError, match="line 5: shows is 'bar'"):
        read_scenario(folder)


def test_an_agent_reports_a_rate_only_for_a_job_that_shows_progress():
    timeline = Timeline()
    agents = SimulatedAgents(timeline, store := SimulatedStore(timeline, 1))
    for raw_id, shows in enumerate(("nothing", "count"), 1):
        agents.note_start("n", raw_id, Arrival("", 0, "a", None, shows=shows, step=0.5), 10)
    agents.note_speeds("n", {1: 0.1, 2: 0.1})
    timeline.run_for(100)
    agents.note_segment("n", 100)
    rates = []
    for raw_id in (1, 2):
        agents.note_end("n", raw_id)
        (segment,) = store.records(FetchRecords(job(raw_id=raw_id), "n")).report.segments
        rates.append(segment.seconds_per_count)
    assert rates == [None, pytest.approx(5, rel=0.2)]


def test_the_policy_cannot_see_a_jobs_work(folder):
    """Until a job ends, a different length for it changes no decision."""

    def starts(scenario):
        outcomes = play_marked(scenario, Settings()).outcomes
        return {each.job.name: (each.start, each.node.name, each.end) for each in outcomes}

    scenario = read_scenario(folder)
    work = dict(list(scenario.work.items())[:60])
    longest = max(work, key=work.get)
    before, after = (starts(replace(scenario, work=work | {longest: work[longest] * factor})) for factor in (1, 9))
    early = {name: each[:2] for name, each in before.items() if each[0] < before[longest.name][2]}
    assert len(early) > 10 and early == {name: after[name][:2] for name in early}


@pytest.mark.parametrize(("slots", "shown"), [(1, "node-hours in use, on each model"), (2, "slowdown: run time")])
def test_the_plot_shows_slowdowns_only_where_there_are_any(tmp_path, slots, shown):
    work = {Arrival("1", 0, "a", None): 10.1, Arrival("2", 50, "b", None): 5.3}
    scenario = Scenario([SimNode("n", "cpu", slots)], work, [], TRUTH)
    draw({"pack": play_plain(scenario, packing)}, scenario, "", tmp_path / "plot.svg")
    assert shown in (tmp_path / "plot.svg").read_text()


@pytest.mark.long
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
        "Steering",
        "Synthetic",
    ]
    policies = json.loads(run("two.csv", "--json", "--example=shared-gpus"))["policies"]
    shown = [[each["policy"], f"{each['turnaround']:,.0f}", f"{each['stretch']:.2f}"] for each in policies]
    assert shown == [line.split()[:3] for line in printed.splitlines()[1:-2]]
    assert f"Steering added {policies[-1]['added_wait_p99']:,.0f} s" in printed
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
        compare(read_scenario(folder), Settings())


def test_the_example_overwrites_nothing(folder):
    with pytest.raises(HeteroError, match="exists"):
        write_example(folder, "campus")


def test_the_sites_backfill_interval_reaches_the_scheduler(folder):
    scenario = read_scenario(folder)
    longest = [max(play_marked(scenario, Settings(), seconds).added_waits) for seconds in (30, 300)]
    assert longest[0] > 300 and longest[1] <= 10, "with so rare a backfill, no job is made to wait"
    assert [usual_backfill_seconds(Settings(policy={"patience_seconds": each})) for each in (1800, 60, 1)] == [30, 6, 1]
