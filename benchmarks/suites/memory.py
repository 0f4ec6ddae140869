"""Peak resident memory of a process that computes one gradient.

Under a budget, the figure is the growth beyond what the process held before the call.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import psutil

import hybridqnn as hq
from benchmarks.rows import Row, Target
from benchmarks.simulators.hybridqnn import prepare_step
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload, layered

BUDGET = 500_000_000


def rows() -> Iterator[Row]:
    # The CNOT ring keeps every wire in each light cone.
    for workload, dtype, limit in [
        (layered("identity", 12), "float64", 2.5e9),
        (layered("reupload", 12, 1, "CNOT ring", depth=5), "float64", 2.5e9),
        (layered("reupload", 14, 1, "CNOT ring", depth=5), "float32", 12e9),
    ]:
        yield Row(str(workload), partial(peak, workload, dtype), target=Target(peak_bytes=limit), dtype=dtype)
    for workload in [
        layered("reupload", 10, 1, "CNOT ring", depth=100),
        layered("reupload", 8, 1024, "CNOT ring"),
    ]:
        yield Row(f"{workload}, under a budget", partial(growth, workload), target=Target(peak_bytes=BUDGET))


def peak(workload: Workload, dtype: str) -> Measurement:
    prepare_step(layered("reupload", 4, 1, "CNOT ring"), dtype)()  # loads the kernels
    return measure(prepare_step(workload, dtype), compiles=False)


def growth(workload: Workload) -> Measurement:
    prepare_step(layered("reupload", 4, workload.batch, "CNOT ring"))()
    with hq.memory_budget(BUDGET):
        call = prepare_step(workload)
        before = psutil.Process().memory_info().rss
        measurement = measure(call, compiles=False)
    return replace(measurement, peak_bytes=measurement.peak_bytes - before)
