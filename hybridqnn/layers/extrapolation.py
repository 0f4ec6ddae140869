"""Zero-noise extrapolation as a differentiable module."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..circuits.checks import as_count
from ..noise.scaled import as_factors
from .base import Layer

MAX_AMPLIFICATION = 1e4
"""The largest Σ |γ_k|. Beyond it the rounding of float32 alone spoils the third digit."""


class ZeroNoiseExtrapolation(nn.Module):
    """Runs `layer` with its noise times each of `scales`, and reads a polynomial fit at zero noise.

    The fit is linear in the outputs, Σ γ_k f(scales[k]), so gradients pass through it. It is called like the
    layer, and the layer's parameters are its own.

    Args:
        scales: Different factors above 0, as for `layer.with_noise_scale`.
        degree: Of the least-squares polynomial. The default goes through every point, which is Richardson's
            extrapolation; a lower one leaves more bias and adds less shot noise.

    Attributes:
        coefficients: The γ_k.
    """

    def __init__(self, layer: Layer, scales: Iterable[float] = (1, 2, 3), degree: int | None = None) -> None:
        super().__init__()
        if not isinstance(layer, Layer):
            raise TypeError(f"ZeroNoiseExtrapolation wraps one quantum layer, got {type(layer).__name__}")
        self.layer, self.scales = layer, tuple(as_factors(scales))
        if len(set(self.scales)) < max(2, len(self.scales)) or 0 in self.scales:
            raise ValueError(f"scales must be 2 or more different numbers above 0, got {list(self.scales)}")
        self.degree = len(self.scales) - 1 if degree is None else as_count(degree, "degree")
        if self.degree >= len(self.scales):
            raise ValueError(f"degree must be below the number of scales, {len(self.scales)}, got {degree}")
        powers = np.vander(np.divide(self.scales, max(self.scales)), self.degree + 1, increasing=True)
        self.coefficients = tuple(np.linalg.pinv(powers, rcond=0)[0].tolist())
        if not (amplification := sum(map(abs, self.coefficients))) <= MAX_AMPLIFICATION:
            raise ValueError(
                f"a fit of degree {self.degree} to the scales {list(self.scales)} amplifies errors "
                f"{amplification:.2g} times, and {MAX_AMPLIFICATION:g} is allowed; spread them, or lower the degree"
            )
        self._at_scales()

    @property
    def variance_factor(self) -> float:
        """Σ γ_k²: by about this much the variance from shots grows, with the layer's shots at each scale."""
        return sum(each**2 for each in self.coefficients)

    def forward(self, x: Any = None, *, weight: Any = None) -> Tensor:
        first, *others = (each(x, weight=weight) for each in self._at_scales())
        # The coefficients sum to one, and differences round less than the outputs times large coefficients.
        total = first
        for coefficient, output in zip(self.coefficients[1:], others, strict=True):
            total = torch.add(total, output - first, alpha=coefficient)
        return total

    def _at_scales(self) -> list[Layer]:
        """Kept with the layer's plans, so that they follow a schedule's noise and are never saved."""
        layer, key = self.layer, (ZeroNoiseExtrapolation, self.scales)
        if key not in layer._plans:
            layer._plans[key] = {each: layer.with_noise_scale(each) for each in self.scales if each != 1}
            for twin in layer._plans[key].values():  # so that they see what functional_call puts there
                vars(twin).update(_parameters=layer._parameters, _modules=layer._modules)
        return [layer._plans[key].get(each, layer) for each in self.scales]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._at_scales()

    def extra_repr(self) -> str:
        return f"scales={self.scales}, degree={self.degree}"
