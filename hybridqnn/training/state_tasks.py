"""Training on quantum states: the mean over samples s of f_s(Tr[C(ρ_s) O_s])."""

from __future__ import annotations

from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from ..circuits.checks import as_choice, as_count
from ..circuits.circuit import Circuit
from ..circuits.measurements import Probabilities
from ..circuits.states import pure_state
from ..layers.quantum_layer import QuantumLayer
from .options import LayerOptions
from .tasks import Task

Penalty = Literal["squared", "linear", "log"]
StateBatch = tuple[Tensor, Tensor, Tensor]


class StateLearner(Task):
    """Trains on the batches of `StateData`. A sample's value v is the expectation of its own observable.

    Args:
        network: Takes density matrices and gives K expectation values, as a layer with `state_input` does.
        penalty: For the target y, a sample's loss is (v - y)², y - v or -y log v.
    """

    metric = "loss"
    scores: tuple[str, ...] = ("loss",)

    def __init__(self, network: nn.Module, penalty: Penalty = "squared", **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.penalty = as_choice(penalty, get_args(Penalty), "penalty")

    def forward(self, x: Tensor) -> Tensor:
        """The K measurements, for kets, (batch, d), or density matrices, (batch, d, d)."""
        return self.network(pure_state(x) if x.ndim == 2 else x)

    def loss(self, batch: StateBatch) -> Tensor:
        return self._mean_penalty(self(batch[0]), batch)

    def evaluate(self, batch: StateBatch, stage: str) -> Tensor:
        outputs = self(batch[0])
        loss = self._mean_penalty(outputs, batch)
        self.log_mean(stage, "loss", loss, len(outputs))
        if self.metric == "accuracy":
            right = outputs.argmax(-1) == batch[1].argmax(-1)
            self.log_mean(stage, "accuracy", right.float().mean(), len(outputs))
        return loss

    def predict_step(self, batch: StateBatch) -> Tensor:
        return _values(self(batch[0]), batch[1])

    def _mean_penalty(self, outputs: Tensor, batch: StateBatch) -> Tensor:
        values, targets = _values(outputs, batch[1]), batch[2]
        if self.penalty == "log":
            return -torch.xlogy(targets, values).mean()
        return (targets - values).mean() if self.penalty == "linear" else (targets - values).square().mean()


class StateClassifier(StateLearner):
    """Sends a state through a template, and reads its class as the bits of the first wires.

    Other arguments are those of `LayerOptions`.

    Args:
        n_features: The states' dimension 2^n; the command line takes it from the data module.
        n_outputs: The number of classes; likewise.
        penalty: For the probability p of the right class, the loss is (1 - p)², 1 - p or -log p.
    """

    metric = "accuracy"
    scores = ("loss", "accuracy")

    def __init__(
        self, n_features: int, n_outputs: int, penalty: Penalty = "log", lr: float = 0.05, **kwargs: Any
    ) -> None:
        options = LayerOptions(**kwargs)
        if n_features != 2**options.n_qubits:
            raise ValueError(
                f"the states have dimension {n_features}, and n_qubits={options.n_qubits} needs "
                f"{2**options.n_qubits}; give the model and the data the same number of qubits"
            )
        read = Probabilities(range((as_count(n_outputs, "n_outputs", least=2) - 1).bit_length()))
        template = options.build(read)
        circuit = Circuit(options.n_qubits).state_input().append(template.circuit)
        init = None if options.init == "uniform" else template.weight
        super().__init__(QuantumLayer(circuit, read, template.noise, init=init), penalty, lr=lr)
        self.n_classes = n_outputs
        self.save_hyperparameters(logger=False)
        options.pin(self)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[..., : self.n_classes]

    def predict_step(self, batch: StateBatch) -> Tensor:
        """The probability of each class, given that the bits name one."""
        probabilities = self(batch[0])
        return probabilities / probabilities.sum(-1, keepdim=True)


def _values(outputs: Tensor, observables: Tensor) -> Tensor:
    if outputs.shape != observables.shape:
        raise ValueError(
            f"observables need one coefficient for each of the network's outputs, {tuple(outputs.shape)}, "
            f"got {tuple(observables.shape)}"
        )
    return (outputs * observables).sum(-1)
