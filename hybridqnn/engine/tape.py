"""The scalar arithmetic that turns inputs and weights into matrix entries.

Every entry of every gate, channel and fused product is a register of one tape, so that the tape's derivative
is the derivative of them all. A register is f(Σ c·a·b) of constants c and earlier registers a and b.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..circuits.symbols import FUNCTIONS, Call, Scalar, Symbol, fold

Value = tuple[float, int]
"""A constant times a register. Register 0 holds 1, so constants and changes of sign cost nothing."""

ONE: Value = (1.0, 0)
IDENTITY = len(FUNCTIONS)
"""The code of f(x) = x. Other functions have their index in `FUNCTIONS`."""

SQRT_SLOPE_AT_ZERO = 1e3
"""Stands in for the infinite slope of √x at 0, so that a strength at the end of its range can leave it."""

Products = tuple[tuple[float, int, int], ...]


class FlatTape(NamedTuple):
    """A tape as arrays. The registers are 1, the `inputs` columns, the `weights` columns, then the results."""

    inputs: np.ndarray
    weights: np.ndarray
    functions: np.ndarray  # for each result
    starts: np.ndarray  # where each result's products begin, and where the last one's end
    scales: np.ndarray  # for each product: c, a and b
    lefts: np.ndarray
    rights: np.ndarray
    groups: np.ndarray  # bounds of the runs of results that have one function and do not need one another
    n_weights_only: int  # the results start with this many that do not depend on the inputs


class Tape:
    def __init__(self) -> None:
        self._records: list[tuple[int | str, Products | int]] = [("one", 0)]
        self._registers: dict[tuple[int | str, Products | int], int] = {}
        self._levels = [0]
        self.reads_inputs = [False]

    def value(self, scalar: Scalar) -> Value:
        return fold(scalar, self._leaf, self._call)

    def _leaf(self, leaf: Symbol | float) -> Value:
        return (1.0, self._record(leaf.kind, leaf.index)) if isinstance(leaf, Symbol) else (float(leaf), 0)

    def _call(self, call: Call, operands: list[Value]) -> Value:
        if call.name == "add":
            return self.dot((operand, ONE) for operand in operands)
        if call.name == "multiply":
            return self.dot([(operands[0], operands[1])])
        return self.apply(call.name, operands[0])

    def apply(self, name: str, argument: Value) -> Value:
        scale, register = argument
        if register:
            return 1.0, self._record(FUNCTIONS.index(name), ((scale, 0, register),))
        result = float(getattr(np, name)(scale))
        # cos(π/2) should be 0, so that a quarter turn is as sparse as the Clifford gate it is.
        return (0.0 if name in ("sin", "cos") and abs(result) < 2e-16 * abs(scale) else result), 0

    def dot(self, pairs: Iterable[tuple[Value, Value]]) -> Value:
        """The sum of the pairs' products."""
        sums: dict[tuple[int, int], float] = {}
        for (c, a), (d, b) in pairs:
            key = (a, b) if a < b else (b, a)
            sums[key] = sums.get(key, 0.0) + c * d
        products = tuple([(c, a, b) for (a, b), c in sums.items() if c])
        if not products:
            return 0.0, 0
        if len(products) > 1:
            return 1.0, self._record(IDENTITY, products)
        c, a, b = products[0]
        return c, self._record(IDENTITY, ((1.0, a, b),)) if a else b

    def _record(self, function: int | str, operands: Products | int) -> int:
        record = function, operands
        register = self._registers.setdefault(record, len(self._records))
        if register == len(self._records):
            self._records.append(record)
            level, reads = 0, function == "input"
            for _, a, b in () if isinstance(operands, int) else operands:
                level = max(level, self._levels[a] + 1, self._levels[b] + 1)
                reads = reads or self.reads_inputs[a] or self.reads_inputs[b]
            self._levels.append(level)
            self.reads_inputs.append(reads)
        return register

    def flatten(self, wanted: np.ndarray) -> tuple[FlatTape, np.ndarray]:
        """The part of the tape that the `wanted` registers need, and their numbers in it."""
        live = set(wanted.tolist())
        columns: dict[int | str, list[tuple[int, int]]] = {"one": [], "input": [], "weight": []}
        results: list[tuple[bool, int, int | str, int, int, Products]] = []
        for register in range(max(live, default=0), 0, -1):
            if register in live:
                function, operands = self._records[register]
                if isinstance(operands, int):
                    columns[function].append((operands, register))
                else:
                    place = self.reads_inputs[register], self._levels[register], function, len(operands)
                    results.append((*place, register, operands))
                    for _, a, b in operands:
                        live.add(a)
                        live.add(b)
        results.sort()
        inputs, weights = (
            np.array(sorted(columns[kind]), np.int64).reshape(-1, 2) for kind in ("input", "weight")
        )
        keys = np.array([result[:5] for result in results], np.int64).reshape(-1, 5)
        order = np.concatenate([[0], inputs[:, 1], weights[:, 1], keys[:, 4]])
        number = np.zeros(len(self._records), np.int64)
        number[order] = np.arange(len(order))
        products = np.array([product for *_, operands in results for product in operands]).reshape(-1, 3)
        flat = FlatTape(
            inputs=inputs[:, 0].copy(),
            weights=weights[:, 0].copy(),
            functions=keys[:, 2].copy(),
            starts=np.append(0, keys[:, 3].cumsum()),
            scales=products[:, 0].copy(),
            lefts=number[products[:, 1].astype(np.int64)],
            rights=number[products[:, 2].astype(np.int64)],
            groups=np.append(np.unique(keys[:, :3], axis=0, return_index=True)[1], len(keys)),
            n_weights_only=len(keys) - int(keys[:, 0].sum()),
        )
        return flat, number[wanted]
