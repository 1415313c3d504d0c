import signal
from dataclasses import replace

import pytest

from slurm_hetero.model.ending import Ending
from slurm_hetero.model.failure import Failure, failure_of
from slurm_hetero.model.job import Job, Mark, State
from slurm_hetero.model.resources import Gres, Resources
from slurm_hetero.model.sample import JobReport

ARCHITECTURE, MEMORY, TIME, OWN = Failure
JOB = Job(1, "1", 0, State.FAILED, ("all",), Resources(1, 0, (Gres("gpu", None, 1),)), time_limit=3600, start=0, end=60)


def ended(ending, **changes):
    state = State.SUCCEEDED if ending.state == "COMPLETED" else State.FAILED
    return replace(JOB, state=state, ending=ending, has_error=ending.state in ("FAILED", "OUT_OF_MEMORY"), **changes)


@pytest.mark.parametrize(
    ("job", "seen", "failure"),
    [
        (ended(Ending("COMPLETED")), None, None),
        (ended(Ending("COMPLETED")), MEMORY, MEMORY),
        (ended(Ending("COMPLETED")), OWN, OWN),
        (ended(Ending("FAILED", 1)), None, OWN),
        (ended(Ending("FAILED", 1), request=Resources(1, 0)), MEMORY, OWN),
        (ended(Ending("FAILED", 132)), None, ARCHITECTURE),
        (ended(Ending("FAILED", signal=signal.SIGILL)), None, ARCHITECTURE),
        (ended(Ending("OUT_OF_MEMORY")), None, OWN),
        (ended(Ending("TIMEOUT")), OWN, TIME),
        (ended(Ending("TIMEOUT")), MEMORY, MEMORY),
        (ended(Ending("FAILED", signal=signal.SIGUSR1), end=3500), OWN, TIME),
        (ended(Ending("FAILED", 1), end=3500, mark=Mark(options=("signal",))), OWN, TIME),
        (ended(Ending("FAILED", 1), mark=Mark(options=("signal",))), OWN, OWN),
        (ended(Ending("FAILED", 1), end=3500), OWN, OWN),
        *((ended(Ending(state)), MEMORY, None) for state in ("CANCELLED", "PREEMPTED", "NODE_FAIL")),
    ],
)
def test_a_failures_class_joins_slurms_word_and_the_agents(job, seen, failure):
    assert failure_of(job, seen and JobReport(failure=seen)) is failure
