"""What `slurm-hetero diagnose --deep` learns of an app from a short case, and sends to the service."""

from typing import Annotated

from pydantic import Field

from slurm_hetero.model.base import AppClaim, Command, Message

Share = Annotated[float, Field(ge=0, le=1)]
_Rate = Annotated[float, Field(gt=0, le=1e15)]
CACHE_SIZES = tuple(32 << 10 << 2 * step for step in range(7))  # 32 KiB to 128 MiB
_ENOUGH = 0.9  # of the misses that the largest cache avoids


class Traits(Message):
    miss_ratios: tuple[Share, ...] = Field(min_length=len(CACHE_SIZES), max_length=len(CACHE_SIZES))
    vector_share: Share | None = None  # of the bytes that it loads and stores
    bytes_per_core_second: _Rate | None = None  # brought in from memory
    core_peak_bytes_per_second: _Rate | None = None  # of the machine that ran the case

    @property
    def cache_need_bytes(self) -> int:
        """The smallest of the sizes beyond which more cache helps little."""
        first, last = self.miss_ratios[0], min(self.miss_ratios)
        enough = last + max(0.001, (1 - _ENOUGH) * (first - last))
        return next(size for size, ratio in zip(CACHE_SIZES, self.miss_ratios, strict=True) if ratio <= enough)

    @property
    def features(self) -> dict[str, float]:
        curve = {f"miss_ratio_{size >> 10}k": ratio for size, ratio in zip(CACHE_SIZES, self.miss_ratios, strict=True)}
        return curve | {"cache_need_bytes": self.cache_need_bytes}


class Case(Message):
    claimed: AppClaim | None = None
    command: Command | None = None
    traits: Traits


class AppTraits(Message):
    app: str
    traits: Traits
