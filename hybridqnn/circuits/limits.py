"""The stated limits on sizes. Past them, time or memory would run out long before an answer came."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import Any, NamedTuple


class SizeLimit(NamedTuple):
    most: int
    what: str
    advice: str

    def check(self, count: int) -> int:
        if count > self.most:
            shown = f"{count:,}" if count < 1 << 60 else f"2^{count.bit_length() - 1} or more"
            raise ValueError(f"the limit is {self.most:,} {self.what}, got {shown}; {self.advice}")
        return count

    def listed(self, values: Iterable[Any]) -> list[Any]:
        """The values as a list, an array's as plain numbers. A range is counted before it is written out."""
        if not isinstance(values, Iterable):
            raise TypeError(f"expected a list of {self.what}, got {values!r}")
        values = values if isinstance(values, Sized) else list(values)
        self.check(len(values))
        return values.tolist() if hasattr(values, "tolist") else list(values)


QUBITS = SizeLimit(4096, "qubits", "build only the wires that the measurements can see")
OPERATIONS = SizeLimit(
    1_000_000, "gates, channels and layer ends", "use fewer layers, or noise in fewer places"
)
WEIGHTS = SizeLimit(1_000_000, "weights in a circuit", "use fewer layers, or let gates share weights")
INPUTS = SizeLimit(2**20, "inputs of a circuit", "reduce the features with a classical layer first")
TERM_PRODUCTS = SizeLimit(1_000_000, "products of Pauli terms", "use shorter sums, or a lower power")
ROWS = SizeLimit(100_000_000, "rows in one call", "take the inputs, or the sets of weights, in pieces")
FISHER_SIDE = SizeLimit(10_000, "rows of a Fisher matrix", "it has one for each weight, so use fewer layers")
SCAN = SizeLimit(1000, "values in a scan", "each takes a layer of its own, so use a coarser grid")
