"""The parameters of a layer's trainable observables, and the sums that they weight."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..circuits.measurements import Measure, Measurement, as_list, resolve, width
from ..circuits.paulis import PauliSum
from ..circuits.trainable_observable import TrainableObservable
from ..engine.constants import Constant
from ..free_memory import require
from .arguments import is_finite

Measured = Measure | TrainableObservable | Iterable[str | Measurement | TrainableObservable]


class Observables(nn.ParameterList):
    """One parameter for each `TrainableObservable` in a layer's `measure`, in their order.

    Attributes:
        given: The measurements, checked.
        plain: What is simulated: the constant measurements, then each string of the trainable ones, once.
    """

    def __init__(self, measure: Measured, n_qubits: int, like: Tensor) -> None:
        given = as_list(measure)
        trained = [each for each in given if isinstance(each, TrainableObservable)]
        super().__init__(like.new_tensor(each.start) for each in trained)
        self.trained = trained
        constant = [each for each in given if not isinstance(each, TrainableObservable)]
        strings = list(dict.fromkeys(string for each in trained for string in each.strings))
        sums = [PauliSum.from_terms([(string, 1.0)]) for string in strings]
        self.plain = resolve(None if measure is None else constant + sums, n_qubits)
        require(16 * sum(map(width, self.plain)), "one row of the output", "give Probabilities fewer wires")
        checked = iter(self.plain)
        self.given: tuple[Any, ...] = (
            tuple(each if isinstance(each, TrainableObservable) else next(checked) for each in given)
            if trained
            else self.plain
        )
        if trained:
            self._strings = strings
            place = {string: i for i, string in enumerate(strings)}
            places = [
                k * len(strings) + place[string] for k, each in enumerate(trained) for string in each.strings
            ]
            self._places, self._order = Constant(np.array(places)), Constant(_order(self.given))
            self._norms = Constant(np.array([[math.hypot(*each.start)] for each in trained]))
            self._is_free = Constant(np.array([[not each.fixed_norm] for each in trained]))

    def coefficients(self) -> Tensor:
        """The c of each observable as a row over all strings, brought to its first length if that is fixed."""
        entries = torch.cat(list(self._parameters.values()))  # type: ignore[arg-type]
        matrix = entries.new_zeros(len(self) * len(self._strings))
        matrix = matrix.index_add(0, self._places.on(entries.device), entries).view(len(self), -1)
        is_free, norms = self._is_free.on(entries.device), self._norms.like(entries)
        lengths = torch.linalg.vector_norm(matrix, dim=1, keepdim=True).masked_fill(is_free, 1)
        return matrix * (norms.masked_fill(is_free, 1) / lengths)

    def current(self) -> tuple[Measurement, ...]:
        """The measurements, with each trainable observable as the `PauliSum` that it is now."""
        if not self.trained:
            return self.given
        if self[0].is_meta:  # which holds no values
            terms = (zip(each.strings, each.start, strict=True) for each in self.trained)
        else:
            terms = (zip(self._strings, row, strict=True) for row in self.coefficients().tolist())
        sums = map(PauliSum.from_terms, terms)
        return tuple(next(sums) if isinstance(each, TrainableObservable) else each for each in self.given)

    def combine(self, values: Tensor) -> Tensor:
        """From the columns of `plain` to those of `given`, on the last axis."""
        matrix, split = self.coefficients().to(values.dtype), values.shape[-1] - len(self._strings)
        if not is_finite(matrix):
            k = int(matrix.isfinite().all(1).int().argmin())
            raise ValueError(
                f"observables[{k}] holds {self[k].tolist()}; it must be finite, and not all 0 if its norm is fixed"
            )
        if not split:
            return nn.functional.linear(values, matrix)
        joined = torch.cat([values[..., :split], nn.functional.linear(values[..., split:], matrix)], -1)
        return joined.index_select(-1, self._order.on(values.device))


def _order(given: tuple[Any, ...]) -> np.ndarray:
    """Where each output column stands when those of the constant measurements come first."""
    ends = list(accumulate(map(width, given)))
    is_trained = np.zeros(ends[-1], dtype=bool)
    is_trained[
        [end - 1 for end, each in zip(ends, given, strict=True) if isinstance(each, TrainableObservable)]
    ] = True
    return np.argsort(np.argsort(is_trained, kind="stable"))
