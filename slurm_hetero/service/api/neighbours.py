"""Sums up what the model says of one job beside its present neighbours, and names none of them."""

import math
from collections.abc import Sequence

from slurm_hetero.model.device import CPU, is_cpu
from slurm_hetero.model.learned import LEAST_FACTOR, MOST_FACTOR, Factors, Learned
from slurm_hetero.model.sight import Sight
from slurm_hetero.predict.knowledge import Knowledge
from slurm_hetero.predict.load import Neighbour
from slurm_hetero.predict.predictor import Predictor
from slurm_hetero.service.overview import Running

_UNTAUGHT, _MOST_ASKED, _SHARE = Predictor().assuming_interference(), 16, 0.5


def learned_of(own: Running, others: Sequence[Running], knowledge: Knowledge, sight: Sight, host: str = CPU) -> Learned:
    user = own.job.user
    others = [each for each in others if sight.jobs or each.job.user == user]

    def on(device: str) -> Factors:
        asked = [(own.app, device), *((each.app, each.device) for each in others)]
        hidden = [
            app for app, its_device in asked if app and not knowledge.shown.allows_slowdowns(app, its_device, user)
        ]
        predictor = knowledge.for_placing.without(() if sight.is_operator else hidden).assuming_interference()
        suffered, caused = zip(*(_excesses(each, own, device, others) for each in (predictor, _UNTAUGHT)), strict=True)
        return Factors(suffered=_factor(*suffered), caused=_factor(*caused))

    return Learned(on_cpu=on(host), on_accelerator=on(own.device))


def _excesses(predictor: Predictor, own: Running, device: str, others: Sequence[Running]) -> tuple[float, float]:
    suffered = caused = 0.0
    for other in others[:_MOST_ASKED]:
        them, us = (Neighbour(app, _SHARE, None, device == other.device) for app in (other.app, own.app))
        them = them._replace(same_device=them.same_device or is_cpu(device))
        us = us._replace(same_device=us.same_device or is_cpu(other.device))
        suffered += predictor.slowdown(own.app, device, [them], own.job.user).value - 1
        caused += predictor.slowdown(other.app, other.device, [us], other.job.user).value - 1
    return suffered, caused


def _factor(learned: float, untaught: float) -> float:
    """A power of two, so that it is no fingerprint of a neighbour's app."""
    if untaught <= 0:
        return 1.0
    return 2.0 ** round(math.log2(min(MOST_FACTOR, max(LEAST_FACTOR, learned / untaught))))
