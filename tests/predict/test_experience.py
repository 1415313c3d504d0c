from slurm_hetero.model.run import JobSummary
from slurm_hetero.predict.experience import Experience


def ran(device, succeeded=True, listed=True, user=1):
    return JobSummary(job=1, user=user, end=0, app="a", node="n", device=device, succeeded=succeeded, listed=listed)


def test_only_the_owners_successes_with_a_list_prove_a_device():
    experience = Experience([ran("gpu"), ran("phi", listed=False), ran("cpu", user=2), ran("phi:knl", succeeded=False)])
    assert experience.proven_devices(1, "a") == {"gpu"}
    for failed_on in ("gpu", "gpu:k80"):  # a success under a bare kind may have been on that very model
        assert Experience([ran("gpu"), ran(failed_on, succeeded=False)]).proven_devices(1, "a") == set()


def test_trials_stay_within_their_budget_and_a_failed_one_counts():
    assert not Experience().trial_is_due("a", 0.1)
    assert Experience([ran("cpu")]).trial_is_due("a", 0.1)
    assert not Experience([ran("cpu")]).trial_is_due("a", 0)
    assert not Experience([ran("cpu")] * 9 + [ran("gpu", succeeded=False)]).trial_is_due("a", 0.1)
    assert Experience([ran("cpu")] * 9 + [ran("gpu")]).trial_is_due("a", 0.1)
