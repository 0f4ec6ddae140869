"""A plain simulator in torch: the complex density matrix, one einsum for each gate or channel, and autograd."""

import torch
from torch import Tensor

from benchmarks.timing import Measurement, measure
from benchmarks.workloads import DAMPING, Workload

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

_GENERATORS = {"rx": [[0, 1], [1, 0]], "ry": [[0, -1j], [1j, 0]]}
_KRAUS = {
    "cx": [[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]],
    "amplitude_damping": [[[1, 0], [0, (1 - DAMPING) ** 0.5]], [[0, DAMPING**0.5], [0, 0]]],
}


def step(workload: Workload, dtype: str) -> Measurement:
    n, arguments = workload.n_qubits, workload.arguments(dtype)
    leaves = {
        name: torch.tensor(value, device=DEVICE, requires_grad=True) for name, value in arguments.items()
    }
    like = {"dtype": getattr(torch, dtype).to_complex(), "device": DEVICE}
    one = torch.eye(2, **like)
    generators = {name: torch.tensor(matrix, **like) for name, matrix in _GENERATORS.items()}
    fixed = {name: _superoperator(torch.tensor(operators, **like)) for name, operators in _KRAUS.items()}
    start = torch.zeros(1, 4**n, **like)
    start[0, 0] = 1
    signs = 1 - 2 * (torch.arange(2**n)[:, None] >> torch.arange(n - 1, -1, -1) & 1).to(leaves["weight"])

    def call() -> dict[str, Tensor]:
        state = start.view(1, *(2,) * 2 * n)
        for name, wires, angle in workload.operations(
            leaves["weight"], leaves["x"].T if workload.batch else None
        ):
            if name in generators:
                half = angle[..., None, None, None] / 2
                matrix = _superoperator(half.cos() * one - 1j * half.sin() * generators[name])
            else:
                matrix = fixed[name]
            axes, fresh = [*wires, *(n + wire for wire in wires)], range(2 * n, 2 * n + 2 * len(wires))
            after = [fresh[axes.index(axis)] if axis in axes else axis for axis in range(2 * n)]
            tensor = matrix.reshape(*matrix.shape[:-4], *(2,) * 2 * len(axes))
            state = torch.einsum(tensor, [..., *fresh, *axes], state, [..., *range(2 * n)], [..., *after])
        probabilities = state.reshape(-1, 2**n, 2**n).diagonal(0, 1, 2).real
        values = probabilities @ signs if workload.batch else probabilities[0, :1]
        gradients = torch.autograd.grad(workload.loss(values), list(leaves.values()))
        return {
            name: each.detach().cpu()
            for name, each in zip([*leaves, "values"], [*gradients, values], strict=True)
        }

    return measure(call, compiles=DEVICE == "cuda")


def _superoperator(kraus: Tensor) -> Tensor:
    return torch.einsum("...kac,...kbd->...abcd", kraus, kraus.conj())
