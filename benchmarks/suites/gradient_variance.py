"""The gradient's variance over 200 draws of the weights, on one input."""

from collections.abc import Iterator
from functools import partial

import hybridqnn as hq
from benchmarks.rows import Row, Target, Tier
from benchmarks.simulators.hybridqnn import build, inputs, step
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload, layered

DRAWS = 200


def rows() -> Iterator[Row]:
    for *size, tier in [
        (6, DRAWS, Tier.QUICK),
        (8, DRAWS, Tier.STANDARD),
        (8, DRAWS, "CNOT ring", Tier.STANDARD),
    ]:
        workload = layered("reupload", *size)
        reference = {f"a step at batch {DRAWS}": partial(step, workload, "float64")}
        yield Row(str(workload), partial(variance, workload), reference, Target(1), tier=tier)


def variance(workload: Workload) -> Measurement:
    layer, x = build(workload), inputs(workload)[0]
    return measure(lambda: hq.gradient_variance(layer, x, loss=workload.loss, n_samples=DRAWS))
