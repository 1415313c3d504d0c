"""What a user sees of their jobs and apps, and forgetting one."""

import json
import os
import pwd
import re
import time
import urllib.error
import urllib.request

import pytest
from waiting import eventually

from slurm_hetero.client.service import ServiceClient, purpose
from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.model.run import Run

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    nodes=(NodeLayout("cpu1", "cpu", core=0, slots=8), NodeLayout("gpu1", "gpu", core=1, gres="gpu:1")),
    service={"apps": [{"name": "shared", "commands": ["sleep"]}]},
)


def printed(site, *arguments):
    return json.loads(site.hetero(*arguments, "--json").stdout)


def wait_until_stored(site, *jobs):
    eventually(lambda: all(site.history.summary(int(job)) for job in jobs))


def test_apps_shows_what_is_known_and_forget_drops_it(site):
    """It comes first, since what other jobs do to each other on a busy machine would be learned too."""
    site.teach(("gmx mdrun", "cpu", 900), ("gmx mdrun", "gpu", 60), ("gmx mdrun", "cpu", 1800, "hog"))
    said = site.hetero("apps", "gmx", "mdrun").stdout
    assert "Learned from: 15 imported runs." in said and "15 min (" in said
    service = ServiceClient(site.cluster.url, site.cluster.environment)
    on_cpu, on_gpu = service.apps("gmx mdrun").apps[0].devices
    assert on_gpu.speed.value / on_cpu.speed.value == pytest.approx(15, rel=0.05)
    assert (on_cpu.sensitivity_measures, on_gpu.sensitivity) == (1, None)
    # Half a hog slows it by the root of 2. From one measure, the model stays between that and an unknown app's 1.15.
    assert on_cpu.sensitivity.value > 1.25 and on_cpu.sensitivity.low < 2**0.5 < on_cpu.sensitivity.high
    assert "gmx mdrun" in site.hetero("apps").stdout

    assert "is forgotten" in site.hetero("apps", "forget", "gmx mdrun").stdout
    assert "gmx mdrun" not in [each.app for each in service.apps().apps]
    job = site.start("--hetero-auto", script="gmx mdrun || true")
    decision = eventually(lambda: service.decision(job))
    assert (decision.app, decision.learned_from) == (f"{os.geteuid()}/gmx mdrun", {})
    assert "nothing is known of an app" in site.hetero("apps", "forget", "gmx", check=False).stderr


@pytest.mark.every_slurm
def test_jobs_and_diagnose_say_how_each_job_ended_and_what_placement_saved(site):
    site.history.add_runs([Run(f"{os.geteuid()}/solver", *each) for each in (("cpu", 9), ("gpu", 3))] * 5)
    # Slurm looks at time limits only twice a minute, but it also judges a job that ends after its time.
    late = site.submit("--time=1", script="until [ -e go ]; do sleep 0.1; done; sleep 2")
    failed, killed = site.submit("--hetero-app=bad", script="exit 3"), site.submit(script="kill -SEGV $$")
    running, held = site.start("--hetero-app=long"), site.submit("--hold")
    site.node_of(late)
    site.run("scontrol", "update", f"JobId={late}", "TimeLimit=-1")
    (site.folder / "go").touch()
    eventually(lambda: site.metric("hetero_model_runs") >= 10)
    moved = site.submit("--hetero-auto=cpu,gpu", "--hetero-app=solver", "--time=600", script="sleep 1")
    wait_until_stored(site, late, failed, killed, moved)

    rows = {row["job"]: row for row in printed(site, "jobs")["jobs"]}
    assert [rows[job]["ending"] for job in (late, failed, killed)] == [
        {"state": "TIMEOUT", "exit_code": None, "signal": None},
        {"state": "FAILED", "exit_code": 3, "signal": None},
        {"state": "FAILED", "exit_code": None, "signal": 11},
    ]
    assert (list(rows)[-2:], rows[running]["app"], rows[held]["state"]) == ([running, held], "long", "pending")
    own = rows[moved]
    assert (own["app"], own["device"], own["slowdown"], rows[failed]["saved_seconds"]) == ("solver", "gpu", 1, None)
    on_cpu = next(each for each in site.history.decision(moved).runners_up if each.device == "cpu")
    assert own["saved_seconds"] == pytest.approx((3 * on_cpu.slowdown - 1) * own["run_seconds"], rel=0.1)
    assert 0 <= own["added_wait_seconds"] <= own["wait_seconds"] < 20
    (line,) = [each for each in site.hetero("jobs").stdout.splitlines() if each.startswith(f"{failed} ")]
    assert (line.split()[1:3], "exit code 3" in line) == (["bad", "cpu"], True)
    assert printed(site, "apps", "solver")["apps"][0]["sizing"]["longest_seconds"] == own["run_seconds"]
    assert "It failed with exit code 3." in site.hetero("diagnose", failed).stdout
    found = printed(site, "diagnose", late)
    assert ("ran into its time limit" in found["summary"], found["usage"][-1]["next_request"]) == (
        True,
        "--time=0:05:00",
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as a second user takes root")
def test_a_user_sees_and_forgets_only_their_own(site):
    nobody = pwd.getpwnam("nobody").pw_uid
    site.folder.chmod(0o711)
    as_nobody = f"--uid={nobody}", "--export=NIL", "--output=/dev/null", "--chdir=/"
    theirs = [site.submit(*as_nobody, script=script) for script in ("/bin/sleep 0", "/usr/bin/seq 1")]
    secret = site.submit("--hetero-app=secret", script="true")
    wait_until_stored(site, secret, *theirs)

    def ask(path, app=None):
        body = app and json.dumps({"app": app}).encode()
        credential = site.run("munge", "-S", site.folder / "munge.sock", "-s", purpose(path, body), user=nobody).stdout
        request = urllib.request.Request(
            site.cluster.url + path, body, {"Authorization": f"Munge {credential.strip()}"}
        )
        try:
            return json.load(urllib.request.urlopen(request, timeout=10))
        except urllib.error.HTTPError as error:
            return error.code

    assert sorted(row["job"] for row in ask("/v1/jobs")["jobs"]) == sorted(theirs)
    eventually(
        lambda: {(app["app"], app["shared"]) for app in ask("/v1/apps")["apps"]} == {("seq", False), ("shared", True)}
    )
    assert [ask(f"/v1/apps?name={name}") for name in ("secret", "0/secret")] == [404, 404]
    answers = [ask("/v1/apps/forget", name) for name in ("secret", "0/secret", "shared", "seq")]
    assert answers == [404, 404, 403, {"app": "seq"}]
    ServiceClient(site.cluster.url, site.cluster.environment).forget("shared")
    assert (ask("/v1/apps")["apps"], ask("/v1/jobs?limit=0")) == ([], 400)


@pytest.mark.every_slurm
def test_what_waits_says_why_and_an_array_is_one_thing(site):
    assert site.run("sbatch", "--job-name=huge", "--mem=900G", "--wrap=true", check=False).returncode
    script = "exit $((SLURM_ARRAY_TASK_ID == 2))"
    array = site.submit("--hetero-auto", "--job-name=My|sweep", "--array=1-3", script=script)
    never = site.submit("--hetero-auto", "--job-name=after", f"--dependency=afterok:{array}")
    later = site.submit("--job-name=later", "--begin=now+3600", "--array=1-40")
    eventually(lambda: all(site.history.summary_named(f"{array}_{index}") for index in (1, 2, 3)))

    def rows(*filters):
        return {row["job"]: row for row in printed(site, "jobs", *filters)["jobs"]}

    eventually(lambda: rows("--state=pending").get(never, {}).get("reason") == "DependencyNeverSatisfied", 90)
    assert [(job, row["name"]) for job, row in rows("--name=my|SW", "--state=failed", "--since=1h").items()] == [
        (f"{array}_2", "My|sweep")
    ]
    table = site.hetero("jobs").stdout
    for line in (
        rf"^{array}_\* +My\|sweep .* 1 of 3 failed$",
        rf"^{later}_\* +later .* 40 pending$",
        "huge .* refused$",
    ):
        assert re.search(line, table, re.MULTILINE)
    assert "Reason: BeginTime. It may start from" in table and max(map(len, table.splitlines())) <= 80
    assert "sweep" not in site.history.summary_named(f"{array}_2").model_dump_json()

    assert "reason is DependencyNeverSatisfied (it can never start" in site.explain(never)["summary"]
    assert site.explain(array)["summary"].startswith(f"Array {array} ")
    waiting = site.explain(later)
    assert "Still waiting: 40 tasks." in waiting["summary"] and waiting["expected_start"] > time.time() + 3000
