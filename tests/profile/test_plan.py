import pytest

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.policy import DeviceOffer
from slurm_hetero.model.profile import Profile, Trial
from slurm_hetero.profile.jobs import options_by_device, read_single_job
from slurm_hetero.service.api.profiles import profile_runs

OFFERS = {"gpu": DeviceOffer(partition="accel", gres="gpu:1")}


def plan(tmp_path, header, listed=None, options=()):
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n#SBATCH {header}\nlmp\n#SBATCH --hetero-auto=phi\n")
    return options_by_device(read_single_job([*options, str(tmp_path / "job.sh")]), listed, OFFERS)


def test_each_listed_device_gets_its_partition_and_gres(tmp_path):
    assert plan(tmp_path, "--hetero-auto=cpu,gpu:a100 -N 1") == {
        "cpu": ["--hetero-auto=cpu"],
        "gpu:a100": ["--hetero-auto=gpu:a100", "--partition=accel", "--gres=gpu:1"],
    }
    assert list(plan(tmp_path, "--hetero-auto --gpus=1")) == ["gpu"]


def test_the_command_line_overrides_the_script(tmp_path):
    assert list(plan(tmp_path, "--hetero-auto=cpu -N2", options=["-N", "1", "--hetero-auto=cpu,gpu"])) == ["cpu", "gpu"]


def test_a_devices_variant_and_gpu_memory_go_with_it_alone(tmp_path):
    options = plan(tmp_path, "--hetero-auto=cpu,gpu --hetero-variant=gpu,cpus=4,mem=2G --hetero-gpu-mem=40G")
    assert options["cpu"] == ["--hetero-auto=cpu"]
    assert options["gpu"][3:] == ["--cpus-per-task=4", "--mem=2048", "--hetero-gpu-mem=40G"]


@pytest.mark.parametrize(
    ("header", "listed", "message"),
    [
        ("-N2", None, "single job on one node"),
        ("--array=1-9", None, "single job on one node"),
        ("", "tpu", "not a device"),
        ("", "phi", "offers no phi"),
        ("--gres=gpu:1", "cpu", "asks for a gpu itself"),
    ],
)
def test_what_cannot_be_profiled_is_refused(tmp_path, header, listed, message):
    with pytest.raises(HeteroError, match=message):
        plan(tmp_path, header, listed)


def test_a_capped_run_has_no_time_and_only_an_admins_profile_counts_for_all():
    trials = (
        Trial(device="cpu", status=0, seconds=5),
        Trial(device="cpu", probe="cache", seconds=9, probe_slowdown=1.5),
    )
    profile = Profile(job=3, command="lmp", trials=trials)
    runs = profile_runs(profile, 1000, False, ())
    assert [(run.app, run.neighbours, run.seconds, run.owner) for run in runs] == [
        ("1000/lmp", (), 5, 1000),
        ("probe/cache", (), 1, 1000),
        ("probe/cache", ("1000/lmp",), 1.5, 1000),
    ]
    assert {run.owner for run in profile_runs(profile, 0, True, ())} == {None}


def test_a_trial_is_stored_under_its_model_only_where_the_site_has_that_device():
    profile = Profile(job=1, command="solver", trials=[Trial(device="cpu", model="rome", status=0, seconds=5)])
    stored = [profile_runs(profile.on(devices), 0, True, ())[0].device for devices in (["cpu"], ["cpu:rome"])]
    assert stored == ["cpu", "cpu:rome"]
