"""Circuits to and from Qiskit and OpenQASM, against Qiskit's own simulators."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit import quantum_info as qi
from qiskit.circuit import AnnotatedOperation, Gate, Parameter, ParameterVector, PowerModifier, library
from qiskit.circuit.random import random_circuit
from qiskit_aer.noise import amplitude_damping_error, depolarizing_error

import hybridqnn as hq
from hybridqnn import from_qasm, from_qiskit, observable_from_qiskit, to_qasm, to_qiskit
from hybridqnn.circuits import limits
from hybridqnn.circuits.gates import GATES
from hybridqnn.interop.extras import qiskits_own_unitary

STANDARD = {
    name: gate for name, gate in library.get_standard_gate_name_mapping().items() if isinstance(gate, Gate)
}


def ours(circuit, x=None, weight=None):
    return hq.QuantumLayer(circuit).double().density_matrix(x, weight=weight).detach().numpy()


@qiskits_own_unitary()  # other tests import TorchQuantum
def theirs(qc, values=()):
    return qi.DensityMatrix(qc.assign_parameters(values)).reverse_qargs().data


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def scrambled(n):
    """A start with no symmetry, in which any wrong gate or wire order shows."""
    qc = QuantumCircuit(n)
    for qubit in range(n):
        qc.u(0.4 + qubit, 1.1 * qubit + 0.2, 0.3, qubit)
    return qc


def check_import(qc):
    values = np.random.default_rng(0).uniform(0.1, 0.9, qc.num_parameters)
    assert_same(ours(from_qiskit(qc), weight=values), theirs(qc, values))


@pytest.mark.parametrize("name", STANDARD)
def test_each_standard_gate(name):
    qc = scrambled(4)
    qc.append(STANDARD[name], [2, 0, 3, 1][: STANDARD[name].num_qubits])
    check_import(qc)


def named(name):
    qc = QuantumCircuit(1, name=name)
    qc.ry(0.7, 0)
    return qc.to_gate()


T = Parameter("t")
OPERATIONS = {
    "unitary": library.UnitaryGate(qi.random_unitary(8, seed=1)),
    "open control": library.RYGate(T).control(2, ctrl_state="01", annotated=False),
    "open cx": library.CXGate(ctrl_state=0),
    "annotated": library.UGate(0.3, 0.4, 0.5).control(1, annotated=True),
    "controlled phase of a block": QuantumCircuit(1, global_phase=0.8).to_gate().control(1, annotated=False),
    "mcx": library.MCXGate(3),
    "qft": library.QFTGate(3),
    "permutation": library.PermutationGate([2, 0, 1]),
    "clifford": qi.random_clifford(3, seed=2),
    "diagonal": library.DiagonalGate(np.exp(1j * np.arange(4) ** 2)),
    "pauli": library.PauliGate("XYZ"),
    "initialize": library.Initialize(qi.random_statevector(4, seed=3)),
    "reset": library.get_standard_gate_name_mapping()["reset"],
    "evolution": library.PauliEvolutionGate(
        qi.SparsePauliOp(["XIZ", "IYY", "ZZI", "III"], [1, 0.5, -2, 3]), T
    ),
    "hamiltonian": library.HamiltonianGate(qi.random_hermitian(4, seed=4).data, 0.6),
    "kraus": qi.Kraus(qi.random_quantum_channel(4, seed=5)).to_instruction(),
    "a user's gate named x": named("x"),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", OPERATIONS)
def test_other_operations(name):
    qc = scrambled(4)
    qc.append(OPERATIONS[name], [2, 0, 3, 1][: OPERATIONS[name].num_qubits])
    check_import(qc)


def test_aer_errors_placed_by_hand():
    error = amplitude_damping_error(0.3).tensor(depolarizing_error(0.1, 1))
    qc = scrambled(2)
    expected = qi.DensityMatrix(qc).evolve(error.to_quantumchannel(), [1, 0]).reverse_qargs().data
    qc.append(error, [1, 0])
    qc.save_density_matrix()
    assert_same(ours(from_qiskit(qc)), expected)


@pytest.mark.parametrize("seed", range(4))
def test_random_circuits_also_through_qasm(seed):
    qc = random_circuit(4, 5, seed=seed)
    expected = theirs(qc)
    qc.measure_all()
    for circuit in (from_qiskit(qc), from_qasm(qasm2.dumps(qc)), from_qasm(qasm3.dumps(qc))):
        assert_same(ours(circuit), expected)


def test_random_expressions_there_and_back():
    rng, symbols = np.random.default_rng(0), list(ParameterVector("a", 3))
    binary = [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / (2 + b * b)]
    unary = [
        np.sin,
        np.cos,
        np.arctan,
        lambda a: -a,
        lambda a: a**3,
        lambda a: 1.5 - a,
        lambda a: 2 ** np.sin(a),
    ]
    unary += [lambda a: 2 / (1 + a**2), lambda a: (1 + a**2) ** 0.5, lambda a: np.log(1 + a * a)]
    unary += [lambda a, f=f: f(np.sin(a) / 2) for f in (np.arcsin, np.arccos, np.tan, np.exp)]

    def draw(depth):
        if not depth:
            return symbols[rng.integers(3)]
        return (
            rng.choice(unary)(draw(depth - 1))
            if rng.random() < 0.5
            else rng.choice(binary)(draw(depth - 1), draw(depth - 1))
        )

    qc = QuantumCircuit(1)
    for _ in range(30):
        qc.u(draw(3), draw(2), draw(1), 0)
    check_import(qc)
    assert_same(theirs(to_qiskit(from_qiskit(qc)), [0.3, 0.5, 0.9]), theirs(qc, [0.3, 0.5, 0.9]))


def test_a_classifier_has_qiskits_values_and_gradients():
    features, ansatz = library.zz_feature_map(3), library.efficient_su2(3, reps=2)
    qc, observable = features.compose(ansatz), qi.SparsePauliOp(["IXZ", "YII"], [1.0, -0.5])
    layer = hq.QuantumLayer(from_qiskit(qc, features.parameters), observable_from_qiskit(observable)).double()
    x = torch.tensor([0.1, 0.7, 1.9], dtype=torch.float64, requires_grad=True)
    layer(x).backward()

    def expectation(values):
        return qi.Statevector(qc.assign_parameters(values)).expectation_value(observable).real

    point = torch.cat([x, layer.weight]).detach().numpy()
    differences = [
        (expectation(point + step) - expectation(point - step)) / 2e-6 for step in 1e-6 * np.eye(21)
    ]
    assert_same(layer(x).item(), expectation(point))
    np.testing.assert_allclose(torch.cat([x.grad, layer.weight.grad]), differences, atol=1e-7)


def test_weights_come_in_qiskits_order_or_the_one_given():
    vector, loose = ParameterVector("v", 12), [Parameter("t2"), Parameter("t10")]
    qc = QuantumCircuit(1)
    for parameter in [*reversed(vector), *loose]:
        qc.u(parameter, 0.3, 0.1, 0)
    check_import(qc)
    assert list(map(str, from_qiskit(qc).weight_symbols)) == ["t10", "t2", *map(str, vector)]
    values = np.arange(14.0)
    given = from_qiskit(qc, inputs=loose, weights="v")
    assert_same(
        ours(given, values[:2], values[2:]), theirs(qc, dict(zip([*loose, *vector], values, strict=True)))
    )


def test_an_input_vector_keeps_its_unused_columns():
    x, qc = ParameterVector("x", 3), QuantumCircuit(1)
    qc.rx(x[2], 0)
    assert hq.QuantumLayer(from_qiskit(qc, x))([0.0, 0.0, np.pi]).item() == pytest.approx(-1)


def test_barriers_end_layers_only_when_asked():
    qc = library.real_amplitudes(2, reps=1, insert_barriers=True)
    assert hq.QuantumLayer(from_qiskit(qc)).weight_layers.tolist() == [0, 0, 0, 0]
    assert hq.QuantumLayer(from_qiskit(qc, barriers_end_layers=True)).weight_layers.tolist() == [0, 0, 2, 2]
    back = from_qiskit(to_qiskit(hq.templates.hardware_efficient(1, 2)))
    assert hq.QuantumLayer(back).weight_layers.tolist() == [0, 0, 1, 1]


def conditioned(qc):
    with qc.if_test((0, 1)):
        qc.x(0)


def looped(qc):
    with qc.for_loop(range(2)):
        qc.x(0)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda qc: (qc.measure(1, 0), qc.cx(0, 1)), {}, "wire 1 has a mid-circuit measurement before cx"),
        (conditioned, {}, "if_else is control flow"),
        (looped, {}, "for_loop is control flow"),
        (lambda qc: qc.append(Gate("secret", 1, []), [0]), {}, "'secret' has no definition"),
        (lambda qc: qc.rx(T.sign(), 0), {}, "uses sign"),
        (lambda qc: qc.delay(T, 0), {}, "fixed time"),
        (lambda qc: qc.rx(T, 0), {"inputs": "x"}, "inputs names x, but the circuit's parameters are t"),
        (lambda qc: qc.rx(T, 0), {"inputs": T, "weights": "t"}, "t is named twice"),
        (lambda qc: qc.rx(T, 0), {"weights": []}, "t are neither inputs nor weights"),
    ],
)
def test_refusals_name_the_cause(build, options, message):
    qc = QuantumCircuit(2, 1)
    build(qc)
    with pytest.raises(ValueError, match=message):
        from_qiskit(qc, **options)


def every_gate():
    circuit = hq.Circuit(4, "-rl1")
    x, w = circuit.inputs(2), circuit.weights(13)  # w[11] is never used
    rng = np.random.default_rng(0)
    for i, name in enumerate(sorted(set(GATES) & set(STANDARD))):
        angles = [w[(i + k) % 11] * x[i % 2] - w[12] / 2 for k in range(len(STANDARD[name].params))]
        getattr(circuit, name)(*angles, *rng.permutation(4)[: STANDARD[name].num_qubits])
    circuit.append(hq.Circuit(2).iswap(1, 0).inverse(), [3, 1]).end_layer()
    circuit.evolve(w[0], hq.PauliSum({"X0 Y2 Z3": 0.5, "Z1": 1.0})).evolve(
        w[1], hq.PauliSum({"X3": 1, "Z3 Y1": 2})
    )
    return circuit.unitary(qi.random_unitary(4, seed=0).data, [3, 0]), rng.random(2), rng.random(13)


def test_export_binds_by_position_or_takes_values():
    circuit, x, weight = every_gate()
    expected = ours(circuit, x, weight)
    assert_same(theirs(to_qiskit(circuit), [*x, *weight]), expected)
    assert_same(theirs(to_qiskit(circuit, weight=torch.tensor(weight, requires_grad=True)), x), expected)
    assert_same(ours(from_qiskit(to_qiskit(circuit), "x"), x, weight), expected)


def test_qasm_round_trips():
    circuit, x, weight = every_gate()
    expected = ours(circuit, x, weight)
    assert_same(ours(from_qasm(to_qasm(circuit), inputs="x"), x, weight), expected)
    assert_same(ours(from_qasm(to_qasm(circuit, x, weight, version=2))), expected)


def test_importing_torchquantum_breaks_no_translation():
    from torchquantum.plugin.qiskit import qiskit_unitary_gate as plugin

    before, qc = plugin.UnitaryGate, QuantumCircuit(3)
    qc.initialize(qi.random_statevector(8, seed=2))
    qc.unitary(qi.random_unitary(8, seed=3), [2, 0, 1])
    check_import(qc)
    circuit = hq.Circuit(2, qi.random_statevector(4, seed=2).data)
    circuit.unitary(qi.random_unitary(4, seed=3).data, [1, 0])
    for other in (from_qasm(to_qasm(circuit)), hq.transpile(circuit, "manila")):
        assert_same(ours(other), ours(circuit))
    assert plugin.UnitaryGate is before


def test_channels_and_starts_are_exported():
    circuit = hq.Circuit(3, qi.random_statevector(8, seed=1).data)
    circuit.channel(hq.AmplitudeDamping(circuit.weights(), 0.2), [0, 2]).reset(1).h(1)
    circuit.channel(hq.PauliChannel({"X0 Z1": 0.1, "Y1": 1e-9}), [2, 1]).channel(
        hq.JointDepolarizing(0.2), [0, 1]
    )
    circuit.channel(hq.Kraus(qi.Kraus(qi.random_quantum_channel(4, seed=5)).data), [2, 0])
    assert_same(theirs(to_qiskit(circuit, weight=[0.3])), ours(circuit, weight=[0.3]))
    with pytest.raises(ValueError, match="only numbers in AmplitudeDamping"):
        to_qiskit(circuit)
    with pytest.raises(ValueError, match="OpenQASM has no channels"):
        to_qasm(circuit, weight=[0.3])

    encoded = hq.Circuit(3, "1+1")
    encoded.amplitude_encode(encoded.inputs(3), [2, 0])
    assert_same(theirs(to_qiskit(encoded, [1.0, -2.0, 3.0])), ours(encoded, [1.0, -2.0, 3.0]))


@pytest.mark.parametrize("scale", [1, 0.5])
def test_a_layer_is_exported_with_its_weights_and_trained_strengths(scale):
    circuit = hq.templates.hardware_efficient(2, 2, encoding="angle")
    circuit.channel(hq.PauliChannel({"X0": 0.01, "Z0 Y1": 0.02}, trainable=True), [1, 0])
    noise = hq.AfterLayer(hq.AmplitudeDamping({0: 0.01, 1: 0.02}, trainable=True))
    layer, x = hq.QuantumLayer(circuit, noise=noise).double().with_noise_scale(scale), [0.3, 1.1]
    for strength in layer.strengths:
        strength.data *= 9
    expected = layer.density_matrix(x).detach()
    assert_same(theirs(to_qiskit(layer, x)), expected)
    assert_same(theirs(to_qiskit(layer), x), expected)
    assert_same(ours(from_qasm(to_qasm(layer.noiseless(), x))), layer.noiseless().density_matrix(x).detach())
    with pytest.raises(ValueError, match="export the layer itself"):
        to_qiskit(layer.noisy_circuit, x, layer.weight)


def test_qasm_inputs_keep_their_declared_order():
    text = """OPENQASM 3; include "stdgates.inc"; input float b; input float unused; input angle a;
        qubit[2] q; rx(2 * a) q[0]; ry(b) q[1];"""
    values = hq.QuantumLayer(from_qasm(text)).double()(weight=[0.3, 5.0, 0.4]).detach()
    assert_same(values, np.cos([0.8, 0.3]))


def test_qasm_physical_qubits_keep_their_numbers():
    circuit = from_qasm('OPENQASM 3; include "stdgates.inc"; x $2;')
    assert hq.QuantumLayer(circuit)().tolist() == [1, 1, -1]


def test_a_qasm_2_programs_own_gate_wins_over_qiskits():
    text = '\ufeff// mine\r\nOPENQASM 2.0;\r\ninclude "qelib1.inc";\r\ngate sx a { x a; }\r\nqreg q[1];\r\nsx q[0];'
    assert hq.QuantumLayer(from_qasm(text))().item() == pytest.approx(-1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bell.qasm", "takes a program's text"),
        ("OPENQASM 2.0; qreg q[1]; spin q[0];", "'spin' is not defined"),
        ("OPENQASM 3;\nqubit q;\nU(0, 0 q;", "line 3"),
        ("OPENQASM 3; qubit q; spin q;", "'spin' is not defined"),
        ("OPENQASM 2.0; qreg q[1]; creg c[1]; if (c == 1) U(0, 0, 0) q[0];", "control flow"),
        ("OPENQASM 2.0; qreg q[999999999];", "limit is 4,096 qubits"),
        ("OPENQASM 3; U(0, 0, 0) $999999999;", "limit is 4,096 qubits"),
        ("OPENQASM 3; qubit[2] q; negctrl(999999999) @ U(0, 0, 0) q[0], q[1];", "limit is 4,096 qubits"),
        ("OPENQASM 3; // qubit q;", "declares no qubits"),
        ("OPENQASM 2.0; qreg q[1]; gate g(t) a { U(1 / t, 0, 0) a; } g(0) q;", "defines cannot be run.*zero"),
    ],
)
def test_bad_qasm(text, message):
    with pytest.raises(ValueError, match=message):
        from_qasm(text)


def doubling(version, leaf, depth, uses=None):
    """A program in which the gate g{depth} is 2^depth leaves."""
    start = {2: 'OPENQASM 2.0; include "qelib1.inc";', 3: 'OPENQASM 3; include "stdgates.inc";'}[version]
    gates = "".join(f"gate g{i + 1}(t) a {{ g{i}(t + 1.0) a; g{i}(2 * t) a; }}" for i in range(depth))
    return f"{start} qreg q[100]; gate g0(t) a {{ {leaf} }} {gates} {uses or f'g{depth}(1) q[0];'}"


PAST_THE_LIMIT = "limit is 1,000,000 gates"


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("leaf", "depth", "uses"),
    [("rx(t) a;", 60, None), ("", 60, None), ("x a;", 18, "g18(1) q[0];" * 4), ("x a;", 14, "g14(1) q;")],
)
def test_nested_definitions_are_counted_before_they_are_written_out(version, leaf, depth, uses):
    with pytest.raises(ValueError, match=PAST_THE_LIMIT):
        from_qasm(doubling(version, leaf, depth, uses))


def test_qiskit_operations_are_counted_before_they_are_written_out():
    nested = library.XGate()
    for _ in range(60):
        twice = QuantumCircuit(1)
        twice.append(nested, [0])
        twice.append(nested, [0])
        nested = Gate("twice", 1, [])
        nested.definition = twice
    powers = [AnnotatedOperation(library.HGate(), PowerModifier(n)) for n in (10**9, -(10**9))]
    for operation in (nested, *powers, qasm2.loads(doubling(2, "x a;", 60)).data[0].operation):
        qc = QuantumCircuit(1)
        qc.append(operation, [0])
        with pytest.raises(ValueError, match=PAST_THE_LIMIT):
            from_qiskit(qc)


@pytest.mark.parametrize("version", [2, 3])
def test_a_program_may_reach_the_limit(version, monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS", limits.OPERATIONS._replace(most=8))
    text = doubling(version, "rx(t) a; barrier a;", 3) + "barrier q; creg c[100]; measure q -> c;"
    assert len(from_qasm(text).instructions) == 8


def test_gates_that_share_a_name_or_stay_whole_are_not_overcounted(monkeypatch):
    qc = QuantumCircuit(3)
    for count in (5, 1):
        part = QuantumCircuit(1, name="part")
        part.x([0] * count)
        qc.append(part.to_gate(), [0])
    qc.append(OPERATIONS["unitary"], range(3))
    qc.append(OPERATIONS["evolution"], range(3))
    qc.append(OPERATIONS["hamiltonian"], range(2))
    monkeypatch.setattr(limits, "OPERATIONS", limits.OPERATIONS._replace(most=9))
    assert len(from_qiskit(qc).instructions) == 9


def test_u0_is_that_many_identities():
    assert [op.name for op in from_qasm(doubling(2, "u0(t) a;", 1)).instructions] == ["id"] * 4
    for text in (doubling(2, "u0(999999999) a;", 0), doubling(2, "u0(9999) a;", 10)):
        with pytest.raises(ValueError, match=PAST_THE_LIMIT):
            from_qasm(text)


def controlled(modifiers, n):
    qubits = ", ".join(f"a{i}" for i in range(n))
    return f"""OPENQASM 3; include "stdgates.inc"; qubit[{n}] q; gate g a {{ h a; t a; }}
        gate all {qubits} {{ {modifiers} g {qubits}; }} all {", ".join(f"q[{i}]" for i in range(n))};"""


@pytest.mark.parametrize("modifiers", ["ctrl @ negctrl @ ctrl @", "negctrl(2) @ ctrl @ inv @"])
def test_a_row_of_controls_has_qiskits_result(modifiers):
    text = controlled(modifiers, 4)
    circuit = from_qiskit(scrambled(4)).append(from_qasm(text))
    assert_same(ours(circuit), theirs(scrambled(4).compose(qasm3.loads(text))))


def test_a_row_of_controls_takes_no_more_gates_than_one_modifier():
    row, one = (from_qasm(controlled(modifiers, 13)) for modifiers in ("ctrl @ " * 12, "ctrl(12) @"))
    assert len(row.instructions) == len(one.instructions)


def test_optional_packages_load_late_and_say_how_to_install():
    script = """
import sys
import hybridqnn as hq
c = hq.Circuit(1)
print(sorted({"qiskit", "qiskit_aer", "qiskit_ibm_runtime", "pennylane", "pandas"} & set(sys.modules)))
sys.modules.update(qiskit=None, pennylane=None)
for call in (hq.from_qiskit, hq.to_qiskit, hq.to_qasm, hq.noise_from_qiskit, hq.from_pennylane,
             lambda c: hq.from_qasm("OPENQASM 2.0;"), lambda c: hq.transpile(c, "manila")):
    try:
        call(c)
    except ImportError as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.startswith("[]")
    assert (output.count('pip install ".[qiskit]"'), output.count('pip install ".[pennylane]"')) == (6, 1)
