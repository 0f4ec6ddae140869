"""The QFIM's eigenvalues, and counts of them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..layers.quantum_layer import QuantumLayer
from .qfim import qfim

RELATIVE_TOLERANCE = 1e-13
ABSOLUTE_TOLERANCE = 1e-24
"""An eigenvalue is zero unless it is above both this and the relative tolerance times the largest one."""


def qfim_spectrum(layer: QuantumLayer, x: Any = None, **options: Any) -> Tensor:
    """The eigenvalues of `qfim(layer, x, **options)` in descending order, none below 0, with shape (..., M)."""
    return torch.linalg.eigvalsh(qfim(layer, x, **options)).flip(-1).clamp(min=0)


def rank(eigenvalues: Tensor, rtol: float = RELATIVE_TOLERANCE, atol: float = ABSOLUTE_TOLERANCE) -> Tensor:
    """How many eigenvalues on the last axis stand clear of float64 rounding."""
    largest = eigenvalues.amax(-1, keepdim=True) if eigenvalues.shape[-1] else eigenvalues
    return (eigenvalues > (rtol * largest).clamp(min=atol)).sum(-1)


def epsilon_rank(eigenvalues: Tensor, epsilon: float) -> Tensor:
    """How many eigenvalues on the last axis are above `epsilon`."""
    return (eigenvalues > epsilon).sum(-1)
