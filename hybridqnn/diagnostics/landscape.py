"""The cost on a plane through the weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.checks import as_count, as_magnitude
from ..circuits.measurements import State
from ..free_memory import require
from ..layers.base import Layer
from . import points
from .gradients import map_rows, own_randomness

FLAT_SLOPE = 0.01
"""The ground is flat where the cost changes by less than this for each radian."""

_ENTRIES = 1 << 22
"""The most weights and outputs that one call holds. Only a larger grid is taken in pieces."""


@dataclass(frozen=True)
class Plane:
    """The weights center + offsets[i] · directions[0] + offsets[j] · directions[1], in float64."""

    center: Tensor  # (M,)
    directions: Tensor  # (2, M), each of length 1
    offsets: Tensor  # (n,)
    names: tuple[str, str]

    @classmethod
    def through(cls, center: Tensor, along: Any, span: float, n_points: int, seed: int) -> Plane:
        """The arguments are those of `cost_landscape`."""
        if center.ndim != 1 or len(center) < 2:
            raise ValueError(f"a landscape needs one point of at least 2 weights, got {tuple(center.shape)}")
        span, n_points = as_magnitude(span, "span", zero=False), as_count(n_points, "n_points", least=3)
        require(16 * n_points**2 * (len(center) + 2), f"a grid of {n_points:,}² points", "lower n_points")
        offsets = torch.linspace(-span, span, n_points, dtype=torch.float64)
        directions, names = _directions(along, len(center), as_count(seed, "seed", least=0))
        return cls(center.cpu(), directions, offsets, names)

    @property
    def weights(self) -> Tensor:
        """Shape (n · n, M), row by row."""
        return self.center + torch.cartesian_prod(self.offsets, self.offsets) @ self.directions


@dataclass(frozen=True)
class Landscape:
    """`costs[i, j]` is the cost at `plane.offsets[i]` along the first direction and `[j]` along the second."""

    plane: Plane
    costs: Tensor  # (n, n), float64

    @classmethod
    def of(cls, plane: Plane, costs: Tensor) -> Landscape:
        """From the costs at `plane.weights`."""
        costs = costs.detach().cpu().double().view(len(plane.offsets), -1)
        if not costs.isfinite().all():
            raise ValueError(f"the cost is {costs[~costs.isfinite()][0]} at a point of the landscape")
        return cls(plane, costs)

    @property
    def slopes(self) -> Tensor:
        """The length of the cost's gradient within the plane, on each cell of the grid: (n - 1, n - 1)."""
        step = self.plane.offsets[1] - self.plane.offsets[0]
        down, across = self.costs.diff(dim=0) / step, self.costs.diff(dim=1) / step
        first, second = (down[:, 1:] + down[:, :-1]) / 2, (across[1:] + across[:-1]) / 2
        cosine = self.plane.directions[0] @ self.plane.directions[1]
        return torch.hypot(first, (second - cosine * first) / (1 - cosine**2).sqrt())

    @property
    def flatness(self) -> float:
        """The share of the plane where the slope is below `FLAT_SLOPE`: 1 is a plateau."""
        return (self.slopes < FLAT_SLOPE).double().mean().item()

    @property
    def rms_slope(self) -> float:
        """The root mean square of the slopes. It still tells two landscapes apart when both are flat."""
        return self.slopes.square().mean().sqrt().item()

    @property
    def spread(self) -> float:
        """The highest cost less the lowest."""
        return (self.costs.max() - self.costs.min()).item()


@torch.no_grad()
def cost_landscape(
    layer: Layer,
    x: Any = None,
    *,
    loss: Callable[[Tensor], Tensor] | None = None,
    weight: Any = None,
    along: Any = (0, 1),
    span: float = math.pi,
    n_points: int = 41,
    seed: int = 0,
) -> Landscape:
    """The mean of `loss(layer(x))` on a square grid around the weights, in the layer's dtype and without shots.

    Args:
        loss: As for `gradient_variance`: it sees the outputs at one point, and the default is their mean.
        weight: The grid's centre, by default the layer's weights.
        along: The indices of two weights; two directions with shape (2, M), such as QFIM eigendirections,
            which are scaled to length 1; or "random" for two orthogonal ones drawn from `seed`.
        span: The grid reaches this far to each side, in radians.
        n_points: The number of points on a side.
    """
    x, layer = points.inputs(layer, x), points.exact(layer)
    plane = Plane.through(points.weights(layer, weight), along, span, n_points, seed)
    leading = layer.batch(x)[1]
    width = len(plane.center) + layer.n_outputs ** (1 + isinstance(layer.measurements[0], State))
    grid = plane.weights.to(layer.weight).view(n_points**2, *(1,) * len(leading), -1)
    pieces = grid.split(max(1, _ENTRIES // (width * max(1, math.prod(leading)))))
    with own_randomness(layer, seed):
        costs = [map_rows(loss or layer.mean_measurement, layer(x, weight=piece)) for piece in pieces]
    return Landscape.of(plane, torch.cat(costs))


def _directions(along: Any, count: int, seed: int) -> tuple[Tensor, tuple[str, str]]:
    if isinstance(along, str) and along == "random":
        normal = torch.randn(count, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
        return torch.linalg.qr(normal).Q.T, ("random direction 1", "random direction 2")
    given = along.numpy(force=True) if isinstance(along, Tensor) else np.asarray(along)
    if given.shape == (2,) and given.dtype.kind in "iu" and ((given >= -count) & (given < count)).all():
        first, second = (given % count).tolist()
        directions = (np.arange(count) == [[first], [second]]).astype(float)
        names = f"weight {first}", f"weight {second}"
    elif given.shape == (2, count) and given.dtype.kind in "iuf" and np.isfinite(given).all():
        directions, names = given.astype(float), ("direction 1", "direction 2")
    else:
        shown = f"the shape {given.shape}" if given.size > 4 else repr(along)
        raise ValueError(
            f"along must be two indices of weights, from 0 to {count - 1}, two finite directions with shape "
            f"(2, {count}), or 'random', got {shown}"
        )
    units = torch.nn.functional.normalize(torch.from_numpy(directions), eps=1e-300)
    if torch.linalg.matrix_rank(units, rtol=1e-6) < 2:
        raise ValueError(f"along must span a plane, but {names[0]} and {names[1]} are parallel or zero")
    return units, names
