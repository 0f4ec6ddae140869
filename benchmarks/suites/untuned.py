"""Loss and gradient at the main sizes, with other entanglers, channels and encodings."""

from collections.abc import Iterator

from benchmarks.rows import Row, Target, Tier, contest
from benchmarks.workloads import ENTANGLERS, MAIN_SIZES, layered


def rows() -> Iterator[Row]:
    # The peer compiles anew for every row, so a standard run takes a diagonal through the grid, which meets
    # each variant and each size.
    grid = [
        (layered(*size, entangler), i - j)
        for i, entangler in enumerate(filter(None, ENTANGLERS))
        for j, size in enumerate(MAIN_SIZES)
    ]
    grid += [(layered("amplitude", 6, 64, "CNOT ring"), 0), (layered("amplitude", 8, 32, "CNOT ring"), 3)]
    for dtype, standard in [("float64", 0), ("float32", 3)]:
        for workload, diagonal in grid:
            if dtype == "float64" or workload.batch:
                tier = Tier.STANDARD if diagonal % len(MAIN_SIZES) == standard else Tier.EXHAUSTIVE
                yield contest(
                    "step",
                    workload,
                    ["tensorcircuit", "tensorcircuit_default"],
                    dtype,
                    target=Target(8),
                    tier=tier,
                )
