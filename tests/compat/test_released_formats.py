"""The files beside this one were written or accepted by dc55f97, on its private cluster. They must never be edited."""

import json
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.config import load_config
from slurm_hetero.model.job import Exclusion, Mark
from slurm_hetero.model.trust import Trust
from slurm_hetero.place import steering
from slurm_hetero.predict.comparison import Entrants
from slurm_hetero.scheduler.events import QueueRead
from slurm_hetero.scheduler.jobs import Jobs
from slurm_hetero.scheduler.phases import Phase, phase_of
from slurm_hetero.service.config import ServiceConfig
from slurm_hetero.service.fitter import Fitter
from slurm_hetero.slurm.comment import write_comment
from slurm_hetero.slurm.jobs import fields as squeue_fields
from slurm_hetero.slurm.jobs import job_from_row
from slurm_hetero.store.connection import Connection, encoded
from slurm_hetero.store.control import Control
from slurm_hetero.store.history import History, trust_of
from slurm_hetero.store.live import LiveStore
from slurm_hetero.store.pruning import prune

HERE = Path(__file__).parent
STORED, ROWS = (json.loads((HERE / name).read_text()) for name in ("redis-1.json", "marks-1.json"))
# That release did not ask squeue for these.
_UNASKED = {"MinCPUs": "1", "cpus-per-task": "1", "SCT": "*:*:*", "MinMemory": "256M", "MinTmpDisk": "0"}
ROWS = {name: dict.fromkeys(squeue_fields((22, 5)), "N/A") | _UNASKED | row for name, row in ROWS.items()}


def holds(now, then):
    """Whether every value that was written is still there. More may have been added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


@pytest.fixture
def connection(redis_url):
    with (connection := Connection(redis_url)).use() as client:
        for key, value in STORED.items():
            if isinstance(value, str):
                client.set(key, value)
            else:
                for fields in value:
                    client.xadd(key, fields)
    return connection


def test_every_value_in_redis_opens_whole(connection):
    history, live = History(connection), LiveStore(connection)
    prune(connection, 1 << 30)
    streams = {"runs": history.runs, "summaries": history.summaries, "traits": history.all_traits}
    for key, value in STORED.items():
        match key.removeprefix("hetero:1:").split(":", 3):
            case [stream] if stream in streams:
                items = [json.loads(encoded(entry.item)) for entry in streams[stream]().read_on()]
                assert holds(items, [json.loads(fields["json"]) for fields in value])
                continue
            case ["off"]:
                assert Control(connection).is_off()
                continue
            case ["task", name]:
                assert history.summary_named(name).job == int(value)
                continue
            case ["latest", user, device, app]:
                assert history.latest(int(user), app, device).job == int(value)
                continue
            case ["decision", job]:
                read = history.decision(job)
            case ["summary", job]:
                read = history.summary(int(job))
            case ["traits", app]:
                read = history.traits(app)
            case ["node", node, "report", job]:
                read = live.report(node, int(job))
            case ["node", node, kind]:
                read = (live.samples if kind == "sample" else live.policies)([node])[node]
            case _:
                pytest.fail(f"nothing reads {key}")
        assert holds(json.loads(read.model_dump_json()), json.loads(value)), key


def test_its_runs_are_learned_from_and_keep_their_trust(connection):
    history = History(connection)
    knowledge = Fitter(history, 86400).refit()
    assert knowledge.runs == len(STORED["hetero:1:runs"])
    assert knowledge.predictor.timed_devices("0/solver") == {"cpu", "gpu"}
    assert Counter(map(trust_of, history.runs().read_on()))[Trust.VOUCHED] == 14, "10 were imported, and 4 profiled"


def test_its_jobs_are_in_neither_group_of_the_holdout(connection):
    jobs = [entry.item for entry in History(connection).summaries().read_on()]
    assert jobs and not Entrants(jobs).all


def test_its_runs_on_cpu_count_for_each_model_of_cpu(connection):
    predictor = Fitter(History(connection), 86400).refit().predictor
    then, now = (predictor.seconds("0/solver", device, (), 0).value for device in ("cpu", "cpu:rome"))
    assert now == pytest.approx(then, rel=0.05) != predictor.seconds("0/solver", "gpu", (), 0).value


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_mark_is_written_back_as_it_was_read(row):
    job = job_from_row(row)
    assert write_comment(job.mark, job.site_comment) == row["admin_comment"]


def test_its_steering_is_understood_and_can_be_undone():
    jobs = {name: job_from_row(row) for name, row in ROWS.items()}
    gated = jobs["gated"]
    assert gated.mark == Mark(("cpu", "gpu"), "solver", own_partition=True, gate=gated.eligible)
    undone = {name: steering.undo(job) for name, job in jobs.items()}
    assert (jobs["steered"].edited, undone["steered"].excluded) == (False, Exclusion(frozenset({"phi1"})))
    assert (undone["pinned"].unpin, undone["half moved"].partitions, undone["moved"].partitions) == (
        True,
        ("cpu",),
        None,
    )
    assert phase_of(jobs["spent"], gated.eligible) is Phase.SPENT
    (table := Jobs()).take_poll(QueueRead(0, 1, [jobs["moved"]], {}, {}), 0)
    assert [each.job for each in table.moved] == [jobs["moved"]]


@pytest.mark.parametrize("path", sorted(HERE.glob("*.toml")), ids=lambda path: path.name)
def test_a_config_keeps_every_value(path):
    config = load_config(path, AgentConfig if path.name.startswith("agent") else ServiceConfig)
    assert holds(config.model_dump(mode="json"), tomllib.loads(path.read_text()))
