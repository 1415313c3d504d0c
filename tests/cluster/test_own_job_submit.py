"""The shipped line, appended to a site's own job_submit.lua."""

import re

import pytest
from waiting import eventually

from slurm_hetero.demo.layout import Layout

pytestmark = pytest.mark.cluster

LAYOUT = Layout(
    site_rules="""
    if job_desc.time_limit == slurm.NO_VAL then slurm.log_user("give --time") return slurm.ERROR end
    job_desc.partition = job_desc.partition or "cpu"
    """,
    service={"apps": [{"name": "anywhere", "devices": ["cpu", "gpu"]}]},
)


def doctor_says(site, check):
    return re.search(rf"^(\w+) +{check} +(.*)", site.hetero("doctor", check=False).stdout, flags=re.MULTILINE).groups()


def test_both_parts_run(site):
    assert "give --time" in site.run("sbatch", "--hetero-auto", "--wrap=true", check=False).stderr
    assert site.cluster.slurm.job(site.submit("--hetero-auto", "--time=1")).mark


def test_a_partition_that_the_rules_filled_in_is_not_the_owners_choice(site):
    site.start("--nodes=2", "--exclusive", "--time=600")
    bare = "--hetero-auto", "--hetero-app=anywhere", "--time=9"
    chosen = site.submit(*bare, "--partition=cpu")
    eventually(lambda: site.history.decision(chosen))
    site.run("scontrol", "hold", chosen)
    assert (site.node_of(site.submit(*bare)), site.show(chosen)["Partition"]) == ("gpu1", "cpu")


def test_rules_that_refuse_doctors_test_job_are_no_fault(site):
    assert doctor_says(site, "Lua module")[0] == "ok"
    assert doctor_says(site, "site's rules") == ("ok", "they run first, and refused a test job, as they may")
