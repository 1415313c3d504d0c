"""Apps' features as a matrix."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Features = Mapping[str, Mapping[str, float]]  # by app
Array = NDArray[np.float64]


class Standardiser:
    """Gives each feature mean 0 and variance 1 over the apps. A missing value takes the mean."""

    def __init__(self, features: Features) -> None:
        self._names = sorted({name for values in features.values() for name in values})
        self.by_app: dict[str, Array] = {}
        if not self._names:
            return
        matrix = np.array([self._raw(values) for values in features.values()])
        largest = np.nanmax(np.abs(matrix), axis=0)
        smallest = np.where(np.abs(matrix) > 0, np.abs(matrix), np.inf).min(axis=0)
        self._floor = np.maximum(np.where(np.isfinite(smallest), smallest, 1), largest * 1e-12)
        self._is_share = largest <= 1
        flattened = self._flattened(matrix)
        self._mean, spread = np.nanmean(flattened, axis=0), np.nanstd(flattened, axis=0)
        self._spread = np.where(spread > 1e-9, spread, np.inf)
        self.by_app = dict(zip(features, self._scaled(matrix), strict=True))

    def __call__(self, values: Mapping[str, float]) -> Array | None:
        return self._scaled(np.array(self._raw(values))) if values.keys() & self._names else None

    def _raw(self, values: Mapping[str, float]) -> list[float]:
        return [values.get(name, np.nan) for name in self._names]

    def _flattened(self, matrix: Array) -> Array:
        """Counts span many powers of ten. This is a logarithm that also takes zero and negative values."""
        return np.where(self._is_share, matrix, np.arcsinh(matrix / self._floor))

    def _scaled(self, matrix: Array) -> Array:
        return np.asarray(np.nan_to_num((self._flattened(matrix) - self._mean) / self._spread))
