"""A sample at which √(w·x) is 0 for every w adds nothing to the weight's gradient, on any path."""

import numpy as np
import pytest
import torch

import hybridqnn as hq

WIDE = hq.PauliSum({"X0 X1 X2 X3": 1, "Z0": 1})


@pytest.mark.parametrize(
    ("use", "shots"),
    [
        (lambda circuit, root: circuit.ry(root, 0), None),
        (lambda circuit, root: circuit.ry(root, 0), hq.ParameterShift(100)),
        (lambda circuit, root: circuit.amplitude_encode([root, 1], 0), None),
        (lambda circuit, root: circuit.evolve(root, WIDE), None),
    ],
)
def test_the_root_of_zero_has_no_slope_along_the_weight(use, shots):
    circuit = hq.Circuit(4)
    use(circuit, np.sqrt(circuit.weights() * circuit.inputs(1)[0]))
    layer = hq.QuantumLayer(circuit, "Z0", shots=shots)
    assert torch.autograd.grad(layer([0.0]).sum(), layer.weight)[0].item() == 0
