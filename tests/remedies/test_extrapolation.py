import copy
import math
import pickle

import numpy as np
import pytest
import torch

import hybridqnn as hq
from hybridqnn.layers.stand_in import running_as

close = torch.testing.assert_close


def layered(noise, **options):
    torch.manual_seed(1)
    circuit = hq.templates.hardware_efficient(2, 2, entangler="cx", encoding="angle")
    return hq.QuantumLayer(circuit, noise=noise, **options).double()


X = torch.tensor([[0.3, 1.1], [2.0, -0.4]], dtype=torch.float64)


@pytest.mark.parametrize(
    "make",
    [
        lambda s: hq.AfterGate(hq.Depolarizing({0: 0.02 * s, 1: 0.05 * s})),
        lambda s: hq.AfterGate(hq.JointDepolarizing(0.1 * s), "cx"),
        lambda s: hq.AfterLayer(hq.AmplitudeDamping(0.1 * s, 0.3)),
        lambda s: hq.AfterLayer([hq.BitFlip(0.1 * s), hq.PhaseDamping(0.2 * s)]),
        lambda s: hq.AtEnd(hq.PauliChannel({"X0": 0.01 * s, "Y0 Z1": 0.1 * s})),
        lambda s: hq.Interleaved(hq.ThermalRelaxation(t1=9, t2=7, duration=0.2 * s, excited_population=0.1)),
        lambda s: [hq.AtEnd(hq.PhaseFlip(0.1 * s)), hq.Readout({0: 0.02 * s, 1: 0.1 * s}, 0.05 * s)],
    ],
)
def test_scaled_noise_is_the_noise_with_multiplied_strengths(make):
    layer = layered(make(1))
    for factor in (0, 2.5):
        close(layer.with_noise_scale(factor)(X), layered(make(factor))(X))
    close(layer.with_noise_scale(2).with_noise_scale(1.25)(X), layered(make(2.5))(X))


def test_channels_placed_by_hand_symbols_and_trained_strengths_are_scaled():
    circuit = hq.Circuit(1).channel(hq.Depolarizing(0.1), 0)
    circuit.channel(hq.Depolarizing(circuit.inputs(1)[0]), 0)
    layer = hq.QuantumLayer(circuit, "Z0", hq.AtEnd(hq.Depolarizing(0.3, trainable=True))).double()
    doubled = layer.with_noise_scale(2)
    layer.strengths[0].data.fill_(0.25)
    (value := doubled([0.2])).backward()
    assert value.item() == pytest.approx(0.8 * 0.6 * 0.5)
    assert layer.strengths[0].grad.item() == pytest.approx(-2 * 0.8 * 0.6)
    close(pickle.loads(pickle.dumps(doubled))([0.2]), value)
    layer.strengths[0].data.fill_(0.6)
    with pytest.raises(ValueError, match="between 0 and 1, got 1.2"):
        doubled([0.2])


def test_a_kraus_channel_is_repeated_and_mixed():
    flip = hq.Kraus([math.sqrt(0.9) * np.eye(2), math.sqrt(0.1) * np.array([[0, 1], [1, 0]])])
    layer = hq.QuantumLayer(hq.Circuit(1), "Z0", hq.AtEnd(flip)).double()
    values = [layer.with_noise_scale(factor)().item() for factor in (0, 0.5, 2, 2.5)]
    assert values == pytest.approx([1, 0.9, 0.64, 0.64 * 0.9])


def test_extrapolation_cuts_the_error_five_times_on_four_qubits_and_five_layers():
    weights = 2 * math.pi * torch.rand(100, 40)
    for entangler in ("cz", "cx"):
        circuit = hq.templates.hardware_efficient(4, 5, entangler=entangler)
        layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.Depolarizing(0.02)))
        exact = layer.noiseless()(weight=weights)
        raw, mitigated = (
            (each(weight=weights) - exact).abs().mean(1) for each in (layer, hq.ZeroNoiseExtrapolation(layer))
        )
        assert (raw > 5 * mitigated).all()


def test_extrapolation_is_exact_for_a_polynomial_of_its_degree():
    circuit = hq.Circuit(1)
    circuit.rx(circuit.weights(), 0)
    layer = hq.QuantumLayer(circuit, "Z0", hq.Interleaved(hq.Depolarizing(0.1)), init=0.5).double()
    mitigated = hq.ZeroNoiseExtrapolation(layer)  # <Z> = (1 - p)² cos θ
    assert mitigated.coefficients == pytest.approx((3, -3, 1)) and mitigated.variance_factor == pytest.approx(
        19
    )
    (value := mitigated()).backward()
    assert (value.item(), layer.weight.grad.item()) == pytest.approx((math.cos(0.5), -math.sin(0.5)))
    line = np.polyfit(scales := [1.5, 2, 4], [(1 - 0.1 * s) ** 2 * math.cos(0.5) for s in scales], 1)
    assert hq.ZeroNoiseExtrapolation(layer, scales, degree=1)().item() == pytest.approx(line[1])


def test_every_parameter_gets_its_gradient_also_in_a_copy():
    layer = layered(
        hq.AfterLayer(hq.AmplitudeDamping(0.1, trainable=True)), measure=hq.TrainableObservable(wires=0)
    )
    mitigated = copy.deepcopy(hq.ZeroNoiseExtrapolation(layer))
    names, values = zip(*mitigated.named_parameters(), strict=True)
    assert len(names) == 3

    def call(x, *parameters):
        return torch.func.functional_call(mitigated, dict(zip(names, parameters, strict=True)), (x,))

    assert torch.autograd.gradcheck(call, [each.detach().clone().requires_grad_() for each in (X, *values)])


def test_extrapolation_follows_a_change_of_the_layers_noise():
    layer = layered(hq.AfterLayer(hq.Depolarizing(0.1)))
    mitigated, before = hq.ZeroNoiseExtrapolation(layer), layer(X)
    with running_as(layer, layer.with_noise_scale(3)):
        close(mitigated(X), hq.ZeroNoiseExtrapolation(layered(hq.AfterLayer(hq.Depolarizing(0.3))))(X))
    close(layer(X), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scales": [1]}, "2 or more different"),
        ({"scales": [1, 2, 2]}, "2 or more different"),
        ({"scales": [0, 1]}, "above 0"),
        ({"scales": [1, math.nan]}, "finite and at least 0, got nan"),
        ({"scales": [1, 1.0001, 1.0002]}, "amplifies errors"),
        ({"degree": 3}, "below the number of scales"),
        ({"scales": [1, 6]}, "cannot be scaled by 6: Depolarizing's p must be between 0 and 1, got 1.2"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hq.ZeroNoiseExtrapolation(layered(hq.AfterLayer(hq.Depolarizing(0.2))), **options)
