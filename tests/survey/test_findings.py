import random
from dataclasses import replace

import numpy as np
import pytest
from accounting_kit import HOUR, Past

from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.compare import play_marked
from slurm_hetero.slurm.past import COLUMNS
from slurm_hetero.survey import replay
from slurm_hetero.survey.findings import Case, Verdict, findings
from slurm_hetero.survey.pinning import pinning_of
from slurm_hetero.survey.ranges import Range, change
from slurm_hetero.survey.samples import UNDER_WAY, Sample
from slurm_hetero.survey.sharing import sharing
from slurm_hetero.survey.verdict import headline, reasons

PINS = [{"Partition": "old"}, {"Constraints": "volta"}, {"ReqTRES": "cpu=1,gres/gpu:v100=1"}]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(replay, "_FEWEST_JOBS", 8)
    monkeypatch.setattr(replay, "_MOST_JOBS", 8)


def surveyed(past, **options):
    history = past.history()
    return list(findings(history, sharing(history), 3, Settings(), **options))


def sample_of(past, size=30, place=1):
    return Sample(past.source(), size, place, np.random.default_rng(0))


def test_models_are_compared_from_apps_that_each_have_too_few_jobs(past):
    chance = random.Random(1)
    for name in range(60):
        size = 1000 * chance.lognormvariate(0, 1) + 200
        for _ in range(2):
            slow, fast = (size * each * chance.lognormvariate(0, 0.3) for each in (2, 1))
            past.on_two_models(slow, fast, pairs=1, name="app" + "x" * name)
    source = past.source()
    ratio = source.speeds.ratio(0, 1)
    assert source.part.labels == ["gpu:v100", "gpu:a100"] and 1.7 < ratio.low < 2 < ratio.high < 2.3
    assert source.speeds.differ and not source.speeds.apps_differ


def test_an_app_keeps_its_own_ratio(past):
    for name, slow in (("a", 4000), ("b", 1000), ("c", 2000), ("d", 2000)):
        past.on_two_models(slow, 1000, name=name)
    speeds = past.source().speeds
    assert [np.divide(*speeds.of_app(app)) for app in range(3)] == pytest.approx([4, 1, 2], rel=0.01)


def test_a_site_whose_models_are_alike_is_told_that_it_has_too_little_to_gain(past):
    chance = random.Random(1)
    for _ in range(200):
        past.on_two_models(*(1000 * chance.lognormvariate(0, 0.2) for _ in "ab"), pairs=1)
    (found,) = parts = surveyed(past)
    assert headline(parts) == "Too little to be worth installing." and not found.as_asked.replayed
    assert found.as_asked.figures.hours_saved.value == 0


def test_a_history_that_is_too_noisy_to_tell_is_not_told_so(past):
    chance = random.Random(1)
    for _ in range(60):
        past.on_two_models(*(1000 * chance.lognormvariate(0, 1) + 60 for _ in "ab"), pairs=1)
    assert headline(surveyed(past)).endswith("too short to be sure.")


def test_a_site_that_fills_its_slow_model_first_is_worth_a_trial(past):
    for _ in range(30):
        past.on_two_models(3 * HOUR, HOUR, pairs=1)
        past.add(3 * HOUR, "g1", gpu="v100")
        past.add(3 * HOUR, "g1", gpu="v100")
    (found,) = parts = surveyed(past)
    saved = found.as_asked.figures.hours_saved
    assert headline(parts) == "Worth a trial." and found.unpinned is None
    assert 60 < saved.low < 180 < saved.high  # of 300, if every job took the idle A100


def test_what_only_unpinning_would_gain_is_a_case_of_its_own(past):
    past.on_two_models(3 * HOUR, HOUR, pairs=60, Constraints="volta")
    page = past.page("--replays=3")
    assert "Too little to be worth installing, unless users stop pinning" in page
    assert (
        "<td>with slurm-hetero</td><td>0</td>" in page and "If users stopped pinning: slurm-hetero would save" in page
    )


@pytest.mark.parametrize("pin", PINS)
def test_a_replay_keeps_each_jobs_request(past, pin):
    past.on_two_models(2000, 1000, name="free")
    past.on_two_models(2000, 1000, name="pinned", pairs=5, **pin)
    sample = sample_of(past, size=10)
    as_asked, unpinned = sample.scenario(unpinned=False), sample.scenario(unpinned=True)
    assert [len(each) for each in as_asked.devices.values()] == [1, 2] * 5
    assert [len(each) for each in unpinned.devices.values()] == [2, 2] * 5
    assert [each.node.device for each in play_marked(as_asked, Settings()).outcomes][::2] == [sample.devices[0]] * 5


@pytest.mark.parametrize(
    "need",
    [{"AllocTRES": "cpu=1,mem=500G,gres/gpu:v100=1"}, {"AllocTRES": "cpu=1,gres/gpu:v100=8"}, {"JobName": "bash"}],
)
def test_a_job_that_only_its_own_model_can_serve_is_never_moved(past, need):
    past.on_two_models(2000, 1000)
    past.add(2000, "g1", gpu="v100", **need)
    assert len([*sample_of(past).scenario(unpinned=True).devices.values()][-1]) == 1


def test_without_requests_in_the_export_every_job_keeps_its_model(tmp_path):
    past = Past(tmp_path, COLUMNS.replace("ReqTRES,", ""))
    past.on_two_models(2000, 1000, pairs=60)
    assert {len(each) for each in sample_of(past).scenario(unpinned=False).devices.values()} == {1}
    assert headline(surveyed(past, unpins=False)).startswith("Not clear")


def with_cases(past, lost_if_unpinned=(0, 0, 5), gains=("hours_saved",)):
    """The same hours are saved, whether or not users stop pinning."""
    past.on_two_models(2000, 1000)
    (found,) = surveyed(past)
    figures = replay.Figures(Range(3, 2, 4), Range.exactly(0), Range(0, 0, 5))
    as_asked = Case(figures, Verdict.WORTH_IT, ("hours_saved",), replayed=40)
    unpinned = replace(as_asked, figures=figures._replace(lost=Range(*lost_if_unpinned)), gains=gains)
    return replace(found, as_asked=as_asked, unpinned=unpinned)


def test_unpinning_is_in_the_verdict_only_if_it_adds_something(past):
    assert "pinning" not in " ".join(reasons([with_cases(past)]))


def test_the_verdict_gives_the_jobs_that_unpinning_would_lose(past):
    found = with_cases(past, (9, 0, 20), ("hours_saved", "wait"))
    assert "might then be lost on an unsuitable model: 9 (0 to 20)" in " ".join(reasons([found]))


def test_users_are_not_said_to_pin_where_the_export_does_not_say(tmp_path):
    found = with_cases(Past(tmp_path, COLUMNS.replace("ReqTRES,", "")))
    parts = [replace(found, as_asked=Case(found.now, Verdict.NOT_CLEAR))]
    assert headline(parts) == "Worth a trial if jobs may run on any model. The export does not say if they may."


@pytest.mark.parametrize("slowdown", [1, 1.5])
def test_a_replay_has_only_a_slowdown_that_is_sure(past, slowdown):
    chance = random.Random(2)
    for _ in range(30):
        past.add(HOUR * chance.lognormvariate(0, 0.1))
        past.add(HOUR * chance.lognormvariate(0, 0.1) * slowdown)
        past.add(2 * HOUR, name="hog", after=1)
    scenario = sample_of(past).scenario(unpinned=False)
    ratios = {
        scenario.truth(job.true_app, "cpu:m0", ("x",)) / scenario.truth(job.true_app, "cpu:m0", ())
        for job in scenario.work
    }
    assert ratios == {1} if slowdown == 1 else max(ratios) == pytest.approx(1.5, rel=0.05)


def test_a_sample_is_small_however_large_the_site_and_knows_only_the_past(past):
    for number in range(4000):
        past.add(HOUR, f"{'old' if number % 2 else 'new'}{number % 200}", after=20)
    first, last = (sample_of(past, place=place).scenario(unpinned=False) for place in (0, 1))
    assert len(last.nodes) <= 16 and {node.device for node in last.nodes} == {"cpu:m0", "cpu:m1"}
    assert sum(job.app != UNDER_WAY for job in last.work) == 30 and any(job.app == UNDER_WAY for job in last.work)
    assert (len(first.watched), len(last.watched), last.history) == (0, 24, ())


def test_pinning_costs_the_waits_beside_an_idle_node_of_another_model(past):
    past.add(HOUR, "g2", gpu="a100")
    past.add(HOUR, "g1", gpu="v100", waited=4 * HOUR, Constraints="volta")  # the A100 is idle
    past.add(3 * HOUR, "g2", gpu="a100")
    past.add(HOUR, "g1", gpu="v100", after=2 * HOUR, waited=2 * HOUR, Constraints="volta")  # and now it is not
    past.add(HOUR, "g1", gpu="v100", waited=5 * HOUR)  # this one was not pinned
    past.add(HOUR, "g2", gpu="a100")
    cost = pinning_of(past.source().part)
    assert (cost.waited, cost.beside_idle, cost.wanted) == pytest.approx((6, 4, 4), abs=0.01)


def test_a_timeout_counts_as_lost_only_if_the_job_then_ended_on_a_faster_model(past):
    past.on_two_models(2 * HOUR, HOUR)
    past.add(9 * HOUR, "g1", gpu="v100", State="TIMEOUT")
    past.add(HOUR, "g2", gpu="a100")  # too short to be the same job
    past.add(6 * HOUR, "g2", gpu="a100")
    past.add(9 * HOUR, "g1", gpu="v100", State="TIMEOUT")
    past.add(9 * HOUR, "g2", gpu="a100", State="TIMEOUT")
    losses = past.source().losses
    assert (losses.timeouts.tolist(), losses.reruns, losses.count.value) == ([40, 43], {40: 42}, 1)
    assert "2 jobs ran out of time on a model that is surely slower than another, after 18 GPU-hours" in past.page()


@pytest.mark.parametrize("is_unfit", [False, True])
def test_failures_are_blamed_on_a_model_only_where_the_app_works_on_another(past, is_unfit):
    chance = random.Random(1)
    for name in range(20):
        for node, gpu in [("g1", "v100"), ("g2", "a100")] * 10:
            fails = chance.random() < 0.1 or (is_unfit and name < 4 and gpu == "v100")
            past.add(
                *((20, node) if fails else (HOUR, node)),
                "app" + "x" * name,
                gpu,
                State="FAILED" if fails else "COMPLETED",
            )
    losses = past.source().losses
    assert len(losses.run_again(losses.failures)) > 30 and losses.count.value == pytest.approx(40 * is_unfit, abs=1)


def test_a_range_from_samples_holds_the_whole_nine_times_in_ten():
    chance, held = np.random.default_rng(1), 0
    for _ in range(500):
        found = change(chance.normal(1, 3, 6), np.ones(6), covered=1, least_error=0)
        held += found.low < chance.normal(1, 3, 6).mean() < found.high
    assert 0.92 < held / 500 < 0.98


def test_a_history_of_every_sort_of_job_can_be_replayed(past):
    chance = random.Random(1)
    for _ in range(300):
        gpu, node = chance.choice([("v100", "g1"), ("a100", "g1"), ("a100", "g2"), ("h100", "g[2-3]")])
        cells = {
            "State": chance.choice(["COMPLETED"] * 5 + ["FAILED", "TIMEOUT", "CANCELLED by 0", "RUNNING"]),
            "Timelimit": chance.choice(["01:00:00", "01:00:00", "UNLIMITED"]),
            "Constraints": chance.choice(["", "", "a|b"]),
            "Suspended": chance.choice(["00:00:00"] * 9 + ["00:00:01"]),
            "AllocTRES": f"cpu=1,mem={chance.choice([1, 1, 9])}G,gres/gpu:{gpu}={chance.choice([1, 1, 1, 4])}",
        }
        seconds = {"FAILED": 5, "TIMEOUT": HOUR + 20}.get(cells["State"], 3000 if gpu == "v100" else 1000)
        cells |= {"End": "Unknown"} if cells["State"] == "RUNNING" else {}
        name, waited = chance.choice(["a", "a", "b", "bash"]), chance.choice([0, HOUR])
        past.add(seconds, node, name, gpu, after=chance.randrange(900), waited=waited, **cells)
    (found,) = surveyed(past)
    assert found.as_asked.replayed and all(each.low <= each.value <= each.high for each in found.as_asked.figures)


def test_a_change_within_the_noise_is_not_given_as_a_cost(past):
    found = with_cases(past)
    case = Case(found.now._replace(hours_saved=Range(-0.1, -0.7, 0.5)), Verdict.TOO_LITTLE, replayed=40)
    said = next(reasons([replace(found, as_asked=case)]))
    assert said.startswith("GPU jobs: little to gain. At the most, 3.0% of the GPU-hours")
