"""The figures of the Ising ansatz under depolarizing noise, from the study's tables."""

from __future__ import annotations

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .panels import COLORS, band, legend, panels, shades


def global_noise(spectra: pd.DataFrame) -> Figure:
    """The spectra, and the largest and the least non-zero eigenvalue beside their closed form."""
    figure, ((left, right),) = panels(1, 2, _title(spectra, "Global"), size=(3.9, 3.4))
    _spectra(left, spectra)
    first, noiseless = spectra.iloc[0], spectra[(spectra.p == 0) & (spectra.eigenvalue > 0)]
    p = np.linspace(0, spectra.p.max(), 100)
    kept = (1 - p) ** (2 * first.layers + 1)
    lines = []
    for (_, start), color in zip(noiseless.iloc[[0, -1]].iterrows(), COLORS, strict=False):
        rows = spectra[spectra.ordinal == start.ordinal]
        lines += right.plot(rows.p, rows.eigenvalue, "o", color=color)
        (formula,) = right.plot(
            p, start.eigenvalue * kept**2 / (kept + 2 * (1 - kept) / 2**first.qubits), "k-", lw=0.8
        )
        (bound,) = right.plot(p, start.eigenvalue * np.exp(-p * (2 * first.layers + 1)), "k:", lw=1)
    right.set(xlabel="p", ylabel="eigenvalue", yscale="log")
    right.legend(
        [*lines, formula, bound], ["λ1", f"λ{len(noiseless)}", "Eq. 54", "Theorem 3's bound"], fontsize=9
    )
    right.grid(alpha=0.3)
    legend(figure)
    return figure


def local_noise(spectra: pd.DataFrame) -> Figure:
    figure, ((axes,),) = panels(1, 1, _title(spectra, "Local"), size=(6.2, 4.0))
    _spectra(axes, spectra)
    legend(figure)
    return figure


def decay(series: dict[str, pd.DataFrame], rates: pd.DataFrame) -> Figure:
    """Mean magnitudes against the depth and the strength. Bars reach one standard deviation upwards.

    Downwards they would pass zero.
    """
    first = series["layers"].iloc[0]
    title = (
        f"Local depolarizing noise, {first.qubits} qubits: mean over the QFIM, plus one standard deviation"
    )
    figure, (row,) = panels(1, 2, title, size=(3.9, 3.4), sharey=True)
    fits = rates.set_index(["varied", "quantity"])
    for (varied, points), axes in zip(series.items(), row, strict=True):
        means = points.drop(columns=["noise", "regime"]).groupby(varied, as_index=False).mean()
        dose, found = means.p * (2 * means.layers + 1), []
        for quantity, label, color in (
            ("eigenvalue", "eigenvalues", COLORS[0]),
            ("entry", "|entries|", COLORS[1]),
        ):
            mean, std, fit = means[f"mean_{quantity}"], means[f"std_{quantity}"], fits.loc[varied, quantity]
            axes.errorbar(
                means[varied],
                mean,
                [0 * std, std],
                fmt="o",
                color=color,
                capsize=3,
                elinewidth=0.6,
                label=label,
            )
            axes.plot(means[varied], fit.prefactor * np.exp(-fit.rate * dose), "--", color=color, linewidth=1)
            found.append(f"{fit.rate:.2f}")
        bound = means.mean_eigenvalue[0] * np.exp(-2 * (dose - dose[0]))
        axes.plot(means[varied], bound, "k:", label="Theorem 4's rate, 2")
        fixed = f"p = {first.p:g}" if varied == "layers" else f"{points.layers.iloc[0]} layers"
        axes.set(title=f"{fixed}; fitted rates {' and '.join(found)}", xlabel=varied, yscale="log")
        axes.grid(alpha=0.3)
    row[0].set(ylabel="magnitude", xticks=sorted(set(series["layers"].layers)))
    legend(figure)
    return figure


def depth(table: pd.DataFrame, solved: float) -> Figure:
    title = f"Depth, rank, and Adam on the critical Ising ring from {table.seed.nunique()} random starts"
    figure, (row,) = panels(1, 3, title, size=(3.1, 3.0))
    for ((qubits, p), rows), color in zip(table.groupby(["qubits", "p"]), COLORS, strict=False):
        style = {"color": color, "marker": "o", "markersize": 3.5, "linestyle": "--" if p else "-"}
        groups = rows.groupby("layers")
        row[0].plot(groups["rank"].first(), label=f"{qubits} qubits, p = {p:g}", **style)
        row[1].plot(groups.solved.mean(), **style)
        row[2].plot(groups.excess.median(), **style)
    row[0].set(ylabel="rank of the QFIM", ylim=(0, None))
    row[1].set(ylabel=f"share of runs whose weights are\nwithin {solved:g} without noise", ylim=(-0.03, 1.03))
    row[2].set_yscale("symlog", linthresh=1e-10, linscale=1)
    row[2].set(ylabel="median excess energy", ylim=(-3e-11, None))
    row[2].locator_params("y", numticks=7)
    for axes in row:
        axes.set_xlabel("layers")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    legend(figure)
    return figure


def capacity(table: pd.DataFrame) -> Figure:
    figure, ((left, right),) = panels(1, 2, _title(table, "Local"), size=(3.9, 3.3))
    thresholds = [column for column in table if column.startswith("d1_above_")]
    names = {"d1": "D₁, the rank"} | {
        name: f"D₁ above {name.removeprefix('d1_above_')}" for name in thresholds
    }
    names |= {"d2": "D₂", "effective_dimension": "effective dimension"}
    for (column, name), color in zip(names.items(), COLORS, strict=False):
        band(
            left, table, "p", column, label=name, color=color, marker="o" if column.startswith("d1") else "s"
        )
    band(right, table, "p", "largest_eigenvalue", color="black", marker="o")
    left.set(ylabel="directions", ylim=(0, None))
    right.set(ylabel="largest eigenvalue", yscale="log")
    for axes in (left, right):
        axes.set_xscale("symlog", linthresh=(least := table.p[table.p > 0].min()))
        axes.set(xlabel="p", xlim=(-0.2 * least, 1.6 * table.p.max()))
    legend(figure)
    return figure


def _title(table: pd.DataFrame, noise: str) -> str:
    return f"{noise} depolarizing noise, {table.qubits.iloc[0]} qubits, {2 * table.layers.iloc[0]} weights"


def _spectra(axes: Axes, spectra: pd.DataFrame) -> None:
    """On a logarithmic scale that ends in a row for the zeros."""
    for (p, rows), color, marker in zip(spectra.groupby("p"), shades(spectra.p.nunique()), cycle("Do^x")):
        style = (
            {"color": color, "marker": marker} if p else {"color": COLORS[1], "marker": "s", "mfc": "none"}
        )
        axes.plot(
            rows.ordinal, rows.eigenvalue, markersize=4 if p else 6, lw=0.8, label=f"p = {p:g}", **style
        )
    least = 10 ** np.floor(np.log10(spectra.eigenvalue[spectra.eigenvalue > 0].min()))
    axes.set_yscale("symlog", linthresh=least, linscale=2)
    axes.set(
        xlabel="index", ylabel="eigenvalue of the QFIM", ylim=(-0.3 * least, 4 * spectra.eigenvalue.max())
    )
    axes.locator_params("y", numticks=8)
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
