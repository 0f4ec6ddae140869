"""Whether a layer can be trained, and whether noise is the reason, in words."""

from __future__ import annotations

from ...diagnostics.regime import VANISHED

PLATEAU = 1e-6
"""Below this variance a typical slope is under 1e-3, which takes a million shots to see in a cost of order 1."""


def verdict(noisy: float, noiseless: float, sampled: float) -> str:
    """From the gradient variance over random weights: exact with and without noise, and from the layer's shots."""
    dominated = noisy < VANISHED * noiseless
    if noisy >= PLATEAU:
        if sampled > 2 * noisy:
            return "Shot noise hides the gradients"
        return "Trainable, but noise flattens the cost" if dominated else "Trainable; noise does not dominate"
    if noiseless < PLATEAU:
        return "Plateau, even without noise"
    return "Plateau, and noise is the reason" if dominated else "Plateau; noise does not dominate"
