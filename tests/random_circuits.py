"""Seeded random cases for the oracle, their translation into layers, and the comparison of the two."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import oracle
import torch
from oracle import Block, Case, Channel, EndLayer, Gate, Measurement, Noise, Rule

import hybridqnn as hq

GATES = [*oracle.GATES, "reset", "unitary", "evolve"]
# With these, only some Paulis can reach each wire, so light cones are narrower than the wiring suggests.
NARROW_GATES = ["rx", "ry", "rz", "h", "s", "cz", "cz", "cx", "swap", "rzz"]
PAULI_CHANNELS = ["Depolarizing", "JointDepolarizing", "BitFlip", "PhaseFlip", "PauliChannel"]
CHANNELS = [*PAULI_CHANNELS, "AmplitudeDamping", "PhaseDamping", "ThermalRelaxation", "Kraus"]
RULES = ["AfterGate", "AfterLayer", "Interleaved", "AtEnd"]
MEASUREMENTS = ["Pauli", "PauliSum", "Projector", "Hermitian", "Probabilities"]
# Where a case takes its argument: nowhere, in angles at the start or anywhere, as amplitudes, or as a state.
DATA = ["none", "start", "anywhere", "amplitudes", "state"]
# Inverting these gives a gate of another name, which would leave a rule that names them open to doubt.
RENAMED_BY_INVERSE = {"s", "sdg", "t", "tdg", "sx", "sxdg", "iswap", "unitary"}
# Inputs, and the first weight, are drawn below one, so that they can serve as strengths.
SHARED_WEIGHTS = 8


class Generator:
    """Draws the parts of one case. An option left as None is drawn too."""

    def __init__(self, seed, n_qubits, *, noisy=None, data=None, sparse=None, extremes=True):
        self.rng, self.n, self.extremes = np.random.default_rng([seed, n_qubits]), n_qubits, extremes
        self.noisy = self.chance(0.75) if noisy is None else noisy
        self.sparse = self.chance(0.5) if sparse is None else sparse
        self.data = data or self.pick(DATA)
        self.gates = NARROW_GATES if self.chance(0.3) else GATES
        self.channels = PAULI_CHANNELS if self.chance(0.3) else CHANNELS
        amplitudes = self.integer(1 + 2 ** (n_qubits - 1) // 2, 2**n_qubits)
        self.n_inputs = {"start": n_qubits, "anywhere": 3, "amplitudes": amplitudes}.get(self.data, 0)
        self.n_weights = SHARED_WEIGHTS
        self.wires, self.weights, self.used = list(range(n_qubits)), list(range(SHARED_WEIGHTS)), []

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def number(self, low, high):
        return round(self.rng.uniform(low, high), 3)

    def some_wires(self, count=None):
        """Wires in any order: neighbours if the case is sparse. By default 1 to 5, and mostly few."""
        count = count or min(self.pick([1, 1, 2, 2, 2, 3, 4, 5]), len(self.wires))
        first = self.integer(0, len(self.wires) - count)
        pool = self.wires[first : first + count] if self.sparse else self.wires
        return tuple(self.rng.permutation(pool)[:count].tolist())

    def isometry(self, rows, columns):
        return np.linalg.qr(self.rng.normal(size=(rows, columns, 2)) @ [1, 1j])[0]

    def label(self, length):
        return "".join(self.pick("01+-rl") for _ in range(length))

    def string(self, wires, alphabet="XYZ"):
        return " ".join(f"{self.pick(alphabet)}{wire}" for wire in sorted(wires))

    def angle(self):
        a, b = (f"w[{self.pick(self.weights)}]" for _ in range(2))
        options = [a] * 6 + [self.number(-4, 4), self.pick([0.0, np.pi / 2, np.pi])]
        options += [f"-{a}", f"2 * {a} + 0.3", f"{a} * {b} / 4", f"1 - {a} / (2 + {b})"]
        if self.data == "anywhere" or (self.data == "amplitudes" and self.chance(0.1)):
            x = f"x[{self.integer(0, self.n_inputs - 1)}]"
            options += [x, x, f"3 * {x}", f"{a} * {x} - {b} / 2"]
        return self.pick(options)

    def hamiltonian(self):
        wires = self.some_wires()
        subsets = [wires] + [
            [w for w in wires if self.chance(0.5)] or wires[:1] for _ in range(self.integer(0, 3))
        ]
        alphabet = self.pick(["XYZ", "XYZ", "X", "Z"])  # with one letter, the terms commute
        terms = {
            self.string(subset, alphabet): self.number(0.2, 1) * self.pick([1, -1]) for subset in subsets
        }
        return tuple(sorted(wires)), terms | ({"I": 0.5} if self.chance(0.2) else {})

    def gate(self, name=None, unitary=False):
        fitting = [name for name in self.gates if oracle.GATES.get(name, [1])[0] <= len(self.wires)]
        fitting += ["evolve", "evolve", "unitary"] if "evolve" in fitting else []
        name = name or self.pick(
            [name for name in fitting if name != "reset" or (self.noisy and not unitary)]
        )
        if name == "evolve":
            wires, terms = self.hamiltonian()
            return Gate(name, wires, (self.angle(),), terms)
        if name == "unitary":
            wires = self.some_wires()
            return Gate(name, wires, operator=self.isometry(2 ** len(wires), 2 ** len(wires)))
        n_wires, n_angles, _ = oracle.GATES.get(name, (1, 0, None))
        return Gate(name, self.some_wires(n_wires), tuple(self.angle() for _ in range(n_angles)))

    def strength(self, trainable, by_wire, high=0.25):
        # Sixty-fourths are exact in float32, in which a layer first holds its parameters.
        def number():
            return self.integer(1, int(64 * high)) / 64 if trainable else self.number(0.01, high)

        options = [number(), number()] + ([{wire: number() for wire in range(self.n)}] if by_wire else [])
        if not trainable:
            options += [f"{high} * w[0]"] if 0 in self.weights else []
            options += [f"x[0] * {high}"] if self.data == "anywhere" else []
        return self.pick(options)

    def channel(self, width=1, name=None):
        """A channel for `width` wires together, or for each wire. Now and then it is an earlier one again."""
        in_block = len(self.weights) != SHARED_WEIGHTS
        earlier = [channel for channel in self.used if channel.width == width]
        if earlier and not in_block and not name and self.chance(0.2):
            return self.pick(earlier)
        joint = [name for name in self.channels if name in ("JointDepolarizing", "PauliChannel", "Kraus")]
        name = name or self.pick(self.channels if width == 1 else joint)
        trainable, by_wire = name != "Kraus" and self.chance(0.3), width == 1 and not in_block
        if name == "Kraus":
            size = 2**width
            arguments = {"operators": self.isometry(self.integer(1, 3) * size, size).reshape(-1, size, size)}
        elif name == "PauliChannel":
            strings = [self.string(range(width)), self.string([self.integer(0, width - 1)]), self.string([0])]
            arguments = {
                string: self.strength(trainable, by_wire and not trainable, 0.1) for string in strings
            }
        elif name == "ThermalRelaxation":
            arguments = {
                "duration": self.strength(trainable, by_wire),
                "t1": 0.9,
                "t2": self.number(0.3, 1.7),
            }
        else:
            key = "gamma" if "Damping" in name else "p"
            arguments = {key: self.strength(trainable, by_wire and name != "JointDepolarizing")}
        if name in ("AmplitudeDamping", "ThermalRelaxation") and self.chance(0.5):
            arguments["excited_population"] = self.strength(False, by_wire, 0.9)
        channel = Channel(name, arguments, width, trainable)
        self.used += [] if in_block else [channel]
        return channel

    def noise(self, name=None):
        wires = self.some_wires()
        if self.extremes and not name and self.chance(0.1):
            name, key = self.pick([("Depolarizing", "p"), ("BitFlip", "p"), ("AmplitudeDamping", "gamma")])
            return Noise(Channel(name, {key: self.pick([0.0, 0.5, 1.0])}), wires[:1])
        joint = name in (None, "JointDepolarizing", "PauliChannel", "Kraus") and self.chance(0.5)
        return Noise(self.channel(len(wires) if joint else 1, name), wires)

    def operation(self):
        if self.noisy and self.chance(0.2):
            return self.noise()
        return replace(self.gate(), ideal=self.chance(0.1))

    def block(self):
        outer, shared, inverted = (self.wires, self.weights), self.chance(0.5), self.chance(0.5)
        self.wires = list(self.some_wires())
        if shared:
            self.weights = self.rng.permutation(SHARED_WEIGHTS)[:3].tolist()
        else:
            self.weights = [self.n_weights, self.n_weights + 1]
            self.n_weights += 2
        operations = tuple(self.gate(unitary=True) if inverted else self.operation() for _ in range(3))
        block = Block(operations, tuple(self.wires), tuple(self.weights), shared, inverted)
        self.wires, self.weights = outer
        return block

    def rotations(self):
        return [Gate(self.pick(["rx", "ry"]), (wire,), (self.angle(),)) for wire in self.wires]

    def operations(self):
        operations = []
        if self.data == "start":
            operations += [Gate(self.pick(["rx", "ry"]), (q,), (f"3 * x[{q}]",)) for q in self.wires]
        for _ in range(self.integer(1, 3)):
            operations += self.rotations() if self.chance(0.7) else []
            count = self.integer(1, self.n + 1 if self.sparse else 2 * self.n)
            operations += [self.gate(), *(self.operation() for _ in range(count))]
            operations += [self.block()] if self.chance(0.25) else []
            operations.append(EndLayer())
        return operations + (self.rotations() if self.chance(0.3) else [])

    def rule(self, operations, name=None):
        gates = [op for op in oracle.unblocked(operations) if oracle.is_noisy_gate(op)]
        # Noise on every wire after each of many gates would leave nothing of the state to compare.
        name = name or self.pick([name for name in RULES if name != "Interleaved" or len(gates) < 12])
        if name == "AfterGate":
            gate = self.pick(gates)
            named = gate.name not in RENAMED_BY_INVERSE and self.chance(0.7)
            width = len(gate.wires) if named and gate.name != "evolve" and self.chance(0.5) else 1
            wires = tuple({*gate.wires, *self.some_wires()}) if self.chance(0.4) else None
            return Rule(name, self.channel(width), (gate.name,) if named else None, wires)
        slots = {
            "AfterLayer": sum(isinstance(op, EndLayer) for op in operations),
            "Interleaved": len(gates) + 1,
        }
        if name in slots and self.chance(0.3):
            return Rule(name, [self.channel() for _ in range(slots[name])])
        return Rule(name, self.channel())

    def measurement(self, name=None):
        name, wires = name or self.pick(MEASUREMENTS), self.some_wires()
        if name == "Pauli":
            return Measurement(name, operator=self.string(wires))
        if name == "PauliSum":
            return Measurement(name, operator=self.hamiltonian()[1] | self.hamiltonian()[1])
        if name == "Hermitian":
            half = self.isometry(2 ** len(wires), 2 ** len(wires))
            return Measurement(name, wires, half + half.conj().T)
        wires = None if self.n <= 6 and self.chance(0.2) else wires
        if name == "Projector":
            k = len(wires or self.wires)
            return Measurement(
                name, wires, self.label(k) if self.chance(0.5) else self.isometry(2**k, 1)[:, 0]
            )
        return Measurement(name, wires)

    def start(self):
        """The arguments of Case that say what state it starts from."""
        if self.data == "amplitudes":
            return {"encoding": "amplitudes"}
        label = self.label(self.n) if self.chance(0.4) else None
        if self.data == "state":
            wires = tuple(self.wires) if self.chance(0.3) else self.some_wires()
            return {"encoding": "state", "state_wires": wires, "initial_state": label}
        if self.chance(0.15):
            populations = [0.7, 0.3] if self.noisy else [1.0]
            kets = self.isometry(2**self.n, len(populations))
            return {"initial_state": kets * populations @ kets.conj().T}
        return {"initial_state": label}

    def case(self, operations=None, rules=None, measure=None):
        operations = self.operations() if operations is None else operations
        if rules is None:
            rules = [self.rule(operations) for _ in range(self.integer(0, 2) if self.noisy else 0)]
        if measure is None:
            count = self.integer(0, 3)
            measure = (
                [self.measurement("State")]
                if self.chance(0.12)
                else [self.measurement() for _ in range(count)]
            )
            if self.noisy and any(each.name == "Probabilities" for each in measure) and self.chance(0.5):
                # The last channel keeps the probabilities away from zero.
                rules = [*rules, Rule("AtEnd", Channel("JointDepolarizing", {"p": 0.1}))]
                measure = [replace(each, log=each.name == "Probabilities") for each in measure]
        return Case(
            self.n,
            tuple(operations),
            self.n_inputs,
            self.n_weights,
            tuple(rules),
            tuple(measure),
            **self.start(),
        )


def random_case(seed, n_qubits, **options):
    return Generator(seed, n_qubits, **options).case()


def build_layer(case, dtype=torch.float64):
    circuit, channels = hq.Circuit(case.n_qubits, case.initial_state), {}
    inputs = circuit.inputs(case.n_inputs) if case.n_inputs else None
    weights = circuit.weights(SHARED_WEIGHTS)

    def channel(spec, x=inputs, w=weights):
        if isinstance(spec, list):
            return [channel(each) for each in spec]
        if spec not in channels:
            arguments = {name: oracle.evaluate(value, x, w) for name, value in spec.arguments.items()}
            arguments = {"probabilities": arguments} if spec.name == "PauliChannel" else arguments
            channels[spec] = getattr(hq, spec.name)(
                **arguments, **({"trainable": True} if spec.trainable else {})
            )
        return channels[spec]

    def add(target, op, wire_of, x, w):
        wires = [wire_of(wire) for wire in op.wires]
        if isinstance(op, Noise):
            target.channel(channel(op.channel, x, w), wires)
            return
        angles = [oracle.evaluate(angle, x, w) for angle in op.angles]
        with target.ideal() if op.ideal else nullcontext():
            if op.name == "evolve":
                target.evolve(*angles, hq.PauliSum({_moved(s, wire_of): c for s, c in op.operator.items()}))
            elif op.name == "unitary":
                target.unitary(op.operator, wires)
            else:
                getattr(target, op.name)(*angles, *wires)

    if case.encoding == "amplitudes":
        circuit.amplitude_encode(inputs)
    elif case.encoding == "state":
        circuit.state_input(case.state_wires)
    for op in case.operations:
        if isinstance(op, EndLayer):
            circuit.end_layer()
        elif isinstance(op, Block):
            inner = hq.Circuit(len(op.wires))
            x = inner.inputs(case.n_inputs) if case.n_inputs else None
            w = dict(zip(op.weights, inner.weights(len(op.weights)), strict=True))
            for each in op.operations:
                add(inner, each, op.wires.index, x, w)
            shared = weights[list(op.weights)] if op.shared else None
            circuit.append(inner.inverse() if op.inverted else inner, op.wires, inputs, shared)
        else:
            add(circuit, op, int, inputs, weights)
    rules = [
        getattr(hq, rule.name)(
            channel(rule.channel), *([rule.gates, rule.wires] if rule.name == "AfterGate" else [])
        )
        for rule in case.rules
    ]
    layer = hq.QuantumLayer(circuit, [_measurement(each) for each in case.measure] or None, rules or None).to(
        dtype
    )
    with torch.no_grad():
        layer.weight.copy_(draw(case)[1][0])
    return layer


def _moved(string, wire_of):
    return " ".join(f"{letter}{wire_of(wire)}" for wire, letter in oracle.letters(string).items()) or "I"


def _measurement(spec):
    return {
        "Pauli": lambda: spec.operator,
        "PauliSum": lambda: hq.PauliSum(spec.operator),
        "Projector": lambda: hq.Projector(spec.operator, spec.wires),
        "Hermitian": lambda: hq.Hermitian(spec.operator, spec.wires),
        "Probabilities": lambda: hq.Probabilities(spec.wires, spec.log),
        "State": lambda: hq.State(spec.wires),
    }[spec.name]()


def draw(case):
    """Three samples and two weight vectors, all real and exact in float32. `as_argument` finishes a sample."""
    generator = torch.Generator().manual_seed(0)
    size = 2 ** len(case.state_wires or ())
    samples = 0.05 + 0.9 * torch.rand(3, case.n_inputs, generator=generator, dtype=torch.float32)
    if case.encoding == "state":
        samples = torch.randn(3, size, size, 2, generator=generator, dtype=torch.float32)
    weights = 0.05 + 0.9 * torch.rand(2, case.n_weights, generator=generator, dtype=torch.float32)
    weights[:, 1:] *= 2 * np.pi
    return samples.double(), weights.double()


def as_argument(case, samples):
    if case.encoding != "state":
        return samples if case.n_inputs else None
    root = torch.view_as_complex(samples)
    return root @ root.mH / samples.square().sum((-1, -2, -3))[..., None, None]


def check(case, x_shape=(), weight_shape=None, *, dtype=torch.float64, simulate=oracle.run):
    """Assert that the layer's values and gradients are those of `simulate`.

    The batches repeat a few samples and weight vectors in random order, so the slow simulator runs only a few
    times, while every entry of the batch is checked. With no `weight_shape` the layer uses its own weights.
    """
    layer, (samples, weights), trained = (
        build_layer(case, dtype),
        draw(case),
        oracle.trainable_strengths(case),
    )
    if as_argument(case, samples) is None:
        x_shape, weight_shape = (), weight_shape or x_shape or None
    generator = torch.Generator().manual_seed(1)
    rows = torch.randint(len(samples), x_shape, generator=generator)
    columns = torch.randint(len(weights) if weight_shape else 1, weight_shape or (), generator=generator)

    ours = [samples.to(dtype, copy=True).requires_grad_(), weights.to(dtype, copy=True).requires_grad_()]
    x = as_argument(case, ours[0])
    actual = layer(None if x is None else x[rows], weight=None if weight_shape is None else ours[1][columns])
    if weight_shape is None:
        ours[1], weights = layer.weight, weights[:1]

    theirs = [leaf.requires_grad_() for leaf in (samples, weights, *trained.values())]
    x = as_argument(case, samples)
    pairs, where = (2 * rows + columns).unique(return_inverse=True)
    runs = [simulate(case, None if x is None else x[pair // 2], weights[pair % 2], trained) for pair in pairs]
    expected = torch.stack(runs)[where]

    assert actual.dtype == (dtype.to_complex() if expected.is_complex() else dtype)
    assert_close(actual, expected, "values")
    cotangent = torch.randn(expected.shape, dtype=expected.dtype, generator=generator) / where.numel() ** 0.5
    names = ["input", "weight", *(f"{channel.name} strength" for channel in trained)]
    gradients = (
        _gradients(actual, [*ours, *layer.strengths], cotangent),
        _gradients(expected, theirs, cotangent),
    )
    for name, our_gradient, their_gradient in zip(names, *gradients, strict=True):
        assert_close(our_gradient.flatten(), their_gradient.flatten(), f"{name} gradient")


def _gradients(output, leaves, cotangent):
    # The zeros keep every leaf in the graph, also where the output does not depend on it.
    total = (output * cotangent).real.sum() + sum(0 * leaf.sum() for leaf in leaves)
    return torch.autograd.grad(total, leaves)


def assert_close(actual, expected, what=""):
    tolerance = 1e-10 if actual.dtype in (torch.float64, torch.complex128) else 1e-4
    torch.testing.assert_close(
        actual.to(expected.dtype),
        expected,
        rtol=tolerance,
        atol=tolerance,
        msg=lambda text: f"{what}: {text}",
    )
