"""Why a job failed, as far as that bears on its device. Nothing more of its output leaves its node."""

from enum import StrEnum, auto


class Failure(StrEnum):
    ARCHITECTURE = auto()  # it was built for another processor or GPU
    GPU_MEMORY = auto()
    TIME_LIMIT = auto()
    OWN = auto()  # anything else, which another device would not mend
