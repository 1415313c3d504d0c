import pytest

from slurm_hetero.model.base import HeteroError
from slurm_hetero.model.run import Run
from slurm_hetero.scheduler.settings import Settings
from slurm_hetero.simulate.compare import OURS, compare
from slurm_hetero.simulate.figures import figures
from slurm_hetero.simulate.replay import replay
from slurm_hetero.simulate.sacct import read_sacct

HEADER = "JobID|JobName|User|Partition|Eligible|Start|End|Timelimit|NodeList|AllocTRES"


def line(job, name, start, end, node, tres="cpu=1,mem=1G,node=1"):
    start, end = (each if isinstance(each, str) else 1_800_000_000 + each for each in (start, end))
    return f"{job}|{name}|ada|main|{start}|{start}|{end}|1-00:00:00|{node}|{tres}"


def export(tmp_path, *lines, more=""):
    (tmp_path / "sacct.txt").write_text("\n".join([HEADER + more, *lines]) + "\n")
    return read_sacct(tmp_path / "sacct.txt")


def test_what_sacct_really_prints(tmp_path):
    jobs, notes = export(
        tmp_path,
        line("7_3", 'a|b\n"c', "2026-01-01T00:00:00", "2026-01-01T01:00:00", "g1", "cpu=4,gres/gpu:a100=2,gres/gpu=2"),
        line("7_3.batch", "batch", "2026-01-01T00:00:00", "2026-01-01T01:00:00", "g1"),
        line("8", "wide", "2026-01-01T00:00:00", "2026-01-01T00:00:30", "n[09-10]", "billing=8,cpu=8,node=2"),
        line("9", "runs", "2026-01-01T00:00:00", "Unknown", "n09"),
        line("10", "cancelled", "None", "2026-01-01T00:00:00", "None assigned", ""),
    )
    assert [(job.name, job.app, job.node, job.device, job.slots, job.end - job.start) for job in jobs] == [
        ("7_3", 'a|b "c', "g1", "gpu:a100", 2, 3600),
        ("8@n09", "wide", "n09", "cpu", 4, 30),
        ("8@n10", "wide", "n10", "cpu", 4, 30),
    ]
    assert (jobs[0].limit, jobs[0].one_device) == (86400, False)
    assert notes == ["Left out: 1 job that never ran.", "Left out: 1 job that had not ended."]


def test_an_export_without_allocations_is_refused_with_its_line(tmp_path):
    with pytest.raises(HeteroError, match="line 3: AllocTRES is 'billing=1"):
        export(tmp_path, line(1, "a", 0, 9, "n1"), line(2, "a", 0, 9, "n1", "billing=1+"))


def test_dates_that_a_spreadsheet_made_into_days_are_refused(tmp_path):
    with pytest.raises(HeteroError, match=r"line 2: End is 46035\.5, which is no date"):
        export(tmp_path, line(1, "a", "46035.25", "46035.5", "n1"))


def test_a_replay_shows_the_time_that_packing_lost(tmp_path):
    """Two jobs took 200 s each on one node, while the other stood empty. Apart they take 100 s."""
    jobs, _ = export(tmp_path, line(1, "Hog", 0, 200, "n1"), line(2, "hog", 0, 200, "n1"), line(3, "x", 500, 600, "n2"))
    scenario, notes = replay(jobs, [Run("1000/hog", "cpu", 5), Run("1000/hog", "cpu", 10, ("1000/hog",))] * 9)
    results = compare(scenario, Settings())
    assert [node.slots for node in scenario.nodes] == [2, 1]
    assert figures(scenario, results[OURS]).turnaround == pytest.approx(100, rel=0.05)
    assert "2 of 3 jobs" in notes[1] and "turnaround was 167 s" in notes[2]


@pytest.mark.parametrize(
    ("more", "asked", "model"),
    [
        ("|ReqTRES|Constraints", "|cpu=1,gres/gpu=1|", "h100"),
        ("|ReqTRES|Constraints", "|cpu=1,gres/gpu:a100=1,gres/gpu=1|", "a100"),
        ("|ReqTRES|Constraints", "|cpu=1,gres/gpu=1|ampere", "a100"),
        ("", "", "a100"),  # the export does not say
    ],
)
def test_a_job_leaves_its_model_only_if_it_asked_for_any(tmp_path, more, asked, model):
    on_a100 = line(1, "net", 0, 200, "a", "cpu=1,gres/gpu:a100=1") + asked
    on_h100 = line(2, "net", 900, 1000, "h", "cpu=1,gres/gpu:h100=1") + "|cpu=1,gres/gpu:h100=1|" * bool(more)
    jobs, _ = export(tmp_path, on_a100, on_h100, more=more)
    scenario, notes = replay(jobs, [Run("net", "gpu:a100", 10), Run("net", "gpu:h100", 5)] * 9)
    for result in compare(scenario, Settings()).values():
        assert [each.node.device for each in result.outcomes] == [f"gpu:{model}", "gpu:h100"]
    assert any("lacks ReqTRES" in note for note in notes) == (not more)


@pytest.mark.parametrize("has_pairs", [False, True])
@pytest.mark.parametrize(
    ("device", "tres"), [("cpu", "cpu=1"), ("gpu", "cpu=1,gres/gpu=1"), ("gpu", "cpu=1,gres/shard=1")]
)
def test_no_slowdown_is_invented(tmp_path, device, tres, has_pairs):
    jobs, _ = export(tmp_path, *(line(n, "net" if n % 2 else "new", 0, 200, "n1", tres) for n in range(4)))
    beside = {"host_neighbours" if "gpu=" in tres else "neighbours": ("net",) * has_pairs}
    scenario, _ = replay(jobs, [Run("net", device, 10), Run("net", device, 10, **beside)] * 3)
    for result in compare(scenario, Settings()).values():
        assert figures(scenario, result).slowdown_p99 == pytest.approx(1)


def test_a_slowdown_that_was_measured_on_a_shared_gpu_is_kept(tmp_path):
    jobs, _ = export(tmp_path, line(1, "net", 0, 200, "n1", "cpu=1,gres/shard=1"))
    scenario, _ = replay(jobs, [Run("net", "gpu", 10), Run("net", "gpu", 15, ("net",))] * 9)
    assert scenario.truth("net", "gpu", ("net",)) == pytest.approx(15, rel=0.05)


def test_a_suspended_job_does_no_work_and_takes_no_room(tmp_path):
    meek, urgent = line(1, "a", 0, 700, "n1") + "|00:10:00", line(2, "a", 50, 650, "n1") + "|00:00:00"
    jobs, _ = export(tmp_path, meek, urgent, urgent, more="|Suspended")  # two exports joined
    scenario, _ = replay(jobs, [Run("a", "cpu", 10)])
    assert [scenario.best_seconds(job) for job in scenario.work] == pytest.approx([100, 600])
    assert scenario.nodes[0].slots == 1
