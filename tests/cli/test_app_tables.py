"""What `apps` prints."""

import pytest

from slurm_hetero.cli.app_tables import print_app, print_apps
from slurm_hetero.model.failure import Failure
from slurm_hetero.model.own import AppList, AppOnDevice, AppRow, Figure, Sizing

WIDE = Figure(value=12.34, low=10.12, high=98.76)
SIZING = Sizing(
    completed=1,
    out_of_memory=1,
    usual_seconds=76,
    longest_seconds=76,
    peak_memory_bytes=630 << 20,
    ask_seconds=300,
    ask_memory_mb=6144,
)
FIGURES = dict.fromkeys(("seconds", "speed", "sensitivity", "pressure"), WIDE)
BARRED = {"barred_for": Failure.GPU_MEMORY, "barred_why": "job 1 of this app ran out of GPU memory there, " * 2}
DEVICES = AppOnDevice(device="gpu:a100-sxm4-80gb", jobs=1200, **FIGURES), AppOnDevice(device="cpu", **FIGURES | BARRED)
RULE = "nextflow NFCORE_RNASEQ:RNASEQ:ALIGN_STAR:BAM_SORT_STATS_SAMTOOLS:SAMTOOLS_SORT"


@pytest.fixture(autouse=True)
def _narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_each_rule_has_a_row_with_what_to_ask_for_and_its_name_stays_whole(capsys):
    apps = AppRow(app="snakemake align", sizing=SIZING), AppRow(app=RULE, devices=DEVICES, sizing=SIZING)
    print_apps(AppList(apps=(*apps, AppRow(app="imported"))))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80 and RULE in lines and "  Your jobs keep off cpu." in lines
    assert " ".join(lines[1].split()) == "snakemake align 0 76 s 630 MiB 0:05:00 6G -"
    assert lines[2] == "  1 job ran out of memory."


def test_one_app_fits_too_with_every_figure_whole(capsys):
    print_app(AppRow(app="solver", devices=DEVICES, sizing=SIZING, learned_from={"wall": 1, "profile": 1, "": 2}))
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 80 and printed.count("12.34× (10.12× to 98.76×)") == 6
    said = " ".join(printed.split())
    assert "the wall time of 1 job, 2 imported runs, 1 profiled run." in said
    assert "took 76.0 s and 630 MiB. 1 job ran out of memory. Ask for --time=0:05:00 --mem=6G." in said


def test_a_timeout_is_not_said_to_bar_a_job_with_a_longer_limit(capsys):
    late = AppOnDevice(device="cpu:ivy", barred_for=Failure.TIME_LIMIT, barred_why="job 1 ran out of time")
    print_apps(AppList(apps=(AppRow(app="solver", devices=(late, *DEVICES)),)))
    assert (
        "Your jobs keep off cpu.\n  Your jobs keep off cpu:ivy, unless they have a longer --time."
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(("low", "fastest"), [(1.1, "gpu"), (0.9, "unclear")])
def test_a_device_is_called_fastest_only_beyond_the_doubt(low, fastest, capsys):
    speeds = {"cpu": Figure(value=1, low=1, high=1), "gpu": Figure(value=1.2, low=low, high=1.6)}
    devices = tuple(AppOnDevice(device=device, speed=speed) for device, speed in speeds.items())
    print_apps(AppList(apps=(AppRow(app="solver", devices=devices),)))
    assert capsys.readouterr().out.splitlines()[1].split()[-1] == fastest
