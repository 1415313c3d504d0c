"""What agents write and the service reads. A node's keys share one prefix, so an ACL can confine it to them."""

import functools
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, Field

from slurm_hetero.model.base import Message
from slurm_hetero.model.device import Model
from slurm_hetero.model.narrowing import NodeGpus
from slurm_hetero.model.node import Hardware
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.sample import GPU_MEMORY_TOTAL, JobReport, NodeSample
from slurm_hetero.model.status import MOST_CLOCK_SKEW_SECONDS
from slurm_hetero.store.connection import PREFIX, Connection, decoded

M = TypeVar("M", bound=BaseModel)
REPORT_SECONDS = 24 * 3600
MOST_TURNS, _TURNOVER_SECONDS = 64, 30
_NODES_A_CALL = 500  # so that each call ends well inside its deadline


def node_key(node: str, what: str) -> str:
    return f"{PREFIX}:node:{node}:{what}"


class _Cpu(Message):
    name: Model
    instructions: tuple[Model, ...] = Field((), max_length=256)


class _Gpus(Message):
    names: tuple[Model, ...] = Field(max_length=1024)


class Turn(NamedTuple):
    """A job has come to a node, or has left it."""

    time: float
    job: int
    has_ended: bool


class _Turnover(Message):
    turns: tuple[Turn, ...] = Field(max_length=MOST_TURNS)


class LiveStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def publish(self, node: str, sample: NodeSample, policy: NodePolicy, fresh_seconds: float) -> float:
        """Returns Redis's time. Redis expires the sample, so clocks need not agree. The rest outlives its agent."""
        totals = [round(gpu.get(GPU_MEMORY_TOTAL, 0) / 2**20) for gpu in sample.gpus]
        with self._connection.use() as client, client.pipeline(transaction=False) as batch:
            batch.set(
                node_key(node, "sample"), sample.model_dump_json(exclude_none=True), px=round(fresh_seconds * 1000)
            )
            batch.set(node_key(node, "policy"), policy.model_dump_json(exclude_none=True))
            if totals and all(totals):  # a GPU that does not answer keeps the size that it had
                batch.set(node_key(node, "gpus"), NodeGpus(megabytes=tuple(totals)).model_dump_json())
            if sample.gpu_models:  # and its model
                batch.set(node_key(node, "gpu_models"), _Gpus(names=sample.gpu_models).model_dump_json())
            if sample.cpu_model:
                cpu = _Cpu(name=sample.cpu_model, instructions=tuple(sorted(sample.instructions)))
                batch.set(node_key(node, "cpu_model"), cpu.model_dump_json())
            seconds, microseconds = batch.time().execute()[-1]
        return float(seconds + microseconds / 1e6)

    def put_report(self, node: str, job: int, report: JobReport) -> None:
        with self._connection.use() as client:
            client.set(node_key(node, f"report:{job}"), report.model_dump_json(exclude_none=True), ex=REPORT_SECONDS)

    def put_turnover(self, node: str, turns: Iterable[Turn]) -> None:
        recent = _Turnover(turns=tuple(each for each in turns if each.time > time.time() - _TURNOVER_SECONDS))
        with self._connection.use() as client:
            client.set(node_key(node, "turnover"), recent.model_dump_json(), ex=_TURNOVER_SECONDS)

    def turnover(self, nodes: Sequence[str]) -> set[Turn]:
        """Of the last half minute or so."""
        found = self._read(_Turnover, nodes, "turnover").values()
        return {turn for each in found for turn in each.turns if 0 < turn.job < 2**32}

    def report(self, node: str, job: int, since: float = 0) -> JobReport | None:
        """One that was stored before `since` is of an earlier job with this id. Its age shows in its expiry."""
        key = node_key(node, f"report:{job}")
        with self._connection.use() as client, client.pipeline(transaction=False) as batch:
            value, left = batch.get(key).pttl(key).execute()
        stored = time.time() - (REPORT_SECONDS - left / 1000)
        return decoded(JobReport, value) if left < 0 or stored >= since - MOST_CLOCK_SKEW_SECONDS else None

    def samples(self, nodes: Sequence[str]) -> dict[str, NodeSample]:
        return self._read(NodeSample, nodes, "sample")

    def each_sample(self, nodes: Sequence[str]) -> Iterator[tuple[str, NodeSample | None]]:
        """All are fetched at once, and each is decoded, and let go of, as it is taken."""
        values = deque(self._get(nodes, "sample"))
        return ((node, decoded(NodeSample, values.popleft())) for node in nodes)

    def policies(self, nodes: Sequence[str]) -> dict[str, NodePolicy]:
        return self._read(NodePolicy, nodes, "policy")

    def hardware(self, nodes: Sequence[str]) -> dict[str, Hardware]:
        @functools.cache
        def joined(cpu: _Cpu | None, gpus: _Gpus | None) -> Hardware:
            return Hardware(
                cpu.name if cpu else None, gpus.names if gpus else (), frozenset(cpu.instructions if cpu else ())
            )

        cpus, gpus = self._read(_Cpu, nodes, "cpu_model"), self._read(_Gpus, nodes, "gpu_models")
        return {node: joined(cpus.get(node), gpus.get(node)) for node in cpus | gpus}

    def gpu_megabytes(self, nodes: Sequence[str]) -> dict[str, tuple[int, ...]]:
        return {node: gpus.megabytes for node, gpus in self._read(NodeGpus, nodes, "gpus").items()}

    def _read(self, model: type[M], nodes: Sequence[str], what: str) -> dict[str, M]:
        """Thousands of nodes may have a few values between them, so each is decoded once."""
        values = self._get(nodes, what)
        read = {raw: decoded(model, raw) for raw in set(values)}
        return {node: value for node, raw in zip(nodes, values, strict=True) if (value := read[raw])}

    def _get(self, nodes: Sequence[str], what: str) -> list[bytes | None]:
        values = []
        for first in range(0, len(nodes), _NODES_A_CALL):
            with self._connection.use() as client:
                values += client.mget([node_key(node, what) for node in nodes[first : first + _NODES_A_CALL]])
        return values
