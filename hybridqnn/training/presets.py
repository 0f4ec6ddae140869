"""Tasks built from plain settings, so that a config is short and a checkpoint rebuilds its own model."""

from __future__ import annotations

from typing import Any, Literal

from torch import Tensor

from ..circuits import templates
from ..circuits.checks import as_choice
from ..circuits.measurements import Projector
from .options import DeviceOptions, HybridOptions
from .tasks import Classifier, CostMinimizer, Regressor


class HybridClassifier(Classifier):
    """Classifies with Linear → QuantumLayer → Linear. Other arguments are those of `HybridOptions`.

    Args:
        n_features: The width of the data; the command line takes it from the data module.
        n_outputs: The number of classes; likewise.
    """

    def __init__(
        self, n_features: int, n_outputs: int, lr: float = 0.01, weight_decay: float = 0.0, **kwargs: Any
    ) -> None:
        options = HybridOptions(**kwargs)
        super().__init__(options.network(n_features, n_outputs), lr=lr, weight_decay=weight_decay)
        self.save_hyperparameters()
        options.pin(self)


class HybridRegressor(Regressor):
    """Fits with Linear → QuantumLayer → Linear. Other arguments are those of `HybridOptions`.

    Args:
        n_features: The width of the data; the command line takes it from the data module.
        n_outputs: The number of targets; likewise.
    """

    def __init__(
        self, n_features: int, n_outputs: int = 1, lr: float = 0.01, weight_decay: float = 0.0, **kwargs: Any
    ) -> None:
        options = HybridOptions(**kwargs)
        super().__init__(options.network(n_features, n_outputs), lr=lr, weight_decay=weight_decay)
        self.save_hyperparameters()
        options.pin(self)


class IdentityLearning(CostMinimizer):
    """HQNET's task: bring the state back to all zeros. Other arguments are those of `DeviceOptions`.

    Args:
        observable: The cost is 1 - p(0…0) for the projector, and (1 - <P⊗…⊗P>)/2 for a Pauli P.
        scope: Whether the observable acts on all wires or on wire 0.
    """

    def __init__(
        self,
        observable: Literal["projector", "X", "Y", "Z"] = "projector",
        scope: Literal["global", "local"] = "global",
        lr: float = 0.1,
        steps_per_epoch: int = 5,
        **kwargs: Any,
    ) -> None:
        options = DeviceOptions(**kwargs)
        wires = range(options.n_qubits if as_choice(scope, ("global", "local"), "scope") == "global" else 1)
        if as_choice(observable, ("projector", "X", "Y", "Z"), "observable") == "projector":
            layer, height = options.build(Projector("0" * len(wires), wires)), 1.0
        else:
            layer, height = options.build(" ".join(f"{observable}{wire}" for wire in wires)), 0.5
        super().__init__(layer, offset=height, scale=-height, lr=lr, steps_per_epoch=steps_per_epoch)
        self.save_hyperparameters()
        options.pin(self)


class IsingGroundState(CostMinimizer):
    """Minimises the energy of -Σ Z_i Z_i+1 - field · Σ X_i on a ring. Other arguments: `DeviceOptions`.

    Beside the energy it logs `excess`, the distance from the exact ground energy.

    Args:
        field: The strength of the transverse field; 1 is the critical point.
    """

    scores = ("cost", "excess")

    def __init__(self, field: float = 1.0, lr: float = 0.05, steps_per_epoch: int = 5, **kwargs: Any) -> None:
        options = DeviceOptions(**kwargs)
        n = options.n_qubits
        super().__init__(
            options.build(templates.ising_hamiltonian(n, field)), lr=lr, steps_per_epoch=steps_per_epoch
        )
        self.save_hyperparameters()
        options.pin(self)
        self.ground_energy = templates.ising_ground_energy(n, field)

    def evaluate(self, batch: Any, stage: str) -> Tensor:
        energy = super().evaluate(batch, stage)
        if stage != "train":
            self.log_mean(stage, "excess", energy - self.ground_energy, 1)
        return energy
