"""Everything that is learned from finished jobs, in one piece that a refit replaces whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from slurm_hetero.model.case import AppTraits
from slurm_hetero.model.forgetting import Forgotten
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.predict.accuracy import Accuracy, accuracy
from slurm_hetero.predict.experience import Experience
from slurm_hetero.predict.predictor import Predictor
from slurm_hetero.predict.shown import Shown


@dataclass(frozen=True)
class Knowledge:
    predictor: Predictor = field(default_factory=Predictor)
    experience: Experience = field(default_factory=Experience)
    accuracy: Accuracy | None = None
    runs: int = 0
    forgotten: Forgotten = field(default_factory=dict)  # it holds nothing of these apps from before those times
    shown: Shown = field(default_factory=Shown)

    def without(self, forgotten: Forgotten) -> "Knowledge":
        """Until a fit has left these apps out, they are taken for ones that were never seen."""
        if not forgotten:
            return self
        return replace(
            self,
            predictor=self.predictor.without(forgotten),
            experience=self.experience.without(forgotten),
            shown=self.shown.without(forgotten),
            forgotten={**self.forgotten, **forgotten},
        )

    def for_showing(self, app: str | None, user: int) -> Predictor:
        """The one whose times of this app the user may see."""
        return self.shown.predictor if self.shown.has_others(app, user) else self.predictor

    @cached_property
    def for_placing(self) -> Predictor:
        """The predictor is still fitted and checked while it is not used, so it can earn its way back."""
        return self.predictor.spreading() if self.accuracy and self.accuracy.worse_than_nothing else self.predictor


def learn(
    runs: Sequence[Run],
    summaries: Sequence[JobSummary],
    traits: Sequence[AppTraits] = (),
    pairs_from: Predictor | None = None,
    vouched: Sequence[Run] = (),
) -> Knowledge:
    """`summaries` and `traits` are oldest first. `vouched` are those of the runs that an admin stands behind."""
    experience = Experience(summaries)
    for app, own in {each.app: each.traits for each in traits}.items():
        experience.features[app] |= own.features
    predictor = Predictor(runs, experience.features, summaries, pairs_from)
    shown = Shown(predictor, runs, vouched, experience.features, summaries)
    return Knowledge(predictor, experience, accuracy(summaries), len(runs), shown=shown)
