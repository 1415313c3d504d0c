"""Plays one scenario under each policy."""

from slurm_hetero.model.policy import Policy
from slurm_hetero.simulate.baselines import settings
from slurm_hetero.simulate.hetero import Hetero
from slurm_hetero.simulate.scenario import Scenario
from slurm_hetero.simulate.world import Result, World

OURS = "slurm-hetero"


def compare(scenario: Scenario, policy: Policy) -> dict[str, Result]:
    # What a policy would do is asked of a site that has not switched it on yet, too.
    policy = policy.model_copy(update={"mode": "on"})
    schedulers = {**settings(scenario), OURS: Hetero(scenario.nodes, scenario.history, policy)}
    return {name: World(scenario, scheduler).run() for name, scheduler in schedulers.items()}
