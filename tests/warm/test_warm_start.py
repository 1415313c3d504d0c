"""`warm-start`, from an export through a real Redis to the service's fit. Only Slurm's list of nodes is given."""

import os
import pwd
import random
import re
import time

import pytest
from builders import job
from typer.testing import CliRunner

from slurm_hetero.accounting.export import Accounted, Allocation
from slurm_hetero.cli import app
from slurm_hetero.model import run
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.node import Node
from slurm_hetero.model.policy import NodePolicy
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.sample import NodeSample
from slurm_hetero.predict.warm_start import Past
from slurm_hetero.service.api.own_apps import apps_of
from slurm_hetero.service.fitter import Fitter
from slurm_hetero.slurm import inventory
from slurm_hetero.store.connection import MAX_VALUE_BYTES, Connection, encoded
from slurm_hetero.store.history import History
from slurm_hetero.store.live import LiveStore
from slurm_hetero.warm import habits
from slurm_hetero.warm.reading import warm_start_of

HEADER = "JobID|JobName|User|Partition|Submit|Start|End|State|Timelimit|NodeList|ReqTRES|AllocTRES|Constraints"
SLOW, FAST, DAY, USERS = "gpu:v100", "gpu:H100", 86400, range(70_001, 70_011)
TYPES = {"slow": "v100", "fast": "H100", "newest": "b200", "old": None, "new": None}
TOTALS = {name: Resources(8, 1000, (Gres("gpu", model, 4),) if model else ()) for name, model in TYPES.items()}
NODES = {name: Node(name, total, total) for name, total in TOTALS.items()}


class Site:
    def __init__(self, url, folder):
        self.connection, self.file, self.rows = Connection(url), folder / "jobs.txt", []
        self.history, self.clock = History(self.connection), 1_700_000_000
        self._fitter, self._knowledge = Fitter(self.history, 30 * DAY), None

    def ran(self, user, node, seconds, state="COMPLETED", limit=4, pinned=False, name="secret_input"):
        plain = "cpu=1,gres/gpu=1" if TYPES.get(node) else "cpu=1"
        held = plain + (f",gres/gpu:{TYPES[node]}=1" if TYPES.get(node) else "")
        times = self.clock, self.clock + 5, self.clock + 5 + round(seconds)
        asked = f"{limit:02}:00:00", node, held if pinned else plain, held, ""
        self.rows.append("|".join(map(str, (len(self.rows) + 1, name, user, "all", *times, state, *asked))))

    def sweeps(self, slow="slow", fast="fast", ratio=3):
        """Each is of another size."""
        chance = random.Random(1)
        for user in [*USERS] * 3:
            self.clock, size = self.clock + DAY, chance.uniform(500, 2000)
            for node, slower in [(slow, ratio), (fast, 1)] * 5:
                self.ran(user, node, size * slower * chance.lognormvariate(0, 0.1))
        return self

    def load(self, header=HEADER):
        self.file.write_text("\n".join([header, *self.rows, ""]))
        return self.command("--sacct", str(self.file))

    def command(self, *options):
        return CliRunner().invoke(app, ["warm-start", *options], catch_exceptions=False).output

    def finish(self, number, user, seconds, runs=()):
        now, given = int(time.time()), run.Allocation(cores=1, time_limit=4 * 3600)
        where = {"node": "old", "device": "cpu", "succeeded": True, "listed": False, "allocation": given}
        times = {"start": now - seconds, "end": now, "seconds": seconds}
        self.history.add_finished(run.JobSummary(job=number, user=user, app=f"{user}/a", **where, **times), runs)

    @property
    def knowledge(self):
        """Of a service that was running all along."""
        self._knowledge = self._fitter.refit() or self._knowledge
        return self._knowledge

    def ratio(self, slow=SLOW, fast=FAST, app=None):
        return self.knowledge.predictor.known_ratio(app, USERS[0], slow, fast)

    def first_job_of(self, user):
        return self.knowledge.predictor.guess(job(1, user=user, time_limit=4 * 3600), "cpu")


@pytest.fixture
def site(redis_url, tmp_path, monkeypatch):
    monkeypatch.setenv("HETERO_REDIS_URL", redis_url)
    monkeypatch.setattr(inventory, "read_inventory", lambda: inventory.Inventory(NODES, {}))
    return Site(redis_url, tmp_path)


def test_speeds_are_loaded_once_however_often_and_undone(site):
    said = site.sweeps().load()
    assert "10 users, from their latest 120 jobs" in said
    assert re.search(r"against that on gpu:H100.*\n  gpu:v100  (2\.9|3\.0)\d× \(2\.\d+ to 3\.\d+\)", said)
    first = site.knowledge.predictor.ratio(None, None, SLOW, FAST)
    assert site.ratio() == pytest.approx(3, rel=0.1)
    assert site._fitter.refit() is None
    assert site.load() == said
    assert site.knowledge.predictor.ratio(None, None, SLOW, FAST) == first
    assert site.command("--undo") == "Removed the warm start.\n"
    assert site.ratio() is None and not site.knowledge.experience.attempts.users()
    assert site.command("--undo") == "No warm start is loaded.\n"


def test_cpus_get_the_names_that_their_agents_give(site):
    said = site.sweeps("old", "new", 2).load()
    assert "Loaded no speeds" in said and "No agent has named the models of 5 nodes" in said
    for node in NODES:
        sample = NodeSample(cpu_model="broadwell" if node == "old" else "turin")
        LiveStore(site.connection).publish(node, sample, NodePolicy(), 10)
    assert "No agent" not in site.load()
    assert site.ratio("cpu:broadwell", "cpu:turin") == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("shown", [True, False], ids=["by its type, at once", "by --nodelist, an hour later"])
def test_long_jobs_that_were_sent_to_the_fast_model_do_not_make_it_look_slow(site, shown):
    for user in [*USERS] * 10:
        site.clock += DAY
        site.ran(user, "slow", 300)
        site.clock += 0 if shown else 3600
        site.ran(user, "fast", 9000, pinned=shown)
    assert "Loaded no speeds" in site.load()
    assert site.ratio() is None
    site.sweeps().load()
    assert site.ratio() == pytest.approx(3, rel=0.1)


def test_no_speed_is_loaded_while_that_of_a_usual_model_is_in_doubt(site):
    site.sweeps()
    for user in USERS[:3]:
        site.clock += DAY
        site.ran(user, "slow", 900, name="other")
        site.ran(user, "newest", 900, name="other")
    assert "Loaded no speeds" in site.load()


def test_jobs_that_asked_for_more_memory_are_not_compared(site):
    site.rows = [row.replace("cpu=1,", "cpu=1,mem=90G,") if "|fast|" in row else row for row in site.sweeps().rows]
    assert "Loaded no speeds" in site.load()


def test_where_accounting_hides_gpu_types_only_the_tasks_of_an_array_are_compared(site):
    site.rows = [re.sub(r",gres/gpu:\w+=1", "", row) for row in site.sweeps().rows]
    assert "Loaded no speeds" in site.load()
    site.rows = [re.sub(r"^\d+", f"{1 + index // 10}_{index % 10}", row) for index, row in enumerate(site.rows)]
    site.load()
    assert site.ratio() == pytest.approx(3, rel=0.1)


def test_a_model_on_which_the_long_jobs_time_out_does_not_look_fast(site):
    for user in [*USERS] * 3:
        site.clock += DAY
        for seconds in (500, 600, 3000, 3000):
            site.ran(user, "fast", seconds, limit=1)
            site.ran(user, "slow", min(3600, 2 * seconds), "TIMEOUT" if seconds > 1800 else "COMPLETED", limit=1)
    site.load()
    assert site.ratio() == pytest.approx(2, rel=0.15)


def test_speeds_give_way_to_what_the_site_measures(site):
    site.sweeps().load()
    ratios = []
    for number, user in enumerate(range(70_001, 70_031)):
        rates = [run.Run(f"{user}/a", each, 1, source=run.PROGRESS, job=2 * number + n, owner=user)
                 for each in (SLOW, FAST) for n in (0, 1)]  # fmt: skip
        site.finish(number, user, 100, rates)
        if number in (0, 29):
            ratios.append(site.ratio())
            assert site.ratio(app=f"{USERS[0]}/a") == pytest.approx(1, rel=0.1)
    assert ratios[0] > 2 and ratios[1] < 1.1


def test_a_users_first_job_is_expected_to_last_as_theirs_have_until_the_service_has_seen_as_many(site):
    brief, lengthy = os.geteuid(), USERS[0]
    for _ in range(6):
        site.clock += DAY
        site.ran(pwd.getpwuid(brief).pw_name, "old", 400)
        site.ran(lengthy, "old", 12_000)
    site.load()
    assert site.first_job_of(brief) < 600 and site.first_job_of(lengthy) > 10_000
    for number in range(6):
        site.finish(number, lengthy, 1000)
    assert site.first_job_of(lengthy) == pytest.approx(1000, rel=0.15)
    assert [len(own) for own in site.knowledge.experience.attempts.apps_of(lengthy)] == [6]
    assert [own[0].seconds for own in site.knowledge.experience.attempts.apps_of(brief)] == [400]


def test_no_name_of_a_job_is_stored_and_nobody_is_shown_an_app(site):
    site.sweeps().load()
    with site.connection.use() as client:
        keys = client.keys()
        assert keys and all(0 < client.ttl(key) <= 30 * DAY and b"secret" not in client.get(key) for key in keys)
    assert apps_of(USERS[0], site.knowledge, ()) == [] and site.knowledge.runs == 0


def test_jobs_that_say_nothing_are_counted_and_left_out(site):
    site.finish(1, USERS[0], 100)
    site.ran(USERS[0], "old", 900, "CANCELLED by 70001")
    site.ran(USERS[0], "old", 900, "NODE_FAIL")
    site.ran(USERS[0], "old", 900, name="bash")
    site.ran(USERS[0], "retired", 900)
    site.ran(USERS[0], "slow", 900)
    site.rows[-1] = site.rows[-1].replace("v100", "k80")
    site.ran("no-such-user", "old", 900)
    site.clock = int(time.time()) + 60
    site.ran(USERS[0], "old", 900)
    said = site.load()
    for words in ("latest 1 job.", "2 jobs of which the time", "2 jobs on several", "1 job of users", "1 job that st"):
        assert words in said


def test_an_export_without_requests_gives_no_speeds_and_says_why(site):
    said = site.sweeps().load(HEADER.replace("ReqTRES", "Comment"))
    assert "Loaded no speeds" in said and "needs the columns Eligible, ReqTRES and Constraints" in said


def test_bad_input_leaves_what_was_loaded(site):
    site.sweeps().load()
    with pytest.raises(HeteroError, match=r"(?i)nodelist"):
        site.load(HEADER.replace("NodeList", "Nodes"))
    site.rows = []
    site.ran(USERS[0], "elsewhere", 900)
    with pytest.raises(HeteroError, match=r"nothing has changed.*1 job on several models, or on nodes"):
        site.load()
    assert "only one of" in site.command("--undo", "--days=3")
    assert site.ratio() == pytest.approx(3, rel=0.1)


def test_a_damaged_value_is_a_cold_start(site):
    site.sweeps().load()
    with site.connection.use() as client:
        client.set("hetero:1:warm-start", '{"habits": [[1]]}')
    assert site.ratio() is None


def test_a_large_site_fits_one_value_in_which_every_recent_user_has_a_share():
    def ran(number):
        start, held = 1_700_000_000 + number, Allocation(100_000 + number, "cpu", "cpu", 1)
        who = str(number), "a", str(4_000_000_000 + number % (habits.MOST_USERS + 100)), "all"
        return Accounted(*who, start, start, start + 10**6, 0, 10**7, ("old",), held, "COMPLETED", None)

    warm = warm_start_of(map(ran, range(habits.MOST_JOBS + 3000)), NODES, int).warm
    assert len(encoded(warm)) < MAX_VALUE_BYTES
    assert len({each.user for each in warm.habits}) == habits.MOST_USERS
    assert len(Past.of(warm).jobs) == habits.MOST_JOBS
