"""Counts of bit strings, drawn from their exact distribution at a cost that does not grow with the shots."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate, compress, product
from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from torch._functorch.pyfunctorch import VmapInterpreter, retrieve_all_functorch_interpreters

from ..circuits.circuit import Circuit
from ..circuits.measurements import Measurement, width
from ..engine.batch import Batch
from ..engine.constants import Constant
from ..engine.readouts import DenseExpectations, Expectations, Outcomes
from ..engine.simulation import Simulation
from ..free_memory import require
from .misreading import BitMap, Confusions, expected_factors
from .readings import Product, Reading, Table, Turn, is_wide_ket, settings, wires_of

MAX_JOINT_WIRES = 26
"""The most wires whose bits are drawn together, from a table of 2^k probabilities."""
MAX_JOINT_PRODUCTS = 6
"""So many Pauli strings or labelled projectors are drawn together from their moments, on any number of wires."""
_WORTH_SPLITTING = 10


class Sampler:
    """Draws the measurements of a circuit. Nothing that it returns carries a gradient."""

    def __init__(self, circuit: Circuit, measurements: Sequence[Measurement], confusions: Confusions) -> None:
        *firsts, self.n_columns = accumulate(map(width, measurements), initial=0)
        self.draws: list[_Draw] = [
            _OfKet(circuit, each, column, self.n_columns)
            for each, column in zip(measurements, firsts, strict=True)
            if is_wide_ket(each)
        ]
        constants = np.zeros(self.n_columns)
        for setting in settings(measurements):
            for each in setting:
                if isinstance(each, Product) and not each.turns:
                    constants[each.column] += each.coefficient
            for group in _independent([each for each in setting if each.turns], circuit):
                kind = _OfProducts if _are_few_products(group) else _OfBits
                self.draws.append(kind(circuit, group, confusions, self.n_columns))
        self._constants = Constant(constants)

    def __call__(self, batch: Batch, shots: int) -> Tensor:
        """The means over `shots` shots, in float64, with shape (rows, columns)."""
        sums = (draw.values(multinomial(table, shots)) for draw, table in self._tables(batch))
        return self._total(sums, batch) / shots + self._constants.on(batch.weight.device)

    def errors(self, batch: Batch, shots: int) -> Tensor:
        """By how much the means over `shots` shots miss the exact values."""
        misses = (
            draw.values(multinomial(table, shots) / shots - table) for draw, table in self._tables(batch)
        )
        return self._total(misses, batch)

    def _tables(self, batch: Batch) -> Iterator[tuple[_Draw, Tensor]]:
        # In float32 an impossible outcome would have a probability near 1e-7, which many shots do find.
        x, weight, states = (None if each is None else each.detach() for each in batch[:3])
        batch = Batch(x, weight, states, batch.rows, torch.float64)  # type: ignore[arg-type]
        for draw in self.draws:
            what = f"drawing shots of {draw.n_bits} wires together"
            require(48 * batch.rows * 2**draw.n_bits, what, "use a smaller batch, or measure fewer wires")
            yield draw, draw.probabilities(batch).clamp(min=0)

    def _total(self, parts: Iterator[Tensor], batch: Batch) -> Tensor:
        if not self.draws:
            return batch.weight.new_zeros(batch.rows, self.n_columns, dtype=torch.float64)
        return reduce(torch.add, parts)


def multinomial(probabilities: Tensor, shots: int) -> Tensor:
    """How often each of 2^k outcomes occurs in `shots` independent shots, for each row."""
    if probabilities.is_meta:  # for which torch has no binomial
        return probabilities
    transforms = retrieve_all_functorch_interpreters()
    if any(isinstance(each, VmapInterpreter) and each.randomness() == "error" for each in transforms):
        return _RowByRow.apply(probabilities, shots)
    # Split the shots between the two values of the first bit, each part between those of the second, and so on.
    totals = [probabilities]
    while totals[-1].shape[-1] > 1:
        totals.append(totals[-1][..., ::2] + totals[-1][..., 1::2])
    counts = torch.full_like(totals[-1], shots)
    for whole, halves in zip(totals[:0:-1], totals[-2::-1], strict=True):
        zeros = torch.binomial(counts, (halves[..., ::2] / whole).nan_to_num(0.0))
        counts = torch.stack([zeros, counts - zeros], -1).flatten(-2)
    return counts + 0 * totals[-1]  # NaN in, NaN out


class _RowByRow(torch.autograd.Function):
    """Lets `torch.vmap` draw as a batch does, also where no `randomness=` can be given, as in `func.hessian`."""

    @staticmethod
    def forward(probabilities: Tensor, shots: int) -> Tensor:
        return multinomial(probabilities, shots)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, axes: tuple, probabilities: Tensor, shots: int) -> tuple[Tensor, int]:
        return multinomial(probabilities.movedim(axes[0], 0), shots), 0


class _Draw:
    """Some bits that are drawn together, and the readings that give them their values."""

    def __init__(self, bits: tuple[int, ...], readings: Sequence[Reading], n_columns: int) -> None:
        self.n_bits, self.n_columns = len(bits), n_columns
        self._tables = [
            (
                each.column,
                [bits.index(wire) for wire in wires_of([each])],
                None if each.values is None else Constant(each.values[:, None]),
            )
            for each in readings
            if isinstance(each, Table)
        ]
        # A product's 2^k values are an outer product of two halves, so no table of that size is kept.
        products = [each for each in readings if isinstance(each, Product)]
        halves = (
            np.transpose([_spread(each, half) for each in products])
            for half in (bits[: len(bits) // 2], bits[len(bits) // 2 :])
        )
        columns = np.zeros((len(products), n_columns))
        for row, each in enumerate(products):
            columns[row, each.column] = each.coefficient
        self._products = [*map(Constant, halves), Constant(columns)] if products else []

    def probabilities(self, batch: Batch) -> Tensor:
        """(rows, 2^bits)."""
        raise NotImplementedError

    def values(self, counts: Tensor) -> Tensor:
        """The sum over the shots for each column: linear in the counts."""
        parts = []
        if self._products:
            left, right, columns = (each.like(counts) for each in self._products)
            parts.append((counts.unflatten(1, (len(left), len(right))) @ right * left).sum(1) @ columns)
        for column, places, values in self._tables:
            spread = counts.unflatten(1, (2,) * self.n_bits).movedim(
                [1 + i for i in places], [*range(1, 1 + len(places))]
            )
            part = spread.reshape(len(counts), 2 ** len(places), 2 ** (self.n_bits - len(places))).sum(2)
            part = part if values is None else part @ values.like(part)
            parts.append(torch.nn.functional.pad(part, (column, self.n_columns - column - part.shape[1])))
        return reduce(torch.add, parts)


class _OfBits(_Draw):
    """Draws the wires' own bits, as a device does."""

    def __init__(
        self, circuit: Circuit, readings: list[Reading], confusions: Confusions, n_columns: int
    ) -> None:
        wires = tuple(sorted(wires_of(readings)))
        if len(wires) > MAX_JOINT_WIRES:
            raise ValueError(
                f"these measurements share their shots on {len(wires)} wires that may be correlated, which takes "
                f"a table of 2^{len(wires)} probabilities; with shots, measure at most {MAX_JOINT_WIRES} such "
                f"wires, or at most {MAX_JOINT_PRODUCTS} Pauli strings of any length"
            )
        super().__init__(wires, readings, n_columns)
        turned = circuit.copy()
        for turn in dict.fromkeys(turn for each in readings for turn in each.turns if turn.is_needed):
            turned.unitary(turn.matrix, turn.wires)
        self._simulation, self._misread = (
            Simulation(turned, Outcomes(wires)),
            BitMap.confusing(wires, confusions),
        )

    def probabilities(self, batch: Batch) -> Tensor:
        return self._misread(self._simulation(batch))


class _OfProducts(_Draw):
    """Draws one bit for each product, which has only two values. The moments of all subsets fix their law."""

    def __init__(self, circuit: Circuit, readings: list[Any], confusions: Confusions, n_columns: int) -> None:
        moments = [
            [(1.0, expected_factors(_product_of(list(compress(readings, chosen))), confusions))]
            for chosen in product((False, True), repeat=len(readings))
        ]
        lows = [
            min(min(values) for values in each.values.values()) for each in readings
        ]  # -1, or 0 for a projector
        bits = [each._replace(values={bit: (1.0, lows[bit])}) for bit, each in enumerate(readings)]
        super().__init__(tuple(range(len(bits))), bits, n_columns)
        self._simulation = Simulation(circuit, Expectations(moments))
        self._solve = BitMap([np.linalg.inv([[1, 1], [1, low]]) for low in lows])

    def probabilities(self, batch: Batch) -> Tensor:
        return self._solve(self._simulation(batch))


class _OfKet(_Draw):
    """Draws whether the state is found in a ket that is too wide to be completed to a basis."""

    def __init__(self, circuit: Circuit, projector: Any, column: int, n_columns: int) -> None:
        super().__init__((0,), [Product(column, (), {0: (1.0, 0.0)})], n_columns)
        self._simulation = Simulation(circuit, DenseExpectations(projector.wires, [projector.label_or_ket]))

    def probabilities(self, batch: Batch) -> Tensor:
        found = self._simulation(batch)
        return torch.cat([found, 1 - found], 1)


def _spread(factors: Product, bits: tuple[int, ...]) -> np.ndarray:
    """The product of the factors on `bits`, for each string of those bits."""
    return reduce(np.kron, [np.array(factors.values.get(bit, (1.0, 1.0))) for bit in bits], np.ones(1))


def _are_few_products(readings: list[Reading]) -> bool:
    few = len(readings) <= min(MAX_JOINT_PRODUCTS, len(wires_of(readings)) - 1)
    return few and all(isinstance(each, Product) for each in readings)


def _product_of(factors: list[Product]) -> Product:
    turns: dict[Turn, None] = {}
    values: dict[int, tuple[float, float]] = {}
    for factor in factors:
        turns |= dict.fromkeys(factor.turns)
        for wire, (zero, one) in factor.values.items():
            before = values.get(wire, (1.0, 1.0))
            values[wire] = before[0] * zero, before[1] * one
    return Product(0, tuple(turns), values)


def _independent(readings: list[Reading], circuit: Circuit) -> list[list[Reading]]:
    """Readings on many wires, in groups whose light cones do not meet: their bits are independent."""
    if len(wires_of(readings)) <= _WORTH_SPLITTING or _are_few_products(readings):
        return [readings] if readings else []
    dense = (
        circuit.encoding.wires
        if circuit.encoding
        else ()
        if isinstance(circuit.initial_state, str)
        else circuit.wires
    )
    cones = {wire: {wire} for wire in circuit.wires}
    for wires in (dense, *(step.wires for op in circuit.instructions for step in op.steps())):
        cones.update(dict.fromkeys(wires, set().union(*(cones[wire] for wire in wires))))
    linked = DisjointSet(circuit.wires)
    sources = [[source for wire in wires_of([each]) for source in cones[wire]] for each in readings]
    for first, *others in sources:
        for other in others:
            linked.merge(first, other)
    groups: dict[int, list[Reading]] = {}
    for each, (first, *_) in zip(readings, sources, strict=True):
        groups.setdefault(linked[first], []).append(each)
    return list(groups.values())
