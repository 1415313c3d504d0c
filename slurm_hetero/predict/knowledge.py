"""Everything that is learned from finished jobs, in one piece that a refit replaces whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from slurm_hetero.model.case import AppTraits
from slurm_hetero.model.forgetting import Forgotten
from slurm_hetero.model.run import JobSummary, Run
from slurm_hetero.predict.accuracy import Accuracy, accuracy
from slurm_hetero.predict.attempts import attempt_of
from slurm_hetero.predict.experience import Experience
from slurm_hetero.predict.predictor import Predictor
from slurm_hetero.predict.shown import Shown
from slurm_hetero.predict.warm_start import Past


@dataclass(frozen=True)
class Knowledge:
    predictor: Predictor = field(default_factory=Predictor)
    experience: Experience = field(default_factory=Experience)
    accuracy: Accuracy | None = None
    runs: int = 0
    forgotten: Forgotten = field(default_factory=dict)  # it holds nothing of these apps from before those times
    shown: Shown = field(default_factory=Shown)
    fitted: float | None = None  # when
    updated_apps: frozenset[str] = frozenset()  # by the last update, if that came after the fit

    def updated(self, runs: Mapping[str, Sequence[Run]], ended: Sequence[JobSummary]) -> "Knowledge":
        """With all the runs of some apps, and the jobs that have ended since. Slowdowns stay as they were fitted."""
        self.experience.add(ended)  # in place: to make it anew would be most of an update
        return replace(
            self,
            predictor=self.predictor.updated(runs, ended),
            shown=self.shown.updated(ended) if ended else self.shown,
            updated_apps=frozenset(runs).union(job.app for job in ended if job.app),
        )

    def shares_fit_with(self, other: "Knowledge") -> bool:
        """Whether only updates lie between them."""
        return self.fitted is not None and (self.fitted, self.forgotten) == (other.fitted, other.forgotten)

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
    past: Past = Past(),  # noqa: B008
) -> Knowledge:
    """`summaries` and `traits` are oldest first. `vouched` are those of the runs that an admin stands behind."""
    experience, past = Experience(), past.beside(summaries)
    for job in past.jobs:  # they tell what a user's new app is like, and are no app that anyone is shown
        experience.attempts.add(job.user, job.app or "", attempt_of(job))
    experience.add(summaries)
    for app, own in {each.app: each.traits for each in traits}.items():
        experience.features[app] |= own.features
    predictor = Predictor(runs, experience.features, [*past.jobs, *summaries], pairs_from, past.speeds)
    shown = Shown(predictor, runs, vouched, experience.features, summaries)
    return Knowledge(predictor, experience, accuracy(summaries), len(runs), shown=shown)
