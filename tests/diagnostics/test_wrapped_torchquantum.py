"""Every diagnostic gives the same for a TorchQuantum module as for its circuit written here."""

import pytest
import torch
import torchquantum as tq
from models import at
from torch.testing import assert_close

import hybridqnn as hq
from hybridqnn.interop.torchquantum import from_torchquantum

NOISE = hq.AfterGate(hq.Depolarizing(1e-3), "cz")
X = torch.linspace(0.3, 2.9, 6).view(3, 2)


class Model(tq.QuantumModule):
    def __init__(self):
        super().__init__()
        self.n_wires = 2
        self.angles = torch.nn.Parameter(torch.arange(1.0, 13).view(3, 2, 2))

    def forward(self, device, x):
        for wire in range(2):
            device.ry(wire, x[:, wire])
        for layer in self.angles:
            for wire in range(2):
                device.rx(wire, layer[wire, 0])
                device.ry(wire, layer[wire, 1])
            device.cz([0, 1])


DIAGNOSTICS = {
    "eigendirections": lambda layer: hq.qfim_eigendirections(layer, X).purity_change[:, :6],
    "classical_fisher": lambda layer: hq.classical_fisher(layer, X),
    "classical_fisher of a head": lambda layer: hq.classical_fisher(
        layer, X, probabilities=lambda z: z.softmax(1)
    ),
    "capacities": lambda layer: (hq.capacity_d1(layer, X), hq.capacity_d2(layer, X)),
    "effective_dimension": lambda layer: hq.effective_dimension(layer, X, n_data=1000, n_samples=4),
    "landscape": lambda layer: hq.cost_landscape(layer, X, along="random", n_points=3).costs,
    "regime": lambda layer: (result := hq.regime(layer, X), len(result.name), result.rank, result.retained)[
        1:
    ],
    "onset": lambda layer: hq.overparametrization_onset(layer, X).ranks,
    "lie": lambda layer: (layer(X), hq.lie_algebra_dimension(layer.noiseless()))[1],
    "scaling": lambda layer: hq.gradient_variance_scaling(lambda _: layer, [1, 2], X, n_samples=4).means,
}


@pytest.mark.parametrize("name", DIAGNOSTICS)
def test_the_same_numbers(name):
    ours = hq.QuantumLayer(hq.templates.hardware_efficient(2, 3, encoding="angle"), noise=NOISE)
    expected = DIAGNOSTICS[name](at(ours, range(1, 13)).float())
    assert_close(DIAGNOSTICS[name](from_torchquantum(Model(), NOISE)), expected, rtol=0, atol=1e-5)
