"""Measurements of how real programs share cores, each against the range in which it should lie.

    pytest benchmarks/idle_cores

Other work on the machine changes every one of them, so they are no part of scripts/test.
"""

from cluster.conftest import shared_site, site
from diagnose.conftest import built, line_of, profilers, programs

__all__ = ["built", "line_of", "profilers", "programs", "shared_site", "site"]
