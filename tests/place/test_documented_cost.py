import math

from builders import cluster, decide, host, job, occupant

from slurm_hetero.place.request import Request
from slurm_hetero.predict.estimate import Estimate, LogEstimate
from slurm_hetero.predict.predictor import Predictor

SLOWDOWNS = {("new", "a"): 1.1, ("a", "new"): 1.1, ("new", "b"): 1.0, ("b", "new"): 1.5}


class Certain(Predictor):
    def job_seconds(self, job, app, device):
        return Estimate(1000, 1000, 1000)

    def log_slowdown(self, app, device, neighbours, user):
        return LogEstimate(sum(math.log(SLOWDOWNS.get((app, each.app), 1.3)) for each in neighbours), 0.0)


def test_the_example_in_the_manual_is_what_the_code_computes():
    hosts = host("cpu1", occupant(app="a", left=1e6)), host("cpu2", occupant(app="b", left=1e6))
    decision = decide(Request(job(), "new"), cluster(*hosts, predictor=Certain()))
    assert [(each.node, round(each.cost)) for each in (decision.chosen, *decision.runners_up)] == [
        ("cpu1", 1143),
        ("cpu2", 1701),
    ]
