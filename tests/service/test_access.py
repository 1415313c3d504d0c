import pytest

from slurm_hetero.service.api import access
from slurm_hetero.slurm.client import Slurm
from slurm_hetero.slurm.munge import Munge


def test_one_users_flood_is_refused_and_costs_no_other_user(monkeypatch):
    monkeypatch.setattr(Munge, "signer", lambda _, credential, signed: int(credential))
    monkeypatch.setattr(access.time, "monotonic", lambda: now)
    guard, now = access.Access(Slurm(), str), 100.0
    assert {guard.caller("Munge 7", "/") for _ in range(200)} == {7}
    with pytest.raises(access.Refusal) as refusal:
        guard.caller("Munge 7", "/")
    assert (refusal.value.status, guard.caller("Munge 8", "/")) == (429, 8)
    now += 10
    assert guard.caller("Munge 7", "/") == 7
