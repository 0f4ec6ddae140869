"""Every kind of layer behaves like any torch module. One harness tries each habit on each kind."""

import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.func import functional_call

import hybridqnn as hq
from hybridqnn.circuits.templates import hardware_efficient

NOISE = hq.AfterLayer(hq.AmplitudeDamping(0.1))
N, SHOTS = 4, 10**12


def ring(n=N, encoding="reupload"):
    return hardware_efficient(n, 2, entangler="cx", topology="ring", encoding=encoding, n_inputs=N)


class TorchQuantumModel(tq.QuantumModule):
    def __init__(self):
        super().__init__()
        self.encoder, self.rotations = (
            tq.PhaseEncoder(tq.functional.ry),
            tq.Op1QAllLayer(tq.RX, N, True, True),
        )
        self.measure = tq.MeasureAll(tq.PauliZ)

    def forward(self, x):
        device = tq.QuantumDevice(N, bsz=x.shape[0], device=x.device)
        self.encoder(device, x)
        self.rotations(device)
        device.cnot([0, 1])
        return self.measure(device)


def wide():
    circuit = ring()
    return hq.QuantumLayer(circuit.evolve(circuit.weights(), hq.templates.ising_hamiltonian(N)), noise=NOISE)


def all_trainable(shots=None, n_layers=1):
    noise = [hq.AfterLayer(hq.Depolarizing(0.125, trainable=True)), hq.Readout(0.02, 0.04)]
    circuit = hardware_efficient(2, n_layers, encoding="angle", n_inputs=N)
    return hq.QuantumLayer(circuit, ["Z1", hq.TrainableObservable(["X0", "Z0"])], noise, shots)


KINDS = {
    "plain": lambda: hq.QuantumLayer(ring(), noise=NOISE),
    "threaded": lambda: hq.QuantumLayer(ring(8), noise=NOISE),
    "observables carried back": lambda: hq.QuantumLayer(ring(7, "angle"), ["Z0", "X3"], NOISE),
    "state vector": lambda: hq.QuantumLayer(ring(10), ["Z0", "X3 Y9"]),
    "amplitudes": lambda: hq.QuantumLayer(ring(2, "amplitude"), noise=NOISE),
    "probabilities": lambda: hq.QuantumLayer(
        ring(), [hq.Probabilities([1, 0], log=True), hq.Projector("0000")], [NOISE, hq.Readout(0.1, 0.2)]
    ),
    "trainable noise": lambda: hq.QuantumLayer(ring(), noise=hq.AtEnd(hq.PhaseDamping(0.25, trainable=True))),
    "trainable observable": lambda: hq.QuantumLayer(ring(), hq.TrainableObservable(wires=[0, 1]), NOISE),
    "wide evolution": wide,
    "chained states": lambda: nn.Sequential(
        hq.QuantumLayer(ring(), hq.State([2, 0]), NOISE),
        hq.QuantumLayer(hq.Circuit(2).state_input().append(hardware_efficient(2, 1)), noise=NOISE),
    ),
    "extrapolated": lambda: hq.ZeroNoiseExtrapolation(hq.QuantumLayer(ring(), noise=NOISE)),
    "extrapolated, with all trainable": lambda: hq.ZeroNoiseExtrapolation(all_trainable(), (1, 2)),
    "shots": lambda: all_trainable(SHOTS),
    "parameter shift": lambda: all_trainable(hq.ParameterShift(SHOTS)),
    "torchquantum": lambda: hq.from_torchquantum(TorchQuantumModel(), hq.AfterGate(hq.Depolarizing(0.05))),
}

X = torch.arange(1.0, 1 + 6 * N).view(6, N).double().cos()


@pytest.fixture(params=KINDS)
def kind(request):
    torch.manual_seed(0)
    return KINDS[request.param]


@pytest.fixture
def layer(kind):
    return kind().double()


def gradients(layer, output, **options):
    trained = [each for each in layer.parameters() if each.numel()]
    return torch.autograd.grad(output.sin().sum(), trained, **options)


def step(layer, x=X):
    output = layer(x)
    return output.detach(), *gradients(layer, output)


def close(actual, expected, atol=1e-12):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0, check_dtype=False)


def shot_noise(layer):
    """Many standard errors, also for a sum over the rows of X."""
    return 30 / SHOTS**0.5 if getattr(layer, "shots", None) else 0


@pytest.fixture
def same(layer):
    """Equal within `atol`, and within the shot noise if there is any."""
    return lambda actual, expected, atol=1e-12: close(actual, expected, atol + shot_noise(layer))


def test_copies(kind, layer, same):
    expected = step(layer)
    torch.save(layer.state_dict(), stored := io.BytesIO())
    loaded = kind().double()
    loaded.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), loaded):
        same(step(twin), expected, 0)
        nn.utils.vector_to_parameters(
            0.5 * nn.utils.parameters_to_vector(twin.parameters()), twin.parameters()
        )
        assert not torch.allclose(twin(X), expected[0])
    same(step(layer), expected, 0)


def test_precision(kind, same):
    layer = kind()
    single = step(layer, X.float())
    assert {each.dtype for each in single} == {torch.float32}
    assert not any(each.is_complex() for each in layer.state_dict().values() if torch.is_tensor(each))
    with torch.autocast("cpu"):
        mixed = layer(X.float())
    same((mixed, *gradients(layer, mixed)), single, 0)
    double = step(layer.double())
    assert {each.dtype for each in double} == {torch.float64}
    same(single, double, 1e-4)
    assert layer.to("meta")(X.to("meta")).shape == double[0].shape


def test_inference_mode_and_then_training(layer, same):
    expected = step(copy.deepcopy(layer))
    with torch.inference_mode():
        same(layer(X), expected[0], 0)
    same(step(layer), expected, 0)


def test_passes_in_any_order(layer, same):
    first, second = step(layer, X[:2]), step(layer, X[2:])
    outputs = layer(X[:2]), layer(X[2:])
    for output, expected in zip(outputs * 2, (first, second) * 2, strict=True):
        same(gradients(layer, output, retain_graph=True), expected[1:], 0)


def test_a_weight_changed_before_the_backward_pass_is_never_used(layer, same):
    expected, output = step(layer), layer(X)
    with torch.no_grad():
        next(layer.parameters()).add_(1)
    try:
        found = gradients(layer, output)
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
    else:
        same(found, expected[1:], 0)


def test_a_changed_parameter_is_seen_by_the_next_call(layer, same):
    step(layer)
    for parameter in layer.parameters():
        parameter.data.mul_(0.5).add_(0.0625)
        same(step(layer), step(copy.deepcopy(layer)), 0)  # a copy plans anew


def test_batches(layer, same):
    output = layer(X)
    same(layer(X.T.contiguous().T), output, 0)
    same(layer(X[::2]), output[::2])
    same(torch.cat([layer(row) for row in X.split(1)]), output)
    empty, *of_empty = step(layer, X[:0])
    assert empty.shape == (0, output.shape[1]) and not any(each.any() for each in of_empty)


def test_torch_func(layer, same):
    x, parameters = X[:1].clone().requires_grad_(), dict(layer.named_parameters())

    def cost(x):
        return layer(x).sin().sum()

    same(torch.vmap(layer)(X[:, None])[:, 0], layer(X))
    of_parameters = torch.func.grad(lambda values: functional_call(layer, values, X[:1]).sin().sum())(
        parameters
    )
    same([each for each in of_parameters.values() if each.numel()], step(layer, X[:1])[1:])
    same(torch.func.jacrev(layer)(x), torch.autograd.functional.jacobian(layer, x))
    length = 1e-2 if shot_noise(layer) else 1e-5
    change = torch.tensor([[length, 0, 0, 0]], dtype=torch.float64)
    slopes = [torch.autograd.grad(cost(x + sign * change), x)[0] for sign in (1, -1)]
    same(torch.func.hessian(cost)(x)[0, 0], (slopes[0] - slopes[1]) / (2 * length), length / 10)


def test_compile(layer, same):
    torch.compiler.reset()
    model = nn.Sequential(nn.Tanh(), layer, nn.Tanh())
    same(step(torch.compile(model, backend="aot_eager")), step(model))


def test_threads(layer, same):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: step(layer, x), X.split(2) * 3))
    same(found, [step(layer, x) for x in X.split(2) * 3], 0)


def test_forked_workers(layer, same):
    def collate(rows):
        torch.set_num_threads(2 if isinstance(layer, hq.Layer) and layer.n_qubits == 8 else 1)
        with torch.no_grad():
            return layer(torch.stack(rows))

    expected = step(layer)[0]  # so that the parent's threads are in use
    loader = torch.utils.data.DataLoader(
        X, 6, num_workers=1, collate_fn=collate, multiprocessing_context="fork"
    )
    same(next(iter(loader)), expected)


def test_a_new_process_loads_every_kind_and_nothing_it_does_not_need(tmp_path):
    layers = [kind().double() for name, kind in KINDS.items() if name != "torchquantum"]
    torch.save([(layer, X, step(layer)[0], shot_noise(layer)) for layer in layers], tmp_path / "layers.pt")
    program = """if True:
        import sys, torch
        from hybridqnn import *
        assert not {"lightning", "qiskit", "pennylane", "torchquantum", "matplotlib", "dask"} & set(sys.modules)
        for layer, x, expected, noise in torch.load(sys.argv[1], weights_only=False):
            torch.testing.assert_close(layer(x), expected, atol=1e-14 + noise, rtol=0)"""
    result = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "layers.pt"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")  # nor does it compile again


def test_a_layer_never_goes_stale():
    circuit, strengths = ring(), dict.fromkeys(range(N), 0.1)
    layer = hq.QuantumLayer(circuit, noise=hq.AtEnd(hq.BitFlip(strengths))).double()
    expected = copy.deepcopy(layer)(X)
    circuit.x(0), layer.circuit.x(1), layer.noisy_circuit.x(2), strengths.update({0: 0.5})
    close(layer(X), expected, 0)
    with pytest.raises(AttributeError):
        layer.noise = NOISE

    trained = layer.with_noise(hq.AtEnd(hq.BitFlip(0.3, trainable=True)))
    trained(X)
    nn.init.constant_(trained.strengths[0], 0.1)
    close(trained(X), expected)


def test_weights_load_under_other_noise_but_not_into_another_circuit():
    saved = KINDS["trainable noise"]()
    for other in (KINDS["plain"](), saved.with_noise(hq.AtEnd(hq.BitFlip(0.5, trainable=True)))):
        other.load_state_dict(saved.state_dict())
        assert torch.equal(other.weight, saved.weight) and all(each == 0.5 for each in other.strengths)
    chain = hq.QuantumLayer(hardware_efficient(N, 2, encoding="reupload"), init=0)
    with pytest.raises(RuntimeError, match="other gates"):
        chain.load_state_dict(saved.state_dict())
    assert not chain.weight.any()


@pytest.mark.parametrize(
    "options",
    [
        lambda terms: {"measure": hq.TrainableObservable(terms)},
        lambda terms: {"noise": hq.AtEnd(hq.PauliChannel(terms, trainable=True))},
    ],
    ids=["observable", "channel"],
)
def test_trained_coefficients_do_not_load_onto_other_pauli_strings(options):
    saved, respelled, swapped = (
        hq.QuantumLayer(hq.Circuit(2).ry(0.4, 0), **options(terms))
        for terms in ({"X0 X1": 0.3, "Z0": 0.1}, {"X1 X0": 0.2, "Z0": 0.2}, {"Z0": 0.1, "X0 X1": 0.3})
    )
    respelled.load_state_dict(saved.state_dict())
    close(respelled.state_dict(), saved.state_dict(), 0)
    before = swapped()
    with pytest.raises(RuntimeError, match="saved for the Pauli strings .'X0 X1', 'Z0'."):
        swapped.load_state_dict(saved.state_dict())
    assert torch.equal(swapped(), before)


@pytest.mark.parametrize("wrapped", [lambda layer: layer, hq.ZeroNoiseExtrapolation])
def test_weights_load_under_other_shots_but_not_under_another_hamiltonian(wrapped):
    def evolving(hamiltonian, shots):
        circuit = hq.Circuit(2)
        return wrapped(hq.QuantumLayer(circuit.evolve(circuit.weights(), hamiltonian), shots=shots))

    saved, sampled = evolving("X0 X1", None), evolving("X0 X1", hq.ParameterShift(10))
    sampled.load_state_dict(saved.state_dict())
    close(sampled.state_dict(), saved.state_dict(), 0)
    with pytest.raises(RuntimeError, match="other gates"):
        evolving("Z0 Z1", None).load_state_dict(saved.state_dict())
