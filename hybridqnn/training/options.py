"""Quantum layers and hybrid networks built from plain settings."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from torch import nn

from ..circuits import channels, templates
from ..circuits.checks import as_choice, as_count
from ..circuits.circuit import Circuit
from ..circuits.initialization import identity_blocks, small_angles
from ..circuits.measurements import Measure
from ..interop.device_noise import noise_from_qiskit
from ..interop.transpiling import transpile
from ..layers.quantum_layer import QuantumLayer
from ..noise import rules
from .tasks import Task

Ansatz = Literal["hardware_efficient", "strongly_entangling", "ising_ansatz"]
ChannelName = Literal[
    "Depolarizing", "JointDepolarizing", "BitFlip", "PhaseFlip", "AmplitudeDamping", "PhaseDamping"
]
Placement = Literal["AfterLayer", "AfterGate", "Interleaved", "AtEnd"]
Encoding = Literal["angle", "reupload", "amplitude"]
Init = Literal["uniform", "small_angles", "identity_blocks"]
Quantum = Literal["trained", "frozen", "removed"]


@dataclass(frozen=True)
class LayerOptions:
    """A template circuit under one kind of noise.

    Args:
        n_qubits: The number of wires.
        n_layers: The circuit's depth, in layers of the ansatz.
        ansatz: The template.
        rotations: For hardware_efficient, the rotations on each wire; by default rx and ry.
        entangler: For hardware_efficient, the two-qubit gate; by default cz.
        topology: For hardware_efficient, which neighbours it joins; by default a chain.
        noise: The channel's strength, from 0 to 1.
        channel: The kind of noise.
        placement: The rule that says where the channel goes.
        trainable_noise: Whether the strength is trained too.
        init: The first weights. With identity_blocks the second half of the layers undoes the first.
    """

    n_qubits: int = 4
    n_layers: int = 2
    ansatz: Ansatz = "hardware_efficient"
    rotations: list[Literal["rx", "ry", "rz"]] | None = None
    entangler: Literal["cz", "cx"] | None = None
    topology: Literal["chain", "ring"] | None = None
    noise: float = 0.0
    channel: ChannelName = "Depolarizing"
    placement: Placement = "AfterLayer"
    trainable_noise: bool = False
    init: Init = "uniform"

    def __post_init__(self) -> None:
        as_count(self.n_qubits, "n_qubits")
        for name, choices in {"ansatz": Ansatz, "channel": ChannelName, "placement": Placement}.items():
            as_choice(getattr(self, name), get_args(choices), name)
        if as_choice(self.init, get_args(Init), "init") == "identity_blocks" and self.n_layers % 2:
            raise ValueError(f"identity_blocks needs an even n_layers, got {self.n_layers}")
        if not 0 <= self.noise <= 1:
            raise ValueError(f"noise must be between 0 and 1, got {self.noise!r}")

    def build(
        self, measure: Measure, encoding: Encoding | None = None, n_inputs: int | None = None
    ) -> QuantumLayer:
        details = {name: getattr(self, name) for name in ("rotations", "entangler", "topology")}
        details = {name: value for name, value in details.items() if value is not None}
        if details and self.ansatz != "hardware_efficient":
            raise ValueError(
                f"{self.ansatz} takes no {' or '.join(details)}: set null, or use hardware_efficient"
            )
        template = getattr(templates, self.ansatz)
        depth = self.n_layers // 2 if self.init == "identity_blocks" else self.n_layers
        circuit = template(self.n_qubits, depth, encoding=encoding, n_inputs=n_inputs, **details)
        init = small_angles(circuit) if self.init == "small_angles" else None
        if self.init == "identity_blocks":
            circuit, init = identity_blocks(circuit)
        channel = getattr(channels, self.channel)(self.noise, trainable=self.trainable_noise)
        noisy = self.noise > 0 or self.trainable_noise
        noise = [getattr(rules, self.placement)(channel)] if noisy else []
        return self._layer(circuit, measure, noise, init)

    def _layer(self, circuit: Circuit, measure: Measure, noise: list[rules.Rule], init: Any) -> QuantumLayer:
        return QuantumLayer(circuit, measure, noise, init=init)

    def pin(self, task: Task) -> None:
        """Store the options left at their defaults too, so that a checkpoint outlives a change of default."""
        task.hparams.update(asdict(self))


@dataclass(frozen=True)
class DeviceOptions(LayerOptions):
    """The same, run as a real device would.

    Args:
        backend: A calibration snapshot, such as FakeManilaV2. The circuit is transpiled onto it, and gets its
            errors before any other noise.
        qubits: The physical qubit on which each wire starts; by default the transpiler chooses.
        shots: Estimate each measurement from this many samples; by default they are exact.
    """

    backend: str | None = None
    qubits: list[int] | None = None
    shots: int | None = None

    def _layer(self, circuit: Circuit, measure: Measure, noise: list[rules.Rule], init: Any) -> QuantumLayer:
        if self.backend is not None:
            circuit = transpile(circuit, self.backend, self.qubits)
            noise = [*noise_from_qiskit(self.backend), *noise]
        elif self.qubits is not None:
            raise ValueError(f"qubits={self.qubits} are those of a device, so backend must name one")
        return QuantumLayer(circuit, measure, noise, self.shots, init)


@dataclass(frozen=True)
class HybridOptions(DeviceOptions):
    """A linear map to the circuit's inputs, the quantum layer, and a linear map from its measurements.

    Args:
        encoding: How the inputs enter the circuit.
        n_inputs: How many inputs the circuit takes; by default one a wire, or 2^n amplitudes.
        bases: The Paulis that are measured on each wire, such as Z or XYZ.
        quantum: The controls: frozen keeps the circuit's random weights, and removed joins the two linear maps.
    """

    encoding: Encoding = "angle"
    n_inputs: int | None = None
    bases: str = "Z"
    quantum: Quantum = "trained"

    def network(self, n_features: int, n_outputs: int) -> nn.Sequential:
        as_choice(self.encoding, get_args(Encoding), "encoding")
        as_choice(self.quantum, get_args(Quantum), "quantum")
        bases = [as_choice(letter, tuple("XYZ"), "each letter of bases") for letter in self.bases]
        measure = [f"{letter}{wire}" for letter in bases for wire in range(self.n_qubits)]
        layer = self.build(measure, self.encoding, self.n_inputs).requires_grad_(self.quantum == "trained")
        n_inputs, removed = layer.circuit.n_inputs, self.quantum == "removed"
        parts: OrderedDict[str, nn.Module] = OrderedDict(
            encoder=nn.Linear(as_count(n_features, "n_features"), n_inputs),
            quantum=nn.Identity() if removed else layer,
            head=nn.Linear(n_inputs if removed else len(measure), as_count(n_outputs, "n_outputs")),
        )
        return nn.Sequential(parts)
