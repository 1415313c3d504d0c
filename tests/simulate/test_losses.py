"""Scenarios in which devices are handed out whole, and jobs can be lost."""

import io
from collections import Counter
from dataclasses import replace

import pytest
from story_kit import Story, gpu

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.sample import EXPECTED_END, GPU_MEMORY, GPU_MEMORY_PEAK, GPU_MEMORY_TOTAL
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate import owners
from slurm_hetero.simulate.compare import OURS, PINNED, compare, play_marked, play_plain
from slurm_hetero.simulate.examples import write_example
from slurm_hetero.simulate.figures import figures
from slurm_hetero.simulate.folder import read_scenario, write_schedule
from slurm_hetero.simulate.site import Site
from slurm_hetero.simulate.slurm import packing

# `new` is generally faster, so Slurm tries it first. `large` does not fit there, and `odd` is slow there.
CLUSTER = "node,device,slots,shared,gpu_mib\nnew1,{kind}:new,2,no,16000\nold1,{kind}:old,2,no,32000\n"
TRUTH = """app,device,neighbours,seconds,gpu_mib
usual,{kind}:new,,10,8000
usual,{kind}:old,,1000,8000
large,{kind}:old,,100,30000
odd,{kind}:new,,300,
odd,{kind}:old,,100,
"""
HEADER = "job,submit,app,work,limit,slots,case,ends,retry"
LATER = "last,99999,usual,1,6000,1,,completed,no"  # so that the nodes get their weights


@pytest.fixture
def site(tmp_path):
    def scenario(*jobs, kind="gpu", header=HEADER, last=LATER):
        (tmp_path / "cluster.csv").write_text(CLUSTER.format(kind=kind))
        (tmp_path / "truth.csv").write_text(TRUTH.format(kind=kind))
        (tmp_path / "jobs.csv").write_text("\n".join([header, *jobs, last]))
        return read_scenario(tmp_path)

    return scenario


def attempts(result):
    own = (each for each in result.outcomes if each.job.name != "last")
    return [(each.job.name, each.node.name, int(each.start), round(each.end - each.start), each.fate) for each in own]


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
@pytest.mark.parametrize("play", [lambda it: play_plain(it, packing), lambda it: play_marked(it, Settings())])
@pytest.mark.parametrize(("case", "seconds", "fate"), [("large", 60, "unfit"), ("odd", 120, "timed_out")])
def test_a_lost_job_comes_back_an_hour_later_on_its_fastest_device(site, kind, play, case, seconds, fate):
    scenario = site(f"1,0,app,1,120,1,{case},completed,no", kind=kind)
    result = play(scenario)
    assert attempts(result) == [("1", "new1", 0, seconds, fate), ("1", "old1", 3601 + seconds, 100, "completed")]
    own = figures(scenario, result)
    assert (own.lost_jobs, own.wasted_hours) == (1, pytest.approx(seconds / 2 / 3600))
    last = result.outcomes[-1]
    assert 2 * own.turnaround - (last.end - last.job.submit) == pytest.approx(seconds + 3600 + 100, abs=3)


def test_a_job_that_no_device_can_finish_in_time_is_given_more(site):
    result = play_plain(site("1,0,usual,10,60,1,,completed,no"), packing)
    assert [each[3:] for each in attempts(result)] == [(60, "timed_out"), (100, "completed")]


def test_without_ends_no_job_is_lost(site):
    short = {"header": "job,submit,app,work,limit", "last": "last,99999,usual,1,6000"}
    assert attempts(play_plain(site("1,0,odd,1,120", **short), packing)) == [("1", "new1", 0, 300, "completed")]
    with pytest.raises(HeteroError, match="no run of large on gpu:new alone"):
        play_plain(site("1,0,large,1,120", **short), packing)


def test_jobs_take_their_slots_and_slow_no_other(site):
    scenario = site(*(f"{name},0,usual,1,6000,{slots},,," for name, slots in ((2, 2), (3, 1), (4, 1))))
    ran = [("2", "new1", 0, 10), ("3", "old1", 0, 1000), ("4", "old1", 0, 1000)]
    assert [each[:4] for each in attempts(play_plain(scenario, packing))] == ran


def test_a_jobs_own_failure_is_no_loss(site):
    scenario = site("1,0,usual,1,6000,1,,failed,yes", "2,0,usual,2,6000,1,,cancelled,yes")
    result = play_marked(scenario, Settings())
    assert [each[-1] for each in attempts(result)] == ["failed", "cancelled"]
    assert figures(scenario, result).lost_jobs == 0


def test_a_rescued_job_has_a_stop_in_the_schedule_and_is_not_lost(site):
    scenario = site("1,0,large,1,600,1,,completed,yes")
    result = play_marked(scenario, Settings())
    write_schedule(result.outcomes, file := io.StringIO(), with_stops=True)
    header, first, second, _ = (line.split(",") for line in file.getvalue().splitlines())
    assert (header, first[:2], second[:2], second[3]) == (
        ["job", "node", "start", "stop"],
        ["1", "new1"],
        ["1", "old1"],
        "",
    )
    assert 60 < float(first[3]) < 70 and 120 <= float(second[2]) - float(first[3]) < 130
    assert figures(scenario, result).lost_jobs == 0


def test_users_who_pin_keep_each_app_to_one_model_unless_a_job_would_be_lost_there(site):
    jobs = [f"{number},{number},app,1,600,1,usual,completed,no" for number in range(4)]
    scenario = site(*jobs, "4,4,app,1,600,1,large,completed,no")
    assert [each.device for job, each in sorted(owners.pinned(scenario).items(), key=lambda it: it[0].name)][:5] == [
        *["gpu:new"] * 4,
        "gpu:old",
    ]
    results = compare(scenario, Settings())
    assert list(results) == ["pack", "least-loaded", PINNED, OURS]
    assert [figures(scenario, results[name]).lost_jobs for name in (PINNED, "pack")] == [0, 3]


def test_a_note_counts_the_jobs_that_a_missing_row_makes_fail(site):
    (note,) = Site(site("1,0,large,1,600,1,,completed,no")).notes
    assert note.startswith("1 of 2 jobs fail on some device")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("1,0,usual,1,60,1,,crashed,no", "line 2: ends is 'crashed'. Write one of completed, failed, cancelled"),
        ("1,0,usual,1,60,1,,failed,maybe", "line 2: retry is 'maybe'"),
        ("1,0,usual,1,60,1.5,,failed,no", "line 2: slots is 1.5"),
        ("1,0,usual,1,60,3,,failed,no", "job 1 fits on no node"),
        ("1,0,usual,1,60,1,typo,failed,no", "no run of typo on gpu:new or gpu:old"),
    ],
)
def test_a_fault_in_a_job_is_named(site, job, message):
    with pytest.raises(HeteroError, match=message):
        play_plain(site(job), packing)


def test_agents_show_a_running_jobs_memory_and_end_and_then_its_failure():
    story = Story(gpu("gpu1", "a", 2), gpu_mib={"gpu1": 1000})
    job = story.job(story.submit(gpus=1, gpu_mib=600, shows="fraction", seconds=1000, wait=200))
    sample = story.store.samples["gpu1"]
    assert sample.gpus == tuple({GPU_MEMORY_TOTAL: 1000 << 20, GPU_MEMORY: used << 20} for used in (600, 0))
    assert sample.jobs[job.raw_id].readings[GPU_MEMORY] == 600 << 20
    assert sample.jobs[job.raw_id].readings[EXPECTED_END] == pytest.approx(job.start + 1000, abs=150)
    story.fail(job.id, Failure.GPU_MEMORY)
    summary = story.store.summaries[job.raw_id]
    assert (summary.failure, summary.ending.exit_code, summary.usage[GPU_MEMORY_PEAK]) == (
        Failure.GPU_MEMORY,
        1,
        pytest.approx(600 << 20),
    )


def test_the_campus_example_is_as_its_page_says(tmp_path):
    write_example(tmp_path, "campus")
    scenario = read_scenario(tmp_path)
    shows = Counter({job.app: job.shows for job in scenario.work}.values())
    assert [shows[each] / shows.total() for each in ("nothing", "count", "fraction")] == pytest.approx(
        [0.54, 0.33, 0.13], abs=0.07
    )
    first = replace(scenario, work=dict(list(scenario.work.items())[:300]))
    outcomes = play_plain(first, packing).outcomes
    assert all(each.node.device.startswith(each.job.device) for each in outcomes)
    assert {each.fate for each in outcomes} == {"completed", "failed", "cancelled", "unfit", "timed_out"}
