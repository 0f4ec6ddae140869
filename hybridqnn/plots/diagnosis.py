"""Figures of a diagnosis, of a ranking of observables, and of metrics against noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..diagnostics.expressibility import Expressibility
from ..diagnostics.findings import EPSILON, Diagnosis, Spectra
from ..diagnostics.limits import Limit
from ..diagnostics.resolution import Resolution
from ..diagnostics.selection import Ranking
from ..diagnostics.spectrum import without_rounding
from .panels import COLORS, panels

_SIZE = 6.0, 3.6
_LINE: dict[str, Any] = {"marker": "o", "markersize": 4, "linewidth": 1.2}
_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": "--", "linewidth": 1}


def diagnosis_figures(found: Diagnosis) -> dict[str, Figure]:
    """One for each part that was measured, by name."""
    figures = {}

    def axes(name: str, title: str) -> Axes:
        figures[name], grid = panels(1, 1, title, _SIZE)
        grid[0, 0].grid(alpha=0.3)
        return grid[0, 0]

    if found.spectra:
        _spectrum(axes("spectrum", "QFIM spectrum at the layer's weights"), found.spectra)
    if found.resolution:
        title = f"Gradient of {found.cost} over random weights"
        _variances(axes("gradient_variance", title), found.resolution, found.layer.weight_layers)
    if scan := found.noise_limit:
        label = f"factor on {scan.noise}"
        _limit(axes("noise_limit", "Shots that resolve a gradient, against noise"), scan.limit, label)
    if (scan := found.depth_limit) and len(scan.limit.points) > 1:
        _limit(
            axes("depth_limit", "Shots that resolve a gradient, against depth"),
            scan.limit,
            "factor on the depth",
        )
    if found.expressibility:
        _fidelities(
            axes("expressibility", "Fidelity of the states at two random weights, without noise"),
            found.expressibility,
        )
    return figures


def ranking_figure(ranking: Ranking) -> Figure:
    """What each start reached on the common target, beside each candidate's gradient variance."""
    found = list(ranking.candidates.values())
    figure, ((left, right),) = panels(1, 2, "Candidate costs", (3.3, 0.3 * len(found) + 0.8), sharey=True)
    for row, each in enumerate(found):
        left.plot(each.scores, [row] * len(each.scores), "o", color=COLORS[0], alpha=0.35, markersize=4)
        left.plot(each.score, row, "|", color=COLORS[1], markersize=14, markeredgewidth=2)
        variance = each.resolution.variance
        right.errorbar(
            variance.mean, row, xerr=variance.standard_error, color=COLORS[0], marker="o", markersize=4
        )
    left.set_yticks(range(len(found)), list(ranking.candidates), parse_math=False)
    left.set(xlabel=f"{ranking.target} after training: starts and mean", ylim=(len(found) - 0.5, -0.5))
    right.set(xlabel="gradient variance", xscale="log")
    for each_axes in (left, right):
        each_axes.grid(alpha=0.3)
    return figure


def noise_sweep_figure(
    metrics: Mapping[float, Mapping[str, float]], xlabel: str, trained_at: float | None
) -> Figure:
    """One panel for each metric, with a line at the model's own noise."""
    levels = sorted(metrics)
    tags = list(metrics[levels[0]])
    figure, (row,) = panels(1, len(tags), "Metrics against noise", (3.3, 3.0))
    for axes, tag in zip(row, tags, strict=True):
        axes.plot(levels, [metrics[level][tag] for level in levels], color=COLORS[0], **_LINE)
        if trained_at is not None:
            axes.axvline(trained_at, label="the model's own", **_GUIDE)
            axes.legend(frameon=False)
        axes.set_xlabel(xlabel, parse_math=False)
        axes.set_ylabel(tag, parse_math=False)
        axes.grid(alpha=0.3)
    return figure


def _spectrum(axes: Axes, spectra: Spectra) -> None:
    index = np.arange(1, spectra.noiseless.shape[1] + 1)
    curves = {"noiseless": spectra.noiseless}
    if spectra.noisy is not None and not spectra.noisy.equal(spectra.noiseless):
        curves["with noise"] = spectra.noisy
    for (label, values), color in zip(curves.items(), COLORS, strict=False):
        axes.plot(
            index,
            np.ma.masked_equal(without_rounding(values).mean(0).numpy(), 0),
            label=label,
            color=color,
            **_LINE,
        )
    axes.axhline(EPSILON, label=f"ε = {EPSILON:g}", **_GUIDE)
    axes.set(
        xlabel="index (zeros are not drawn)", ylabel="eigenvalue", yscale="log", xlim=(0.5, len(index) + 0.5)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)


def _variances(axes: Axes, resolution: Resolution, layers: np.ndarray) -> None:
    variances = resolution.variance.per_weight.numpy()
    idle = resolution.per_weight.isnan().numpy() & (variances <= 1e-22 * variances.max())
    shown = ~idle & (variances > 0)
    index = np.arange(len(variances))
    axes.scatter(index[shown], variances[shown], 18, [COLORS[depth % 2] for depth in layers[shown]])
    if not shown.all():
        place = axes.get_xaxis_transform()
        axes.plot(
            index[~shown],
            np.full((~shown).sum(), 0.02),
            "x",
            color="grey",
            transform=place,
            label="no gradient",
        )
        axes.legend(frameon=False)
    axes.set(
        xlabel="weight (the colour changes with each circuit layer)", ylabel="variance", xlim=(-1, len(index))
    )
    if shown.any():
        axes.set(yscale="log", ylim=(variances[shown].min() / 4, variances[shown].max() * 4))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _limit(axes: Axes, limit: Limit, xlabel: str) -> None:
    shots = np.ma.masked_invalid([each.shots for each in limit.points.values()])
    axes.plot(list(limit.points), shots, label="needed by the median weight", color=COLORS[0], **_LINE)
    axes.axhline(limit.budget, label=f"{limit.budget:,} shots", **_GUIDE)
    axes.set(xlabel=xlabel, ylabel="shots a circuit", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)


def _fidelities(axes: Axes, found: Expressibility) -> None:
    """On a logarithmic axis, since Haar's fidelities are near 1/d."""
    d = found.dimension
    edges = np.geomspace(1e-3 / d, 1, 41)
    shares = np.histogram(found.fidelities.clip(edges[0], 1), edges)[0] / len(found.fidelities)
    above = np.append(1, (1 - edges[1:]) ** (d - 1))
    axes.stairs(shares, edges, fill=True, color=COLORS[0], alpha=0.6, label="this circuit")
    axes.stairs(-np.diff(above), edges, color=COLORS[1], linewidth=1.5, label="Haar-random states")
    axes.set(
        xlabel="fidelity (the first bin holds all smaller ones)", ylabel="share of the pairs", xscale="log"
    )
    axes.legend(frameon=False)
