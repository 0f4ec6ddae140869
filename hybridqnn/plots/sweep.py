"""A sweep's metrics against its first key."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from .panels import COLORS, legend, panels


def mean_and_spread(table: pd.DataFrame, keys: Sequence[str], metrics: Sequence[str]) -> Figure:
    """A panel a metric, and a line for each setting of the other keys. Bars are standard deviations."""
    x, others = keys[0], list(keys[1:])
    values = table[x].drop_duplicates()
    numeric = values.dtype.kind in "if"
    names = values.astype(str).str.slice(0, 30)
    positions = table[x] if numeric else table[x].map({value: i for i, value in enumerate(values)})
    columns = 2 if len(metrics) == 4 else min(len(metrics), 3)
    title = "Mean and standard deviation over seeds"
    figure, grid = panels(math.ceil(len(metrics) / columns), columns, title, size=(3.8, 2.9))
    for axes, metric in zip(grid.flat, metrics, strict=False):
        for i, (setting, runs) in enumerate(table.groupby(others, sort=False) if others else [((), table)]):
            scores = runs[metric].groupby(positions).agg(["mean", "std"])
            style = {"color": COLORS[i % len(COLORS)], "marker": "os^Dv"[i // len(COLORS) % 5]}
            label = ", ".join(str(value)[:30] for value in setting)
            axes.errorbar(scores.index, scores["mean"], scores["std"], capsize=3, label=label, **style)
        axes.set_xlabel(x, parse_math=False)
        axes.set_ylabel(metric, parse_math=False)
        axes.grid(alpha=0.3)
        if not numeric:
            axes.set_xticks(range(len(names)), names, rotation=20, ha="right", parse_math=False)
        elif values.min() >= 0 and values.max() >= 50 * (least := values[values > 0].min()):
            axes.set_xscale("symlog", linthresh=least) if values.min() == 0 else axes.set_xscale("log")
        elif values.dtype.kind == "i":
            axes.locator_params("x", integer=True)
    for axes in grid.flat[len(metrics) :]:
        axes.remove()
    if others:
        legend(figure, ",\n".join(others))
    return figure
