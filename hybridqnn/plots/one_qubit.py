"""The figures of the one-qubit model, from its tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .panels import COLORS, legend, panels

_NAMES = {"theta1": "θ₁", "theta2": "θ₂", "theta3": "θ₃", "generic": "generic θ"}


def trajectories(table: pd.DataFrame, spectra: pd.DataFrame) -> Figure:
    """A row a noise strength and a column a point."""
    title = "The state's way through the circuit. The sphere has the initial state's radius, 0.9"
    figure, grid = panels(2, 4, title, size=(2.4, 2.5), subplot_kw={"projection": "3d"})
    ranks = spectra.groupby(["p", "point"])["rank"].first()
    for (p, of_noise), row in zip(table.groupby("p"), grid, strict=True):
        for (point, way), axes in zip(of_noise.groupby("point", sort=False), row, strict=True):
            _sphere(axes, 0.9, f"{_NAMES[point]}, p = {p:g}: rank {ranks[p, point]}")
            axes.plot(way.x, way.y, way.z, ":", color="black", linewidth=1.2, label="bit flips")
            for gate, arc in way.iloc[:-1].groupby("gate"):
                name = f"gate {gate}, R{'XZ'[gate % 2]}"
                axes.plot(arc.x, arc.y, arc.z, color=COLORS[gate - 1], linewidth=2.2, label=name)
            for end, marker, name in ((way.iloc[0], "o", "start"), (way.iloc[-1], "*", "end")):
                axes.plot(end.x, end.y, end.z, marker, color="black", mfc="white", markersize=8, label=name)
    legend(figure)
    return figure


def directions(table: pd.DataFrame, spectra: pd.DataFrame) -> Figure:
    """For the last two points, the state along each eigendirection, and below it the purity."""
    title = "The final state along the QFIM's eigendirections. Each sphere holds the states of its purity"
    figure, grid = panels(2, 4, title, size=(2.5, 2.6))
    cases = table[table.point.isin(["theta3", "generic"])].groupby(["point", "p"], sort=False)
    for ((point, p), case), (flat, below) in zip(cases, grid.T, strict=True):
        above = figure.add_subplot(flat.get_subplotspec(), projection="3d")
        flat.remove()
        spectrum = spectra[(spectra.point == point) & (spectra.p == p)]
        values = ", ".join(f"{value:.2g}" for value in spectrum.eigenvalue[:3])
        middle = case.loc[case["shift"].abs().idxmin()]
        _sphere(above, np.sqrt(2 * middle.purity - 1), f"{_NAMES[point]}, p = {p:g}\nλ = {values}")
        above.view_init(25, np.degrees(np.arctan2(middle.y, middle.x)) - 35)
        for ordinal, rows in case[case.ordinal <= 3].groupby("ordinal"):
            style = {"color": COLORS[ordinal - 1], "linewidth": 2, "label": f"direction {ordinal}"}
            above.plot(rows.x, rows.y, rows.z, **style)
            below.plot(rows["shift"], rows.purity - middle.purity, **style)
        below.sharey(grid[1, 0])
        below.set(xlabel="shift of the weights", ylabel="change of purity")
        below.grid(alpha=0.3)
        below.label_outer()
    legend(figure)
    return figure


def decay(table: pd.DataFrame) -> Figure:
    figure, (row,) = panels(
        1, 4, "The QFIM's non-zero eigenvalues under bit flips", size=(2.4, 2.6), sharey=True
    )
    for (point, of_point), axes in zip(table.groupby("point", sort=False), row, strict=True):
        for ordinal, rows in of_point[of_point.eigenvalue > 0].groupby("ordinal"):
            axes.plot(rows.p, rows.eigenvalue, color=COLORS[ordinal - 1], label=f"λ{ordinal}")
        axes.set(title=_NAMES[point], xlabel="flip probability p", ylabel="eigenvalue", yscale="log")
        axes.set(xlim=(0, 0.5), ylim=(1e-6, 10))
        axes.grid(alpha=0.3)
        axes.label_outer()
    legend(figure)
    return figure


def _sphere(axes: Any, radius: float, title: str) -> None:
    around, down = np.meshgrid(np.linspace(0, 2 * np.pi, 37), np.linspace(0, np.pi, 19))
    surface = radius * np.array([np.cos(around) * np.sin(down), np.sin(around) * np.sin(down), np.cos(down)])
    axes.computed_zorder = False  # the curves stay in front of the wires
    axes.plot_wireframe(*surface, rstride=3, cstride=3, color="0.85", linewidth=0.5, zorder=0)
    for name, tip in zip("xyz", np.eye(3), strict=True):
        axes.plot(*np.outer(tip, [0, 1]), color="0.5", linewidth=0.8)
        axes.text(*(1.15 * tip), name, ha="center", va="center")
    axes.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1))
    axes.set_title(title, fontsize=10, pad=20)
    axes.set_box_aspect((1, 1, 1), zoom=1.45)
    axes.view_init(20, 35)
    axes.set_axis_off()
