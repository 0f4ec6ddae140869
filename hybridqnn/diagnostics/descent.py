"""Short trainings from many starts at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


@torch.enable_grad()
def descend(
    cost: Callable[[Tensor], Tensor], start: Tensor, step_sizes: Iterable[float], also: Iterable[Tensor] = ()
) -> tuple[Tensor, Tensor]:
    """Adam from each row of `start`. Returns the costs, (rows, steps + 1), and the last weights.

    Adam treats each entry alone, so one batch gives what one training a row would. The parameters in `also` are
    shared by all rows, and are trained in place.
    """
    weights = start.clone().requires_grad_()
    trained = [weights, *(each for each in also if each.requires_grad)]
    optimizer, costs = torch.optim.Adam(trained), []
    for step_size in step_sizes:
        optimizer.param_groups[0]["lr"] = step_size
        optimizer.zero_grad()
        values = cost(weights)
        values.sum().backward(inputs=trained)
        optimizer.step()
        costs.append(values.detach())
    weights = weights.detach()
    return torch.stack([*costs, cost(weights).detach()], -1), weights
