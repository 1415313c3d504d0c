"""What an agent does to its node and its jobs, with no settings and with each that allows more."""

import os
import subprocess

import pytest

from slurm_hetero.agent import perf_events, subprocess_probes
from slurm_hetero.agent.config import AgentConfig
from slurm_hetero.agent.job_files import JobFiles
from slurm_hetero.agent.registry import open_sources
from slurm_hetero.agent.sources import LocalJob
from slurm_hetero.agent.sources.resctrl import Resctrl


@pytest.fixture
def sample(tmp_path):
    def sample(jobs, **settings):
        idle = subprocess_probes.Idle(0)
        idle.observe(bool(jobs), 0)
        return open_sources(AgentConfig(state_dir=tmp_path, **settings), idle, JobFiles(tmp_path)).read(jobs, 0)

    return sample


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, set()),
        ({"use_counters": True}, {"counter", "monitoring id"}),
        ({"use_counters": True, "disabled_sources": ["perf"]}, {"monitoring id"}),
        ({"measure_peaks": True}, {"process"}),
    ],
)
def test_it_takes_nothing_that_a_job_may_want_unless_the_site_allows_it(sample, monkeypatch, settings, expected):
    taken = set()

    def refusing(what):
        def refuse(*_, **__):
            taken.add(what)
            raise PermissionError

        return refuse

    monkeypatch.setattr(perf_events, "_open", refusing("counter"))
    monkeypatch.setattr(Resctrl, "read", refusing("monitoring id"))
    monkeypatch.setattr(subprocess, "Popen", refusing("process"))
    for jobs in ([], [LocalJob(7, {os.getpid(): (os.getpid(),)})]):
        sample(jobs, **settings)
    assert taken == expected


@pytest.mark.parametrize(
    ("environment", "settings", "is_read"),
    [
        ({}, {}, False),
        ({"SLURM_SPANK_HETERO_APP": "a", "SLURM_SPANK_HETERO_DEFAULT_PARTITIONS": "another"}, {}, False),
        ({"SLURM_SPANK_HETERO_AUTO": "known"}, {}, True),
        ({"SLURM_SPANK_HETERO_MARKED": "1"}, {}, True),
        ({}, {"read_all_output": True}, True),
        ({"HETERO_READ_OUTPUT": "no"}, {"read_all_output": True}, False),
    ],
)
def test_only_a_marked_jobs_output_is_read_unless_the_site_allows_all(tmp_path, sample, environment, settings, is_read):
    (path := tmp_path / "out").write_text("".join(f"step {n}/900\n" for n in range(5)))
    with path.open("a") as file, subprocess.Popen(["/bin/sleep", "60"], stdout=file, env=environment) as script:
        measured = sample([LocalJob(7, {script.pid: (script.pid,)}, steps={1: [script.pid]})], **settings)
        script.kill()
    assert ("progress_printed" in measured.jobs[7]) == is_read
