"""A wrong shape, wire, label or strength gets one error that names the value and what is allowed."""

import math

import numpy as np
import pytest
import torch

import hybridqnn as hq
from hybridqnn.circuits.templates import hardware_efficient

C, L = hq.Circuit, hq.QuantumLayer
NOISE = hq.Depolarizing(0.1)


def angles(**options):
    return L(hardware_efficient(2, 1, encoding="angle"), **options)


def swept():
    circuit = C(1)
    return L(circuit.channel(hq.BitFlip(2 * circuit.inputs(1)[0]), 0))


def resized():
    layer = angles()
    layer.weight.data = torch.zeros(3)
    return layer


def of_input(function):
    circuit = C(1)
    return L(circuit.ry(function(circuit.inputs(1)[0]), 0))


def states():
    return L(C(1).state_input())


CASES = [
    (lambda: C(0), "n_qubits .* at least 1, got 0"),
    (lambda: C(2, "0x"), "'0x' may hold only the characters 01\\+-rl"),
    (lambda: C(2, "0"), "one character for each of 2 wires"),
    (lambda: C(1, np.eye(2)), "trace 2, not 1"),
    (lambda: C(1, np.diag([1.5, -0.5])), "eigenvalue -0.5"),
    (lambda: C(2, np.eye(2) / 2), "shape \\(2, 2\\).*side of 4"),
    (lambda: C(2).h(2), "wire 2 .* 0 to 1"),
    (lambda: C(2).h(-1), "at least 0, got -1"),
    (lambda: C(2).rx(0, 0.5), "whole number .* got 0.5"),
    (lambda: C(2).cx(1, 1), "all different, got \\[1, 1\\]"),
    (lambda: C(1).rx(math.nan, 0), "angle of rx must be finite, got nan"),
    (lambda: C(1).rx(C(1).weights(), 0), "w, a symbol of another circuit"),
    (lambda: C(1).rx(C(1).weights(2), 0), "one real number or one symbol"),
    (lambda: C(1).rx(torch.ones((), requires_grad=True), 0), "would get no gradient"),
    (lambda: C(1).unitary([[1, 1], [0, 1]], 0), "not unitary"),
    (lambda: C(2).unitary(np.eye(2), [0, 1]), "need a side of 4"),
    (lambda: C(2).evolve(1, "X2"), "wire 2 .* 0 to 1"),
    (lambda: C(13).evolve(1, hq.templates.ising_hamiltonian(13)), "across 13 wires, and at most 12"),
    (lambda: C(1).h(0).state_input(), "first operation"),
    (lambda: C(1).amplitude_encode([1, 2, 3]), "1 to 2 amplitudes, got 3"),
    (lambda: C(1).reset(0).inverse(), "reset .* no inverse"),
    (lambda: C(1).append(NOISE), "append takes a Circuit, got Depolarizing"),
    (lambda: hq.BitFlip({0: {0: 0.1}}), "one real number or one symbol, got .0: 0.1"),
    (lambda: hq.NaturalGradient(angles(), lr="1e-2"), "lr must be finite and at least 0, got '1e-2'"),
    (lambda: hq.ZeroNoiseExtrapolation(angles(), 3), "expected a list of values in a scan, got 3"),
    (lambda: hq.diagnose(angles(), torch.utils.data.DataLoader([])), "DataLoader is empty"),
    (lambda: hq.rank(1.0), "shape \\(..., M\\), got the single number 1"),
    (lambda: hq.capacity_d2(angles(), [0, 1], weight=torch.ones(0, 4)), "at least 1 row"),
    (lambda: C(1).append(C(2)), "wire 1 .* 0 to 0"),
    (lambda: C(2).append(hardware_efficient(2, 1), weights=[0.1]), "has 4 weights, got 1"),
    (lambda: hardware_efficient(2, 1, entangler="cnot"), "one of 'cz', 'cx', got 'cnot'"),
    (lambda: hq.PauliSum("Z0 Q1"), "'Z0 Q1' is not a Pauli string"),
    (lambda: hq.PauliSum("Z0 X0"), "names a wire twice"),
    (lambda: hq.PauliSum({"Z0": 1j}), "one real number"),
    (lambda: hq.PauliSum("X0") * hq.PauliSum("Z0"), "not Hermitian"),
    (lambda: hq.Depolarizing(-0.1), "p must be between 0 and 1, got -0.1"),
    (lambda: hq.AmplitudeDamping(1.1), "gamma must be between 0 and 1, got 1.1"),
    (lambda: hq.PhaseFlip({0: 0.1, 1: math.nan}), "between 0 and 1, got nan"),
    (lambda: hq.Depolarizing(0.1, 2), "Depolarizing's trainable must be True or False, got 2"),
    (lambda: hq.AmplitudeDamping(0.1, True), "excited_population must be a number, got True"),
    (lambda: hq.Probabilities(0, 1), "log must be True or False, got 1; give several wires as a list"),
    (lambda: hq.AfterGate(NOISE, 0), "AfterGate's gates must be one of .* got 0"),
    (lambda: hq.JointDepolarizing({0: 0.1}), "cannot be a dict"),
    (lambda: hq.PauliChannel({"X0": 0.6, "Z0": 0.6}), "at most 1, got 1.2"),
    (lambda: hq.ThermalRelaxation(t1=1, t2=2.5, duration=1), "t2 must be at most 2·t1, got 2.5"),
    (lambda: hq.Kraus([0.9 * np.eye(2)]), "change the trace"),
    (lambda: setattr(NOISE, "p", 0.2), "cannot be changed"),
    (lambda: C(2).channel(hq.Kraus([np.eye(4)]), 0), "acts on 2 wires, but is put on \\[0\\]"),
    (lambda: angles(noise=NOISE), "noise takes rules"),
    (lambda: angles(noise=hq.AfterGate(NOISE, "cx")), "would add no noise.* cz, rx, ry"),
    (lambda: hq.AfterGate(NOISE, "cnot"), "one of .*'cx'.* got 'cnot'"),
    (lambda: L(C(1).h(0), noise=hq.AfterLayer(NOISE)), "would add no noise.*end_layer\\(\\) 0 times"),
    (lambda: angles(noise=hq.Interleaved([NOISE] * 2)), "2 channels, but the circuit has 8 slots"),
    (lambda: angles(noise=hq.AtEnd(hq.BitFlip({0: 0.1}))), "no p for wire 1"),
    (lambda: angles(noise=hq.AtEnd(hq.BitFlip({0: 0, 1: 0, 5: 0.1}))), "wire 5 .* 0 to 1"),
    (lambda: angles(measure="Z2"), "wire 2 .* 0 to 1"),
    (lambda: angles(measure=hq.Projector("0")), "one character for each of 2 wires"),
    (lambda: angles(measure=[hq.State(), "Z0"]), "only measurement"),
    (lambda: angles(measure=[]), "measure is empty"),
    (lambda: hq.Hermitian([[0, 1], [0, 0]], 0), "not Hermitian"),
    (lambda: angles(init=[1, 2]), "2 values, but the circuit has 4 weights"),
    (lambda: angles()(), "needs an argument with shape \\(..., 2\\)"),
    (lambda: angles()(torch.ones(5, 3)), "shape \\(..., 2\\), got \\(5, 3\\)"),
    (lambda: angles()([[0, 1], [math.inf, 0]]), "inf at index \\[1, 0\\]"),
    (lambda: angles()([0, 1], weight=torch.ones(3)), "weight must have shape \\(..., 4\\), got \\(3,\\)"),
    (lambda: angles()(torch.ones(5, 2), weight=torch.ones(3, 4)), "\\(5,\\).*\\(3,\\).*must broadcast"),
    (lambda: resized()([0, 1]), "weight must have shape \\(..., 4\\), got \\(3,\\)"),
    (lambda: angles(measure={"Z0", "Z1"}), "set, which has no order"),
    (lambda: of_input(np.arcsin)([[0.5], [1.01]]), "arcsin\\(x\\[0\\]\\) has no finite value for sample 1"),
    (lambda: of_input(np.tanh), "tanh of x\\[0\\] is not supported.* sin, cos"),
    (lambda: states()([[2.0, 0], [0, -1]]), "-1 on its diagonal"),
    (lambda: C(1).append(C(1, np.eye(2) / 2)), "cannot take along"),
    (lambda: L(C(1))(torch.ones(1)), "declares no inputs"),
    (
        lambda: L(hardware_efficient(1, 1, encoding="amplitude"))([[1, 0], [0, 0]]),
        "zero vector \\(sample 1\\)",
    ),
    (lambda: swept()([[0.1], [0.7]]), "between 0 and 1, got 1.4"),
    (lambda: states()(torch.eye(2)), "trace 2, not 1"),
    (lambda: states()([[1.0, 0.5], [0, 0]]), "not Hermitian"),
    (lambda: hq.qfim(angles(), [0, 1], wrt="noise"), "one of 'weight', 'input', got 'noise'"),
]


@pytest.mark.parametrize(("call", "message"), CASES, ids=[message for _, message in CASES])
def test_error_names_the_cause(call, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        call()


def test_a_refused_append_leaves_the_circuit_as_it_was():
    circuit = C(2).h(0)
    with pytest.raises(ValueError, match="has 4 weights"):
        circuit.append(hardware_efficient(2, 1, encoding="angle"), weights=[])
    assert (len(circuit.instructions), circuit.n_inputs) == (1, 0)


def logarithmic(start=C.ry):
    """A layer whose state has no value for inputs below 0."""
    circuit = C(1)
    return L(start(circuit, np.log(circuit.inputs(1)[0]) * circuit.weights(), 0))


def spoiled(parameters, value, **options):
    layer = L(C(1), **options)
    getattr(layer, parameters)[0].data.fill_(value)
    return layer


def natural_step(factor):
    layer = angles()
    optimizer = hq.NaturalGradient(layer)
    (factor * layer(X)).sum().backward()
    optimizer.step()


def nan_loss(outputs, *targets):
    return math.nan * outputs


X, NAN, LOG = torch.ones(3, 2), math.nan, "log\\(x\\[0\\]\\).* no finite value"
NOT_FINITE = [
    (lambda: angles()(X, weight=[0, 0, NAN, 0]), "weight holds nan at index \\[2\\]"),
    (lambda: states()([[NAN, 0], [0, 1]]), "input holds nan"),
    (lambda: spoiled("strengths", NAN, noise=hq.AtEnd(hq.BitFlip(0.1, trainable=True)))(), "nan"),
    (
        lambda: spoiled("observables", NAN, measure=hq.TrainableObservable(wires=0))(),
        "observables.0. holds .nan",
    ),
    (lambda: spoiled("observables", 0, measure=hq.TrainableObservable(wires=0))(), "not all 0"),
    (lambda: logarithmic(lambda c, a, _: c.amplitude_encode([a, 1]))([-1.0]), LOG),
    (lambda: of_input(lambda x: x * x)([[1], [1e200]]), "x\\[0\\].* no finite value for sample 1"),
    (lambda: hq.qfim(logarithmic(), [-1.0]), LOG),
    (lambda: hq.capacity_d1(logarithmic(), [-1.0]), LOG),
    (lambda: hq.classical_fisher(logarithmic(), [-1.0]), LOG),
    (lambda: hq.expressibility(logarithmic(), [-1.0]), LOG),
    (lambda: hq.entangling_capability(logarithmic(), [-1.0]), LOG),
    (
        lambda: hq.classical_fisher(angles(), X, probabilities=lambda y: (y - y).sqrt().softmax(-1)),
        "probabilities holds nan",
    ),
    (lambda: hq.gradient_variance(angles(), X, loss=nan_loss), "gradient"),
    (lambda: hq.sample_gradient_variance(angles(), X, X, loss=nan_loss), "gradient"),
    (lambda: hq.gradient_resolution(angles(), X, loss=nan_loss), "gradient"),
    (lambda: hq.diagnose(angles(), X, loss=nan_loss), "gradient"),
    (lambda: hq.diagnose(angles(), X, seconds=math.inf), "seconds .* got inf"),
    (lambda: hq.cost_landscape(angles(), X, loss=nan_loss), "cost is nan"),
    (lambda: natural_step(NAN), "gradient .* holds nan"),
    (lambda: hq.rank([NAN, 1]), "spectrum holds nan"),
    (lambda: hq.regime_of_spectra([math.inf, 1], [1, 0], 1), "spectrum holds inf"),
    (lambda: hq.fit_decay([1, NAN], [1, 1], [1, 1]), "values must be finite"),
    (lambda: hq.gradient_variance_scaling(print, [1, NAN]), "all finite, got .1, nan"),
    (lambda: hq.PauliSum({"Z0": 1e200}) ** 2, "coefficient of I must be finite, got inf"),
    (lambda: hq.pure_state([NAN, 1]), "NaN or infinity"),
    (lambda: (-2) ** C(1).weights(), "must be above 0, got -2"),
]


@pytest.mark.parametrize(("call", "message"), NOT_FINITE, ids=[message for _, message in NOT_FINITE])
def test_what_is_not_finite_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


OF_A_LAYER = [
    *(hq.qfim, hq.qfim_eigendirections, hq.classical_fisher, hq.capacity_d1, hq.capacity_d2, hq.regime),
    *(hq.gradient_variance, hq.sample_gradient_variance, hq.gradient_resolution, hq.cost_landscape),
    *(hq.expressibility, hq.entangling_capability, hq.diagnose),
]


@pytest.mark.parametrize("diagnostic", OF_A_LAYER)
def test_a_diagnostic_refuses_a_whole_model_and_a_mean_over_no_inputs(diagnostic):
    with pytest.raises(TypeError, match="quantum layer.* got Sequential"):
        diagnostic(torch.nn.Sequential(angles()), X)
    if diagnostic not in OF_A_LAYER[:3]:  # which give one result for each input
        with pytest.raises(ValueError, match="at least [12] input"):
            diagnostic(angles(), X[:0])
