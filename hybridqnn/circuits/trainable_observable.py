"""A measurement whose coefficients are trained."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product

from .checks import Wires, as_wires
from .paulis import PauliString, PauliSum, format_string, parse_string

MAX_WIRES = 4
"""The most wires on which every observable can be allowed, which takes 4^k - 1 coefficients."""


@dataclass(frozen=True, init=False, repr=False)
class TrainableObservable:
    """Σ c_k P_k over Pauli strings, with c a parameter of the layer that measures it. It fills one column.

    Args:
        terms: The strings with their first coefficients, as a dict or a `PauliSum`; or a list of strings, which
            start equal, with Σ c² = 1. A string may start at 0.
        wires: Allow every string on these wires too, and so any traceless observable there. Without `terms` it
            starts as Z on all of them.
        fixed_norm: Keep Σ c² as it starts, so that the observable turns but does not grow. Growth would add as
            much shot noise as signal, and a cost that is minimised would have no least value.
    """

    strings: tuple[PauliString, ...]
    start: tuple[float, ...]
    fixed_norm: bool

    def __init__(
        self,
        terms: PauliSum | Mapping[str, float] | Iterable[str] | None = None,
        wires: Wires | None = None,
        fixed_norm: bool = True,
    ) -> None:
        wires = () if wires is None else tuple(sorted(as_wires(wires)))
        if len(wires) > MAX_WIRES:
            raise ValueError(
                f"wires= allows 4^k - 1 strings, so it takes at most {MAX_WIRES} wires, got {len(wires)}; "
                "on more, list the strings in terms"
            )
        letters = product(range(4), repeat=len(wires))
        every = (tuple(pair for pair in zip(wires, each, strict=True) if pair[1]) for each in letters)
        if terms is None:
            terms = [" ".join(f"Z{wire}" for wire in wires)] if wires else []
        coefficients = dict.fromkeys(filter(None, every), 0.0) | _coefficients(terms)
        if not coefficients:
            raise ValueError('TrainableObservable needs terms, such as ["X0", "Z0"], or wires')
        if fixed_norm and (len(coefficients) < 2 or not any(coefficients.values())):
            raise ValueError(
                f"an observable of fixed norm needs at least 2 strings, not all starting at 0, got {terms!r}; "
                "add strings, or pass fixed_norm=False"
            )
        vars(self).update(
            strings=tuple(coefficients), start=tuple(coefficients.values()), fixed_norm=fixed_norm
        )

    def __repr__(self) -> str:
        terms = dict(zip(map(format_string, self.strings), self.start, strict=True))
        return f"TrainableObservable({terms}{'' if self.fixed_norm else ', fixed_norm=False'})"


def _coefficients(terms: PauliSum | Mapping[str, float] | Iterable[str]) -> dict[PauliString, float]:
    if isinstance(terms, PauliSum):
        return dict(terms.terms)
    if isinstance(terms, Mapping):  # a PauliSum drops the strings that start at 0
        return dict.fromkeys(map(parse_string, terms), 0.0) | dict(PauliSum(terms).terms)
    strings = dict.fromkeys(map(parse_string, [terms] if isinstance(terms, str) else terms))
    return {string: len(strings) ** -0.5 for string in strings}
