import html
import random
import re

import pytest
from accounting_kit import HOUR, Past
from typer.testing import CliRunner

from slurm_hetero.accounting import export
from slurm_hetero.cli import app
from slurm_hetero.model.base import HeteroError
from slurm_hetero.slurm.past import COLUMNS
from slurm_hetero.survey.kinds import described_kinds
from slurm_hetero.survey.sharing import sharing
from slurm_hetero.survey.speeds import differences

NODES = """NodeName=n1 Arch=x86_64 CoresPerSocket=24
   AvailableFeatures=skylake,rack1,n1
   Gres=(null)
   OS=Linux 6.1 Sockets=9
   State=IDLE Sockets=2

NodeName=n2 CoresPerSocket=64
   AvailableFeatures=(null)
   Gres=gpu:A100:4(S:0-1)
   Sockets=1
"""


def test_a_difference_between_models_is_found_with_its_doubt(past):
    chance = random.Random(1)
    for _ in range(100):
        past.on_two_models(2000 * chance.lognormvariate(0, 0.3), 1000 * chance.lognormvariate(0, 0.3), pairs=1)
    history = past.history()
    (found,) = differences(history)
    assert (history.kinds[found.slower], history.kinds[found.faster], found.sure) == ("gpu:v100", "gpu:a100", True)
    assert 1.7 < found.ratio.low < 2 < found.ratio.high < 2.3 and found.ratio.pairs == 100


@pytest.mark.parametrize(
    "choice", [{"Partition": "old"}, {"Constraints": "v100|p100"}, {"ReqTRES": "cpu=1,gres/gpu:v100=1"}]
)
def test_a_kind_that_the_owner_chose_shows_a_difference(past, choice):
    past.on_two_models(2000, 1000, **choice)
    history = past.history()
    (found,) = differences(history)
    assert (found.sure, found.route) == (True, None)


@pytest.mark.parametrize("unlike", [{"Timelimit": "08:00:00"}, {"State": "TIMEOUT"}, {"User": "bo"}, {"pairs": 7}])
def test_unlike_jobs_and_too_few_are_not_compared(past, unlike):
    past.on_two_models(2000, 1000, **unlike)
    assert differences(past.history()) == []


def test_a_large_batch_on_one_kind_and_a_small_one_on_another_prove_nothing(past):
    for seconds, node in [(5000, "old1")] * 50 + [(500, "new1")] * 50:
        past.add(seconds, node)
    assert "too few like jobs ran on two models to compare them" in past.page()


def test_among_many_apps_chance_is_not_taken_for_a_difference(past):
    chance = random.Random(1)
    for name in range(100):
        for _ in range(10):
            past.on_two_models(*(1000 * chance.lognormvariate(0, 0.5) for _ in "ab"), pairs=1, name=f"app{name}")
    found = differences(past.history())
    assert len(found) == 100 and any(each.ratio.low > 1 for each in found) and not any(each.sure for each in found)


def test_numbered_names_are_one_app_unless_each_is_run_often(past):
    for number in range(8):
        for name in (f"run_{number}", "resnet-18", "resnet-50"):
            past.add(100, name=name)
    assert [each.name for each in past.history().apps] == ["run_#", "resnet-18", "resnet-50"]


def test_sharing_counts_wide_jobs_and_those_that_still_run(past):
    past.add(4 * HOUR, "n[1-2]")
    past.add(0, "n1", after=HOUR, End="Unknown", State="RUNNING")
    past.add(0, "None assigned", Start="None", AllocTRES="")
    past.lines += past.lines  # two exports joined
    history = past.history()
    assert vars(sharing(history).by_kind["n*"]) == {"nodes": 2, "busy": 8, "shared": 3, "job_hours": 11}
    assert len(history.start) == 2


def test_time_lost_to_neighbours(past):
    for _ in range(20):
        past.add(HOUR)
        past.add(1.5 * HOUR)
        past.add(2 * HOUR, name="hog", after=1)
    shared = sharing(past.history())
    value, low, high = shared.lost_hours(0)
    assert shared.overall.value == pytest.approx(1.5) and low < value < high and value == pytest.approx(10)


def test_a_long_job_that_meets_a_neighbour_late_is_not_taken_for_a_slowed_one(past):
    for seconds in (600, 6000) * 20:
        past.add(seconds)
        past.add(100, name="passer-by", after=1000)
    assert sharing(past.history()).slowed(0) == []


def test_kinds_come_from_hardware_and_not_from_racks(past):
    described = described_kinds(NODES, "nodes.txt")
    past.add(100, "n1")
    past.add(100, "n2")
    past.add(100, "n2", AllocTRES="cpu=1,gres/gpu=1")
    past.add(100, "gone07")
    assert past.history(described).kinds == ["2×24 cores, skylake", "1×64 cores, gpu:a100", "gpu:a100", "gone*"]
    with pytest.raises(HeteroError, match="n2 is cut short"):
        described_kinds(NODES[:-20], "nodes.txt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_bars_in_a_name_and_in_a_constraint_and_other_encodings(past, encoding):
    past.add(100, name="a|b\nc", Constraints="x|y|z")
    past.add(100, name="é", Constraints="x|y")
    first, second = export.read_export(past.save(encoding))
    assert (first.app, first.user, first.demands, second.demands) == ("a|b c", "ada", ("cpu", "x|y|z"), ("cpu", "x|y"))


@pytest.mark.parametrize(
    "cells",
    [
        {"End": "Unknown", "State": "RUNNING", "Timelimit": "02:00:00"},
        {"End": "Unknown", "State": "RUNNING", "Timelimit": "UNLIMITED"},
        {"State": "CANCELLED", "Timelimit": "02:00:00"},
    ],
)
def test_a_runaway_job_is_left_out_and_counted(past, cells):
    past.add(365 * 24 * HOUR, "g1", "stale", "v100", **cells)
    past.lines.append(past.lines[-1])  # it is in every day's export
    past.now += 365 * 24 * HOUR
    past.on_two_models(2 * HOUR, HOUR)
    page = past.page()
    assert "40 GPU jobs, 60 GPU-hours" in page
    assert "Left out: 1 job that ran away" in page


def test_a_job_that_still_runs_counts_only_within_the_history(past):
    past.add(0, End="Unknown", State="RUNNING", Timelimit="365-00:00:00")
    past.add(HOUR, after=1000 * HOUR)
    history = past.history()
    assert list(history.hours) == [1, 1] and list(history.start - history.submit) == [0, 0]


def test_a_job_that_ended_between_two_exports_counts_as_ended(past):
    past.add(0, JobID=1, End="Unknown", State="RUNNING")
    past.add(HOUR, JobID=1, after=0)
    past.add(HOUR, after=100 * HOUR)
    assert list(past.history().hours) == [1, 1] and "Left out" not in past.page()


@pytest.mark.parametrize("delimiter", ";\t|")
def test_quotes_in_names_lose_no_job_whatever_the_delimiter(past, delimiter):
    for name in ('"a', "b", '"c', "d|e", '"f\ng', 'h"', '"i|""j"""', '"k\nl"'):  # the last two are a spreadsheet's
        past.add(100, name=name)
    past.lines = [line.replace("|", delimiter) for line in past.lines]
    names = [job.app.replace(delimiter, "|") for job in export.read_export(past.save())]
    assert names == ['"a', "b", '"c', "d|e", '"f g', 'h"', 'i|"j"', "k l"]


@pytest.mark.parametrize(
    "cells", [{"AllocTRES": ""}, {"AllocTRES": "energy=5"}, {"AllocTRES": "", "name": "a|b"}, {"Suspended": "INVALID"}]
)
def test_an_incomplete_record_is_left_out_and_counted(past, cells):
    past.add(100, **cells)
    with pytest.raises(HeteroError, match="Left out: 1 job with no usable AllocTRES"):
        past.history()
    past.add(100)
    assert re.search(r"(?s): 1 job of .*Left out: 1 job with no usable AllocTRES", past.page())


@pytest.mark.parametrize("columns", [COLUMNS, "JobID,Start,End,NodeList,AllocTRES"])
def test_ids_saved_as_decimals_are_told_from_steps(tmp_path, columns):
    def read(*ids):
        past = Past(tmp_path, columns)
        for each in ids:
            past.add(100, JobID=each.lstrip("-"), **{"User": "", "Partition": ""} if each[0] == "-" else {})
        return [job.id for job in export.read_export(past.save())]

    assert read("1000.0", "1001.0", "1001.0") == ["1000", "1001", "1001"]  # the last was requeued
    assert read("1000", "-1000.batch", "-1000.0", "1001", "-1000.1") == ["1000", "1001"]
    with pytest.raises(HeteroError, match=r"line 2: JobID is 1\.23457E\+06"):
        read("1.23457E+06")


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_a_nodes_file_with_other_line_ends_is_read_whole(line_end):
    assert described_kinds(NODES.replace("\n", line_end), "nodes.txt") == described_kinds(NODES, "nodes.txt")


def test_suspended_time_is_neither_run_time_nor_sharing(past):
    past.on_two_models(3 * HOUR, HOUR, Suspended="02:00:00")
    past.add(3 * HOUR, "n1", "meek", Suspended="02:00:00")
    past.add(2 * HOUR, "n1", "urgent", after=60)
    history = past.history()
    assert (differences(history)[0].ratio.value, history.hours.sum()) == (1, 43)
    assert sharing(history).by_kind["n*"].shared == 0


def test_an_export_without_suspended_or_its_last_empty_cells_is_read(tmp_path):
    past = Past(tmp_path, COLUMNS.removesuffix(",Suspended"))
    past.on_two_models(2 * HOUR, HOUR)
    past.lines[1::2] = [line.rstrip("|") for line in past.lines[1::2]]
    past.lines.append("Total|40")
    assert past.history().hours.sum() == 60 and not past.history().left_out


def test_joined_exports_with_other_columns_are_refused_for_that(past):
    past.add(100)
    past.lines += [line.rpartition("|")[0] for line in past.lines]
    with pytest.raises(HeteroError, match="a header with other columns"):
        past.history()


def test_an_error_late_in_a_large_export_names_its_line(past, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", 4)
    past.on_two_models(100, 100, pairs=5)
    assert len(past.history().start) == 10
    past.add(100, "n[1-")
    with pytest.raises(HeteroError, match="line 12: bad host list"):
        past.history()


def test_the_page_keeps_names_as_text(past):
    name = "<script>$x^$</script>"
    past.on_two_models(2 * HOUR, HOUR, name=name)
    page = past.page()
    assert "<script" not in page and html.escape(name) in page
    assert "40 GPU jobs, 60 GPU-hours" in page and "2.00× (1.98 to 2.02)" in page
    assert "None of these jobs started beside another" in page and "All of the jobs are one user" in page


def test_an_export_given_as_the_page_is_not_overwritten(past):
    with pytest.raises(HeteroError, match="write --sacct before it"):
        CliRunner().invoke(app, ["survey", str(past.save())], catch_exceptions=False)


def test_what_sacct_really_prints(past):
    times = {"Eligible": "2026-01-01T00:00:00", "Start": "2026-01-01T00:00:00", "End": "2026-01-01T01:00:00"}
    past.add(0, "g1", JobID="7_3", AllocTRES="cpu=4,mem=1.50G,gres/gpu:a100=2,gres/gpu=2", **times)
    past.add(0, "g1", JobID="7_3.batch", **times)
    past.add(30, "n[09-10]", JobID=8, AllocTRES="billing=8,cpu=8,node=2", Timelimit="1-00:00:00", **times)
    assert [
        (job.id, job.nodes, job.allocation, job.end - job.start, job.limit) for job in export.read_export(past.save())
    ] == [
        ("7_3", ("g1",), (4, "gpu:a100", "gpu", 2, 1536), HOUR, 9 * HOUR),
        ("8", ("n09", "n10"), (8, "cpu", "cpu", 8, 0), HOUR, 24 * HOUR),
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"AllocTRES": "billing=1+"}, "line 2: AllocTRES is 'billing=1"),
        ({"Eligible": 46035.25, "Start": 46035.25, "End": 46035.5}, r"line 2: End is 46035\.5, which is no date"),
    ],
)
def test_cells_that_were_cut_short_or_made_into_days_are_refused(past, cells, message):
    past.add(9, **cells)
    with pytest.raises(HeteroError, match=message):
        past.history()


@pytest.mark.parametrize(
    "cells", [{"node": "a1,b1"}, {"End": "Unknown", "State": "RUNNING"}, {"Suspended": "00:00:01"}]
)
def test_a_history_with_no_job_that_can_be_replayed_still_gives_a_page(past, cells):
    for _ in range(120):
        past.add(100, after=1, **cells)
    assert "What was assumed" in past.page()


def test_the_page_gives_no_figure_for_what_the_export_lacks(tmp_path):
    past = Past(tmp_path, "JobID,Start,End,NodeList,AllocTRES")
    past.on_two_models(2 * HOUR, HOUR)
    page = past.page()
    assert "<td>now</td><td></td><td>not in the export</td><td>not in the export</td>" in page
    assert "40 jobs, on 2 nodes" in page and "one user&#39;s. If" not in page and "No job failed" not in page


def test_a_verdict_that_rests_on_node_names_says_so(past):
    for _ in range(100):
        past.add(100)
    nodes = past.file.with_name("nodes.txt")
    nodes.write_text(NODES)
    guessed, known = (past.page(*options).partition("</div>")[0] for options in ([], ["--nodes", str(nodes)]))
    assert "CPU jobs: little to gain" in known and "--nodes" not in known and "--nodes" in guessed


@pytest.mark.parametrize("text", ["", "JobID  Start  End\n-----  -----  ---\n", "JobID|Start|End|NodeList\n"])
def test_a_file_that_is_no_export_is_told_how_to_make_one(past, text):
    past.file.write_text(text)
    with pytest.raises(HeteroError, match=f"sacct .*--parsable2 .*--format {COLUMNS}"):
        list(export.read_export(past.file))
