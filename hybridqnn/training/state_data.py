"""Data sets whose samples are quantum states, each with its own observable."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh
from torch import Tensor
from torch.nn import functional

from ..circuits.checks import as_count
from .archives import as_states
from .data import ArrayData

MAX_ISING_QUBITS = 14


class StateData(ArrayData):
    """Kets, (rows, d), or density matrices, (rows, d, d). A batch is (states, observables, targets).

    A sample's observable is a combination Σ_k c_k M_k of the network's K measurements.

    Args:
        targets: Class labels: class k has the observable M_k and the target 1. With `observables`, the value
            that each sample should give.
        observables: The coefficients c, (rows, K).
    """

    def __init__(
        self,
        states: Any,
        targets: Any,
        observables: Any = None,
        batch_size: int = 16,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        split_seed: int = 0,
    ) -> None:
        if (states := np.asarray(states)).ndim == 2:  # kets are normalised, as by `pure_state`
            norms = np.linalg.norm(states, axis=1, keepdims=True)
            states = states / np.where(norms > 0, norms, 1)
        states = as_states(states, "states")
        targets = np.asarray(targets, dtype=None if observables is None else np.float64)
        if targets.shape != states.shape[:1] or (observables is None and targets.dtype.kind == "f"):
            raise ValueError(
                f"targets must be {len(states)} class labels, or as many values with observables beside them; "
                f"got {targets.dtype} of shape {targets.shape}"
            )
        rows = np.arange(len(states))[:, None]
        super().__init__(rows, targets, batch_size, val_fraction, test_fraction, "none", split_seed)
        self.states = torch.tensor(states)
        if observables is None:
            self.observables = functional.one_hot(self.targets).double()
            self.values = torch.ones(len(states), dtype=torch.float64)
        else:
            observables = np.asarray(observables, dtype=np.float64)
            if observables.ndim != 2 or len(observables) != len(states) or not np.isfinite(observables).all():
                raise ValueError(
                    f"observables must be finite, with shape ({len(states)}, K), got {observables.shape}"
                )
            self.observables, self.values = torch.tensor(observables), self.targets[:, 0]
            self.target_scale = torch.tensor([[0.0], [1.0]])  # expectation values keep their scale

    @property
    def n_features(self) -> int:
        return self.states.shape[-1]

    @property
    def samples(self) -> Tensor:
        return self.states

    def tensors(self, split: str) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        rows = super().tensors(split)[0].long().flatten()
        return self.states[rows], self.observables[rows], self.values[rows]


class IsingPhaseData(StateData):
    """Ground states of -Σ Z_i Z_i+1 - h Σ X_i on a ring, labelled ferromagnet (h < 1) or paramagnet.

    Args:
        n_qubits: The length of the ring.
        n_states: How many fields h, evenly spaced.
        fields: The least and the greatest of them.
    """

    def __init__(
        self,
        n_qubits: int = 6,
        n_states: int = 120,
        fields: tuple[float, float] = (0.2, 1.8),
        batch_size: int = 16,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        split_seed: int = 0,
    ) -> None:
        if not 0 < fields[0] < 1 < fields[1] < math.inf:
            raise ValueError(f"fields must lie on both sides of the transition, 0 < h < 1 < h', got {fields}")
        self.fields = np.linspace(*fields, as_count(n_states, "n_states"))
        kets = ising_ground_states(n_qubits, self.fields)
        phases = np.where(self.fields < 1, "ferromagnet", "paramagnet")
        super().__init__(kets, phases, None, batch_size, val_fraction, test_fraction, split_seed)
        self.save_hyperparameters(logger=False)

    @property
    def samples(self) -> Tensor:
        """The kets' last digits may differ between machines."""
        return torch.tensor(self.fields)


def ising_ground_states(n_qubits: int, fields: np.ndarray) -> np.ndarray:
    """Kets, (fields, 2^n), for fields above 0. They are even under flipping all spins."""
    if as_count(n_qubits, "n_qubits", least=2) > MAX_ISING_QUBITS:
        raise ValueError(f"n_qubits must be at most {MAX_ISING_QUBITS}, got {n_qubits}")
    index, bits = np.arange(2**n_qubits), 1 << np.arange(n_qubits)
    spins = np.where(index[:, None] & bits, -1.0, 1.0)
    couplings = sparse.diags_array((spins * np.roll(spins, 1, 1)).sum(1))
    flips = sparse.csr_array((np.ones(spins.size), (index.repeat(n_qubits), (index[:, None] ^ bits).ravel())))
    start = np.ones(len(index))
    kets = np.array([eigsh(-couplings - h * flips, 1, which="SA", v0=start)[1][:, 0] for h in fields])
    kets = np.abs(kets + kets[:, ::-1])  # at a weak field the odd state is as low, to within rounding
    return kets / np.linalg.norm(kets, axis=1, keepdims=True)
