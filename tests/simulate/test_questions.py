"""The simulated world answers every question that the scheduler can ask."""

import math
from dataclasses import MISSING, fields

from story_kit import Story, cpu, gpu

from slurm_hetero.model.job import Update
from slurm_hetero.model.outlook import Notice, Outlook, Trouble
from slurm_hetero.model.run import JobSummary
from slurm_hetero.scheduler.instructions import FetchGpus, Question
from slurm_hetero.simulate.service import SimulatedService


def kinds_of(question):
    return [each for kind in question.__subclasses__() for each in (kind, *kinds_of(kind))]


def answer(story, question):
    """Without the story's own answers."""
    return SimulatedService.answer(story.service, question)


def is_answered(kind):
    story = Story(cpu("cpu1"))
    job = story.job(story.submit())
    summary = JobSummary(job=1, user=1, end=1, app=None, node="cpu1", device="cpu", succeeded=True, listed=False)
    by_name = {"node": "cpu1", "jobs": [job], "update": Update(), "expires": math.inf, "summary": summary}
    by_name["notice"] = Notice(Trouble.STALLED, job, "cpu1", Outlook(), None, 0)
    needed = [each for each in fields(kind) if each.default is MISSING]
    by_name["job"] = job.id if any(each.name == "job" and each.type is str for each in needed) else job
    try:
        answer(story, kind(*(by_name.get(each.name, ()) for each in needed)))
    except TypeError as error:
        assert "cannot answer" in str(error)
        return False
    return True


def test_every_kind_of_question_is_answered():
    assert [kind for kind in (Question, *kinds_of(Question)) if not is_answered(kind)] == [Question]


def test_a_job_is_told_its_gpus():
    story = Story(cpu("cpu1"), gpu("gpu1", "a", 3))
    jobs = [story.job(story.submit(gpus=count)) for count in (1, 2)]
    assert [answer(story, FetchGpus(job)) for job in jobs] == [{"gpu1": (0,)}, {"gpu1": (1, 2)}]
