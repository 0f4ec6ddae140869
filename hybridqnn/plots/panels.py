"""What the studies' figures share: a grid of panels, a curve with its spread, and one legend."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which readers with colour blindness can tell apart."""


def panels(
    rows: int, columns: int, title: str, size: tuple[float, float] = (3.3, 2.7), **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its (rows, columns) axes, each of `size` inches. No global state of matplotlib is touched."""
    figure = Figure((max(size[0] * columns + 1.5, 7.5), size[1] * rows + 0.5), dpi=90, layout="constrained")
    figure.suptitle(title, parse_math=False, wrap=True)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def shades(count: int) -> np.ndarray:
    """Colours for values in rising order."""
    return colormaps["viridis"](np.linspace(0, 0.88, count))


def band(axes: Axes, table: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """The mean of `y` at each `x`, shaded from the least value to the greatest."""
    values = table.groupby(x)[y]
    mean = values.mean()
    (line,) = axes.plot(mean.index, mean, linewidth=1.4, markersize=3.5, **style)
    axes.fill_between(mean.index, values.min(), values.max(), color=line.get_color(), alpha=0.18, linewidth=0)
    axes.grid(alpha=0.3)


def legend(figure: Figure, title: str | None = None) -> None:
    """One legend beside the panels, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    box = figure.legend(entries.values(), entries, title=title, loc="outside right center", frameon=False)
    for text in (*box.get_texts(), box.get_title()):
        text.set_parse_math(False)
