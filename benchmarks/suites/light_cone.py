"""Loss and gradient on a register far too wide for a density matrix."""

from collections.abc import Iterator

from benchmarks.rows import Row, Target, Tier, contest
from benchmarks.workloads import layered


def rows() -> Iterator[Row]:
    for dtype in ("float64", "float32"):
        for kind in ("encode", "reupload"):
            yield contest(
                "step", layered(kind, 50, 64, depth=2), [], dtype, target=Target(seconds=1), tier=Tier.QUICK
            )
