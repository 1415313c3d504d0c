import pytest
from builders import job

from slurm_hetero.model.node import Partition
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.slurm.limits import Allocation, Limits, broken_limit, broken_submit_limit


def allocation(user, account):
    one_gpu = Resources(1, 100, (Gres("gpu", None, 1),))
    return Allocation(job(user=user, account=account, qos="q", time_limit=60), Partition("gpu", frozenset()), one_gpu)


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
    state, others = (
        Limits(f"QOS=q(1)\n    {limit}\n", {}),
        [allocation(1, "lab"), allocation(2, "lab"), allocation(3, "other")],
    )
    assert broken_limit(state, allocation(1, "lab")) is None
    assert [bool(broken_limit(state, allocation(1, "lab"), [other])) for other in others] == shared_with


@pytest.mark.parametrize(("own_qos", "limit"), [(None, "MaxSubmitJobsPU"), ("theirs", None)])
def test_a_limit_on_submitted_jobs_stops_a_move_only_if_it_does_not_count_the_job_yet(own_qos, limit):
    state = Limits("QOS=q(1)\n    MaxSubmitJobsPU=1(1)\nQOS=theirs(2)\n    MaxSubmitJobsPU=2(2)\n", {})
    moved = allocation(1, "lab")._replace(partition=Partition("gpu", frozenset(), own_qos="theirs"))
    assert broken_submit_limit(state, moved, [Partition("cpu", frozenset(), own_qos=own_qos)]) == limit


@pytest.mark.parametrize(("used", "limit"), [("8.50", None), ("9.50", "GrpWall")])
def test_a_job_must_fit_in_what_is_left_of_a_groups_wall_time(used, limit):
    assert broken_limit(Limits(f"QOS=q(1)\n    GrpWall=10({used})\n", {}), allocation(1, "lab")) == limit
