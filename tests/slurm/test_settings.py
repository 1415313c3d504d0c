"""What placement makes of slurm.conf, and of options and keys that it has never seen."""

import pytest

from slurm_hetero.model.node import Access
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.slurm.limits import accounts_under
from slurm_hetero.slurm.nodes import Details, details_by_node
from slurm_hetero.slurm.option_classes import unmodelled_option
from slurm_hetero.slurm.partitions import partition_from_line, with_preemption, with_subaccounts
from slurm_hetero.slurm.settings import pace_from


def partition(words="", name="p", **settings):
    usual = f"PartitionName={name} Nodes=n[1-2] State=UP RootOnly=NO ReqResv=NO MaxTime=UNLIMITED MinNodes=0"
    return partition_from_line(f"{usual} {words}", settings)


def test_an_option_in_no_class_leaves_a_job_to_slurm():
    assert unmodelled_option(("mem", "job-name"), False) is None
    assert unmodelled_option(("mem", "from-the-future"), False) == "from-the-future"
    assert [unmodelled_option(("segment",), several) for several in (False, True)] == [None, "segment"]


def test_tasks_for_each_gpu_are_followed_on_one_node_where_the_gpus_are_named():
    cases = (False, True), (True, True), (False, False)
    assert [unmodelled_option(("ntasks-per-gpu",), *each) for each in cases] == [None, *["ntasks-per-gpu"] * 2]


@pytest.mark.parametrize(
    ("words", "settings", "named"),
    [
        ("FromTheFuture=NO OverSubscribe=FORCE:1", {}, None),
        ("FromTheFuture=7", {}, "FromTheFuture=7"),
        ("OverSubscribe=FORCE:4", {}, "OverSubscribe=FORCE:4"),
        ("", {"SelectTypeParameters": "CR_SOCKET"}, "CR_SOCKET"),
    ],
)
def test_a_setting_that_is_not_modelled_is_named(words, settings, named):
    assert partition(words, **settings).unmodelled == named


def test_what_a_node_keeps_for_itself_and_text_that_is_no_key():
    text = (
        "NodeName=a CPUEfctv=6 CPUTot=8\n   MemSpecLimit=500\n   Reason=set X=1\n\nNodeName=b CPUEfctv=8 CPUTot=8 X=1\n"
    )
    assert details_by_node(text) == {"a": Details(2, 500), "b": Details(unmodelled="X=1")}


def test_only_a_higher_tier_on_the_same_nodes_preempts():
    lines = {
        "low": "PreemptMode=REQUEUE",
        "high": "PriorityTier=2 PreemptMode=OFF",
        "apart": "Nodes=x PreemptMode=CANCEL",
    }
    found = with_preemption([partition(w, name, PreemptType="preempt/partition_prio") for name, w in lines.items()])
    assert [(each.preempts, each.preemptible) for each in found] == [(False, True), (True, False), (False, False)]
    assert partition(PreemptType="preempt/qos").preempts


def test_a_list_of_accounts_covers_those_under_them():
    parents = {"root": "(0)", "faculty": "root(1)", "lab": "faculty(2)", "other": "root(1)"}
    text = "".join(
        f"ClusterName=c Account={name} UserName= Partition= Priority=0 ID={number}\n    ParentAccount={parent}\n"
        for number, (name, parent) in enumerate(parents.items(), 1)
    )
    found = with_subaccounts(partition("DenyAccounts=faculty"), lambda names: accounts_under(text, names))
    assert found.accounts == Access(None, {"faculty", "lab"})


@pytest.mark.parametrize(
    ("parameters", "main", "backfill"),
    [("", 8, 62), ("batch_sched_delay=0,bf_interval=2", 4, 6), ("defer,sched_interval=20,bf_interval=600", 42, 122)],
)
def test_how_long_two_passes_take(parameters, main, backfill):
    assert pace_from({"SchedulerParameters": parameters})[:2] == (main, backfill)


@pytest.mark.parametrize(
    ("flags", "rate"), [("", 4 + 8 + 6), ("CALCULATE_RUNNING,MAX_TRES", 8), ("MAX_TRES_GRES", 8 + 6)]
)
def test_billing_is_added_up_as_the_priority_flags_say(flags, rate):
    billed = partition("TRESBillingWeights=CPU=1,Mem=0.5G,GRES/gpu=6", PriorityFlags=flags)
    assert billed.billing_rate(Resources(4, 16384, (Gres("gpu", "a", 1),))) == rate


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({}, 30),
        ({"SchedulerParameters": "bf_interval=300"}, 300),
        ({"SchedulerParameters": "bf_interval=-1"}, float("inf")),
        ({"SchedulerType": "sched/builtin"}, float("inf")),
    ],
)
def test_how_often_backfill_comes_by(settings, seconds):
    assert pace_from(settings).backfill_interval == seconds
