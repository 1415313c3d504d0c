"""When the service reads all of Slurm, and what it asks of a large one in between. It runs with no threads."""

from dataclasses import replace
from unittest import mock

import pytest
from builders import job
from story_kit import cpu

from slurm_hetero.model.job import Mark, State
from slurm_hetero.scheduler.events import ChangesRead, JobsSubmitted
from slurm_hetero.service import follower, poller
from slurm_hetero.slurm.commands import SlurmError
from slurm_hetero.slurm.counters import Counters, counters_from
from slurm_hetero.slurm.settings import min_job_age_from
from slurm_hetero.store.live import Turn


class Cluster:
    def __init__(self, monkeypatch, is_large):
        self.now, self.jobs, self.turns, self.events, self.counters = 0.0, {}, set(), [], Counters("", "", "", "")
        clock = mock.Mock(monotonic=lambda: self.now, time=lambda: self.now)
        for module in (poller, follower):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(poller, "keep_calling", mock.Mock())
        monkeypatch.setattr(poller, "_LARGE_RECORDS", -1 if is_large else 2000)
        self.slurm = slurm = mock.MagicMock(is_rate_limited=False, ended_jobs_stay_seconds=300)
        slurm.counters = lambda: self.counters
        slurm.next_job_id = lambda: len(self.jobs) + 1
        slurm.poll_jobs.side_effect = lambda: iter(self.jobs.values())
        slurm.poll_nodes = lambda: iter(())
        slurm.records.side_effect = lambda raw_id: [self.jobs[raw_id]]
        slurm.gated_jobs.side_effect = lambda _: [each for each in self.jobs.values() if each.mark]
        self.poller = poller.Poller(slurm, 4, mock.Mock(), mock.Mock(turnover=lambda _: {*self.turns}), None, self.post)
        self.poller.switch(on=True)
        self.polls_in(20)

    def post(self, item):
        self.events += [item] if isinstance(item, ChangesRead | JobsSubmitted) else filter(None, item)

    def polls_in(self, seconds):
        before = self.slurm.poll_jobs.call_count
        for _ in range(seconds // 2):
            self.now += 2
            self.poller._follow()
            self.poller._follow_nodes()
            if self.now >= self.poller._schedule.due:
                self.poller._turn()
        return self.slurm.poll_jobs.call_count - before

    def count(self, kind):
        self.counters = self.counters._replace(**{kind: getattr(self.counters, kind) + "+"})

    def submit(self, **fields):
        raw_id = len(self.jobs) + 1
        self.jobs[raw_id] = replace(job(), **{"raw_id": raw_id, "id": str(raw_id), "mark": None} | fields)
        self.count("others")
        return raw_id

    def told(self):
        return [(each.raw_id, each.state) for e in self.events if isinstance(e, ChangesRead) for each in e.jobs]


@pytest.fixture
def large(monkeypatch):
    return Cluster(monkeypatch, is_large=True)


@pytest.fixture(params=[False, True], ids=["small", "large"])
def cluster(monkeypatch, request):
    return Cluster(monkeypatch, request.param)


def test_at_rest_one_poll_a_minute_is_made_and_passes_go_on(cluster):
    cluster.events.clear()
    cluster.count("states")
    assert (cluster.polls_in(600), len(cluster.events)) == (10, 150)


def test_an_edit_is_read_within_a_period(cluster):
    cluster.count("edits")
    assert cluster.polls_in(4) == 1


def test_no_poll_is_skipped_while_a_marked_job_waits(cluster):
    cluster.submit(mark=Mark())
    assert cluster.polls_in(40) == 10


def test_no_poll_is_skipped_if_sdiag_cannot_be_read(cluster):
    cluster.counters = counters_from("Server thread count: 3")
    assert cluster.polls_in(40) == 10


def test_a_poll_that_has_failed_is_made_again(cluster):
    cluster.slurm.poll_jobs.side_effect = [SlurmError(), iter(())]
    with pytest.raises(SlurmError):
        cluster.polls_in(60)
    assert cluster.polls_in(4) == 1


def test_a_large_cluster_is_asked_only_for_the_jobs_that_come_and_go(large):
    raw_id = large.submit(state=State.RUNNING)
    large.turns.add(Turn(1, raw_id, has_ended=True))
    large.count("turnover")
    polls = large.polls_in(2)
    large.jobs[raw_id] = replace(large.jobs[raw_id], state=State.SUCCEEDED)  # which its agent saw first
    assert (polls + large.polls_in(20), large.told()) == (0, [(raw_id, State.RUNNING), (raw_id, State.SUCCEEDED)])


def test_a_job_that_goes_on_elsewhere_is_not_asked_for_without_end(large):
    large.turns.add(Turn(1, large.submit(state=State.RUNNING), has_ended=True))
    large.polls_in(30)
    assert large.slurm.records.call_count == 5


def test_with_silent_agents_a_poll_shows_what_has_ended(large):
    large.count("turnover")
    assert large.polls_in(4) == 1


@pytest.mark.parametrize(("min_job_age", "polls"), [("10 sec", 1), ("300 sec", 0), ("0 sec", 0)])
def test_an_end_that_no_agent_names_is_read_before_slurm_forgets_it(large, min_job_age, polls):
    large.slurm.ended_jobs_stay_seconds = min_job_age_from({"MinJobAge": min_job_age})
    large.turns.add(Turn(1, large.submit(state=State.RUNNING), has_ended=False))
    large.count("turnover")
    assert large.polls_in(4) == polls


@pytest.mark.parametrize(("queue", "polls", "reads"), [(2000, 1, 0), (20_000, 0, 50)])
def test_jobs_are_read_singly_only_while_a_poll_would_cost_more(large, queue, polls, reads):
    large.slurm.poll_jobs.side_effect = lambda: iter([replace(job(), mark=None)] * queue)
    large.count("edits")
    large.polls_in(4)
    for _ in range(50):
        large.submit()
    assert (large.polls_in(20), large.slurm.records.call_count) == (polls, reads)


@pytest.mark.parametrize(("took", "rest"), [(0.5, 2), (5, 15)])
def test_a_slow_slurmctld_is_followed_no_harder_than_it_is_polled(large, took, rest):
    def slowly():
        large.now += took

    large.slurm.next_job_id = slowly
    large.poller._follow()
    poller.time.sleep.reset_mock()
    large.poller._follow()
    poller.time.sleep.assert_called_once_with(rest)


def test_reads_of_nodes_take_at_most_a_tenth_of_the_time(large):
    def slowly(*_):
        large.now += 1.5
        return []

    large.slurm.nodes = slowly
    large.submit(state=State.RUNNING, nodes=("n1",))
    large.polls_in(2)
    large.poller._follow_nodes()
    assert poller.time.sleep.call_args.args == (13.5,)


def test_new_and_ended_jobs_do_not_wait_for_the_read_of_nodes_which_is_slow(large):
    large.slurm.nodes.side_effect = lambda *names: [cpu(name) for name in names]
    new = large.submit()
    ended = large.submit(state=State.SUCCEEDED, nodes=("n1",))
    started = large.submit(state=State.RUNNING, nodes=("n2",))
    large.poller._follow()
    assert ([raw_id for raw_id, _ in large.told()], large.slurm.nodes.called) == ([new, ended], False)
    large.poller._follow_nodes()
    assert (large.told()[2:], set(large.events[-1].nodes)) == ([(started, State.RUNNING)], {"n1", "n2"})


def test_a_flood_of_jobs_is_read_by_one_poll(large):
    for _ in range(101):
        large.submit()
    assert (large.polls_in(20), large.slurm.records.call_count) == (1, 0)


def test_a_stream_of_one_users_jobs_shares_a_read_and_holds_up_no_other_user(large):
    large.poller._is_busy = True
    large.poller._looked = poller.TTLCache(10, 1, lambda: large.now)
    for users in ([7], [7], [7, 8]):
        large.poller.nudge(users)
        large.poller._look()
    large.now += 1
    large.poller._look()
    assert [call.args for call in large.slurm.gated_jobs.call_args_list] == [(7,), (8,), (7,)]
