"""A slow, obvious simulator to check the engine against. It shares no code with hybridqnn.

It runs one sample at a time on a dense complex density matrix, and autograd gives its derivatives. An angle or
a strength may be a string such as "2 * w[0] - x[1]", which is evaluated on the sample's inputs and weights.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import torch


@dataclass(frozen=True)
class Gate:
    """`operator` is the matrix of a `unitary`, or the {Pauli string: coefficient} of an `evolve`."""

    name: str
    wires: tuple
    angles: tuple = ()
    operator: object = None
    ideal: bool = False
    inverted: bool = False


@dataclass(frozen=True, eq=False)
class Channel:
    """A class name and its arguments. A PauliChannel's arguments are its strings."""

    name: str
    arguments: dict
    width: int = 1
    trainable: bool = False


@dataclass(frozen=True)
class Noise:
    channel: Channel
    wires: tuple


@dataclass(frozen=True)
class EndLayer:
    pass


@dataclass(frozen=True)
class Block:
    """Operations that were appended as a circuit of their own, written here in the outer wires and weights."""

    operations: tuple
    wires: tuple
    weights: tuple
    shared: bool = True
    inverted: bool = False


@dataclass(frozen=True)
class Rule:
    """`channel` is one channel, or a list with one for each slot."""

    name: str
    channel: object
    gates: tuple = None
    wires: tuple = None


@dataclass(frozen=True)
class Measurement:
    name: str
    wires: tuple = None
    operator: object = None
    log: bool = False


@dataclass(frozen=True)
class Case:
    """`encoding` is None, "amplitudes" or "state"; the last takes a density matrix on `state_wires`."""

    n_qubits: int
    operations: tuple
    n_inputs: int = 0
    n_weights: int = 0
    rules: tuple = ()
    measure: tuple = ()
    initial_state: object = None
    encoding: str = None
    state_wires: tuple = None


def matrix(rows):
    return torch.as_tensor(rows, dtype=torch.complex128)


def kron(*factors):
    return reduce(torch.kron, [factor.contiguous() for factor in factors])


def identity(n_qubits):
    return torch.eye(2**n_qubits, dtype=torch.complex128)


def projector(ket):
    return torch.outer(ket, ket.conj())


ONE, X, Y, Z = identity(1), matrix([[0, 1], [1, 0]]), matrix([[0, -1j], [1j, 0]]), matrix([[1, 0], [0, -1]])
GROUND, EXCITED, LOWER = matrix([[1, 0], [0, 0]]), matrix([[0, 0], [0, 1]]), matrix([[0, 1], [0, 0]])
SWAP = identity(2)[[0, 2, 1, 3]]
PAULIS = {"X": X, "Y": Y, "Z": Z}
KETS = {"0": [1, 0], "1": [0, 1], "+": [1, 1], "-": [1, -1], "r": [1, 1j], "l": [1, -1j]}


def rotation(pauli, angle):
    return torch.cos(angle / 2) * (pauli @ pauli) - 1j * torch.sin(angle / 2) * pauli


def phase(angle):
    return GROUND + torch.exp(1j * angle) * EXCITED


def controlled(unitary):
    return kron(GROUND, torch.eye(len(unitary), dtype=unitary.dtype)) + kron(EXCITED, unitary)


# Name: the number of wires, the number of angles, and the matrix with the first wire most significant.
GATES = {
    "id": (1, 0, lambda: ONE),
    "h": (1, 0, lambda: (X + Z) / math.sqrt(2)),
    "x": (1, 0, lambda: X),
    "y": (1, 0, lambda: Y),
    "z": (1, 0, lambda: Z),
    "s": (1, 0, lambda: GROUND + 1j * EXCITED),
    "sdg": (1, 0, lambda: GROUND - 1j * EXCITED),
    "t": (1, 0, lambda: GROUND + (1 + 1j) / math.sqrt(2) * EXCITED),
    "tdg": (1, 0, lambda: GROUND + (1 - 1j) / math.sqrt(2) * EXCITED),
    "sx": (1, 0, lambda: ((1 + 1j) * ONE + (1 - 1j) * X) / 2),
    "sxdg": (1, 0, lambda: ((1 - 1j) * ONE + (1 + 1j) * X) / 2),
    "rx": (1, 1, lambda t: rotation(X, t)),
    "ry": (1, 1, lambda t: rotation(Y, t)),
    "rz": (1, 1, lambda t: rotation(Z, t)),
    "p": (1, 1, phase),
    "u": (1, 3, lambda theta, phi, lam: phase(phi) @ rotation(Y, theta) @ phase(lam)),
    "cx": (2, 0, lambda: controlled(X)),
    "cy": (2, 0, lambda: controlled(Y)),
    "cz": (2, 0, lambda: controlled(Z)),
    "swap": (2, 0, lambda: SWAP),
    "iswap": (2, 0, lambda: matrix([[1, 0, 0, 0], [0, 0, 1j, 0], [0, 1j, 0, 0], [0, 0, 0, 1]])),
    "ecr": (2, 0, lambda: (kron(X, ONE) - kron(Y, X)) / math.sqrt(2)),
    "rxx": (2, 1, lambda t: rotation(kron(X, X), t)),
    "ryy": (2, 1, lambda t: rotation(kron(Y, Y), t)),
    "rzz": (2, 1, lambda t: rotation(kron(Z, Z), t)),
    "rzx": (2, 1, lambda t: rotation(kron(Z, X), t)),
    "crx": (2, 1, lambda t: controlled(rotation(X, t))),
    "cry": (2, 1, lambda t: controlled(rotation(Y, t))),
    "crz": (2, 1, lambda t: controlled(rotation(Z, t))),
    "cp": (2, 1, lambda t: controlled(phase(t))),
    "ccx": (3, 0, lambda: controlled(controlled(X))),
    "cswap": (3, 0, lambda: controlled(SWAP)),
}


def letters(string):
    """{0: "X", 2: "Z"} for "X0 Z2"."""
    return {int(word[1:]): word[0] for word in string.split() if word != "I"}


def pauli_matrix(string, wires):
    return kron(*(PAULIS.get(letters(string).get(wire), ONE) for wire in wires))


def label_ket(label):
    ket = kron(*(matrix(KETS[letter]) for letter in label))
    return ket / ket.norm()


def evaluate(value, x, w):
    return eval(value, {"x": x, "w": w}) if isinstance(value, str) else value


def real(value):
    return value if torch.is_tensor(value) else torch.tensor(value, dtype=torch.float64)


def gate_operators(gate, angles):
    if gate.name == "reset":
        return [GROUND, LOWER]
    if gate.name == "unitary":
        unitary = matrix(gate.operator)
    elif gate.name == "evolve":
        energies, basis = torch.linalg.eigh(
            sum(c * pauli_matrix(s, gate.wires) for s, c in gate.operator.items())
        )
        unitary = basis * torch.exp(-1j * angles[0] * energies) @ basis.mH
    else:
        unitary = GATES[gate.name][2](*angles)
    return [unitary.mH if gate.inverted else unitary]


def amplitude_damping(gamma, excited_population=0.0):
    down = [GROUND + (1 - gamma) ** 0.5 * EXCITED, gamma**0.5 * LOWER]
    return [(1 - excited_population) ** 0.5 * k for k in down] + [
        excited_population**0.5 * X @ k @ X for k in down
    ]


def phase_damping(gamma):
    return [GROUND + (1 - gamma) ** 0.5 * EXCITED, gamma**0.5 * EXCITED]


def thermal_relaxation(duration, t1, t2, excited_population=0.0):
    decay = amplitude_damping(1 - torch.exp(-duration / t1), excited_population)
    dephasing = phase_damping(1 - torch.exp(duration / t1 - 2 * duration / t2))
    return [a @ b for a in decay for b in dephasing]


def pauli_channel(width, probabilities):
    errors = [p**0.5 * pauli_matrix(string, range(width)) for string, p in probabilities.items()]
    return [(1 - sum(probabilities.values())) ** 0.5 * identity(width), *errors]


KRAUS_OPERATORS = {
    "Depolarizing": lambda p: pauli_channel(1, {"X0": p / 4, "Y0": p / 4, "Z0": p / 4}),
    "BitFlip": lambda p: pauli_channel(1, {"X0": p}),
    "PhaseFlip": lambda p: pauli_channel(1, {"Z0": p}),
    "AmplitudeDamping": amplitude_damping,
    "PhaseDamping": phase_damping,
    "ThermalRelaxation": thermal_relaxation,
}


def reorder(rho, order):
    """The matrix whose wire i is wire order[i] of rho."""
    n = len(order)
    return rho.reshape([2] * 2 * n).permute(*order, *(n + wire for wire in order)).reshape(rho.shape)


def others(rho, wires):
    return [wire for wire in range(len(rho).bit_length() - 1) if wire not in wires]


def split(rho, wires):
    """rho[a, i, b, j], with a and b on `wires` and i and j on the others."""
    size = 2 ** len(wires)
    return reorder(rho, [*wires, *others(rho, wires)]).reshape(size, len(rho) // size, size, -1)


def join(rho, wires):
    """Put the leading wires of rho on `wires`."""
    order = [*wires, *others(rho, wires)]
    return reorder(rho, [order.index(wire) for wire in range(len(order))])


def reduced(rho, wires):
    return torch.einsum("aibi->ab", split(rho, wires))


def apply(operators, rho, wires):
    kraus = torch.stack(operators)
    return join(
        torch.einsum("kac,cidj,kbd->aibj", kraus, split(rho, wires), kraus.conj()).reshape(rho.shape), wires
    )


def apply_channel(channel, values, rho, wires):
    if channel.name == "JointDepolarizing":
        mixed = kron(identity(len(wires)) / 2 ** len(wires), reduced(rho, others(rho, wires)))
        return (1 - values["p"]) * rho + values["p"] * join(mixed, wires)
    if channel.name == "Kraus":
        return apply(list(matrix(channel.arguments["operators"])), rho, wires)
    if channel.name == "PauliChannel":
        return apply(pauli_channel(channel.width, values), rho, wires)
    return apply(KRAUS_OPERATORS[channel.name](**values), rho, wires)


def unblocked(operations):
    for op in operations:
        if not isinstance(op, Block):
            yield op
        elif op.inverted:
            yield from (replace(gate, inverted=True) for gate in reversed(op.operations))
        else:
            yield from op.operations


def is_noisy_gate(op):
    return isinstance(op, Gate) and not op.ideal


def flatten(case):
    """The gates and channels in order, with the rules' channels placed, and one-wire channels wire by wire."""
    all_wires, slots, placed = tuple(range(case.n_qubits)), [0] * len(case.rules), []

    def place(*names, gate=None):
        for index, rule in enumerate(case.rules):
            if rule.name not in names:
                continue
            channel = rule.channel[slots[index]] if isinstance(rule.channel, list) else rule.channel
            slots[index] += 1
            if rule.name != "AfterGate":
                placed.append(Noise(channel, all_wires))
            elif rule.gates is None or gate.name in rule.gates:
                wires = tuple(wire for wire in gate.wires if wire in (rule.wires or all_wires))
                if wires == gate.wires or acts_on_each_wire(channel):
                    placed.append(Noise(channel, wires))

    for op in unblocked(case.operations):
        if is_noisy_gate(op) and not any(map(is_noisy_gate, placed)):
            place("Interleaved")
        if isinstance(op, EndLayer):
            place("AfterLayer")
        else:
            placed.append(op)
        if is_noisy_gate(op):
            place("AfterGate", "Interleaved", gate=op)
    place("AtEnd")
    for op in placed:
        if isinstance(op, Noise) and acts_on_each_wire(op.channel):
            yield from (Noise(op.channel, (wire,)) for wire in op.wires)
        else:
            yield op


def acts_on_each_wire(channel):
    return channel.width == 1 and channel.name != "JointDepolarizing"


def trainable_strengths(case):
    """{channel: starting value}, in order of first use."""
    starts = {}
    for op in flatten(case):
        if isinstance(op, Noise) and op.channel.trainable:
            values = list(op.channel.arguments.values())
            if op.channel.name != "PauliChannel":
                values = (
                    [v for _, v in sorted(values[0].items())] if isinstance(values[0], dict) else values[:1]
                )
            starts[op.channel] = real(values)
    return starts


def strengths_of(noise, x, w, trained):
    """{argument: value} for one use of a channel. The first argument is the trained one, or all Pauli errors."""
    channel = noise.channel
    arguments = {} if channel.name == "Kraus" else dict(channel.arguments)
    if channel in trained:
        name, start = next(iter(arguments.items()))
        if isinstance(start, dict):
            arguments[name] = dict(zip(sorted(start), trained[channel], strict=True))
        else:
            arguments.update(zip(channel.arguments, trained[channel], strict=False))
    values = {name: v[noise.wires[0]] if isinstance(v, dict) else v for name, v in arguments.items()}
    return {name: real(evaluate(value, x, w)) for name, value in values.items()}


def starting_state(case, x):
    n, start = case.n_qubits, "0" * case.n_qubits if case.initial_state is None else case.initial_state
    if case.encoding == "amplitudes":
        return projector(torch.nn.functional.pad(x / x.norm(), (0, 2**n - len(x))) + 0j)
    rho = projector(label_ket(start)) if isinstance(start, str) else matrix(start)
    if case.encoding == "state":
        return join(kron(x, reduced(rho, others(rho, case.state_wires))), case.state_wires)
    return rho


def density_matrix(case, x, w, trained=()):
    rho = starting_state(case, x)
    for op in flatten(case):
        if isinstance(op, Gate):
            rho = apply(
                gate_operators(op, [real(evaluate(angle, x, w)) for angle in op.angles]), rho, op.wires
            )
        else:
            rho = apply_channel(op.channel, strengths_of(op, x, w, trained), rho, op.wires)
    return rho


def expectation(observable, rho, wires):
    return (observable.T * reduced(rho, wires)).sum().real[None]


def measured(measurement, rho):
    name, operator, wires = measurement.name, measurement.operator, measurement.wires or others(rho, ())
    if name == "State":
        return reduced(rho, wires)
    if name == "Probabilities":
        probabilities = reduced(rho, wires).diagonal().real
        return probabilities.log() if measurement.log else probabilities
    if name == "Projector":
        return expectation(
            projector(label_ket(operator) if isinstance(operator, str) else matrix(operator)), rho, wires
        )
    if name == "Hermitian":
        return expectation(matrix(operator), rho, wires)
    terms = {operator: 1.0} if name == "Pauli" else operator
    return sum(c * expectation(pauli_matrix(string, wires), rho, wires) for string, c in terms.items())


def measurements(case):
    return case.measure or [Measurement("Pauli", operator=f"Z{wire}") for wire in range(case.n_qubits)]


def run(case, x, w, trained=()):
    rho = density_matrix(case, x, w, trained)
    return torch.cat([measured(measurement, rho) for measurement in measurements(case)])


def qfim(state, point):
    """F_ij = 2 sum_ab Re(<a|d_i rho|b> <b|d_j rho|a>) / (p_a + p_b), for rho = state(point)."""
    jacobian = torch.func.jacfwd(lambda at: torch.view_as_real(state(at)))(point)
    tangents = torch.view_as_complex(jacobian.movedim(-1, 0).contiguous())
    populations, basis = torch.linalg.eigh(state(point))
    rotated = basis.mH @ tangents @ basis
    sums = populations[:, None] + populations
    return torch.einsum("iab,jba->ij", rotated * torch.where(sums > 1e-12, 2 / sums, 0), rotated).real
