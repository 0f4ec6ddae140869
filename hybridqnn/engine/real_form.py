"""Hermitian matrices held as real ones, R = Re H + Im H.

The real part is symmetric and the imaginary part antisymmetric, so nothing is lost, and Σ R² = Σ |H|².
"""

from __future__ import annotations

import torch
from torch import Tensor


def to_complex(held: Tensor) -> Tensor:
    return torch.complex(held + held.mT, held - held.mT) / 2


def conjugated(held: Tensor, real: Tensor, imaginary: Tensor | None) -> Tensor:
    """V†HV for matrices (..., count, d, d) and V = P + iQ with shape (..., d, d).

    With C = V†RV it is held as Re C - (Im C)ᵀ. That takes five real matrix products, or two if V is real,
    where the complex form takes eight.
    """

    def times(matrices: Tensor, factor: Tensor) -> Tensor:  # all `count` of them in one product
        return (matrices.flatten(-3, -2) @ factor).unflatten(-2, matrices.shape[-3:-1])

    x = times(held, real).mT.contiguous()
    first = times(x, real)
    if imaginary is None:
        return first.mT
    y = times(held, imaginary).mT.contiguous()
    second = times(y, imaginary)
    crossed = times(x + y, real - imaginary) - first + second
    return (first + second - crossed.mT).mT


def turned(held: Tensor, angles: Tensor) -> Tensor:
    """Each entry H_mn times exp(-i·angles_mn), for antisymmetric angles."""
    return held * angles.cos().to(held.dtype) - held.mT * angles.sin().to(held.dtype)
