"""Which observable to train on: candidates ranked by what a short training reaches on one common target."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..circuits.measurements import Hermitian, Projector, resolve
from ..circuits.paulis import PauliSum
from ..layers.quantum_layer import QuantumLayer
from ..noise.readout import Readout
from ..noise.rules import plain_rules
from . import points
from .costs import Cost, as_cost, cost_floor, measuring, usual_costs
from .descent import descend
from .gradients import differentiable, map_rows, own_randomness
from .resolution import Loss, Resolution, gradient_resolution


@dataclass(frozen=True)
class Candidate:
    """What one cost gave.

    Attributes:
        scores: The common target after training, for each start.
        costs: Its own cost before each step and after the last, with shape (starts, steps + 1).
        floor: The least cost that the noise after the last gates allows any state, or NaN.
        resolution: The variance of its gradient over random weights, and the shots that resolve it.
        layer: Measures this candidate, with the weights trained from the best start.
    """

    name: str
    scores: Tensor
    costs: Tensor
    floor: float
    resolution: Resolution
    layer: QuantumLayer

    @property
    def score(self) -> float:
        return self.scores.mean().item()

    @property
    def standard_error(self) -> float:
        return self.scores.std().item() / math.sqrt(len(self.scores)) if len(self.scores) > 1 else math.nan

    @property
    def cost(self) -> float:
        return self.costs[:, -1].mean().item()


@dataclass(frozen=True, repr=False)
class Ranking:
    """The `candidates` by name, the best on the `target` first. `str` gives the table."""

    candidates: dict[str, Candidate]
    target: str

    @property
    def best(self) -> Candidate:
        return next(iter(self.candidates.values()))

    def by_variance(self) -> list[Candidate]:
        """The largest gradient variance first. That depends on the scale of each cost, which the shots do not."""
        return sorted(self.candidates.values(), key=lambda each: -each.resolution.variance.mean)

    def __repr__(self) -> str:
        rows = [["candidate", self.target, "gradient variance", "shots", "own cost", "above its floor"]]
        for each in self.candidates.values():
            error, excess = each.standard_error, each.cost - each.floor
            rows.append(
                [
                    each.name,
                    f"{each.score:.3f}" + ("" if math.isnan(error) else f" ± {error:.3f}"),
                    f"{each.resolution.variance.mean:.2e}",
                    f"{float(f'{each.resolution.shots:.2g}'):g}",
                    f"{each.cost:z.3f}",
                    "" if math.isnan(excess) else f"{excess:z.3f}",
                ]
            )
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows
        )


def rank_observables(
    layer: QuantumLayer,
    candidates: Mapping[str, Any] | Iterable[Any] | None = None,
    x: Any = None,
    *,
    target: Any = None,
    loss: Loss | None = None,
    steps: int = 50,
    lr: float = 0.1,
    n_starts: int = 5,
    n_samples: int = 200,
    seed: int = 0,
) -> Ranking:
    """Train the layer's circuit under its noise on each candidate, by Adam from the same random starts.

    Noise gives each cost its own floor, so their values cannot be compared: they are ranked on `target`. The
    layer is not changed, and its own measurements are not used. With shots, only the training draws them.

    Args:
        candidates: By name or as a list. A Pauli string costs (1 - <P>)/2, a `Projector` 1 - p, and any other
            observable <O>; a list of one kind costs the mean, and a pair (measure, loss) its own loss. The
            default, for a label as the target, is the projector, X, Y and Z, each global and local.
        x: The inputs, all of which enter each step.
        target: A label, a ket or a `Projector`, for the fidelity with it; by default all zeros. A `PauliSum` or
            `Hermitian`, for its energy, where less is better. Or a function of the trained layer that gives a
            number to maximise, such as an accuracy.
        loss: `loss(outputs)` for every candidate that has none of its own, as in supervised training.
    """
    if not isinstance(layer, QuantumLayer):
        raise TypeError(
            f"rank_observables takes a QuantumLayer with the circuit and its noise, got {layer!r}"
        )
    if not isinstance(lr, Real) or not 0 < lr < math.inf:
        raise ValueError(f"lr must be finite and above 0, got {lr!r}")
    if target is None and candidates is not None:
        raise ValueError(
            "candidates of your own need target=: a state, an energy, or a function of the layer"
        )
    target = "0" * layer.n_qubits if target is None else target
    steps, starts = as_count(steps, "steps"), points.draws(layer, as_count(n_starts, "n_starts"), seed)
    points.draws(layer, as_count(n_samples, "n_samples", least=2), seed)  # refuses too many, before training
    with differentiable(), own_randomness(layer, seed):
        x = None if (x := points.inputs(layer, x)) is None else x.clone()
        name, sign, score = _scoring(layer, x, target)
        # All are built first, so that a bad one is refused before any training.
        costs = {key: as_cost(each, loss) for key, each in _named(candidates, target).items()}
        layers = {key: measuring(layer, cost.measure) for key, cost in costs.items()}
        found = []
        for key, cost in costs.items():
            with own_randomness(layer, seed):  # every candidate gets the same shots
                trained, history = _train(layers[key], x, cost, starts, steps, lr)
            with torch.no_grad():
                scores = torch.tensor(
                    [float(score(points.exact(each))) for each in trained], dtype=torch.float64
                )
            if not scores.isfinite().all():
                raise ValueError(f"training on {key} gave the target {scores.tolist()}, which must be finite")
            resolution = gradient_resolution(layers[key], x, loss=cost.loss, n_samples=n_samples, seed=seed)
            floor = cost_floor(points.in_float64(layers[key]), cost)
            found.append(
                Candidate(key, scores, history, floor, resolution, trained[(sign * scores).argmax()])
            )
    return Ranking({each.name: each for each in sorted(found, key=lambda each: -sign * each.score)}, name)


def _named(candidates: Any, target: Any) -> dict[str, Any]:
    if candidates is None:
        if not isinstance(target, str):
            raise ValueError(
                'the usual candidates need a label such as "0101" as the target; else give your own'
            )
        return usual_costs(target)
    if not isinstance(candidates, Mapping):
        is_list = isinstance(candidates, Iterable) and not isinstance(candidates, str)
        given = candidates if is_list else [candidates]
        candidates = {
            each if isinstance(each, str) else f"{i}: {type(each).__name__}": each
            for i, each in enumerate(given)
        }
    if not candidates:
        raise ValueError("candidates is empty; give at least one, or None for the usual ones")
    return {str(name): each for name, each in candidates.items()}


def _scoring(layer: QuantumLayer, x: Tensor | None, target: Any) -> tuple[str, int, Callable[[Any], Any]]:
    """The target's name, 1 if more of it is better and else -1, and its value for a trained layer."""
    if callable(target):
        return "target", 1, target
    is_energy = isinstance(target, PauliSum | Hermitian)
    measure = target if is_energy or isinstance(target, Projector) else Projector(target)
    # The target is a property of the state, which readout error does not change.
    rules = [rule for rule in plain_rules(layer.circuit, layer.noise) if not isinstance(rule, Readout)]
    judge = measuring(layer.with_shots(None).with_noise(rules), resolve(measure, layer.n_qubits))
    name, sign = ("energy", -1) if is_energy else ("fidelity", 1)
    return name, sign, lambda trained: judge(x, weight=trained.weight).mean()


def _train(
    layer: QuantumLayer, x: Tensor | None, cost: Cost, starts: Tensor, steps: int, lr: float
) -> tuple[list[QuantumLayer], Tensor]:
    """A trained copy of the layer for each start, and the costs on the way."""

    def costs(runner: QuantumLayer, weights: Tensor) -> Tensor:
        return map_rows(cost.loss, runner(x, weight=points.beside(runner, x, weights)))

    trained, histories = [], []
    # Starts share a batch, unless each needs an observable of its own.
    for group in starts.to(layer.weight).split(1 if layer.observables else len(starts)):
        runner = copy.deepcopy(layer)
        history, weights = descend(partial(costs, runner), group, [lr] * steps, runner.observables)
        histories.append(history.cpu().double())
        for row in weights:
            trained.append(copy.deepcopy(runner))
            trained[-1].weight.data.copy_(row)
    return trained, torch.cat(histories)
