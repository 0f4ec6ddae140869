"""Numbers about density matrices with shape (..., d, d)."""

from __future__ import annotations

from torch import Tensor


def purity(rho: Tensor) -> Tensor:
    """Tr ρ²."""
    return (rho * rho.conj()).real.sum((-2, -1))
