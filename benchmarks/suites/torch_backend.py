"""Loss and gradient on the torch back end: on the CUDA device if there is one, and otherwise on the CPU."""

from collections.abc import Iterator
from functools import partial

from benchmarks.rows import Row, Target, simulate
from benchmarks.simulators.einsum import DEVICE
from benchmarks.simulators.hybridqnn import prepare_step
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload, layered
from hybridqnn.engine import torch_backend_only

SIZES = [("identity", 8, None), ("identity", 10, None), ("encode", 8, 32), ("reupload", 8, 32)]


def rows() -> Iterator[Row]:
    # TensorCircuit takes the card only if JAX was installed with its CUDA support.
    peers, target = (["einsum", "tensorcircuit"], Target(5)) if DEVICE == "cuda" else (["einsum"], Target())
    for size in SIZES:
        workload = layered(*size, "CNOT ring")
        rivals = {peer: partial(simulate, peer, "step", workload) for peer in peers}
        yield Row(f"{workload}, {DEVICE}", partial(step, workload), rivals, target)


def step(workload: Workload) -> Measurement:
    call = prepare_step(workload, device=DEVICE)
    with torch_backend_only():  # copying the results waits for the device
        return measure(lambda: {name: result.cpu() for name, result in call().items()})
