"""Under rl_enable, which Slurm has from 23.02: `scripts/test-on trixie tests/cluster/test_rate_limit.py`."""

import os

import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout
from slurm_hetero.model.job import Update
from slurm_hetero.model.variant import Needs
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.commands import SlurmError

pytestmark = [pytest.mark.cluster, pytest.mark.every_slurm, pytest.mark.long]

LAYOUT = Layout(slurm_conf={"SlurmctldParameters": "rl_enable,rl_bucket_size=12,rl_refill_period=1000000000"})
SUBMIT = "sbatch", "--parsable", "--output=/dev/null", "--chdir=/tmp", "--wrap=sleep 600"


@pytest.fixture(autouse=True)
def limited(site):
    if site.cluster.slurm.version < (23, 2) or os.geteuid() != 0:
        pytest.skip("it takes Slurm 23.02, and root to act as other users")
    site.folder.chmod(0o711)


def use_up_calls(site, user):
    def is_told_to_wait():
        return site.run("timeout", "0.9", "sdiag", user=user, check=False).returncode and is_limited(site, user)

    eventually(is_told_to_wait)


def is_limited(site, user):
    return f"limit exceeded by uid {user} " in (site.folder / "slurmctld.log").read_text()


def test_jobs_are_steered_and_moved_and_the_service_is_never_limited(site):
    user = 65534
    site.teach(("sleep", "cpu", 900), ("sleep", "gpu", 60), user=user)
    moved = site.run(*SUBMIT, "--hetero-auto=cpu,gpu", user=user).stdout.strip()
    assert site.node_of(moved) == "gpu1"
    jobs = [site.run(*SUBMIT, "--hetero-auto", user=user).stdout.strip() for _ in range(3)]
    assert [eventually(lambda job=job: site.history.decision(job)).outcome for job in jobs] == ["steered"] * 3
    assert not (is_limited(site, 0) or is_limited(site, user))


def test_a_call_as_an_owner_who_is_over_the_limit_is_given_up_before_the_device_may_be_gone(site):
    slurm, user = Slurm(site.cluster.environment), 1
    slurm.read_settings()
    job = slurm.job(site.run(*SUBMIT, "--hold", user=user).stdout.strip())
    use_up_calls(site, user)
    with pytest.raises(SlurmError, match="no answer in 4 s"):
        slurm.update([(job, Update(needs=Needs(None, None, 60)))])
