"""Runs every check. One that cannot run is a finding too."""

import time
from collections.abc import Callable, Iterable, Iterator

from slurm_hetero.client.service import ServiceClient
from slurm_hetero.doctor import daemons, gate
from slurm_hetero.doctor.finding import Finding
from slurm_hetero.doctor.job_submit import check_lua
from slurm_hetero.doctor.settings import check_settings
from slurm_hetero.doctor.site import check_federation, check_munge, check_rate_limit
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.status import Health
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import Commands, SlurmError
from slurm_hetero.slurm.munge import Munge
from slurm_hetero.store.connection import Connection


class Checkup:
    def __init__(self, url: str, connect: Callable[[], Connection]) -> None:
        self._url, self._connect, self._slurm = url, connect, Slurm()
        self._health: Health | None = None
        self._offsets: dict[str, float] = {}

    def __iter__(self) -> Iterator[Finding]:
        yield from _tried("service", "Start it, and set HETERO_URL to its address", self._service)
        yield from _tried("Redis", "Start it, and give doctor the service's file with --config", self._redis)
        yield from _tried("Slurm", "Run doctor where squeue works", self._inside_slurm)
        agents = self._health and self._health.agents
        yield from daemons.check_clocks(self._offsets, agents.skewed_clock if agents else ())

    def _service(self) -> Iterator[Finding]:
        try:
            self._health = health = ServiceClient(self._url).health()
        except SlurmError as error:
            fix = "Start munged here. Asking the service takes munge, and scontrol to find its socket"
            yield Finding("service", "fault", f"it was not asked, since {error}", fix)
            return
        self._offsets["the service"] = health.time - time.time()
        yield from daemons.check_service(health)
        yield from daemons.check_agents(health)

    def _redis(self) -> Iterator[Finding]:
        connection = self._connect()
        self._offsets["Redis"] = connection.time() - time.time()
        yield from daemons.check_redis(connection)

    def _inside_slurm(self) -> Iterator[Finding]:
        slurm, settings = self._slurm, self._slurm.settings()
        self._offsets["slurmctld"] = slurm.controller_time() + 0.5 - time.time()  # it gives whole seconds
        yield from check_munge(Munge(), settings)
        yield from check_federation(Commands())
        yield from check_rate_limit(settings, self._health.uid) if self._health else ()
        yield from check_settings(slurm)
        if self._health and not self._health.steers:
            yield Finding(
                "plugin", "ok", "no node is on, so the plugin, the Lua module and the timer are not needed yet"
            )
            return
        yield from gate.check_plugin(slurm, settings)
        yield from check_lua(slurm, settings)
        yield from gate.check_timer(slurm)


def _tried(check: str, fix: str, findings: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from findings()
    except HeteroError as error:
        yield Finding(check, "fault", str(error), fix)
