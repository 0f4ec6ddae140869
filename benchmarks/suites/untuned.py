"""Loss and gradient at the same sizes, with other entanglers, channels and encodings."""

from collections.abc import Iterator

from benchmarks.rows import Row, Target, Tier, contest
from benchmarks.workloads import ENTANGLERS, LARGE_BATCH, MAIN_SIZES, SMALL_SIZES, layered

SIZES = [*MAIN_SIZES, *SMALL_SIZES, LARGE_BATCH]


def rows() -> Iterator[Row]:
    # The peer compiles anew for every row, so a standard run takes a diagonal through the grid.
    grid = [
        (layered(*size, entangler), i - j)
        for i, entangler in enumerate(filter(None, ENTANGLERS))
        for j, size in enumerate(SIZES)
    ]
    batches = dict.fromkeys(size[1:] for size in SIZES if size[2])
    grid += [(layered("amplitude", *size, "CNOT ring"), 3 * j) for j, size in enumerate(batches)]
    for dtype, standard in [("float64", 0), ("float32", 3)]:
        for workload, diagonal in grid:
            if dtype == "float64" or workload.batch:
                tier = Tier.STANDARD if diagonal % len(SIZES) == standard else Tier.EXHAUSTIVE
                peers = ["tensorcircuit", "tensorcircuit_default"]
                yield contest("step", workload, peers, dtype, target=Target(8), tier=tier)
