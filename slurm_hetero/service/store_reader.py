"""Reads what agents and admins have put in the store: the kill switch, nodes' policies and models, and samples."""

import itertools
import math
import threading
import time
from collections.abc import Iterator

from slurm_hetero.model.holdout import share_in_force
from slurm_hetero.model.policy import Policy
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.outage import Outage
from slurm_hetero.scheduler.events import HardwareRead, PoliciesRead, SamplesRead, StoreReached, StoreUnreachable
from slurm_hetero.service.overview import NodeState, state_of
from slurm_hetero.service.workers import Post, Reading, keep_calling
from slurm_hetero.store.connection import StoreError
from slurm_hetero.store.control import Control
from slurm_hetero.store.live import LiveStore
from slurm_hetero.switch import Switch

_TURN_SECONDS = 0.5
_POLICY_SECONDS = 3  # on a large cluster, polls are too rare to carry a node's new policy
_HARDWARE_SECONDS_A_NODE = 0.003  # it seldom changes, so 10,000 nodes' is read twice a minute
_POLL_WAITS_SECONDS = 0.05  # for samples. If they take longer, its pass uses those that it has.
_SAMPLES_A_SLICE, _SAMPLES_A_READ = 100, 1000  # those of 10,000 nodes at once would take 70 MB


class StoreReader:
    def __init__(self, live: LiveStore, control: Control, policy: Policy, outage: Outage, post: Post) -> None:
        self._live, self._control, self._policy, self._post = live, control, policy, post
        self.states: dict[str, NodeState] = {}  # of the nodes with a fresh sample. Only the loop may touch it.
        self._nodes: list[str] = []
        self._is_on = self._wants_samples = self._is_parsing = False
        self._next_sample = 0  # among the nodes. It is 0 between two rounds.
        self._policies_read = self._hardware_due = -math.inf
        self._hardware_of: list[str] = []
        self._wanted, self._has_samples = threading.Event(), threading.Event()
        keep_calling("samples", self._turn, outage)

    def switch(self, on: bool) -> None:
        self._is_on = on
        if not on:
            self._nodes, self.states = [], {}

    def watch(self, nodes: list[str]) -> None:
        if nodes != self._nodes:
            self._nodes, self._wants_samples = nodes, True
            self.states = {name: self.states[name] for name in nodes if name in self.states}
            self._wanted.set()

    def read_samples(self) -> None:
        self._has_samples.clear()
        self._wants_samples = True
        self._wanted.set()
        self._has_samples.wait(_POLL_WAITS_SECONDS)

    def _turn(self) -> None:
        self._wanted.wait(_TURN_SECONDS)
        self._wanted.clear()
        if not self._is_on:
            return
        with_samples = self._wants_samples and not (self._is_parsing or self._next_sample)
        self._wants_samples &= not with_samples
        try:
            self._read(self._nodes, with_samples)
        except StoreError:
            self._wants_samples |= with_samples
            self._post(StoreUnreachable())
            raise
        finally:
            self._has_samples.set()

    def _read(self, nodes: list[str], with_samples: bool) -> None:
        switched_off, policies = Switch().is_off() or self._control.is_off(), None
        if nodes and (with_samples or time.monotonic() > self._policies_read + _POLICY_SECONDS):
            if nodes is not self._hardware_of or time.monotonic() >= self._hardware_due:
                self._post(HardwareRead(self._live.hardware(nodes)))
                self._hardware_of, self._hardware_due = nodes, time.monotonic() + _HARDWARE_SECONDS_A_NODE * len(nodes)
            stored = self._live.policies(nodes)
            own = {name: stored.get(name) for name in nodes}
            holdout = self._control.holdout(0 if switched_off else share_in_force(self._policy, own.values()))
            policies, self._policies_read = PoliciesRead(own, holdout), time.monotonic()
        if with_samples or (self._next_sample and not self._is_parsing):
            end = self._next_sample + _SAMPLES_A_READ
            samples = self._live.each_sample(nodes[self._next_sample : end])
            self._is_parsing, self._next_sample = True, end if end < len(nodes) else 0
            self._post(self._reading(samples))
        self._post(StoreReached(switched_off))
        if policies:
            self._post(policies)

    def _reading(self, unread: Iterator[tuple[str, NodeSample | None]]) -> Reading:
        try:
            while samples := dict(itertools.islice(unread, _SAMPLES_A_SLICE)):
                for name, sample in samples.items():
                    if sample is None:
                        self.states.pop(name, None)
                    else:
                        self.states[name] = state_of(sample)
                yield SamplesRead(samples)
        finally:
            self._is_parsing = False
            if self._next_sample:
                self._wanted.set()
