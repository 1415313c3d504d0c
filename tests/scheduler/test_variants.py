"""A job that is moved to a device gets its needs there, all of them or none."""

from dataclasses import replace

import pytest
from story_kit import Story, cpu, gpu

from slurm_hetero.model.job import Mark
from slurm_hetero.model.shape import Shape
from slurm_hetero.model.variant import Needs
from slurm_hetero.scheduler.instructions import CheckAdmission
from slurm_hetero.slurm.comment import read_comment, write_comment
from slurm_hetero.slurm.variants import read_variant


def site():
    story = Story(cpu("cpu1", 32), gpu("gpu1", "a", cores=4), partitions={"gpu": {"max_seconds": 7200}})
    story.teach(("solver", "cpu", 9000), ("solver", "gpu:a", 600))
    return story


def submit(story, *variants, **more):
    mark = Mark(("cpu", "gpu"), variants=tuple(map(read_variant, variants)), **more)
    return story.job(story.submit("solver", cores=32, time_limit=86400, mark=mark))


def test_a_job_too_large_for_the_gpu_node_is_moved_with_its_variant():
    story = site()
    job = submit(story, "gpu,cpus=1,time=30", "gpu:a,cpus=4,time=2:00:00")
    assert (job.batch_node, job.request.cores, job.time_limit) == ("gpu1", 4, 7200)
    (check,) = story.all_told(CheckAdmission)
    assert (check.submitted_as.cores, check.allocation.job.time_limit) == (4, 7200)


@pytest.mark.parametrize(
    ("variant", "why"),
    [
        ("gpu,cpus=4", "time limit is above"),
        ("gpu,time=60", "too few cores"),
        ("gpu,cpus=4,time=1", "time limit may not be enough"),
        ("gpu:b,cpus=4,time=60", "time limit is above"),
    ],
)
def test_with_a_variant_that_does_not_do_it_stays_as_it_was(variant, why):
    job = submit(story := site(), variant)
    assert [why in each for each in story.reasons(job.id)] == [True]
    assert (job.batch_node, job.request.cores, job.time_limit) == ("cpu1", 32, 86400)


def test_a_variant_that_slurm_takes_only_in_part_is_taken_back():
    story = site()
    update, refused = story.slurm.update, []

    def in_part(job, change):
        if not change.add_gres:
            return update(job, change)
        update(job, replace(change, add_gres=None, open_gate=False, needs=Needs(cpus=change.needs.cpus)))
        refused.append(story.job(job.id).request.cores)
        return "Invalid time limit specification"

    story.slurm.update = in_part
    mark = Mark(("cpu", "gpu"), variants=(read_variant("gpu,cpus=4,time=60"),))
    job = story.job(story.submit("solver", cores=32, mark=mark, shape=Shape(cpus_per_task=32)))
    assert (refused, job.batch_node, job.request.cores, job.request.gres) == ([4], "cpu1", 32, ())


def test_a_move_keeps_to_the_models_with_enough_memory():
    story = Story(cpu("cpu1"), gpu("small1", "small"), gpu("large1", "large"))
    story.teach(("solver", "cpu", 9000), ("solver", "gpu:small", 60), ("solver", "gpu:large", 600))
    assert story.node_of(story.submit("solver", mark=Mark(("cpu", "gpu"), gpu_models=("large",)))) == "large1"


@pytest.mark.parametrize(
    ("time", "minutes"), [("90", 90), ("1:01", 2), ("2:00:00", 120), ("1-2", 1560), ("1-0:30", 1470), ("0-0:0:61", 2)]
)
def test_a_variant_reads_as_sbatch_reads_its_own_options_and_survives_the_mark(time, minutes):
    mark, _ = read_comment(f"hetero1:variants=gpu,time={time},mem=16G+phi:knl,cpus=2")
    assert [tuple(each.needs) for each in mark.variants] == [(None, (16384, "node"), 60 * minutes), (2, None, None)]
    assert read_comment(write_comment(mark, ""))[0] == mark


def test_a_forged_variant_is_dropped_and_its_job_still_seen():
    assert read_comment("hetero1:app=x;variants=gpu,qos=high")[0] == Mark(app="x")
