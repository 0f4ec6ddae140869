"""A step with readout error and with finite shots, on `reupload`. The reference is the same step without them."""

from collections.abc import Iterator
from functools import partial

import torch

import hybridqnn as hq
from benchmarks.rows import Row, Tier
from benchmarks.simulators.hybridqnn import build, inputs
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload, layered

OPTIONS = {
    "readout error": {"noise": hq.Readout(0.01, 0.03)},
    "1,000 shots": {"shots": 1000},
    "1,000,000 shots": {"shots": 10**6},
    "parameter shift, 1,000 shots": {"shots": hq.ParameterShift(1000)},
}


def rows() -> Iterator[Row]:
    for n, batch, tier in [(4, 64, Tier.QUICK), (6, 64, Tier.STANDARD), (8, 32, Tier.STANDARD)]:
        workload = layered("reupload", n, batch)
        for name, options in OPTIONS.items():
            ours, exact = partial(step, workload, **options), partial(step, workload)
            yield Row(f"{name}, {n} qubits, batch {batch}", ours, {"exact": exact}, tier=tier)


def step(workload: Workload, **options) -> Measurement:
    layer, x = build(workload, **options), inputs(workload).requires_grad_()
    return measure(lambda: torch.autograd.grad(workload.loss(layer(x)), [layer.weight, x]))
