"""The machine's measured limits, and how much of each a step uses (the ratio).

A dense step is counted as three passes of a 4×4 matrix (state, adjoint and gradient) over the 4^n entries for
each wire and layer, at 8 operations an entry, and as five transfers of the state for each layer.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.rows import Job, Row, Tier
from benchmarks.simulators.hybridqnn import step
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import layered

COPIED_BYTES = 2**29
MATRIX_SIZE = 2048


def rows() -> Iterator[Row]:
    yield Row("copy 512 MiB, reads and writes counted", copying, tier=Tier.QUICK)
    for dtype in ("float64", "float32"):
        yield Row(
            f"multiply matrices of size {MATRIX_SIZE}",
            partial(multiplying, dtype),
            dtype=dtype,
            tier=Tier.QUICK,
        )
    for n, batch in [(8, 32), (11, 1)]:
        workload = layered("reupload", n, batch, "CNOT ring", depth=8)
        entries = 4**n * batch * workload.depth
        floors = {
            "arithmetic": partial(
                floor, partial(multiplying, "float64"), 24 * n * entries / (2 * MATRIX_SIZE**3)
            ),
            "memory": partial(floor, copying, 5 * 8 * entries / (2 * COPIED_BYTES)),
        }
        for name, job in floors.items():
            yield Row(f"{workload}, {name}", partial(step, workload, "float64"), {"at the limit": job})


def copying() -> Measurement:
    source, destination = torch.ones(2, COPIED_BYTES // 8, dtype=torch.float64)
    seconds = measure(lambda: destination.copy_(source)).seconds
    return Measurement(seconds, note=f"{2 * COPIED_BYTES / seconds / 1e9:.0f} GB/s")


def multiplying(dtype: str) -> Measurement:
    left, right = np.ones((2, MATRIX_SIZE, MATRIX_SIZE), dtype)
    seconds = measure(lambda: left @ right).seconds
    return Measurement(seconds, note=f"{2 * MATRIX_SIZE**3 / seconds / 1e9:.0f} GFLOP/s")


def floor(job: Job, multiple: float) -> Measurement:
    return Measurement(multiple * job().seconds)
