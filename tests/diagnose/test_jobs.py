"""Real jobs on a private cluster."""

import json
import os
import pwd
import urllib.request

import pytest
from site_kit import HOG, private_site
from waiting import eventually

from slurm_hetero.service.fitter import Fitter

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def shared_site():
    with private_site() as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.clear()
    assert "Traceback" not in (shared_site.folder / "service.log").read_text()


def diagnose(site, *arguments):
    return json.loads(site.hetero("diagnose", "--json", *arguments).stdout)


def kinds(found):
    return [finding["kind"] for finding in found["findings"]]


def sysbench(threads):
    return f"sysbench cpu --threads={threads} --time=0 run"


def test_a_busy_neighbour_and_too_many_threads_are_found(site):
    """Other work on the machine changes their costs, and so their order. benchmarks/idle_cores checks those."""
    site.start("--nodelist=cpu1", "--hetero-app=secret", script=HOG)
    slowed, crowded = (site.start(f"--nodelist={n}", script=sysbench(t)) for n, t in (("cpu1", 1), ("cpu2", 6)))
    eventually(lambda: "busy-neighbours" in kinds(diagnose(site, slowed)), 90)
    eventually(lambda: "too-many-threads" in kinds(diagnose(site, crowded)), 90)
    site.run("scancel", slowed, crowded)
    eventually(lambda: site.history.summary(int(slowed)))
    found = diagnose(site, slowed, "--html=slowed.html")
    assert found["timeline"]["arrivals"] and min(found["timeline"]["speeds"]) < 0.7
    assert 'alt="Its speed over time"' in (page := (site.folder / "slowed.html").read_text()) and "secret" not in page
    assert [(row["resource"], row["asked"]) for row in found["usage"][:2]] == [("cores", 1), ("memory", 256 << 20)]
    assert 0 < found["usage"][0]["used"] < 0.7 and found["usage"][1]["used"] > 1 << 20
    assert (kinds(found), "waiting for cores" in found["findings"][0]["evidence"]) == (["busy-neighbours"], True)
    assert ("secret" in json.dumps(found), "sha256sum" in json.dumps(found)) == (False, False)


@pytest.mark.long
def test_a_case_that_computes_has_no_finding_and_its_curve_reaches_the_predictor(site, programs):
    case = diagnose(site, "--deep", "--app=sums", "--", programs / "kernels", "polynomial", 1, 6_000_000)
    assert (kinds(case), case["roofline"]["memory_share"] < 0.01) == ([], True)
    features = Fitter(site.history, 86400).refit().experience.features[f"{os.geteuid()}/sums"]
    assert (features["cache_need_bytes"], features["miss_ratio_32k"]) == (32768, case["cache"]["miss_ratios"]["32768"])


@pytest.mark.long
def test_a_job_is_compared_with_its_apps_other_devices(site):
    on_gpu = site.finish("--hetero-app=fast", "--partition=gpu", "--gres=gpu:1")
    job = site.finish("--hetero-app=fast")
    assert diagnose(site, job)["devices"][2]["seconds"] is None, "no app has run on a Phi"
    site.teach(("other", "cpu", 100), ("other", "phi", 10))
    found = diagnose(site, job, "--html=page.html")
    rows = [(row["device"], row["job"], row["seconds"]["basis"]) for row in found["devices"]]
    assert rows[1:] == [("gpu", int(on_gpu), "measured"), ("phi", None, "predicted")]
    assert 'alt="Run time on each device"' in (site.folder / "page.html").read_text()


@pytest.mark.long
def test_an_arrays_task_is_found_by_its_name_while_it_runs_and_after_and_other_ids_are_refused(site):
    array, held = site.submit("--array=1-2", "--nodelist=cpu1", script=HOG), site.submit("--hold")
    site.node_of(f"{array}_1")
    running = eventually(lambda: "busy-neighbours" in kinds(each := diagnose(site, f"{array}_1")) and each)
    assert ("has run for" in running["summary"], "It is losing" in str(running["findings"])) == (True, True)
    site.run("scancel", array)
    eventually(lambda: site.history.summary_named(f"{array}_1"))
    assert f"Job {array}_1 (sha256sum) ran for" in site.hetero("diagnose", f"{array}_1").stdout
    for job, complaint in ((held, "has not started"), ("999", "no running or finished job"), ("./a", "not a job id")):
        assert complaint in site.hetero("diagnose", job, check=False).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as a second user takes root")
def test_a_user_sees_only_their_own_jobs_and_nothing_of_a_neighbour(site):
    nobody = pwd.getpwnam("nobody").pw_uid
    site.folder.chmod(0o711)
    as_nobody = f"--uid={nobody}", "--export=NIL", "--output=/dev/null", "--chdir=/", "--nodelist=cpu1"
    running = [site.start("--nodelist=cpu1", "--hetero-app=secret"), site.start(*as_nobody)]

    def ask(job):
        path = f"/v1/jobs/{job}"
        credential = site.run("munge", "-S", site.folder / "munge.sock", "-s", path, user=nobody).stdout.strip()
        return path, {"Authorization": f"Munge {credential}"}

    def check():
        assert [site.status(*ask(job)) for job in running] == [404, 200]
        path, headers = ask(running[1])
        answer = urllib.request.urlopen(urllib.request.Request(site.cluster.url + path, headers=headers), timeout=5)
        assert b"secret" not in answer.read()
        assert diagnose(site, running[1])["job"] == running[1], "root sees all"

    site.wait_for_pass()
    check()
    site.run("scancel", *running)
    eventually(lambda: all(site.history.summary(int(job)) for job in running))
    check()
    assert site.status(f"/v1/jobs/{running[1]}", {}) == 401
