"""The size that a GPU is sold as, from the memory that it reports."""

import math

_ROUND_GIGABYTES = [each << power for power in range(10) for each in (2, 3)]
# A card with GDDR memory keeps a sixteenth of it for error correction, and its driver a little more.
_LEFT_BESIDE_ECC = 0.92, 0.94


def gigabytes_sold_as(megabytes: float) -> int:
    least, most = _LEFT_BESIDE_ECC
    with_ecc = (each for each in _ROUND_GIGABYTES if least <= megabytes / (1024 * each) <= most)
    return next(with_ecc, math.ceil(megabytes / 1024))
