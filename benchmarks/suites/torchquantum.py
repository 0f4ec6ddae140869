"""Loss and gradient of a TorchQuantum module under our noise.

The references are the same circuit as a `QuantumLayer`, and the module on TorchQuantum itself, without noise.
"""

from collections.abc import Iterator
from functools import partial

import torch

import hybridqnn as hq
from benchmarks.rows import Row, Target, Tier, simulate
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import DAMPING, Workload, layered


def rows() -> Iterator[Row]:
    for kind, n, batch in [("reupload", 4, 64), ("encode", 6, 64), ("reupload", 6, 64), ("reupload", 8, 32)]:
        workload = layered(kind, n, batch)
        ours, tier = partial(step, workload), Tier.QUICK if n == 4 else Tier.STANDARD
        if n == 6:
            peer = {"pennylane": partial(simulate, "pennylane", "step", workload)}
            yield Row(str(workload), ours, peer, Target(ratio=20), tier=tier)
        references = {
            "QuantumLayer": partial(simulate, "hybridqnn", "step", workload),
            "TorchQuantum, no noise": partial(step, workload, wrapped=False),
        }
        yield Row(f"{workload}, cost of wrapping", ours, references, tier=tier)


def build(workload: Workload) -> torch.nn.Module:
    import torchquantum as tq

    n, reuploads = workload.n_qubits, not workload.start

    class Block(tq.QuantumModule):
        def __init__(self, angles: list[float]) -> None:
            super().__init__()
            kinds = zip([tq.RX, tq.RY] * n, angles, strict=True)
            self.rotations = tq.QuantumModuleList(kind(True, True, angle) for kind, angle in kinds)
            self.entangler = tq.Op2QAllLayer(tq.CZ, n)

        def forward(self, qdev: tq.QuantumDevice) -> None:
            for i, rotation in enumerate(self.rotations):
                rotation(qdev, wires=i // 2)
            self.entangler(qdev)

    class Model(tq.QuantumModule):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = tq.GeneralEncoder(
                [{"input_idx": [q], "func": "ry", "wires": [q]} for q in range(n)]
            )
            self.blocks = tq.QuantumModuleList(map(Block, workload.arguments("float64")["weight"].tolist()))
            self.measure = tq.MeasureAll(tq.PauliZ)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            qdev = tq.QuantumDevice(n, bsz=len(x))
            for i, block in enumerate(self.blocks):
                if reuploads or not i:
                    self.encoder(qdev, x)
                block(qdev)
            return self.measure(qdev)

    return Model()


def step(workload: Workload, wrapped: bool = True) -> Measurement:
    model, arguments = build(workload), workload.arguments("float64" if wrapped else "float32")
    if wrapped:
        noise = hq.AfterLayer(hq.AmplitudeDamping(DAMPING))
        model = hq.from_torchquantum(model, noise, end_layer_after="blocks.*").double()
        # TorchQuantum made the parameters in float32.
        torch.nn.utils.vector_to_parameters(
            torch.from_numpy(arguments["weight"]).flatten(), model.parameters()
        )
    x, weights = torch.from_numpy(arguments["x"]).requires_grad_(), list(model.parameters())

    def call() -> dict[str, torch.Tensor] | None:
        values = model(x)
        by_x, *by_weight = torch.autograd.grad(workload.loss(values), [x, *weights])
        found = {
            "values": values.detach(),
            "x": by_x,
            "weight": torch.cat(by_weight).view(workload.depth, -1),
        }
        return found if wrapped else None

    return measure(call)
