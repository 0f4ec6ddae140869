"""Every diagnostic gives the same for a TorchQuantum module as for its circuit written here."""

import numpy as np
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


@pytest.mark.parametrize(
    "angle", [lambda w, x, sin: w * x, lambda w, x, sin: w + x, lambda w, x, sin: sin(w)]
)
def test_the_shots_for_an_angle_that_is_a_formula(angle):
    class Formula(Model):
        def __init__(self):
            super().__init__()
            self.angles = torch.nn.Parameter(torch.tensor([1.0, 2.0]))

        def forward(self, device, x):
            device.ry(0, x[:, 0])
            device.rx(0, angle(self.angles[0], x[:, 1], torch.sin))
            device.ry(1, self.angles[1])
            device.cz([0, 1])

    circuit = hq.Circuit(2)
    x, w = circuit.inputs(2), circuit.weights(2)
    circuit.ry(x[0], 0).rx(angle(w[0], x[1], np.sin), 0).ry(w[1], 1).cz(0, 1)
    ours, theirs = (
        hq.gradient_resolution(layer, X, n_samples=8).per_weight
        for layer in (hq.QuantumLayer(circuit, noise=NOISE), from_torchquantum(Formula(), NOISE))
    )
    assert_close(theirs, ours, rtol=1e-3, atol=0)


def test_the_natural_gradient_refuses_weights_that_are_shared_in_part():
    first, second = Model(), Model()
    second.angles, second.extra = first.angles, torch.nn.Parameter(torch.ones(1))
    with pytest.raises(ValueError, match="share only some"):
        hq.NaturalGradient([from_torchquantum(first), from_torchquantum(second)])
