"""Values, derivatives and the QFIM of random circuits, against the dense oracle."""

from dataclasses import replace
from functools import partial

import oracle
import pytest
import torch
from oracle import EndLayer, Gate, Measurement
from random_circuits import (
    CHANNELS,
    DATA,
    GATES,
    MEASUREMENTS,
    RULES,
    Generator,
    as_argument,
    assert_close,
    build_layer,
    check,
    draw,
    random_case,
)
from torch.autograd import forward_ad

import hybridqnn as hq
from hybridqnn.engine import torch_backend_only
from hybridqnn.engine.dense import choice

BATCHES = [(), (1,), (3,), (8,), (19,), (300,)]
WHOLE_STATE = [Measurement("State")]


def entangled(generator):
    """Gates that leave no symmetry behind which a wrong sign or wire order could hide."""
    rotations = [Gate("u", (q,), (f"w[{q % 7 + 1}]", f"x[{q % 3}]", 0.4 + q)) for q in generator.wires]
    return [*rotations, *(Gate("cx", (q, q + 1)) for q in generator.wires[:-1]), *rotations, EndLayer()]


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("name", GATES)
def test_gate(name, noisy):
    generator = Generator(GATES.index(name), 3, noisy=noisy, data="anywhere", sparse=False)
    operations = [*entangled(generator), generator.gate(name)]
    check(
        generator.case(operations, [generator.rule(operations, "AfterLayer")] if noisy else [], WHOLE_STATE)
    )


@pytest.mark.parametrize("name", CHANNELS)
def test_channel(name):
    for seed in range(6):
        generator = Generator(seed, 3, noisy=True, data="anywhere", sparse=False)
        check(generator.case([*entangled(generator), generator.noise(name)], [], WHOLE_STATE))


@pytest.mark.parametrize("name", RULES)
def test_rule(name):
    for seed in range(6):
        generator = Generator(seed, 2, noisy=True)
        operations = generator.operations()
        check(
            generator.case(
                operations, [generator.rule(operations, name), generator.rule(operations)], WHOLE_STATE
            )
        )


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("name", [*MEASUREMENTS, "State"])
def test_measurement(name, noisy):
    for seed in range(3):
        generator = Generator(seed, 5, noisy=noisy, data="anywhere", sparse=False)
        operations = [*entangled(generator), *([generator.noise()] if noisy else [])]
        check(generator.case(operations, [], [generator.measurement(name)]))


@pytest.mark.parametrize("width", range(1, 6))
def test_operators_on_many_wires_in_any_order(width):
    generator = Generator(width, 5, noisy=True, data="anywhere", sparse=False)
    wires, size = partial(generator.some_wires, width), 2**width
    operations = [*entangled(generator), Gate("unitary", wires(), operator=generator.isometry(size, size))]
    for alphabet in ("XYZ", "Y"):
        support = tuple(sorted(wires()))
        terms = {generator.string(support, alphabet): 0.7, generator.string(support[:1], alphabet): -0.4}
        operations.append(Gate("evolve", support, ("w[2] * x[1]",), terms))
    for name in ("Kraus", "JointDepolarizing", "PauliChannel"):
        operations.append(oracle.Noise(generator.channel(width, name), wires()))
    half = generator.isometry(size, size)
    measure = [
        Measurement("Hermitian", wires(), half + half.conj().T),
        Measurement("Projector", wires(), half[0]),
    ]
    check(generator.case(operations, [], measure), (3,))


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("batch", BATCHES, ids=str)
@pytest.mark.parametrize("n_qubits", range(1, 7))
def test_random_circuit(n_qubits, batch, data):
    check(random_case(10 * BATCHES.index(batch) + DATA.index(data), n_qubits, data=data), batch)


@pytest.mark.parametrize(
    ("n_qubits", "batch", "data", "noisy", "sparse"),
    [
        (7, (), "none", True, False),
        (7, (3,), "state", True, False),
        (7, (8,), "amplitudes", True, True),
        (7, (19,), "anywhere", True, False),
        (7, (300,), "start", True, False),
        (7, (19,), "amplitudes", False, False),
        (8, (1,), "anywhere", True, False),
        (8, (8,), "anywhere", True, True),
        (8, (300,), "start", True, True),
        (8, (3,), "anywhere", False, False),
    ],
    ids=str,
)
def test_wide_random_circuit(n_qubits, batch, data, noisy, sparse):
    check(random_case(batch[0] if batch else 0, n_qubits, data=data, noisy=noisy, sparse=sparse), batch)


@pytest.mark.parametrize(
    ("n_qubits", "batch"), [(5, (300,)), (6, (19,)), (7, (1,)), (7, (8,)), (8, ())], ids=str
)
def test_circuit_that_keeps_every_wire_alive(n_qubits, batch):
    generator = Generator(0, n_qubits, noisy=True, data="anywhere", sparse=False)
    operations = [
        op for _ in range(2) for op in (*entangled(generator), *(generator.operation() for _ in range(5)))
    ]
    check(
        generator.case(
            operations, [generator.rule(operations, "AfterLayer")], [Measurement("Probabilities")]
        ),
        batch,
    )


@pytest.mark.parametrize("seed", range(30))
def test_float32(seed):
    check(random_case(100 + seed, 1 + seed % 6), BATCHES[seed // 5], dtype=torch.float32)


@pytest.mark.parametrize("data", DATA[1:])
@pytest.mark.parametrize(
    "shapes", [((), ()), ((), (9,)), ((9,), (9,)), ((5, 1), (4,)), ((2, 3), (2, 1))], ids=str
)
def test_inputs_and_weights_broadcast(shapes, data):
    check(random_case(200 + sum(map(sum, shapes)), 3, data=data), *shapes)


@pytest.mark.parametrize("seed", range(40))
def test_torch_backend(seed):
    with torch_backend_only():
        check(random_case(300 + seed, 1 + seed % 5), BATCHES[seed % 6])


@pytest.mark.parametrize("limit", [16, 64, 256])
@pytest.mark.parametrize("seed", range(12))
def test_torch_backend_with_the_wide_matrices_of_a_gpu(seed, limit, monkeypatch):
    monkeypatch.setattr(choice, "LIMITS", (limit,))
    with torch_backend_only():
        check(random_case(limit + seed, 2 + seed % 4), BATCHES[seed % 2])


@pytest.mark.parametrize("seed", range(8))
def test_backends_agree_on_a_batch_of_distinct_samples(seed):
    case = random_case(400 + seed, 3 + seed % 4, data=["start", "anywhere"][seed // 4])
    layer = build_layer(case)
    x = torch.rand(37, case.n_inputs, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))

    def step():
        values = layer(x.requires_grad_())
        return values, *torch.autograd.grad(
            values.sin().real.sum(), [x, *layer.parameters()], materialize_grads=True
        )

    compiled = step()
    with torch_backend_only():
        for actual, expected in zip(step(), compiled, strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("seed", range(8))
def test_layers_chain_through_states(seed):
    generator = Generator(500 + seed, 3, data="anywhere")
    wires = generator.some_wires()
    first = generator.case(measure=[Measurement("State", wires)])
    second = replace(random_case(seed, 4, data="state"), state_wires=tuple(range(len(wires), 0, -1)))
    model = torch.nn.Sequential(build_layer(first), build_layer(second))
    x = draw(first)[0].requires_grad_()
    leaves = [x, model[0].weight, model[1].weight]

    expected = torch.stack([oracle.run(second, oracle.run(first, row, leaves[1]), leaves[2]) for row in x])
    results = [
        [values, *torch.autograd.grad(values.sin().real.sum(), leaves, materialize_grads=True)]
        for values in (model(x), expected)
    ]
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("seed", range(10))
def test_density_matrix(seed):
    generator = Generator(600 + seed, 1 + seed % 5)
    case, wires = generator.case(), generator.some_wires() if seed % 2 else None
    layer, x = build_layer(case), as_argument(case, draw(case)[0][0])
    expected = oracle.density_matrix(case, x, layer.weight)
    assert_close(layer.density_matrix(x, wires=wires), oracle.reduced(expected, wires) if wires else expected)


def as_functions(seed, data):
    """The layer and the oracle as real functions of one sample and the weights, and a point to take."""
    case = random_case(seed, 2, data=data, noisy=seed % 4 > 0)
    layer, (samples, weights) = build_layer(case), draw(case)

    def as_real(values):
        return torch.view_as_real(values) if values.is_complex() else values

    def ours(sample, weight):
        return as_real(layer(as_argument(case, sample), weight=weight))

    def theirs(sample, weight):
        return as_real(oracle.run(case, as_argument(case, sample), weight))

    return ours, theirs, samples, weights[0]


DIFFERENTIATED = list(enumerate(2 * DATA[1:], 700))


@pytest.mark.parametrize(("seed", "data"), DIFFERENTIATED)
def test_gradcheck_and_gradgradcheck(seed, data):
    ours, _, samples, weight = as_functions(seed, data)
    point = samples.requires_grad_(), weight.requires_grad_()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        assert torch.autograd.gradcheck(ours, point, fast_mode=True)
        assert torch.autograd.gradgradcheck(ours, point, fast_mode=True)


@pytest.mark.parametrize(("seed", "data"), DIFFERENTIATED)
def test_forward_mode(seed, data):
    ours, theirs, samples, weight = as_functions(seed, data)
    with forward_ad.dual_level():
        duals = forward_ad.make_dual(samples[0], samples[1]), forward_ad.make_dual(weight, weight.cos())
        assert_close(*(forward_ad.unpack_dual(function(*duals)).tangent for function in (ours, theirs)))


@pytest.mark.parametrize(("seed", "data"), DIFFERENTIATED[:4])
def test_torch_func(seed, data):
    ours, theirs, samples, weight = as_functions(seed, data)
    per_sample = torch.func.vmap(torch.func.jacrev(ours, 1), (0, None))(samples, weight)
    assert_close(
        per_sample, torch.stack([torch.func.jacrev(theirs, 1)(sample, weight) for sample in samples])
    )
    assert_close(*(torch.func.hessian(function, 1)(samples[0], weight) for function in (ours, theirs)))


def assert_qfim(actual, expected):
    assert actual.dtype == torch.float64
    # Dividing by the state's small eigenvalues magnifies the rounding of both programs.
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-8 * max(1, expected.abs().max()))


@pytest.mark.parametrize("seed", range(30))
def test_qfim(seed):
    generator = Generator(800 + seed, 1 + seed % 5, data=DATA[seed // 6])
    case, wires = generator.case(), generator.some_wires() if seed % 3 == 0 else None
    samples, weights = draw(case)
    x = as_argument(case, samples[:2])

    def state(sample, weight):
        return oracle.reduced(oracle.density_matrix(case, sample, weight), wires or generator.wires)

    expected = [oracle.qfim(partial(state, sample), weights[0]) for sample in ([None] if x is None else x)]
    actual = hq.qfim(build_layer(case, torch.float32 if seed % 4 == 0 else torch.float64), x, wires=wires)
    assert_qfim(actual, expected[0] if x is None else torch.stack(expected))


@pytest.mark.parametrize("seed", range(6))
def test_qfim_of_inputs(seed):
    case = random_case(900 + seed, 3, data=DATA[1 + seed % 3])
    samples, weights = draw(case)
    expected = oracle.qfim(lambda x: oracle.density_matrix(case, x, weights[1]), samples[0])
    assert_qfim(hq.qfim(build_layer(case), samples[0], weight=weights[1], wrt="input"), expected)


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize(("label", "field", "coupling"), [("+", "X", "Z"), ("0", "Z", "X"), ("r", "Y", "X")])
def test_qfim_of_a_symmetric_circuit(label, field, coupling, channel):
    """The gates keep the parity of the field. Some channels keep it too, and some break it."""
    generator = Generator(CHANNELS.index(channel), 4, data="none")
    wires = tuple(generator.wires)
    terms = [
        {f"{coupling}{q} {coupling}{(q + 1) % 4}": 1.0 for q in wires},
        {f"{field}{q}": 1.0 for q in wires},
    ]
    gates = tuple(Gate("evolve", wires, (f"w[{index}]",), terms[index % 2]) for index in range(1, 6))
    rule = oracle.Rule("Interleaved", generator.channel(name=channel))
    case = oracle.Case(4, gates, n_weights=generator.n_weights, rules=(rule,), initial_state=4 * label)
    assert_qfim(
        hq.qfim(build_layer(case)), oracle.qfim(partial(oracle.density_matrix, case, None), draw(case)[1][0])
    )
