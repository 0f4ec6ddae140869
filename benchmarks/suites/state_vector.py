"""Loss and gradient of noiseless circuits. The CNOT ring keeps every wire in each light cone."""

from collections.abc import Iterator

from benchmarks.rows import Row, Target, Tier, contest
from benchmarks.workloads import layered


def rows() -> Iterator[Row]:
    for n, batch in [(8, 1), (12, 1), (16, 1), (20, 1), (8, 64), (12, 64)]:
        yield contest(
            "step",
            layered("reupload", n, batch, "CNOT ring").noiseless(),
            ["lightning"],
            target=Target(1 if batch == 1 else 2),
            tier=Tier.QUICK if (n, batch) == (8, 1) else Tier.STANDARD,
        )
