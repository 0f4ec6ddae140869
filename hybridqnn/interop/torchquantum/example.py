"""A model in plain TorchQuantum, for configs/torchquantum.yaml. Nothing in it knows of this package."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from ..extras import require

tq: Any = require("torchquantum", "torchquantum")


class Digits(tq.QuantumModule):
    """Linear map → RY and RZ on each wire → blocks of U3 and CU3 gates → X, Y and Z on each wire → linear map."""

    def __init__(
        self, n_wires: int = 4, n_blocks: int = 2, n_features: int = 64, n_classes: int = 10
    ) -> None:
        super().__init__()
        self.n_wires = n_wires
        self.compress = nn.Linear(n_features, 2 * n_wires)
        self.encoder = tq.MultiPhaseEncoder(["ry"] * n_wires + ["rz"] * n_wires)
        self.ansatz = tq.U3CU3Layer0({"n_wires": n_wires, "n_blocks": n_blocks})
        self.measure = tq.MeasureMultipleTimes(
            [{"wires": range(n_wires), "observables": [pauli] * n_wires} for pauli in "xyz"]
        )
        self.head = nn.Linear(3 * n_wires, n_classes)

    def forward(self, x: Tensor) -> Tensor:
        qdev = tq.QuantumDevice(self.n_wires, bsz=len(x), device=x.device)
        self.encoder(qdev, self.compress(x))
        self.ansatz(qdev)
        by_basis = self.measure(qdev).unflatten(0, (3, len(x)))
        return self.head(by_basis.transpose(0, 1).flatten(1))
