"""The classes of failures, and what `diagnose` says of them, from real jobs."""

import json
import os
import pwd
import sys
from unittest import mock

import pytest
from waiting import eventually

from slurm_hetero.client.job_log import log_paths
from slurm_hetero.client.service import ServiceClient
from slurm_hetero.diagnose.job.diagnosis import diagnose_named
from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.failure import Failure

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm]
OOM = "(echo 'Traceback (most recent call last):'; echo 'torch.OutOfMemoryError: CUDA out of memory.') >&2"
GPU = ("--hetero-auto", "--partition=gpu", "--gres=gpu:1")


def test_each_job_is_stored_with_its_class_however_short_it_is(site):
    (site.folder / "old.out").write_text("Traceback (most recent call last):\nKeyError: 1\n")
    cases = [
        ((), "kill -ILL $$", Failure.ARCHITECTURE),
        ((), "srun sh -c 'kill -ILL $$'; echo done", Failure.ARCHITECTURE),
        ((), "srun false; echo done", Failure.OWN),
        (GPU, f"{OOM}; echo done", Failure.GPU_MEMORY),
        ((*GPU, "--error=apart.err"), f"{OOM}; exit 1", Failure.GPU_MEMORY),
        ((*GPU, "--export=ALL,HETERO_READ_OUTPUT=no"), f"{OOM}; exit 1", Failure.OWN),
        (("--hetero-auto",), "echo 'Segmentation fault'; echo done", Failure.OWN),
        ((), "echo 'Segmentation fault'; echo done", None),
        (("--hetero-auto", "--output=old.out", "--open-mode=append"), "echo done", None),
    ]
    jobs = [int(site.submit(*options, script=script)) for options, script, _ in cases]
    summaries = [eventually(lambda job=job: site.history.summary(job)) for job in jobs]
    assert [(each.failure, each.succeeded) for each in summaries] == [(failure, not failure) for *_, failure in cases]
    assert [each.seconds for each in summaries if each.failure] == [None] * 7


@pytest.mark.long
def test_a_crash_is_found_in_a_commands_own_log_and_while_the_script_idles_on(site):
    logged = site.submit(*GPU, script=f"(sleep 6; {OOM}) >own.log 2>&1; echo done")
    idle = int(site.start("--hetero-auto", "--nodelist=cpu1", script="sh -c 'kill -ILL $$'; sleep 600"))
    assert eventually(lambda: site.history.summary(int(logged))).failure is Failure.GPU_MEMORY
    seen = eventually(lambda: site.live.samples(["cpu1"])["cpu1"].jobs[idle].failure, 45)
    assert seen is Failure.ARCHITECTURE


@pytest.fixture
def diagnose(site):
    with mock.patch.dict(os.environ, site.cluster.environment):
        yield lambda job: diagnose_named(job, site.cluster.url)


def test_a_failure_is_explained_from_its_log_even_once_slurm_has_forgotten_the_job(site, diagnose):
    named = "--job-name=my fit", "--output=%x-%A_%3a.out", "--error=%u.%j.err"
    script = f"case $SLURM_ARRAY_TASK_ID in 3|6) {sys.executable} -Sc 'import secret_module';; esac"
    array = site.submit("--array=1-8", *named, script=script)
    hidden, lost = site.submit(script="no-such-command; echo done"), site.submit("--output=no/folder")
    assert site.run("srun", "--job-name=shell", "sh", "-c", "exit 3", check=False).returncode == 3
    interactive = site.run("squeue", "-h", "--states=all", "--name=shell", "--format=%i").stdout.strip()
    jobs = [*(f"{array}_{index}" for index in range(1, 9)), hidden, interactive]
    eventually(lambda: all(map(site.history.summary_named, jobs)))

    def check():
        found = diagnose(array)
        assert found.summary.endswith("6 completed, 2 failed; run those again with --array=3,6")
        (cause,) = (each.cause for each in found.array.causes)
        assert cause.error[-1] == "ModuleNotFoundError: No module named 'secret_module'"
        assert diagnose(f"{array}_3").cause == cause and diagnose(f"{array}_8").cause is None
        assert [each.exists() for each in log_paths(f"{array}_6", site.cluster.url)] == [True, True]
        assert "no-such-command" in diagnose(hidden).cause.error[0]
        assert diagnose(interactive).ending.exit_code == 3

    check()
    assert diagnose(lost).cause.kind == "launch"
    with mock.patch("slurm_hetero.slurm.client.Slurm._jobs", return_value=[]):  # as after MinJobAge
        check()
    assert json.loads(site.hetero("diagnose", "--json", array).stdout)["array"]["again"] == ["--array=3,6"]
    assert site.history.summary(int(interactive)).forgotten, "nothing is learned from it"
    with site.connection.use() as redis:
        stored = [redis.get(key) if redis.type(key) == b"string" else redis.xrange(key) for key in redis.scan_iter()]
    assert "my fit" in str(stored) and "secret_module" not in str(stored)
    if os.geteuid() == 0:
        site.folder.chmod(0o711)
        nobody, path = pwd.getpwnam("nobody").pw_uid, f"/v1/arrays/{array}/0"
        signed = site.run("munge", "-S", site.folder / "munge.sock", "-s", path, user=nobody).stdout.strip()
        with mock.patch("slurm_hetero.slurm.munge.Munge.sign", return_value=signed):
            assert ServiceClient(site.cluster.url).tasks(int(array), 0).tasks == ()


def test_an_array_that_still_runs_and_jobs_that_never_started(site, diagnose):
    array, held = site.submit("--array=1-9%2"), site.submit("--hold")
    eventually(lambda: diagnose(array).summary.endswith("2 running, 7 pending"))
    site.run("scancel", "--state=pending", array)
    assert ": 2 running (others never started" in diagnose(array).summary
    whole = site.submit("--array=1-9", "--hold")
    site.run("scancel", whole)
    assert diagnose(whole).summary.endswith(": 9 cancelled; run those again with --array=1-9")
    with pytest.raises(HeteroError, match="has not started"):
        diagnose(held)
    site.run("scancel", held)
    assert diagnose(held).summary == f"Job {held} never started: it was cancelled while it waited."
    assert site.run("sbatch", "--mem=900G", "--job-name=large", "--wrap=true", check=False).returncode
    refused = site.run("squeue", "-h", "--states=all", "--name=large", "--format=%i").stdout.strip()
    assert "never started: Slurm refused it" in diagnose(refused).summary


def test_progress_takes_a_jobs_id_and_reads_both_of_its_streams(site):
    script = "echo max_steps = 90; for n in 1 2 3; do echo step $n >&2; done"
    job, held = site.submit("--output=steps.out", "--error=steps.err", script=script), site.submit("--hold")
    eventually(lambda: site.history.summary(int(job)))
    shown = json.loads(site.hetero("progress", job, "--json").stdout)
    assert shown == {"first": 1, "last": 3, "advance": 2, "total": 90}
    (site.folder / "steps.out").unlink()
    (site.folder / "steps.err").unlink()
    for name, why in (job, "steps.out, and that is no file here"), (held, "has not started"):
        assert why in site.hetero("progress", name, check=False).stderr
