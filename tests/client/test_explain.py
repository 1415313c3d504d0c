import time

import pytest
from builders import job

from slurm_hetero.client.explain import _explanation
from slurm_hetero.model.decision import Decision
from slurm_hetero.model.job import Blocker, Mark, State

LATER = int(time.time()) + 86400
BLOCKED = {"state": State.BLOCKED, "blocker": Blocker.DEPENDENCY}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (BLOCKED, "is not placed yet: it waits for a dependency."),
        (BLOCKED | {"blocker": Blocker.HOLD, "mark": Mark(to=frozenset({"n1", "n2"}))}, "is steered to n[1-2],"),
        (BLOCKED | {"eligible": LATER, "mark": Mark(gate=LATER, late_gate=True)}, "its begin time is kept"),
        (BLOCKED | {"blocker": None, "depends_on": (3,)}, "can never be met"),
        (BLOCKED | {"blocker": None}, "by a limit"),
        ({"eligible": LATER, "restarts": 1}, "waits for its begin time"),
    ],
)
def test_a_blocked_job_is_explained_by_what_slurm_shows_now(fields, words):
    earlier = Decision(job="7", user=1000, time=0, outcome="left", why="an old reason")
    assert words in _explanation("7", job(**fields), earlier).summary
