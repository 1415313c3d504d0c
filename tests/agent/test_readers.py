import threading
from typing import get_args

from waiting import eventually

from slurm_hetero.agent.config import AgentConfig, SourceName
from slurm_hetero.agent.job_files import JobFiles
from slurm_hetero.agent.readers import Readers
from slurm_hetero.agent.registry import open_sources
from slurm_hetero.agent.sources import Measured, Missing
from slurm_hetero.agent.subprocess_probes import Idle


class Source:
    def __init__(self, act):
        self.act, self.calls = act, 0

    def read(self, jobs, now):
        self.calls += 1
        return Measured({"value": self.act()})


def missing():
    raise Missing("install it")


def test_a_source_that_hangs_or_fails_costs_only_its_own_readings():
    freed = threading.Event()
    sources = {
        "good": Source(lambda: 5),
        "stuck": Source(freed.wait),
        "broken": Source(lambda: 1 / 0),
        "absent": Source(missing),
    }
    readers = Readers(sources, patience_seconds=0.5)
    assert [readers.read([], now).node for now in range(3)] == [{"value": 5}] * 3
    assert [status.state for status in readers.statuses.values()] == ["ok", "hung", "failed", "missing"]
    assert [source.calls for source in sources.values()] == [3, 1, 3, 1]
    freed.set()
    assert eventually(lambda: readers.read([], 4) and readers.statuses["stuck"].state == "ok")


def test_every_source_can_be_switched_off(tmp_path):
    readers = open_sources(AgentConfig(disabled_sources=get_args(SourceName)), Idle(0), JobFiles(tmp_path))
    assert readers.read([], 0) == Measured()
    assert {name: status.state for name, status in readers.statuses.items()} == dict.fromkeys(
        get_args(SourceName), "off"
    )
