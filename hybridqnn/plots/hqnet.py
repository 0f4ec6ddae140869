"""The figures of the HQNET study, from its tables. Bands reach from the worst seed to the best."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from .panels import COLORS, band, legend, panels, shades

_COLORS = dict(zip(("Z", "X", "Y", "projector"), COLORS, strict=False))
_READINGS = ("probability", "parity", "mean", "local")
_LEAST = 1e-4
"""Smaller distances are drawn on a linear scale, so that a cost at its floor has a place."""


def motivation(landscapes: pd.DataFrame, curves: pd.DataFrame, along: Sequence[int]) -> Figure:
    first = curves.iloc[0]
    title = f"4 qubits, {first.layers} layers with a {first.entangler.upper()} ring; cost: Z, {first.reading}"
    figure, ((*maps, axes),) = panels(1, 3, title, size=(3.0, 2.9))
    for (gamma, rows), panel in zip(landscapes.groupby("gamma"), maps, strict=True):
        image = _draw(panel, rows, rows.cost, vmin=landscapes.cost.min(), vmax=landscapes.cost.max())
        panel.set(xlabel=f"shift of weight {along[0]}", ylabel=f"shift of weight {along[1]}")
        panel.set_title(f"γ = {gamma:g}, range {np.ptp(rows.cost):.2g}")
        band(axes, curves[curves.gamma == gamma], "step", "cost", label=f"γ = {gamma:g}")
    figure.colorbar(image, ax=maps, shrink=0.85).ax.set_title("cost", fontsize=10)
    axes.set(xlabel="Adam step", ylabel="cost", ylim=(0, None))
    axes.legend()
    return figure


def landscapes(table: pd.DataFrame, along: Sequence[int]) -> Figure:
    """A row a width and a column a cost, on one colour scale that is logarithmic from 0.01."""
    costs, widths = table.groupby(["basis", "reading"], sort=False), sorted(set(table.qubits))
    title = f"Cost landscapes at γ = {table.gamma.iloc[0]:g}, each with its range"
    figure, grid = panels(len(widths), len(costs), title, size=(1.45, 1.65), sharex=True, sharey=True)
    norm = SymLogNorm(1e-2, vmin=-1, vmax=1)
    for ((basis, reading), cost), column in zip(costs, grid.T, strict=True):
        for (qubits, rows), axes in zip(cost.groupby("qubits"), column, strict=True):
            image = _draw(axes, rows, rows.cost - rows.cost.mean(), norm=norm, cmap="RdBu_r")
            name = "projector" if (basis, reading) == ("Z", "probability") else f"{basis}, {reading}"
            axes.set_title(f"{name}\n" * (qubits == widths[0]) + f"{np.ptp(rows.cost):.2g}", fontsize=10)
    for axes, qubits in zip(grid[:, 0], widths, strict=True):
        axes.set_ylabel(f"{qubits} qubits")
    figure.supxlabel(f"shift of weight {along[0]}")
    figure.supylabel(f"shift of weight {along[1]}")
    figure.colorbar(image, ax=grid, label="cost less its mean", aspect=35)
    return figure


def training(curves: pd.DataFrame, reading: str) -> Figure:
    """A row a damping strength and a column a width."""
    curves = _of_reading(curves, reading)
    title = (
        f"{_heading(reading)}, {curves.entangler.iloc[0].upper()} chain. Dotted: the floor that noise sets"
    )
    figure, grid = panels(2, curves.qubits.nunique(), title, size=(2.5, 2.4), sharex=True, sharey=True)
    for ((gamma, qubits), panel), axes in zip(curves.groupby(["gamma", "qubits"]), grid.flat, strict=True):
        for name, rows in panel.groupby("name", sort=False):
            band(axes, rows, "step", "cost", color=_COLORS[name], label=name)
            axes.axhline(rows.floor.iloc[0], color=_COLORS[name], linestyle=":")
        axes.set(
            title=f"{qubits} qubits, γ = {gamma:g}", xlabel="Adam step", ylabel="cost", ylim=(-0.03, 1.03)
        )
        axes.label_outer()
    legend(figure)
    return figure


def readings(finals: pd.DataFrame) -> Figure:
    """The final cost and its distance from the floor against the damping, a column a reading."""
    shown = [reading for reading in _READINGS if (finals[finals.basis == "X"].reading == reading).any()]
    first = finals.iloc[0]
    title = (
        f"After training at {first.qubits} qubits with a {first.entangler.upper()} chain, under each reading"
    )
    figure, grid = panels(2, len(shown), title, size=(2.5, 2.5), sharex=True, sharey="row")
    for reading, column in zip(shown, grid.T, strict=True):
        for name, rows in _of_reading(finals, reading).groupby("name", sort=False):
            for axes, quantity in zip(column, ("final", "distance"), strict=True):
                band(axes, rows, "gamma", quantity, label=name, color=_COLORS[name], marker="o")
        column[0].set_title(_heading(reading))
        _damping_axis(column[1], finals.gamma)
    grid[0, 0].set_ylabel("final cost")
    _distance_axis(grid[1, 0])
    legend(figure)
    return figure


def targets(finals: pd.DataFrame) -> Figure:
    """The projector and Z on one wire, for the state that damping leads to and for its opposite."""
    title = f"The control at {finals.qubits.iloc[0]} qubits: the same task with the target 1…1"
    figure, (row,) = panels(1, 3, title, size=(3.0, 3.0))
    for reading, name, color in (("probability", "projector", COLORS[3]), ("local", "Z, local", COLORS[0])):
        for target, rows in finals[finals.reading == reading].groupby("target"):
            style = {"color": color, "linestyle": "--" if target else "-", "marker": "os"[target]}
            for axes, quantity in zip(row, ("final", "distance", "final_without_noise"), strict=True):
                band(axes, rows, "gamma", quantity, label=f"{name}, {target}…{target}", **style)
                _damping_axis(axes, finals.gamma)
    row[0].set_ylabel("final cost")
    _distance_axis(row[1])
    row[2].set_ylabel("cost of those weights without noise")
    legend(figure)
    return figure


def gradient_variance(table: pd.DataFrame) -> Figure:
    """A panel a reading. Y is left to the table, as damping treats it like X."""
    shown = [reading for reading in _READINGS if (table.reading == reading).any()]
    title = "Variance of the gradient over random weights, with standard errors. Solid: Z; dashed: X"
    figure, (row,) = panels(1, len(shown), title, size=(2.5, 3.3), sharey=True)
    colors = dict(zip(sorted(set(table.gamma)), shades(table.gamma.nunique()), strict=True))
    for reading, axes in zip(shown, row, strict=True):
        panel = table[(table.basis != "Y") & (table.reading == reading)]
        for (basis, gamma), rows in panel.groupby(["basis", "gamma"]):
            style = {"fmt": "o-", "label": f"γ = {gamma:g}"} if basis == "Z" else {"fmt": "s--"}
            axes.errorbar(rows.qubits, rows.variance, rows.standard_error, color=colors[gamma], ms=3, **style)
        axes.set(title=_heading(reading), xlabel="qubits", ylabel="variance", yscale="log")
        axes.set_xticks(sorted(set(table.qubits)))
        axes.grid(alpha=0.3)
        axes.label_outer()
    legend(figure)
    return figure


def _heading(reading: str) -> str:
    return "Local cost" if reading == "local" else f"Global cost, {reading}"


def _of_reading(table: pd.DataFrame, reading: str) -> pd.DataFrame:
    """The three Paulis, and beside a global cost the projector, with their `name`."""
    projector = (table.basis == "Z") & (table.reading == "probability")
    named = table.assign(name=table.basis.mask(projector, "projector"))
    return named[(table.reading == reading) | (projector & (reading != "local"))]


def _damping_axis(axes: Axes, gammas: pd.Series) -> None:
    ticks = sorted(set(gammas))
    axes.set_xscale("symlog", linthresh=ticks[1], linscale=0.5)
    axes.set_xticks(ticks, [f"{gamma:g}" for gamma in ticks])
    axes.set(xlabel="damping γ", xlim=(-0.15 * ticks[1], 1.25 * ticks[-1]))


def _distance_axis(axes: Axes) -> None:
    axes.set_yscale("symlog", linthresh=_LEAST, linscale=0.5)
    axes.set(ylabel="distance from the floor", ylim=(0, 1))


def _draw(axes: Axes, rows: pd.DataFrame, values: pd.Series, **style: object) -> AxesImage:
    side, reach = rows.first_shift.nunique(), rows.first_shift.max()
    edge = reach * side / (side - 1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([-np.pi, 0, np.pi], ["−π", "0", "π"])
    grid = values.to_numpy().reshape(side, side).T
    return axes.imshow(grid, origin="lower", extent=(-edge, edge, -edge, edge), **style)  # type: ignore[arg-type]
