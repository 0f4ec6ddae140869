"""How a gradient variance falls with qubits, depth or noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ..circuits import limits
from ..circuits.checks import as_count
from ..layers.base import Layer
from .gradients import gradient_variance


@dataclass(frozen=True)
class Decay:
    """Measured `means` with their `standard_errors` at `values`, and the fit prefactor · exp(-rate · value).

    `misfit` is χ² for each degree of freedom: near 1 the decay is exponential, and far above 1 it is not, so
    that `rate` is only an average. `rate_error` is a standard error, widened by √misfit where that is above 1.
    What the points cannot give is NaN: a rate needs two that are above 0, and a misfit three.
    """

    values: np.ndarray
    means: np.ndarray
    standard_errors: np.ndarray
    rate: float
    rate_error: float
    prefactor: float
    misfit: float

    def fitted(self, values: ArrayLike) -> np.ndarray:
        return self.prefactor * np.exp(-self.rate * np.asarray(values))


def fit_decay(values: ArrayLike, means: ArrayLike, standard_errors: ArrayLike) -> Decay:
    """Fit a line to log `means` by least squares, weighting each point by its relative error."""
    values, means, errors = (np.asarray(each, dtype=np.float64) for each in (values, means, standard_errors))
    if values.ndim != 1 or not values.shape == means.shape == errors.shape:
        raise ValueError(
            "values, means and standard_errors must be lists of one length, "
            f"got the shapes {values.shape}, {means.shape} and {errors.shape}"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"values must be finite, got {values}")
    used = means > 0
    if not np.isfinite([means, errors]).all() or (means < 0).any() or (errors[used] <= 0).any():
        raise ValueError(f"means must be finite and at least 0, with errors above 0, got {means} ± {errors}")
    if len(set(values[used])) < 2:
        return Decay(values, means, errors, math.nan, math.nan, math.nan, math.nan)
    t, logs, weights = values[used], np.log(means[used]), means[used] / errors[used]
    (slope, intercept), covariance = np.polyfit(t, logs, 1, w=weights, cov="unscaled")
    residuals = weights * (logs - slope * t - intercept)
    misfit = float(residuals @ residuals) / (len(t) - 2) if len(t) > 2 else math.nan
    rate_error = math.sqrt(covariance[0, 0] * np.fmax(misfit, 1))
    return Decay(values, means, errors, -float(slope), rate_error, float(np.exp(intercept)), misfit)


def gradient_variance_scaling(
    build: Callable[[Any], Layer],
    values: Iterable[float],
    x: Any = None,
    *,
    loss: Callable[[Tensor], Tensor] | None = None,
    n_samples: int = 200,
    seed: int = 0,
) -> Decay:
    """`gradient_variance` of `build(value)` for each value, with error bars and an exponential fit.

    Args:
        build: Makes the layer for a number of qubits, a depth, a noise strength or any other number.
        x: The inputs, or a function that gives them for a value, where their shape depends on it.
        seed: Each value has draws of its own, so that the errors are independent.
    """
    values, seed = limits.SCAN.listed(values), as_count(seed, "seed", least=0)
    if len(set(values)) < 2 or not all(isinstance(v, Real) and math.isfinite(v) for v in values):
        raise ValueError(f"a decay rate needs at least 2 different values, all finite, got {values}")
    n_samples = as_count(n_samples, "n_samples", least=3)  # two give no standard error to weight the fit by
    variances = []
    for value, own_seed in zip(values, np.random.SeedSequence(seed).generate_state(len(values)), strict=True):
        layer = build(value)
        if not callable(layer):
            raise TypeError(f"build must return a layer, got {layer!r} for {value}")
        inputs = x(value) if callable(x) else x
        variances.append(gradient_variance(layer, inputs, loss=loss, n_samples=n_samples, seed=int(own_seed)))
    return fit_decay(values, [each.mean for each in variances], [each.standard_error for each in variances])
