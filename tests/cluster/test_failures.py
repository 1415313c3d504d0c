"""The classes of failures, from real jobs."""

import pytest
from waiting import eventually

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
