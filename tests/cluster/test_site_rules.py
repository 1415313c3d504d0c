"""A move is only ever one that the job's owner could have submitted."""

import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout, NodeLayout
from slurm_hetero.slurm.commands import Commands
from slurm_hetero.slurm.submission import Submission

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    nodes=(
        NodeLayout("cpu1", "cpu", core=0, slots=1),
        NodeLayout("k80", "gpu", core=0, gres="gpu:k80:1"),
        NodeLayout("a100", "gpu", core=1, gres="gpu:a100:1"),
        NodeLayout("phi1", "phi", core=1, gres="phi:knl:1"),
    ),
    partition_conf={"cpu": "DefaultTime=50", "gpu": "MaxTime=60 DefaultTime=10 MaxMemPerNode=1000",
                    "phi": 'TRESBillingWeights="CPU=100"'},
    site_rules="""
    job_desc.admin_comment = "site's own words"
    if job_desc.partition == "gpu" and job_desc.account == "students" then return slurm.ERROR end
    job_desc.wckey = "stamp" .. math.random(1e9)
    if job_desc.name == "choosy" then
        if job_desc.min_mem_per_node or job_desc.mail_user ~= "a@b" then return slurm.ERROR end
        if job_desc.work_dir == "/" then return slurm.ERROR end
        job_desc.time_limit = job_desc.time_limit + 5
    end
    if job_desc.name == "capped" then job_desc.time_limit = math.min(job_desc.time_limit, 10) end
    if job_desc.partition == "gpu" then
        if job_desc.name == "shortened" then job_desc.time_limit = 3 end
        if job_desc.name == "filled in" and not job_desc.account then job_desc.account = "gpu-users" end
        if job_desc.array_inx or job_desc.requeue == 0 or job_desc.std_out == "/dev/zero" then job_desc.reboot = 1 end
        if job_desc.name == "curious" and job_desc.environment.LICENCE then job_desc.reboot = 1 end
        if job_desc.comment == "niced" then job_desc.nice = 2147483648 + 100 end
        if job_desc.script:find("licensed%-solver") then job_desc.environment.SERVER = "a b" end
    end
    """,
    site_update_rules='if job_desc.gres and job_rec.comment == "no gres" then return slurm.ERROR end',
    service={"apps": [{"name": "gromacs", "commands": ["gmx* mdrun"], "devices": ["cpu", "gpu"]},
                      {"name": "dear", "devices": ["cpu", "phi"]}]},
)  # fmt: skip
SAY_DEVICE = 'echo "$HETERO_DEVICE"'


@pytest.fixture
def full(site):
    """With the one CPU slot taken for long, any move is worth making."""
    site.start("--time=600")
    site.wait_for_pass()  # or a job is decided by a poll that still shows the last test's
    return site


@pytest.mark.parametrize("device", ["gpu:a100", "gpu:k80", "phi:knl"])
def test_a_listed_model_is_the_one_that_the_job_gets(full, device):
    job = full.submit(f"--hetero-auto=cpu,{device}", "--time=5", script=SAY_DEVICE)
    assert full.output(job) == device
    assert full.show(job)["TresPerNode"].endswith(f"{device}:1")
    assert full.run("squeue", "-h", "-t", "all", "-j", job, "-O", "admin_comment:0").stdout.startswith(
        "site's own words hetero1:"
    )


@pytest.mark.parametrize("model", ["a100", "k80"])
def test_a_list_narrows_the_model_of_a_gpu_that_the_job_asked_for(site, model):
    job = site.submit(f"--hetero-auto=gpu:{model}", "-p", "gpu", "--gres=gpu:1", script=SAY_DEVICE)
    assert site.output(job) == f"gpu:{model}"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--time=90"], "time limit is above that of partition gpu"),
        (["--time=5", "--mem=2000"], "more cores or memory than partition gpu allows"),
        (["--time=5", "--account=students"], "its owner could not submit it there"),
        (["--time=5", "--exclude=k80,a100"], "the job excludes it"),
    ],
)
def test_a_move_that_the_owner_could_not_submit_is_not_made(full, options, reason):
    job = full.submit("--hetero-auto=cpu,gpu", *options)
    assert_not_moved(full, job, reason)


@pytest.mark.every_slurm
@pytest.mark.parametrize(
    ("options", "script", "term"),
    [
        (["--job-name=shortened"], "true", "time_limit"),
        (["--job-name=filled in"], "true", "account"),
        (["--comment=niced"], "true", "nice"),
        (["--array=1"], "true", "reboot"),
        (["--no-requeue"], "true", "reboot"),
        (["--output=/dev/zero"], "true", "reboot"),
        ([], "licensed-solver", "environment.SERVER"),
        (["--job-name=capped", "--hetero-variant=gpu,time=20"], "true", "time_limit"),
    ],
)
def test_a_job_is_not_moved_to_where_the_sites_rules_give_other_terms(full, options, script, term):
    job = full.submit("--hetero-auto=cpu,gpu", "--time=5", *options, script=script)
    assert_not_moved(full, job, f"the site's submit rules would give it another {term} there")


def assert_not_moved(site, job, reason):
    decision = eventually(lambda: site.history.decision(job) or site.history.decision(f"{job}_1"))
    assert any(reason in rejection.reason for rejection in decision.rejected), decision
    shown = site.show(job)
    assert (shown["JobState"], shown["Partition"], "TresPerNode" in shown) == ("PENDING", "cpu", False)


def test_nor_where_the_rules_read_what_a_test_job_lacks(full):
    job = full.submit("--hetero-auto=cpu,gpu", "--time=5", "--job-name=curious", "--export=ALL,LICENCE=1")
    assert_not_moved(full, job, "look at its environment")


def test_nor_where_it_would_get_a_shorter_default_time(full):
    assert_not_moved(full, full.submit("--hetero-auto=cpu,gpu"), "the shorter DefaultTime")


@pytest.mark.every_slurm
def test_rules_that_are_the_same_everywhere_stop_no_move(full):
    options = "--job-name=choosy", "--mem-per-cpu=100", "--mail-user=a@b", "--mail-type=END,FAIL", "--nice=3", "-n1"
    assert full.node_of(full.submit("--hetero-auto=cpu,gpu", "--time=5", "--time-min=2", *options)) in ("k80", "a100")


def test_a_plugin_that_runs_after_the_module_could_change_any_term(site):
    job = site.cluster.slurm.job(site.submit("--hetero-auto", "--hold", "--time=5"))
    (own,) = (each for each in site.cluster.slurm.partitions() if each.name == "cpu")
    submission = Submission(Commands(site.cluster.environment), job, "", own, job.request)
    reasons = [submission.why_other_terms(each) for each in ("ours,lua,throttle", "lua,ours")]
    assert (reasons[0], "plugin ours" in reasons[1]) == (None, True)


def test_a_move_that_fails_half_way_is_undone(full):
    job = full.submit("--hetero-auto=cpu,gpu", "--time=5", "--exclude=k80", "--comment=no gres")
    assert eventually(lambda: full.history.decision(job)).outcome == "failed_open"
    shown = full.show(job)
    assert (shown["Partition"], shown["ExcNodeList"], "TresPerNode" in shown) == ("cpu", "k80", False)
    full.run("scancel", "--me", "--state=running")
    assert full.node_of(job) == "cpu1"


def test_the_catalogue_lets_the_bare_flag_move_an_app(full):
    job = full.submit("--hetero-auto", "--time=5", script=f"{SAY_DEVICE}; exit; gmx mdrun -s topol.tpr")
    assert full.output(job).startswith("gpu:")
    assert full.explain(job)["decision"]["app"] == "gromacs"


def test_the_bare_flag_never_raises_billing(full):
    job = full.submit("--hetero-auto", "--hetero-app=dear", "--time=5")
    rejected = eventually(lambda: full.history.decision(job)).rejected  # between polls, the full node is there too
    assert [each.nodes for each in rejected if "billed more" in each.reason] == [("phi1",)]
    shown = full.show(job)
    assert (shown["JobState"], shown["Partition"], "TresPerNode" in shown) == ("PENDING", "cpu", False)
