from collections import Counter

from slurm_hetero.model.decision import Decision
from slurm_hetero.model.run import PROFILE, WALL, JobSummary, Run
from slurm_hetero.model.sample import JobReport
from slurm_hetero.model.trust import Trust
from slurm_hetero.store.connection import Connection, encoded
from slurm_hetero.store.history import History, trust_of
from slurm_hetero.store.live import LiveStore
from slurm_hetero.store.pruning import prune

LIMIT = 1 << 20
TRUSTED = [Run("imported", "cpu", 1, source=WALL), Run("1/profiled", "cpu", 1, source=PROFILE, job=1, owner=1)]


def flood(connection, jobs):
    history, readings = History(connection, 86400), {f"reading_{index}": 1.5 for index in range(30)}
    for job in range(1, jobs + 1):
        summary = JobSummary(job=job, user=1, end=job, app="a", node="n", device="cpu", succeeded=True, listed=False)
        history.put_decisions([Decision(job=str(job), user=1, time=0, outcome="left", why="x" * 500)])
        LiveStore(connection).put_report("n", job, JobReport(usage=readings))
        history.add_finished(summary.model_copy(update={"usage": readings}), [Run("a", "cpu", job, source=WALL)] * 5)
    return history


def test_the_records_are_kept_within_the_limit_and_the_most_trusted_stay(redis_url):
    connection = Connection(redis_url)
    History(connection).add_runs(TRUSTED)
    with connection.use() as client:  # imported by a release that did not tag them
        client.xadd("hetero:1:runs", {"json": encoded(Run("untagged", "cpu", 1))})
    prune(connection, LIMIT)
    empty = connection.about()["used_memory"]
    history = flood(connection, 2000)
    assert connection.about()["used_memory"] - empty > 4 * LIMIT

    size = prune(connection, LIMIT)
    assert 0.8 * LIMIT < sum(size.by_stream.values()) <= LIMIT and prune(connection, LIMIT) == size
    assert connection.about()["used_memory"] - empty < 1.25 * LIMIT, "the count is near what Redis really uses"
    kinds = Counter(map(trust_of, history.runs().read_on()))
    assert (kinds[Trust.VOUCHED], kinds[Trust.PROFILED]) == (2, 1) and 1000 < kinds[Trust.OBSERVED] < 10_000
    assert (history.decision("1"), history.summary(1), LiveStore(connection).report("n", 1)) == (None, None, None)
    assert history.decision("2000") and history.summary(2000)


def test_within_the_limit_nothing_goes(redis_url):
    history = flood(connection := Connection(redis_url), 20)
    prune(connection, LIMIT)
    assert len(list(history.runs().read_on())) == 100 and history.decision("1")
