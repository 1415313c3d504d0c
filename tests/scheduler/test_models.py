"""Devices whose models only the agents know."""

from story_kit import Story, cpu, gpu

from slurm_hetero.model.node import Hardware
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
