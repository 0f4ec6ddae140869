"""Values alone, with no gradient."""

from collections.abc import Iterator

from benchmarks.rows import Row, Tier, contest
from benchmarks.workloads import MAIN_SIZES, layered


def rows() -> Iterator[Row]:
    for size in MAIN_SIZES:
        yield contest("forward", layered(*size), ["aer"], tier=Tier.QUICK if size[1] <= 6 else Tier.STANDARD)
