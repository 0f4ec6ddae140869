"""Figures of a cost landscape and of a fitted decay. No global state of matplotlib is touched."""

from __future__ import annotations

import math

import numpy as np
from matplotlib.figure import Figure

from ..diagnostics.landscape import Landscape
from ..diagnostics.scaling import Decay
from .images import CARD_INCHES


def plot_landscape(landscape: Landscape, title: str = "", dpi: float = 130) -> Figure:
    """The cost as a map, with a cross at the centre weights and the flatness above it."""
    figure = Figure((CARD_INCHES, 3.3), dpi=dpi)
    axes, bar = figure.add_axes((0.15, 0.15, 0.6, 0.68)), figure.add_axes((0.77, 0.15, 0.035, 0.68))
    offsets, (first, second) = landscape.plane.offsets.numpy(), landscape.plane.names
    figure.colorbar(axes.pcolormesh(offsets, offsets, landscape.costs.numpy().T), bar)
    bar.set_xlabel("cost")
    axes.plot(0, 0, "P", color="white", markeredgecolor="black", markersize=8)
    axes.set(xlabel=f"{first} (rad)", ylabel=f"{second} (rad)")
    summary = f"flatness {landscape.flatness:.2f}, rms slope {landscape.rms_slope:.2g}"
    axes.set_title(f"{title}\n{summary}".strip(), fontsize=10, parse_math=False)
    return figure


def plot_decay(decay: Decay, xlabel: str, ylabel: str = "gradient variance") -> Figure:
    """The means with one standard error, and the fit, on a logarithmic axis."""
    figure = Figure((4.8, 3.4), dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, yscale="log" if decay.means.any() else "linear")
    axes.errorbar(
        decay.values, decay.means, decay.standard_errors, fmt="o", ms=4, capsize=3, label="measured"
    )
    if not math.isnan(decay.rate):
        ends = np.array([decay.values.min(), decay.values.max()])
        axes.plot(ends, decay.fitted(ends), label=f"fit: rate {decay.rate:.3g} ± {decay.rate_error:.2g}")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
