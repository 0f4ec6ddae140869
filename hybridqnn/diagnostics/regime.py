"""Which regime of overparametrization a layer is in, under its noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..layers.base import Layer
from . import points
from .onset import generic_rank, repeated
from .spectrum import as_spectrum, qfim_spectrum, rank

REGIMES = (
    "undetermined",
    "underparametrized",
    "overparametrized",
    "quasi-overparametrized",
    "intermediate",
    "noise-dominated",
)

WIDE_GAP = 10.0
"""From this gap on, the directions that noise turns on are of a lower order than the noiseless ones."""

VANISHED = 0.01
"""Noise dominates where it leaves less than this share of the largest eigenvalue."""


@dataclass(frozen=True)
class Regime:
    """One of `REGIMES`, with a sentence that gives the `reason`, and the numbers behind it.

    `gap` is λ_r / λ_r+1 in the noisy spectrum, r being the noiseless rank; it is infinite if noise turns on no
    direction. `retained` is the largest eigenvalue with noise over that without. Both are geometric means over
    the inputs, and the ranks are the largest over them.
    """

    name: str
    reason: str
    gap: float
    retained: float
    rank: int
    noiseless_rank: int

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class Saturation(NamedTuple):
    """The noiseless rank at random weights: of the circuit as it is, and the highest found with more depth."""

    rank: int
    deeper_rank: int


def regime(layer: Layer, x: Any = None, *, weight: Any = None, saturated_rank: int | None = None) -> Regime:
    """The regime at the layer's weights, or at `weight`, from its QFIM spectra with and without noise.

    `saturated_rank` is the noiseless rank at unlimited depth, as from `overparametrization_onset`. Without it,
    the circuit's trainable part is repeated to see whether more depth adds rank.
    """
    x, weight, noiseless = points.samples(layer, x), points.weights(layer, weight), layer.noiseless()
    if weight.ndim != 1:
        raise ValueError(
            f"a regime belongs to one point, so weight must have one axis, got {tuple(weight.shape)}"
        )
    noisy = qfim_spectrum(layer, x, weight=weight)  # first, since it is the likeliest to be refused
    if saturated_rank is None:
        ranks = saturation(noiseless, x)
    else:
        ranks = Saturation(generic_rank(noiseless, x), as_count(saturated_rank, "saturated_rank"))
    return regime_of_spectra(noisy, qfim_spectrum(noiseless, x, weight=weight), ranks)


def saturation(noiseless: Layer, x: Any = None) -> Saturation:
    """Try the circuit twice as deep, and if that adds no rank, four times."""
    own = deeper = generic_rank(noiseless, x)
    inputs, circuit = noiseless.circuit_inputs(points.samples(noiseless, x)), noiseless.circuit
    for times in (2, 4):
        if deeper == own:
            deeper = max(own, generic_rank(repeated(circuit, times), inputs, n_samples=1))
    return Saturation(own, deeper)


def regime_of_spectra(noisy: Any, noiseless: Any, saturation: Saturation | int | None) -> Regime:
    """The regime from descending QFIM eigenvalues at the same points, each with shape (..., M).

    `saturation` may be the saturated rank alone, if the point is a generic one, or None if that is not known.
    """
    noisy, noiseless = (as_spectrum(each).cpu() for each in (noisy, noiseless))
    if noisy.shape != noiseless.shape or not noisy.numel():
        raise ValueError(
            f"the spectra must have one shape, (..., M), got {tuple(noisy.shape)} and {tuple(noiseless.shape)}"
        )
    if not all((each.diff() <= 0).all() for each in (noisy, noiseless)):
        raise ValueError("the spectra must be numbers in descending order, as qfim_spectrum gives them")
    noisy, noiseless = (each.reshape(-1, each.shape[-1]) for each in (noisy, noiseless))
    ranks, old = rank(noisy), rank(noiseless)
    moving, opened = old > 0, (ranks > old) & (old > 0)
    edge = noisy[opened].gather(1, old[opened, None] + torch.tensor([-1, 0]))
    gap = _geometric_mean(edge[:, 0] / edge[:, 1]) if opened.any() else math.inf
    retained = _geometric_mean(noisy[moving, 0] / noiseless[moving, 0])
    new, reached = int(ranks.max()), int(old.max())
    if saturation is not None and not isinstance(saturation, Saturation):
        saturation = Saturation(reached, as_count(saturation, "the saturated rank"))
    no_spare = reached == noisy.shape[1] and not torch.allclose(noisy, noiseless, rtol=1e-9, atol=0)
    return Regime(*_verdict(gap, retained, reached, saturation, no_spare), gap, retained, new, reached)


def _verdict(
    gap: float, retained: float, reached: int, saturation: Saturation | None, no_spare: bool
) -> tuple[str, str]:
    if retained < VANISHED:
        return "noise-dominated", f"noise leaves {retained:.2g} of the largest eigenvalue"
    if saturation is None:
        return "undetermined", "it is not known whether more depth adds rank"
    own, deeper = max(saturation.rank, reached), saturation.deeper_rank
    if own < deeper:
        return (
            "underparametrized",
            f"the noiseless rank is {own}, and more depth raises it to {deeper} or more",
        )
    if own > deeper:
        return "undetermined", f"the noiseless rank, {own}, is above the saturated rank given, {deeper}"
    if not reached:
        return "undetermined", "without noise, no weight moves the state here"
    if reached < own:
        return (
            "undetermined",
            f"the noiseless rank is saturated at {own}, but only {reached} at these weights",
        )
    if no_spare:
        return "undetermined", f"the rank is saturated at {own}, with no weight left to show what noise adds"
    if gap == math.inf:
        return "overparametrized", f"the rank is saturated at {own}, and no noise adds to it"
    name = "quasi-overparametrized" if gap >= WIDE_GAP else "intermediate"
    return name, f"noise adds directions to the saturated {own}, below a gap of {gap:.3g} times"


def _geometric_mean(values: Tensor) -> float:
    return values.log().mean().exp().item()
