import pytest
from builders import job

from slurm_hetero.model.node import Partition
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.slurm.limits import Claim, broken_limit


def claim(user, account):
    one_gpu = Resources(1, 100, (Gres("gpu", None, 1),))
    return Claim(job(user=user, account=account, qos="q", time_limit=60), Partition("gpu", frozenset()), one_gpu)


@pytest.mark.parametrize(
    ("limit", "shared_with"),
    [
        ("MaxTRESPJ=gres/gpu=1", [False, False, False]),
        ("MaxTRESPU=gres/gpu=1(0)", [True, False, False]),
        ("MaxJobsPA=1(0)", [True, True, False]),
        ("GrpTRESRunMins=gres/gpu=3(2)", [True, True, True]),
    ],
)
def test_a_job_that_has_been_moved_and_has_yet_to_start_counts(limit, shared_with):
    state, others = f"QOS=q(1)\n    {limit}\n", [claim(1, "lab"), claim(2, "lab"), claim(3, "other")]
    assert broken_limit(state, claim(1, "lab")) is None
    assert [bool(broken_limit(state, claim(1, "lab"), [other])) for other in others] == shared_with
