"""The service's own records: decisions, summaries of finished jobs, runs, apps' traits, and forgotten apps."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from slurm_hetero.model.case import AppTraits, Traits
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.forgetting import Forgotten, ForgottenApp, remembered
from slurm_hetero.model.own import MOST_JOBS_LISTED
from slurm_hetero.model.run import PROFILE, JobSummary, Run
from slurm_hetero.model.trust import Trust
from slurm_hetero.store.connection import PREFIX, Connection, decoded, encoded
from slurm_hetero.store.live import node_key
from slurm_hetero.store.warm_start import WarmStartStore

M = TypeVar("M")
_PAGE = 2000
_FOREVER = 1e10
_KEY_BYTES, _ALLOCATOR_SLACK = 100, 1.15  # what Redis needs beside a value

# One script, so that a job is stored whole and once, whichever process sees it finish.
_ADD_FINISHED = f"""
if string.find(redis.call('GET', KEYS[1]) or '', ARGV[3], 1, true) then return 0 end
redis.call('SET', KEYS[1], ARGV[5], 'EX', ARGV[1])
redis.call('XADD', KEYS[2], 'MINID', '~', ARGV[2], '*', 'json', ARGV[6])
redis.call('XADD', KEYS[5], 'MAXLEN', '~', {MOST_JOBS_LISTED + 1}, '*', 'json', ARGV[7])
for i = 7, #KEYS do redis.call('SET', KEYS[i], ARGV[7], 'EX', ARGV[1]) end
for i = 8, #ARGV do redis.call('XADD', KEYS[3], 'MINID', '~', ARGV[2], '*', 'json', ARGV[i]) end
local keys, bytes = table.concat({{KEYS[1], unpack(KEYS, 6)}}, '\\n'), ARGV[4] + #(redis.call('GET', KEYS[6]) or '')
redis.call('XADD', KEYS[4], 'MINID', '~', ARGV[2], '*', 'keys', keys, 'bytes', bytes, 'seconds', ARGV[1])
return 1
"""
# An entry is kept for as long as any stream has something older, however `keep_days` changes.
_FORGET = """
local oldest = tonumber(ARGV[2])
for i = 3, #KEYS do
    local first = redis.call('XRANGE', KEYS[i], '-', '+', 'COUNT', 1)[1]
    if first then oldest = math.min(oldest, tonumber(string.match(first[1], '%d+'))) end
end
redis.call('DEL', KEYS[2])
return redis.call('XADD', KEYS[1], 'MINID', string.format('%.0f', oldest), '*', 'json', ARGV[1])
"""


class Entry(NamedTuple, Generic[M]):
    stored: float
    item: M
    imported: bool  # it did not come from a job that the service saw


def trust_of(entry: Entry[Run]) -> Trust:
    run = entry.item
    if run.source == PROFILE:
        return Trust.VOUCHED if run.owner is None else Trust.PROFILED
    return Trust.VOUCHED if entry.imported or not run.source else Trust.OBSERVED


class Tail(Generic[M]):
    """Follows one stream, by reading only what is new."""

    def __init__(self, connection: Connection, key: str, model: type[M], keep_seconds: float, most: int | None) -> None:
        self._connection, self._key, self._model, self._keep_seconds = connection, key, model, keep_seconds
        self._last = "0-0"
        self._entries: deque[Entry[M]] = deque(maxlen=most)

    @property
    def items(self) -> list[M]:
        return [entry.item for entry in self._entries]

    def refresh(self) -> bool:
        """Brings `items` up to date. Returns whether anything was added."""
        before = self._last
        self._entries.extend(self.read_on())
        while self._entries and self._entries[0].stored < time.time() - self._keep_seconds:
            self._entries.popleft()
        return self._last != before

    def read_on(self) -> Iterator[Entry[M]]:
        """For a caller that keeps the entries itself."""
        while True:
            with self._connection.use() as client:
                page = client.xrange(self._key, min=f"({self._last}", count=_PAGE)
            for entry_id, fields in page:
                self._last = entry_id.decode()
                if item := decoded(self._model, fields.get(b"json")):
                    yield Entry(_time_of(self._last), item, b"imported" in fields)
            if len(page) < _PAGE:
                return


class ForgottenTail(Tail[ForgottenApp]):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, f"{PREFIX}:forgotten", ForgottenApp, _FOREVER, None)
        self._times: dict[str, float] = {}

    def news(self) -> Forgotten:
        """Since the last call that did not fail."""
        for entry in self.read_on():
            self._times[entry.item.app] = entry.stored
        times, self._times = self._times, {}
        return times


class RunTail(Tail[Run]):
    """`items` leaves forgotten apps out. A caller of `read_on` sees to that itself."""

    @property
    def items(self) -> list[Run]:
        return list(remembered((entry[:2] for entry in self._entries), ForgottenTail(self._connection).news()))


class History:
    def __init__(self, connection: Connection, keep_seconds: float = _FOREVER) -> None:
        self._connection, self._keep_seconds = connection, round(keep_seconds)

    def put_decisions(self, decisions: Iterable[Decision]) -> None:
        with self._connection.use() as client, client.pipeline(transaction=False) as batch:
            for decision in decisions:
                key, value = f"{PREFIX}:decision:{decision.job}", decision.model_dump_json().encode()
                batch.set(key, value, ex=self._keep_seconds)
                batch.xadd(
                    f"{PREFIX}:details", self._standing_for(key, value), minid=_milliseconds_ago(self._keep_seconds)
                )
            batch.execute()

    def _standing_for(self, key: str, value: bytes) -> dict[str, Any]:
        """The fields by which pruning counts a key, and can find it."""
        return {"keys": key, "bytes": _bytes_in_redis([key], value), "seconds": self._keep_seconds}

    def decision(self, job: str) -> Decision | None:
        with self._connection.use() as client:
            return decoded(Decision, client.get(f"{PREFIX}:decision:{job}"))

    def add_finished(self, summary: JobSummary, runs: Sequence[Run], name: str = "") -> bool:
        """Returns False if this job was stored already. `name` is what its owner calls it."""
        keys = [f"{PREFIX}:{key}" for key in (f"summary:{summary.job}", "summaries", "runs", "details")]
        keys += [_jobs_key(summary.user), node_key(summary.node, f"report:{summary.job}")]
        keys += [] if name in ("", str(summary.job)) else [f"{PREFIX}:task:{name}"]
        keys += [_latest_key(summary.user, summary.app, summary.device)] if summary.app and summary.succeeded else []
        records = [encoded(record) for record in (summary, summary.for_learning(), summary.job, *runs)]
        same_end = f'"end":{summary.end},'  # an id runs again after a requeue, or once ids wrap
        size = _bytes_in_redis([keys[0], *keys[5:]], records[0])
        arguments = [self._keep_seconds, _milliseconds_ago(self._keep_seconds), same_end, size, *records]
        with self._connection.use() as client:
            return bool(client.eval(_ADD_FINISHED, len(keys), *keys, *arguments))

    def add_runs(self, runs: Sequence[Run]) -> None:
        for start in range(0, len(runs), _PAGE):
            with self._connection.use() as client, client.pipeline() as batch:
                for run in runs[start : start + _PAGE]:
                    batch.xadd(f"{PREFIX}:runs", {"json": encoded(run), "imported": 1})
                batch.execute()

    def summary(self, job: int) -> JobSummary | None:
        with self._connection.use() as client:
            return decoded(JobSummary, client.get(f"{PREFIX}:summary:{job}"))

    def summary_named(self, name: str) -> JobSummary | None:
        """Of `7`, `7_3` or `7+1`."""
        if name.isdecimal():
            return self.summary(int(name))
        found = self._summary_at(f"{PREFIX}:task:{name}")
        return found if found and found.id in (name, None) else None  # or else its raw id has been used again

    def summaries_of_tasks(self, array: int, indexes: range) -> list[JobSummary]:
        with self._connection.use() as client:
            stored = client.mget([f"{PREFIX}:task:{array}_{index}" for index in indexes])
            jobs = {f"{array}_{index}": decoded(int, job) for index, job in zip(indexes, stored, strict=True) if job}
            values = client.mget([f"{PREFIX}:summary:{job}" for job in jobs.values()]) if jobs else []
        found = ((name, decoded(JobSummary, value)) for name, value in zip(jobs, values, strict=True))
        return [each.model_copy(update={"id": name}) for name, each in found if each and each.id in (name, None)]

    def summaries_of(self, user: int, newest: int) -> list[JobSummary]:
        """Of the user's jobs that ended last, those whose records are still there, and whose ids are still theirs."""
        entries = Tail(self._connection, _jobs_key(user), int, _FOREVER, None).read_on()
        jobs = list(dict.fromkeys(entry.item for entry in reversed(list(entries))))[:newest]
        with self._connection.use() as client:
            values = client.mget([f"{PREFIX}:summary:{job}" for job in jobs]) if jobs else []
        return [each for value in values if (each := decoded(JobSummary, value)) and each.user == user]

    def latest(self, user: int, app: str, device: str) -> JobSummary | None:
        """The user's last successful job of this app there, unless its id has been used again."""
        found = self._summary_at(_latest_key(user, app, device))
        return found if found and (found.user, found.app, found.device) == (user, app, device) else None

    def _summary_at(self, key: str) -> JobSummary | None:
        with self._connection.use() as client:
            job = decoded(int, client.get(key))
        return None if job is None else self.summary(job)

    def put_traits(self, record: AppTraits) -> None:
        with self._connection.use() as client, client.pipeline() as batch:
            batch.set(f"{PREFIX}:traits:{record.app}", value := encoded(record.traits), ex=self._keep_seconds)
            fields = {"json": encoded(record), **self._standing_for(f"{PREFIX}:traits:{record.app}", value)}
            batch.xadd(f"{PREFIX}:traits", fields, minid=_milliseconds_ago(self._keep_seconds))
            batch.execute()

    def traits(self, app: str) -> Traits | None:
        with self._connection.use() as client:
            return decoded(Traits, client.get(f"{PREFIX}:traits:{app}"))

    def forget(self, app: str) -> float:
        """Returns the time up to which its records no longer count."""
        keys = [f"{PREFIX}:{key}" for key in ("forgotten", f"traits:{app}", "runs", "summaries", "traits")]
        arguments = encoded(ForgottenApp(app=app)), _milliseconds_ago(self._keep_seconds)
        with self._connection.use() as client:
            return _time_of(client.eval(_FORGET, len(keys), *keys, *arguments).decode())

    def forgotten(self) -> ForgottenTail:
        return ForgottenTail(self._connection)

    def warm_start(self) -> WarmStartStore:
        return WarmStartStore(self._connection)

    def all_traits(self) -> Tail[AppTraits]:
        return Tail(self._connection, f"{PREFIX}:traits", AppTraits, self._keep_seconds, None)

    def runs(self, newest: int | None = None) -> Tail[Run]:
        return RunTail(self._connection, f"{PREFIX}:runs", Run, self._keep_seconds, newest)

    def summaries(self) -> Tail[JobSummary]:
        return Tail(self._connection, f"{PREFIX}:summaries", JobSummary, self._keep_seconds, None)


def _bytes_in_redis(keys: Sequence[str], value: bytes) -> int:
    return round(_ALLOCATOR_SLACK * len(value)) + sum(_KEY_BYTES + len(key) for key in keys)


def _time_of(entry_id: str) -> float:
    return int(entry_id.partition("-")[0]) / 1000


def _jobs_key(user: int) -> str:
    return f"{PREFIX}:jobs:{user}"


def _latest_key(user: int, app: str, device: str) -> str:
    return f"{PREFIX}:latest:{user}:{device}:{app}"


def _milliseconds_ago(seconds: float) -> int:
    return max(0, round((time.time() - seconds) * 1000))
