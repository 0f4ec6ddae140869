"""How many directions a layer can use on a data set. Every leading axis of `x` counts as data."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits import limits
from ..circuits.checks import Wires
from ..free_memory import require
from ..layers.base import Layer
from . import points
from .classical_fisher import classical_fisher
from .spectrum import (
    ABSOLUTE_TOLERANCE,
    RELATIVE_TOLERANCE,
    eigenvalues,
    epsilon_rank,
    qfim_spectrum,
    rank,
    without_rounding,
)

_ENTRIES = 1 << 23
"""Entries of the inputs' Fisher matrices to hold at a time, before their mean is taken."""


def capacity_d1(
    layer: Layer,
    x: Any = None,
    *,
    weight: Any = None,
    rtol: float = RELATIVE_TOLERANCE,
    atol: float = ABSOLUTE_TOLERANCE,
) -> Tensor:
    """D1: the mean over the data of the QFIM's rank, for each row of `weight`. Not the rank of the mean QFIM."""
    return rank(_qfim_spectra(layer, x, weight), rtol, atol).double().mean(-1)


def epsilon_capacity(layer: Layer, x: Any = None, *, epsilon: float, weight: Any = None) -> Tensor:
    """The mean over the data of the number of QFIM eigenvalues above `epsilon`, for each row of `weight`."""
    return epsilon_rank(_qfim_spectra(layer, x, weight), epsilon).double().mean(-1)


def capacity_d2(
    layer: Layer,
    x: Any = None,
    *,
    wires: Wires | None = None,
    probabilities: Callable[[Tensor], Tensor] | None = None,
    weight: Any = None,
    n_samples: int = 5,
    seed: int = 0,
    rtol: float = RELATIVE_TOLERANCE,
    atol: float = ABSOLUTE_TOLERANCE,
) -> int:
    """D2: the largest rank, over the weights, of the mean of `classical_fisher` over the data.

    The weights are `n_samples` uniform draws from [0, 2π), or the rows of `weight`. Almost every draw has the
    largest rank, so few are needed.
    """
    weight = points.draws(layer, n_samples, seed) if weight is None else weight
    return int(rank(_fisher_spectra(layer, x, weight, wires, probabilities), rtol, atol).max())


def effective_dimension(
    layer: Layer,
    x: Any = None,
    *,
    n_data: Any,
    gamma: float = 1.0,
    normalized: bool = True,
    wires: Wires | None = None,
    probabilities: Callable[[Tensor], Tensor] | None = None,
    weight: Any = None,
    n_samples: int = 100,
    seed: int = 0,
) -> Tensor:
    """The effective dimension of Abbas et al., 2 log E_θ[√det(1 + κ Î(θ))] / log κ, over M if `normalized`.

    Here κ = γ n / (2π log n) for n = `n_data`, a number or several; the result has its shape. Î is the mean of
    `classical_fisher` over the data, scaled so that its trace is M on average over θ. That scaling hides noise
    which shrinks all eigenvalues alike. θ runs over `n_samples` uniform draws, or over the rows of `weight`.
    """
    if not 0 < gamma <= 1:
        raise ValueError(f"gamma must be above 0 and at most 1, got {gamma!r}")
    limits.SCAN.check(math.prod(np.shape(n_data)))
    n = torch.as_tensor(n_data, dtype=torch.float64, device="cpu")
    kappa = gamma * n / (2 * math.pi * n.log())
    if not (good := (n > math.e) & (kappa > 1)).all():
        raise ValueError(
            f"n_data must be finite, and so large that γ n / (2π log n) is above 1, which takes 19 at gamma=1, "
            f"got {n[~good][0]:g} with gamma={gamma:g}"
        )
    weight = points.draws(layer, n_samples, seed) if weight is None else weight
    spectra = without_rounding(_fisher_spectra(layer, x, weight, wires, probabilities)).cpu()
    scaled = spectra / spectra.mean() if spectra.any() else spectra
    require(16 * kappa.numel() * scaled.numel(), "the effective dimension", "give fewer n_data or n_samples")
    log_volumes = (kappa[..., None, None] * scaled).log1p().sum(-1) / 2
    dimension = 2 * (log_volumes.logsumexp(-1) - math.log(len(spectra))) / kappa.log()
    return dimension / spectra.shape[-1] if normalized else dimension


def _qfim_spectra(layer: Layer, x: Any, weight: Any) -> Tensor:
    """Shape (..., N, M) for weights with shape (..., M)."""
    return qfim_spectrum(layer, points.samples(layer, x), weight=points.weights(layer, weight)[..., None, :])


def _fisher_spectra(layer: Layer, x: Any, weight: Any, wires: Wires | None, probabilities: Any) -> Tensor:
    """The eigenvalues of the mean Fisher matrix at each of the weights, with shape (draws, M)."""
    x, weight = points.samples(layer, x), points.weights(layer, weight)
    if not weight.numel():
        raise ValueError(f"weight must have at least 1 row, got the shape {tuple(weight.shape)}")
    count, n_inputs = weight.shape[-1], 1 if x is None else len(x)
    require(
        32 * limits.FISHER_SIDE.check(count) ** 2,
        f"the mean Fisher matrix of {count:,} weights",
        "use fewer layers",
    )
    rows = max(1, _ENTRIES // count**2)

    def total(piece: Tensor) -> Tensor:
        parts = [None] if x is None else x.split(rows)
        each = (
            classical_fisher(layer, part, weight=piece, wires=wires, probabilities=probabilities)
            for part in parts
        )
        return sum((matrices.sum(1) for matrices in each), weight.new_zeros(()))

    pieces = weight.reshape(-1, 1, count).split(max(1, rows // n_inputs))
    return torch.cat([eigenvalues(total(piece) / n_inputs) for piece in pieces])
