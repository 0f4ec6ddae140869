"""The names that `import hybridqnn as hq` gives."""

from .circuits import templates
from .circuits.channels import (
    AmplitudeDamping,
    BitFlip,
    Channel,
    Depolarizing,
    JointDepolarizing,
    Kraus,
    PauliChannel,
    PhaseDamping,
    PhaseFlip,
    ThermalRelaxation,
)
from .circuits.circuit import Circuit
from .circuits.initialization import identity_blocks, small_angles
from .circuits.measurements import Hermitian, Probabilities, Projector, State
from .circuits.paulis import PauliSum
from .circuits.states import pure_state
from .circuits.trainable_observable import TrainableObservable
from .diagnostics.capacity import capacity_d1, capacity_d2, effective_dimension, epsilon_capacity
from .diagnostics.classical_fisher import classical_fisher
from .diagnostics.diagnosis import diagnose
from .diagnostics.expressibility import entangling_capability, expressibility
from .diagnostics.gradients import gradient_variance, sample_gradient_variance
from .diagnostics.landscape import cost_landscape
from .diagnostics.lie import lie_algebra_dimension
from .diagnostics.noise_sweep import noise_sweep
from .diagnostics.onset import overparametrization_onset
from .diagnostics.qfim import qfim, qfim_cost
from .diagnostics.regime import regime, regime_of_spectra
from .diagnostics.resolution import gradient_resolution
from .diagnostics.scaling import fit_decay, gradient_variance_scaling
from .diagnostics.selection import rank_observables
from .diagnostics.spectrum import epsilon_rank, qfim_eigendirections, qfim_spectrum, rank
from .diagnostics.states import (
    bures_distance,
    entropy,
    fidelity,
    purity,
    relative_entropy_to_uniform,
    trace_distance,
)
from .engine import memory_budget
from .interop.device_noise import noise_from_qiskit
from .interop.pennylane_import import from_pennylane, observable_from_pennylane
from .interop.qasm import from_qasm, to_qasm
from .interop.qiskit_export import to_qiskit
from .interop.qiskit_import import from_qiskit, observable_from_qiskit
from .interop.torchquantum import from_torchquantum
from .interop.transpiling import transpile
from .layers.base import Layer
from .layers.extrapolation import ZeroNoiseExtrapolation
from .layers.quantum_layer import QuantumLayer
from .layers.shots import ParameterShift
from .noise.readout import Readout
from .noise.rules import AfterGate, AfterLayer, AtEnd, Interleaved
from .noise.scaled import Scaled
from .optim import NaturalGradient

__all__ = [
    "AfterGate",
    "AfterLayer",
    "AmplitudeDamping",
    "AtEnd",
    "BitFlip",
    "Channel",
    "Circuit",
    "Depolarizing",
    "Hermitian",
    "Interleaved",
    "JointDepolarizing",
    "Kraus",
    "Layer",
    "NaturalGradient",
    "ParameterShift",
    "PauliChannel",
    "PauliSum",
    "PhaseDamping",
    "PhaseFlip",
    "Probabilities",
    "Projector",
    "QuantumLayer",
    "Readout",
    "Scaled",
    "State",
    "ThermalRelaxation",
    "TrainableObservable",
    "ZeroNoiseExtrapolation",
    "bures_distance",
    "capacity_d1",
    "capacity_d2",
    "classical_fisher",
    "cost_landscape",
    "diagnose",
    "effective_dimension",
    "entangling_capability",
    "entropy",
    "epsilon_capacity",
    "epsilon_rank",
    "expressibility",
    "fidelity",
    "fit_decay",
    "from_pennylane",
    "from_qasm",
    "from_qiskit",
    "from_torchquantum",
    "gradient_resolution",
    "gradient_variance",
    "gradient_variance_scaling",
    "identity_blocks",
    "lie_algebra_dimension",
    "memory_budget",
    "noise_from_qiskit",
    "noise_sweep",
    "observable_from_pennylane",
    "observable_from_qiskit",
    "overparametrization_onset",
    "pure_state",
    "purity",
    "qfim",
    "qfim_cost",
    "qfim_eigendirections",
    "qfim_spectrum",
    "rank",
    "rank_observables",
    "regime",
    "regime_of_spectra",
    "relative_entropy_to_uniform",
    "sample_gradient_variance",
    "small_angles",
    "templates",
    "to_qasm",
    "to_qiskit",
    "trace_distance",
    "transpile",
]
