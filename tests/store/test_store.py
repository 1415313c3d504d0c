import time

import pytest
from waiting import eventually

from slurm_hetero.model.case import AppTraits, Traits
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.model.sample import JobReport, NodeSample
from slurm_hetero.service.fitter import Fitter
from slurm_hetero.store.connection import Connection, StoreError, encoded
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore


def test_a_sample_expires_and_its_policy_stays(redis_url):
    live = LiveStore(Connection(redis_url))
    live.publish("n1", NodeSample(readings={"cores": 2}), NodePolicy(mode="off"), fresh_seconds=0.2)
    eventually(lambda: live.samples(["n1"]) == {})
    assert live.policies(["n1", "n2"]) == {"n1": NodePolicy(mode="off")}


def test_a_nodes_models_outlast_its_agent_and_a_gpu_that_does_not_answer(redis_url):
    live = LiveStore(Connection(redis_url))
    for gpus in (("t4", "l4"), ()):
        live.publish(
            "n1", NodeSample(cpu_model="rome", gpu_models=gpus, instructions={"avx2"}), NodePolicy(), fresh_seconds=0.01
        )
    eventually(lambda: live.samples(["n1"]) == {})
    assert live.hardware(["n1", "n2"]) == {"n1": ("rome", ("t4", "l4"), {"avx2"})}


def test_a_gpus_size_outlasts_a_sample_in_which_it_does_not_answer(redis_url):
    live, whole = LiveStore(Connection(redis_url)), {"gpu_memory_total_bytes": 42949700000}
    for gpus in ((whole, whole), (whole, {}), ()):
        live.publish("n1", NodeSample(gpus=gpus), NodePolicy(), 60)
        assert live.gpu_megabytes(["n1", "n2"]) == {"n1": (40960, 40960)}


@pytest.mark.parametrize("damage", [b"\xff", b"[]", b'{"readings":{"cores":NaN}}'])
def test_a_damaged_sample_is_a_missing_one(redis_url, damage):
    connection = Connection(redis_url)
    LiveStore(connection).publish("n1", NodeSample(), NodePolicy(), 60)
    with connection.use() as client:
        client.set("hetero:1:node:n2:sample", damage)
    assert list(LiveStore(connection).samples(["n1", "n2"])) == ["n1"]


def test_a_finished_job_is_stored_once_and_again_when_its_id_is_reused(redis_url):
    history = History(Connection(redis_url), 3600)
    summary = JobSummary(job=7, user=1, end=100, app="a", node="n", device="cpu", succeeded=True, listed=False)
    run, runs = Run(app="a", device="cpu", seconds=2), history.runs()
    later = summary.model_copy(update={"end": 1000})
    assert [history.add_finished(each, [run]) for each in (summary, summary, later)] == [True, False, True]
    assert (runs.refresh(), runs.refresh(), runs.items, history.summary(7)) == (True, False, [run, run], later)


def test_an_earlier_jobs_records_are_not_taken_for_those_of_a_new_one_with_its_id(redis_url):
    live, history = LiveStore(Connection(redis_url)), History(Connection(redis_url), 3600)
    live.put_report("n1", 7, JobReport(seconds=5))
    assert live.report("n1", 7, since=time.time() - 5) and not live.report("n1", 7, since=time.time() + 600)
    task = JobSummary(job=7, id="5_2", user=1, end=100, app="a", node="n", device="cpu", succeeded=True, listed=False)
    history.add_finished(task, [], "5_2")
    assert history.summary_named("5_2") == task
    history.add_finished(task.model_copy(update={"id": "7", "end": 1000}), [])
    assert history.summary_named("5_2") is None


def test_a_redis_that_is_not_there_raises_one_kind_of_error(tmp_path):
    with pytest.raises(StoreError):
        LiveStore(Connection(f"unix://{tmp_path}/none")).samples(["n1"])


def finish(history, job, user=1, end=100):
    summary = JobSummary(job=job, user=user, end=end, app="a", node="n", device="cpu", succeeded=True, listed=False)
    history.add_finished(summary, [Run(f"{user}/a", "cpu", job)])


@pytest.fixture
def as_released(start_redis):
    """With the rights that dc55f97 gave the service."""
    rights = "+get +mget +set +del +pttl +xadd +xrange +eval +multi +exec +ping +time +info +select"
    return History(Connection(start_redis(*f"--user default on nopass ~hetero:1:* -@all {rights}".split())), 3600)


def test_a_users_jobs_are_listed_newest_first_and_not_once_their_id_is_anothers(as_released):
    for job, user, end in ((1, 1, 1), (2, 1, 2), (3, 2, 3), (4, 1, 4), (2, 2, 5), (1, 1, 6)):
        finish(as_released, job, user, end)
    assert [[each.job for each in as_released.summaries_of(user, 9)] for user in (1, 2, 3)] == [[1, 4], [2, 3], []]


def test_a_forgotten_app_is_left_out_by_a_fitter_that_runs_and_by_a_new_one(as_released):
    history, running = as_released, Fitter(as_released, 3600)
    finish(history, 1), finish(history, 2, user=2)
    history.put_traits(AppTraits(app="1/a", traits=Traits(miss_ratios=(0.5,) * 7)))
    assert "1/a" in running.refit().experience.features
    history.forget("1/a")
    for knowledge in (running.refit(), Fitter(history, 3600).refit()):
        assert (knowledge.predictor.apps(), "1/a" in knowledge.experience.features) == ({"2/a"}, False)
    time.sleep(0.002)
    finish(history, 3)
    (runs := history.runs()).refresh()
    assert ([run.seconds for run in runs.items], history.traits("1/a")) == ([2, 3], None)


def test_that_an_app_was_forgotten_is_kept_while_anything_older_is(redis_url):
    history = History(connection := Connection(redis_url), 3600)
    with connection.use() as client:
        for stream, stored, app in (("forgotten", 1, "spent"), ("runs", 2, "old"), ("forgotten", 3, "old")):
            client.xadd(f"hetero:1:{stream}", {"json": encoded(Run(app, "cpu", 1))}, id=stored)
    history.forget("new")
    assert list(history.forgotten().news()) == ["old", "new"]
