"""A chart with a logarithmic y axis that is cheap to draw again with new values."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from .images import CARD_DPI, CARD_INCHES

_STYLES = (
    {"marker": "o", "color": "#d55e00"},
    {"marker": "s", "color": "#0072b2", "mfc": "none"},
    {"marker": "^", "color": "#777777", "linestyle": ":"},
)
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class LogChart:
    """Up to three curves over whole-number positions. Values that are not positive are left out.

    Axes and text take ten times as long to draw as the curves, so they are kept as pixels. The y range only
    ever widens, which also lets successive pictures be compared. No global state of matplotlib is touched.
    """

    def __init__(self, positions: Sequence[int], labels: Sequence[str], xlabel: str, ylabel: str) -> None:
        self._canvas = FigureCanvasAgg(Figure((CARD_INCHES, 2.65), dpi=CARD_DPI))
        self._axes = axes = self._canvas.figure.add_axes((0.2, 0.18, 0.78, 0.6))
        axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(min(positions) - 0.5, max(positions) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda y, _: "10" + str(round(y)).translate(_SUPERSCRIPTS))
        )
        axes.grid(alpha=0.3)
        self._lines = [
            axes.plot(positions, np.zeros(len(positions)), label=label, markersize=4, linewidth=1, **style)[0]  # type: ignore[arg-type]
            for label, style in zip(labels, _STYLES, strict=False)
        ]
        figure, spacing = self._canvas.figure, {"columnspacing": 0.8, "handlelength": 1, "handletextpad": 0.4}
        figure.legend(loc="center", bbox_to_anchor=(0.5, 0.845), ncols=3, frameon=False, **spacing)
        self._title = figure.text(0.5, 0.93, "", ha="center", size=12, weight="bold", parse_math=False)
        for line in self._lines:
            line.set_animated(True)
        self._decades: tuple[int, int] | None = None

    def draw(self, title: str, *curves: ArrayLike) -> np.ndarray:
        """The picture as bytes of shape (height, width, 3)."""
        exponents = np.ma.log10(np.asarray(curves, dtype=np.float64))
        shown = exponents.compressed() if exponents.count() else np.zeros(1)
        self._cover(title, math.floor(shown.min() - 0.05), math.ceil(shown.max() + 0.05))
        self._canvas.restore_region(self._background)
        for line, values in zip(self._lines, exponents, strict=True):
            line.set_ydata(values)
            self._axes.draw_artist(line)
        return np.asarray(self._canvas.buffer_rgba())[..., :3].copy()

    def _cover(self, title: str, low: int, high: int) -> None:
        if self._decades is not None:
            low, high = min(low, self._decades[0]), max(high, self._decades[1])
        if (low, high) != self._decades or title != self._title.get_text():
            self._title.set_text(title)
            self._decades = low, high
            self._axes.set_ylim(low, high)
            self._canvas.draw()
            self._background = self._canvas.copy_from_bbox(self._canvas.figure.bbox)
