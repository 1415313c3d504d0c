"""Apps' features as a matrix."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Features = Mapping[str, Mapping[str, float]]  # by app
Array = NDArray[np.float64]


def standardised(features: Features) -> dict[str, Array]:
    """Gives each feature mean 0 and variance 1 over the apps. A missing value takes the mean."""
    if not (names := sorted({name for values in features.values() for name in values})):
        return {}
    matrix = np.array([[values.get(name, np.nan) for name in names] for values in features.values()])
    largest = np.nanmax(np.abs(matrix), axis=0)
    smallest = np.where(np.abs(matrix) > 0, np.abs(matrix), np.inf).min(axis=0)
    floor = np.maximum(np.where(np.isfinite(smallest), smallest, 1), largest * 1e-12)
    # Counts span many powers of ten. This is a logarithm that also takes zero and negative values.
    flattened = np.where(largest <= 1, matrix, np.arcsinh(matrix / floor))
    spread = np.nanstd(flattened, axis=0)
    scaled = (flattened - np.nanmean(flattened, axis=0)) / np.where(spread > 1e-9, spread, np.inf)
    return dict(zip(features, np.nan_to_num(scaled), strict=True))
