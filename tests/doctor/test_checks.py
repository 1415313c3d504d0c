"""Faults that a private cluster cannot have. tests/cluster/test_switching_off.py has the others."""

import os
import time
from types import SimpleNamespace

import pytest
from builders import job

from slurm_hetero.doctor import daemons, gate, site
from slurm_hetero.model.job import Mark
from slurm_hetero.model.status import Health
from slurm_hetero.service.config import ServiceConfig
from slurm_hetero.store.connection import Connection


@pytest.mark.parametrize(
    ("rights", "uid", "state", "fix"),
    [("operator", 7, "fault", "AdminLevel"), ("administrator", 7, "warning", "root"), ("administrator", 0, "ok", "")],
)
def test_the_services_rights(rights, uid, state, fix):
    health = Health(
        version="0", time=0, uid=uid, rights=rights, steers=True, moves=True, switched_off=False, agents=None
    )
    _, found = daemons.check_service(health)
    assert (found.state, fix in found.fix) == (state, True)


@pytest.mark.parametrize(("policy", "told"), [({}, True), ({"mode": "shadow"}, True), ({"mode": "on"}, False)])
def test_a_site_that_steers_nothing_is_told_why_and_how_to_begin(policy, told):
    same = {"version": "0", "time": 0, "uid": 0, "rights": "administrator", "moves": False, "switched_off": False}
    health = Health(**same, steers=ServiceConfig(policy=policy).policy.mode == "on", agents=None)
    assert ['mode = "on"' in each.fix for each in daemons.check_service(health) if each.check == "mode"] == [
        True
    ] * told


def test_clocks():
    (found,) = daemons.check_clocks({"Redis": 0.2, "slurmctld": -31}, ["n1", "n2"])
    assert (found.state, found.what) == ("fault", "slurmctld is -31 s from this host; n[1-2] differ from Redis")


@pytest.mark.parametrize(
    ("options", "fix"),
    [("", "appendonly"), ("--appendonly yes --maxmemory 1gb --maxmemory-policy allkeys-lru", "noeviction")],
)
def test_a_redis_that_would_lose_runs(start_redis, options, fix):
    (found,) = daemons.check_redis(Connection(start_redis(*options.split())))
    assert fix in found.fix


def test_an_undo_timer_that_has_stopped(tmp_path, monkeypatch):
    def found(*jobs):
        (finding,) = gate.check_timer(SimpleNamespace(pending_jobs=lambda: jobs))
        return finding.state, finding.what

    monkeypatch.setenv("HETERO_CONTROL_DIR", str(tmp_path))
    assert found() == ("warning", "it has never run on this host")
    (tmp_path / "released").touch()
    assert found(job(mark=Mark(to=frozenset("n"), until=1)))[1].startswith("1 job stayed steered past expiry")
    os.utime(tmp_path / "released", (time.time() - 600,) * 2)
    assert found() == ("fault", "it last worked 10 minutes ago")


@pytest.mark.parametrize(
    ("parameters", "uid", "warned"),
    [("x,rl_enable", 64, True), ("rl_enable", 640, False), ("rl_enable", 0, False), ("", 64, False)],
)
def test_a_service_that_slurm_rate_limits(parameters, uid, warned):
    settings = {"SlurmctldParameters": parameters, "SlurmUser": "slurm(640)"}
    assert [each.state for each in site.check_rate_limit(settings, uid)] == ["warning"] * warned
