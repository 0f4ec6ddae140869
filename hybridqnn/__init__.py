"""Fast, differentiable noisy quantum layers for PyTorch, with diagnostics of their trainability."""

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
from .circuits.measurements import Hermitian, Probabilities, Projector, State
from .circuits.paulis import PauliSum
from .circuits.states import pure_state
from .diagnostics.gradients import gradient_variance, sample_gradient_variance
from .diagnostics.qfim import qfim, qfim_cost
from .diagnostics.spectrum import epsilon_rank, qfim_spectrum, rank
from .diagnostics.states import purity
from .engine import memory_budget
from .layers.quantum_layer import QuantumLayer
from .noise.rules import AfterGate, AfterLayer, AtEnd, Interleaved

__version__ = "0.1.0"
