"""Loss and gradient of a noisy layer: RX and RY on each wire, a CZ chain, and amplitude damping."""

from collections.abc import Iterator

from benchmarks.rows import Row, Target, Tier, contest
from benchmarks.workloads import LARGE_BATCH, MAIN_SIZES, SMALL_SIZES, layered


def rows() -> Iterator[Row]:
    targets = {size: 10 if size[2] else 3 for size in SMALL_SIZES} | dict.fromkeys(MAIN_SIZES, 15)
    for dtype in ("float64", "float32"):
        for size, ratio in (targets | {LARGE_BATCH: 100}).items():
            workload = layered(*size)
            # A projector is computed in float64 whatever the layer's dtype.
            if dtype == "float32" and not workload.batch:
                continue
            with_pennylane = dtype == "float64" and size in targets
            yield contest(
                "step",
                workload,
                ["tensorcircuit", "tensorcircuit_default", *(["pennylane"] if with_pennylane else [])],
                dtype,
                target=Target(ratio),
                tier=Tier.QUICK if size in SMALL_SIZES and dtype == "float64" else Tier.STANDARD,
                group=("main rows", 30) if size in MAIN_SIZES else None,
            )
