"""Values and gradients of random circuits, against PennyLane's default.mixed with its own gates and channels."""

import oracle
import pennylane as qml
import pytest
import torch
from random_circuits import CHANNELS, DATA, GATES, MEASUREMENTS, RULES, Generator, check

OPERATIONS = {
    "id": qml.Identity,
    "h": qml.Hadamard,
    "x": qml.PauliX,
    "y": qml.PauliY,
    "z": qml.PauliZ,
    "s": qml.S,
    "sdg": lambda wires: qml.adjoint(qml.S(wires)),
    "t": qml.T,
    "tdg": lambda wires: qml.adjoint(qml.T(wires)),
    "sx": qml.SX,
    "sxdg": lambda wires: qml.adjoint(qml.SX(wires)),
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "p": qml.PhaseShift,
    "u": qml.U3,
    "cx": qml.CNOT,
    "cy": qml.CY,
    "cz": qml.CZ,
    "swap": qml.SWAP,
    "iswap": qml.ISWAP,
    "ecr": qml.ECR,
    "rxx": qml.IsingXX,
    "ryy": qml.IsingYY,
    "rzz": qml.IsingZZ,
    "rzx": lambda angle, wires: qml.PauliRot(angle, "ZX", wires),
    "crx": qml.CRX,
    "cry": qml.CRY,
    "crz": qml.CRZ,
    "cp": qml.ControlledPhaseShift,
    "ccx": qml.Toffoli,
    "cswap": qml.CSWAP,
    "reset": lambda wires: qml.ResetError(1.0, 0.0, wires),
}


@pytest.fixture(autouse=True)
def default_float64():
    """PennyLane rounds some intermediate results to torch's default dtype."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(before)


def pauli_sum(terms):
    words = {qml.pauli.PauliWord(oracle.letters(string)): c for string, c in terms.items()}
    return qml.pauli.PauliSentence(words)


def gate(op, angles):
    if op.name == "unitary":
        made = qml.QubitUnitary(op.operator, op.wires)
    elif op.name == "evolve":
        hamiltonian = torch.as_tensor(pauli_sum(op.operator).to_mat(op.wires))
        made = qml.QubitUnitary(torch.linalg.matrix_exp(-1j * angles[0] * hamiltonian), op.wires)
    else:
        made = OPERATIONS[op.name](*angles, wires=op.wires)
    return qml.adjoint(made) if op.inverted else made


class QubitChannel(qml.operation.Channel):
    """PennyLane's own refuses operators that need gradients, and its device goes by the class name."""

    @staticmethod
    def compute_kraus_matrices(*operators):
        return list(operators)


def pauli_mixture(probabilities, matrices, wires):
    identity = torch.eye(2 ** len(wires), dtype=torch.complex128)
    errors = [
        p.sqrt() * torch.as_tensor(m, dtype=identity.dtype)
        for p, m in zip(probabilities, matrices, strict=True)
    ]
    return QubitChannel((1 - sum(probabilities)).sqrt() * identity, *errors, wires=wires)


def thermal_relaxation(excited, t1, t2, duration, wires):
    if not (excited.requires_grad or duration.requires_grad):
        return qml.ThermalRelaxationError(*map(float, (excited, t1, t2, duration)), wires)
    # ThermalRelaxationError cannot be differentiated with torch, but its two factors can.
    decay = qml.GeneralizedAmplitudeDamping(1 - torch.exp(-duration / t1), excited, wires)
    dephasing = qml.PhaseDamping(1 - torch.exp(duration / t1 - 2 * duration / t2), wires)
    return QubitChannel(
        *(a @ b for a in decay.kraus_matrices() for b in dephasing.kraus_matrices()), wires=wires
    )


def channel(op, values):
    wires, excited = op.wires, values.get("excited_population", torch.tensor(0.0))
    match op.channel.name:
        case "Depolarizing":
            return qml.DepolarizingChannel(0.75 * values["p"], wires)
        case "BitFlip" | "PhaseFlip" | "PhaseDamping" as name:
            return getattr(qml, name)(*values.values(), wires)
        case "AmplitudeDamping":
            return qml.GeneralizedAmplitudeDamping(values["gamma"], excited, wires)
        case "ThermalRelaxation":
            return thermal_relaxation(excited, values["t1"], values["t2"], values["duration"], wires)
        case "Kraus":
            return qml.QubitChannel(list(op.channel.arguments["operators"]), wires)
        case "PauliChannel":
            matrices = [pauli_sum({string: 1.0}).to_mat(range(len(wires))) for string in values]
            return pauli_mixture(values.values(), matrices, wires)
        case "JointDepolarizing":
            matrices = [qml.matrix(word, range(len(wires))) for word in qml.pauli.pauli_group(len(wires))]
            return pauli_mixture([values["p"] / len(matrices)] * len(matrices), matrices, wires)


def measurement(spec, all_wires):
    wires = spec.wires or all_wires
    match spec.name:
        case "Pauli" | "PauliSum":
            terms = {spec.operator: 1.0} if spec.name == "Pauli" else spec.operator
            return qml.expval(pauli_sum(terms).operation(all_wires))
        case "Projector":
            ket = oracle.label_ket(spec.operator).numpy() if isinstance(spec.operator, str) else spec.operator
            return qml.expval(qml.Projector(ket, wires))
        case "Hermitian":
            return qml.expval(qml.Hermitian(spec.operator, wires))
        case "Probabilities":
            return qml.probs(wires)
        case "State":
            return qml.density_matrix(wires)


def simulate(case, x, w, trained):
    """The oracle says where the rules put channels and what the start state is. PennyLane does the rest."""
    wires, specs = range(case.n_qubits), oracle.measurements(case)
    if case.encoding == "amplitudes":
        operations = [qml.AmplitudeEmbedding(x, wires, pad_with=0.0, normalize=True)]
    else:
        operations = [qml.QubitDensityMatrix(oracle.starting_state(case, x), wires)]
    for op in oracle.flatten(case):
        if isinstance(op, oracle.Gate):
            operations.append(gate(op, [oracle.real(oracle.evaluate(angle, x, w)) for angle in op.angles]))
        else:
            operations.append(channel(op, oracle.strengths_of(op, x, w, trained)))
    tape = qml.tape.QuantumScript(operations, [measurement(spec, wires) for spec in specs])
    (results,) = qml.execute([tape], qml.device("default.mixed", wires=wires), "backprop", interface="torch")
    results = [torch.atleast_1d(result) for result in (results if len(specs) > 1 else [results])]
    return torch.cat(
        [result.log() if spec.log else result for spec, result in zip(specs, results, strict=True)]
    )


def test_every_gate():
    generator = Generator(0, 3, noisy=False, data="anywhere", sparse=False)
    operations = [op for name in ["reset", *GATES] for op in (generator.gate("u"), generator.gate(name))]
    check(generator.case(operations, [], [oracle.Measurement("State")]), simulate=simulate)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("noise", name) for name in CHANNELS]
    + [("rule", name) for name in RULES]
    + [("measurement", name) for name in [*MEASUREMENTS, "State"]],
)
def test_every_channel_rule_and_measurement(kind, name):
    # PennyLane adds 1e-14 under its square roots, which shows as 1e-7 at the ends of a strength's range.
    generator = Generator(len(name), 3, noisy=True, data="anywhere", sparse=False, extremes=False)
    operations = generator.operations()
    case = generator.case(
        operations + ([generator.noise(name) for _ in range(3)] if kind == "noise" else []),
        [generator.rule(operations, name)] if kind == "rule" else [],
        [generator.measurement(name if kind == "measurement" else "State")],
    )
    check(case, simulate=simulate)


@pytest.mark.parametrize("seed", range(20))
def test_random_circuit(seed):
    generator = Generator(1000 + seed, 1 + seed % 4, data=DATA[seed % 5], extremes=False)
    # PennyLane's gradient is NaN where a probability is exactly zero.
    tilts = [oracle.Gate("u", (wire,), (0.7, 0.3, 1.1)) for wire in generator.wires]
    check(generator.case(generator.operations() + tilts), (9,) if seed % 3 == 0 else (), simulate=simulate)
