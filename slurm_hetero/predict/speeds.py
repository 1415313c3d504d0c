"""How an app's devices compare, from measures in several units, each drawn toward what other apps show.

An app's log times on the devices are taken to be normal, with a mean and a covariance that all apps share. Each unit
of work has an unknown level of its own, so a measure tells only of differences between devices.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slurm_hetero.model.device import kind_of
from slurm_hetero.predict.features import Array

SAME_KIND_SPREAD, _OTHER_KIND_SPREAD = 0.5, 1.0  # of apps' log ratios of two devices, before any data
_OF_MODEL, _OF_KIND = SAME_KIND_SPREAD**2 / 2, (_OTHER_KIND_SPREAD**2 - SAME_KIND_SPREAD**2) / 2  # as variances
_OF_BARE_KIND = _OF_MODEL / 50  # it stands for its models
_VAGUENESS = 4.0  # the variance of the mean over all apps, as a multiple of those
_PRIOR_APPS = 2  # how many apps they count as
_COMPARED = 0.45  # the share of its first variance that a ratio may have left
_ROUNDS, _MORE_ROUNDS = 24, 3
_MOST_FITTED = 500  # apps
_MOST_GAP = 5.0  # an app that is further from the others than this pulls them no harder


class Measure(NamedTuple):
    centre: float  # log seconds
    variance: float  # of that centre


Measures = Sequence[Mapping[str, Measure]]  # of one app: in each unit, by device


class Speeds(NamedTuple):
    """Log times, up to a level. A device that is not among them is taken for its kind."""

    places: Mapping[str, int]
    means: Array
    covariance: Array
    vagueness: float  # of a device that is not among them, as a multiple of the spread between apps

    def log_seconds(self, device: str) -> float:
        place = self.places.get(device)
        return float(self.means[place] if place is not None else self._mixture(device)[0] @ self.means)

    def variance(self, one: str, other: str) -> float:
        """Of the difference of their log times."""
        if one == other:
            return 0.0
        if (row := self.places.get(one)) is not None and (column := self.places.get(other)) is not None:
            at = self.covariance.item
            return max(0.0, (at(row, row) - at(column, row)) - (at(row, column) - at(column, column)))
        (first, unseen), (second, more) = self._mixture(one), self._mixture(other)
        unseen += more
        if kind_of(one) == kind_of(other):  # what is unknown of their kind is the same for both
            unseen = sum(_OF_MODEL for each in (one, other) if each not in self.places)
        return max(0.0, float((first - second) @ self.covariance @ (first - second))) + self.vagueness * unseen

    def _mixture(self, device: str) -> tuple[Array, float]:
        """The weights of the known devices that stand for it, and the variance that they leave."""
        weights, kind = np.zeros(len(self.places)), kind_of(device)
        if (place := self.places.get(device, self.places.get(kind))) is not None:
            weights[place] = 1
            return weights, 0.0 if device in self.places else _OF_MODEL
        alike = [place for each, place in self.places.items() if kind_of(each) == kind]
        members = alike or [*self.places.values()]
        weights[members] = 1 / max(1, len(members))
        return weights, _OF_MODEL + (0.0 if alike else _OF_KIND)


class SiteSpeeds:
    def __init__(
        self,
        devices: Iterable[str],
        heard: Sequence[Measures],
        earlier: "SiteSpeeds | None" = None,
        past: Measures = (),
    ) -> None:
        """`heard` are the apps that say how the devices compare in general, and `past` is the prior for their mean.

        It goes on from where `earlier` got to.
        """
        self.places = {device: place for place, device in enumerate(sorted(set(devices).union(*past)))}
        kinds = [kind_of(device) for device in self.places]
        own = [_OF_BARE_KIND if kinds.count(device) > 1 else _OF_MODEL for device in self.places]
        first = np.diag(own) + _OF_KIND * (np.array(kinds, str)[:, None] == np.array(kinds, str))
        (precision,), (pull,) = self._information([past])
        self._covariance, self._doubt = first, _VAGUENESS * first
        if past:
            self._doubt = np.linalg.inv(np.linalg.inv(self._doubt) + precision)
        self._mean = self._doubt @ pull
        if heard:
            rounds = _ROUNDS
            if earlier and earlier.places == self.places:
                self._mean, self._covariance, rounds = earlier._mean, earlier._covariance, _MORE_ROUNDS
            self._fit(*self._information(heard[:_MOST_FITTED]), first, pull, rounds)
        self._prior = np.linalg.inv(self._covariance)
        self.of_all_apps = Speeds(self.places, self._mean, self._doubt, _VAGUENESS)
        self.of_any_app = Speeds(self.places, self._mean, self._covariance + self._doubt, 1 + _VAGUENESS)

    def of(self, measures: Measures) -> Speeds:
        if all(len(unit) < 2 for unit in measures):
            return self.of_any_app
        (mean,), (covariance,) = self._posterior(*self._information([measures]), self._prior)
        leaning = covariance @ self._prior
        return Speeds(self.places, mean, covariance + leaning @ self._doubt @ leaning.T, 1 + _VAGUENESS)

    def has_compared(self, one: str, other: str) -> bool:
        at_first = _VAGUENESS * (SAME_KIND_SPREAD if kind_of(one) == kind_of(other) else _OTHER_KIND_SPREAD) ** 2
        return self.of_all_apps.variance(one, other) < _COMPARED * at_first

    def slowest(self) -> float:
        return float(self._mean.max()) if self.places else 0.0

    def _information(self, apps: Sequence[Measures]) -> tuple[Array, Array]:
        """For each app, the precision that its measures add, and that times their values."""
        units = [(index, unit) for index, own in enumerate(apps) for unit in own if len(unit) > 1]
        size, owners = len(self.places), [index for index, _ in units]
        weights, values = np.zeros((2, len(units), size))
        for row, (_, unit) in enumerate(units):
            for device, (centre, variance) in unit.items():
                weights[row, self.places[device]], values[row, self.places[device]] = 1 / variance, centre
        shares = weights / weights.sum(axis=1, keepdims=True)
        precisions, pulls = np.zeros((len(apps), size, size)), np.zeros((len(apps), size))
        np.add.at(precisions, owners, weights[:, :, None] * (np.eye(size) - shares[:, None, :]))
        np.add.at(pulls, owners, weights * (values - (shares * values).sum(axis=1, keepdims=True)))
        return precisions, pulls

    def _posterior(self, precisions: Array, pulls: Array, prior: Array) -> tuple[Array, Array]:
        covariances = np.asarray(np.linalg.inv(precisions + prior), np.float64)
        return np.einsum("aij,aj->ai", covariances, pulls + prior @ self._mean), covariances

    def _fit(self, precisions: Array, pulls: Array, first: Array, past_pull: Array, rounds: int) -> None:
        vague = np.linalg.inv(self._doubt)
        for left in reversed(range(rounds)):
            prior = np.asarray(np.linalg.inv(self._covariance), np.float64)
            means, covariances = self._posterior(precisions, pulls, prior)
            gaps, unsure = (means - self._mean).clip(-_MOST_GAP, _MOST_GAP), covariances.sum(axis=0)
            # A Newton step, since plain EM crawls while most apps have been on few devices.
            self._doubt = np.linalg.inv(len(means) * prior - prior @ unsure @ prior + vague)
            self._mean = self._mean + self._doubt @ (prior @ gaps.sum(axis=0) - vague @ self._mean + past_pull)
            if left:
                gaps -= gaps.mean(axis=0)
                self._covariance = (gaps.T @ gaps + unsure + _PRIOR_APPS * first) / (len(means) + _PRIOR_APPS)
