"""An input at which its encoding has an infinite slope leaves the derivatives along the weights as they are."""

import numpy as np
import pytest
import torch

import hybridqnn as hq

WIDE = hq.PauliSum({"X0 X1 X2 X3": 1, "Z0": 1})
DERIVATIVES = {
    "forward": lambda layer, x, w: torch.func.jacfwd(lambda w: layer(x, weight=w))(w),
    "second": lambda layer, x, w: torch.autograd.functional.hessian(lambda w: layer(x, weight=w).sum(), w),
    "qfim": lambda layer, x, w: hq.qfim(layer, x, weight=w),
}


def encoded_by(function):
    circuit = hq.Circuit(4)
    angle, w = function(circuit.inputs(1)[0]), circuit.weights(2)
    circuit.ry(angle, 0).rx(w[0], 0).ry(w[1] * angle, 1).cx(1, 0).evolve(w[1], WIDE)
    return hq.QuantumLayer(circuit, "Z0", hq.AtEnd(hq.AmplitudeDamping(0.1))).double()


@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.parametrize("function", [np.arcsin, lambda x: np.arccos(x**2), lambda x: np.arctan(1 / (1 - x))])
def test_the_edge_of_an_encoding_equals_its_angle_given_directly(function, name):
    x, weight = torch.tensor([[0.3], [1.0], [-1.0]]).double(), torch.tensor([0.5, 0.7]).double()
    with np.errstate(divide="ignore"):
        angles = torch.from_numpy(function(x.numpy()))
    actual = DERIVATIVES[name](encoded_by(function), x, weight)
    expected = DERIVATIVES[name](encoded_by(lambda angle: angle), angles, weight)
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(actual, expected, atol=1e-10, rtol=0)
