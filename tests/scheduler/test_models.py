"""Devices whose models only the agents know."""

import pytest
from story_kit import Story, cpu, gpu

from slurm_hetero.model.failure import Failure
from slurm_hetero.model.job import Mark
from slurm_hetero.model.node import Hardware
from slurm_hetero.model.variant import Needs, Variant
from slurm_hetero.scheduler.events import HardwareRead
from slurm_hetero.scheduler.instructions import CheckAdmission


def told(story, **hardware):
    story.service.handle(HardwareRead(hardware))
    story.wait(2)
    return story


def two_sizes(**settings):
    story = Story(cpu("cpu1"), gpu("gpu1", "a100"), gpu("gpu2", "a100"), **settings)
    story.teach(("solver", "cpu", 9000), ("solver", "gpu:small", 900), ("solver", "gpu:big", 60))
    return told(story, gpu1=Hardware("rome", ("small",)), gpu2=Hardware("rome", ("big",)))


def test_a_job_gets_the_processor_that_suits_it():
    story = told(Story(cpu("cpu1"), cpu("cpu2")), cpu1=Hardware("haswell"), cpu2=Hardware("rome"))
    story.teach(("solver", "cpu:haswell", 900), ("solver", "cpu:rome", 300))
    job = story.submit("solver")
    assert (story.steered_to(job), story.decision(job).chosen.device) == ("cpu2", "cpu:rome")


def test_limits_are_checked_on_the_gres_type_and_not_on_the_agents_name():
    story = two_sizes()
    job = story.submit("solver", gpus=1)
    assert (story.steered_to(job), story.decision(job).chosen.device) == ("gpu2", "gpu:big")
    assert [each.allocation.request.accelerator.model for each in story.all_told(CheckAdmission)] == ["a100"]


@pytest.mark.parametrize(("listed", "node"), [("gpu:small", "gpu1"), ("gpu:a100", "gpu2")])
def test_a_list_may_have_the_agents_name_or_the_gres_type(listed, node):
    story = two_sizes()
    assert story.steered_to(story.submit("solver", gpus=1, devices=(listed,))) == node


def test_a_list_may_name_the_only_processor_of_a_site():
    story = two_sizes()
    told(story, cpu1=Hardware("rome"))
    job = story.submit("solver", devices=("cpu:rome",))
    assert story.decision(job).chosen.device == "cpu"


def test_a_policy_that_offers_a_gres_type_offers_each_of_its_sizes():
    story = two_sizes(devices=("gpu:a100",))
    assert story.steered_to(story.submit("solver", gpus=1)) == "gpu2"


def test_a_move_to_one_size_keeps_the_job_off_the_other_when_its_steering_is_undone():
    story = two_sizes()
    job = story.submit("solver", devices=("cpu", "gpu:big"))
    assert story.node_of(job) == "gpu2"
    story.kill_service()
    story.requeue(job)
    story.release_all()
    assert (story.job(job).mark.to, story.slurm.allowed_nodes(job)) == (set(), {"gpu2"})


@pytest.mark.parametrize(("name", "seconds"), [("gpu:big", 600), ("gpu:a100", 600), ("gpu:small", 1200)])
def test_a_move_adds_the_gres_type_and_takes_the_variant_of_either_name(name, seconds):
    story = two_sizes()
    variants = Variant("gpu", Needs(seconds=1200)), Variant(name, Needs(seconds=600))
    job = story.job(story.submit("solver", mark=Mark(("cpu", "gpu"), variants=variants), time_limit=86400))
    assert (job.batch_node, job.request.accelerator.model, job.time_limit) == ("gpu2", "a100", seconds)


SETS = {"cpu1": {"avx", "avx2"}, "cpu2": {"avx"}, "cpu3": {"avx", "avx2"}, "cpu4": {"avx", "fma4"}, "cpu5": set()}
PROCESSORS = {node: Hardware(f"m{node[-1]}", (), frozenset(own)) for node, own in SETS.items()}


def test_an_illegal_instruction_bars_the_processors_that_have_only_some_of_that_ones_instructions():
    story = told(Story(*map(cpu, SETS)), **PROCESSORS)
    story.fail(story.submit("solver", on="cpu1"), Failure.ARCHITECTURE)
    story.wait(10)
    rejected = story.decision(story.submit("solver")).rejected
    barred = [node for each in rejected if "not built for" in each.reason for node in each.nodes]
    assert sorted(barred) == ["cpu1", "cpu2"]
