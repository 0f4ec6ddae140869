"""The QFIM's eigenvalues and eigendirections, and counts of them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..circuits.checks import Wires, as_magnitude
from ..free_memory import require
from ..layers.arguments import check_finite
from ..layers.base import Layer
from . import points
from .gradients import differentiable
from .qfim import CUTOFF, qfim
from .states import purity

RELATIVE_TOLERANCE = 1e-13
ABSOLUTE_TOLERANCE = 1e-24
"""An eigenvalue is zero unless it is above both this and the relative tolerance times the largest one."""


class Eigendirections(NamedTuple):
    eigenvalues: Tensor  # (..., M), descending
    directions: Tensor  # (..., M, M): row k is the unit vector of eigenvalue k, its largest entry positive
    purity_change: Tensor  # (..., M): d Tr ρ² / dt at the weights θ + t · directions[k]


def qfim_spectrum(layer: Layer, x: Any = None, **options: Any) -> Tensor:
    """The eigenvalues of `qfim(layer, x, **options)` in descending order, none below 0, with shape (..., M)."""
    return eigenvalues(qfim(layer, x, **options))


def qfim_eigendirections(
    layer: Layer,
    x: Any = None,
    *,
    weight: Any = None,
    wires: Wires | None = None,
    cutoff: float = CUTOFF,
) -> Eigendirections:
    """The QFIM's eigenvalues and eigenvectors, and how fast the purity changes along each, in float64.

    The arguments are those of `qfim`. Directions that share an eigenvalue are any basis of their space.
    """
    matrices = qfim(layer, x, weight=weight, wires=wires, cutoff=cutoff)
    require(4 * matrices.nbytes, "finding the QFIM's eigenvectors", "use fewer inputs or weights")
    values, vectors = torch.linalg.eigh(matrices)
    slope = _purity_gradient(layer, x, weight, wires)
    directions = vectors.flip(-1).mT
    directions = directions * directions.gather(-1, directions.abs().argmax(-1, keepdim=True)).sign()
    return Eigendirections(values.flip(-1).clamp(min=0), directions, (directions @ slope[..., None])[..., 0])


def eigenvalues(matrices: Tensor) -> Tensor:
    """Those of Fisher matrices with shape (..., M, M), in descending order and none below 0."""
    return torch.linalg.eigvalsh(matrices).flip(-1).clamp(min=0)


def rank(spectrum: Any, rtol: float = RELATIVE_TOLERANCE, atol: float = ABSOLUTE_TOLERANCE) -> Tensor:
    """How many eigenvalues on the last axis are above both `atol` and `rtol` times the largest."""
    spectrum = as_spectrum(spectrum)
    largest = spectrum.amax(-1, keepdim=True) if spectrum.shape[-1] else spectrum
    return (spectrum > (as_magnitude(rtol, "rtol") * largest).clamp(min=as_magnitude(atol, "atol"))).sum(-1)


def epsilon_rank(spectrum: Any, epsilon: float) -> Tensor:
    """How many eigenvalues on the last axis are above `epsilon`. Rounding never counts, however small that is."""
    return rank(spectrum, atol=max(as_magnitude(epsilon, "epsilon"), ABSOLUTE_TOLERANCE))


def without_rounding(spectrum: Tensor) -> Tensor:
    """Descending eigenvalues, with those that `rank` does not count set to zero."""
    return spectrum * (torch.arange(spectrum.shape[-1], device=spectrum.device) < rank(spectrum)[..., None])


def as_spectrum(values: Any) -> Tensor:
    """Finite numbers in float64, with shape (..., M)."""
    require(18 * math.prod(getattr(values, "shape", ())), "counting these eigenvalues", "take them in pieces")
    spectrum = torch.as_tensor(values, dtype=torch.float64)
    if not spectrum.ndim:
        raise ValueError(f"a spectrum must have shape (..., M), got the single number {spectrum.item():g}")
    check_finite(spectrum, "a spectrum")
    return spectrum


def _purity_gradient(layer: Layer, x: Any, weight: Any, wires: Wires | None) -> Tensor:
    with differentiable():
        x, weight = points.own_weights(layer, x, weight)
        if layer.derivatives(wires).is_pure:  # and perhaps too large for a density matrix
            return torch.zeros_like(weight)
        states = points.in_float64(layer).density_matrix(x, weight=weight, wires=wires)
        return torch.autograd.grad(purity(states).sum(), weight)[0]
