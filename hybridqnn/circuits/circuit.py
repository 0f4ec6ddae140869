"""The circuit: a start state, symbols, and a list of instructions."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from . import limits
from .builder import GateMethods
from .channels import Channel
from .checks import Wires, as_count, as_isometry, as_qubit_array, as_wires, check_fits
from .drawing import draw
from .gates import commuting_parts
from .instructions import ChannelOp, GateOp, Instruction, LayerEnd, move, place
from .paulis import PauliSum
from .states import as_constant_state, check_label
from .symbols import Scalar, Symbol, as_scalar, substitute, symbols_in


@dataclass(frozen=True, eq=False)
class Encoding:
    """A state on `wires` that comes with each call: from `amplitudes`, or as a density matrix if None."""

    wires: tuple[int, ...]
    amplitudes: tuple[Scalar, ...] | None = None


class Circuit(GateMethods):
    """Gates and channels on `n_qubits` wires, wire 0 being the most significant bit.

    `initial_state` is a label over `01+-rl`, a ket or a density matrix; the default is all zeros.
    Methods that add something return the circuit, so they chain.
    """

    origin: Circuit | None = None
    """The circuit that this one was compiled from, to which stored weights belong."""

    def __init__(self, n_qubits: int, initial_state: Any = None) -> None:
        self.n_qubits = limits.QUBITS.check(as_count(n_qubits, "n_qubits"))
        given = "0" * self.n_qubits if initial_state is None else initial_state
        self.initial_state = as_constant_state(given, "initial_state")
        if isinstance(self.initial_state, str):
            check_label(self.initial_state, self.n_qubits)
        else:
            check_fits(self.initial_state, self.wires, "initial_state")
        self.instructions: list[Instruction] = []
        self.input_symbols: list[Symbol] = []
        self.weight_symbols: list[Symbol] = []
        self.encoding: Encoding | None = None
        self._ideal = False

    @property
    def wires(self) -> tuple[int, ...]:
        return tuple(range(self.n_qubits))

    @property
    def n_inputs(self) -> int:
        return len(self.input_symbols)

    @property
    def n_weights(self) -> int:
        return len(self.weight_symbols)

    @property
    def takes_states(self) -> bool:
        return self.encoding is not None and self.encoding.amplitudes is None

    def inputs(self, n: int) -> np.ndarray:
        """Declare the next `n` columns of the layer's argument."""
        if self.takes_states:
            raise ValueError(
                "this circuit's argument is a density matrix, so it can have no inputs beside it"
            )
        end = limits.INPUTS.check(self.n_inputs + as_count(n, "the number of inputs"))
        return self._declare("input", [f"x[{index}]" for index in range(self.n_inputs, end)])

    def weights(self, *shape: int, name: str | None = None) -> Any:
        """Declare an array of weights, or a single one. They follow earlier ones in `layer.weight`, row by row."""
        if len(shape) == 1 and isinstance(shape[0], Sequence):
            shape = tuple(shape[0])
        shape = tuple(as_count(size, "each size in the shape of weights") for size in shape)
        limits.WEIGHTS.check(self.n_weights + math.prod(shape))
        name = name or (f"w{self.n_weights}" if self.n_weights else "w")
        names = [f"{name}[{','.join(map(str, index))}]" if index else name for index in np.ndindex(shape)]
        return self._declare("weight", names).reshape(shape)[()]

    def _declare(self, kind: Literal["input", "weight"], names: list[str]) -> np.ndarray:
        known = self.input_symbols if kind == "input" else self.weight_symbols
        symbols = [Symbol(kind, index, name) for index, name in enumerate(names, len(known))]
        known.extend(symbols)
        return np.array(symbols, dtype=object)

    def own(self, values: Iterable[Any], what: str) -> tuple[Scalar, ...]:
        """Check that each value is a number, or an expression in this circuit's own symbols."""
        scalars = tuple(as_scalar(value, what) for value in values)
        for scalar in scalars:
            for symbol in symbols_in(scalar):
                known = self.input_symbols if symbol.kind == "input" else self.weight_symbols
                if symbol.index >= len(known) or known[symbol.index] is not symbol:
                    raise ValueError(
                        f"{what} uses {symbol}, a symbol of another circuit; declare it with this circuit's "
                        "inputs() or weights(), or join the two with append()"
                    )
        return scalars

    def _gate(self, name: str, angles: tuple[Scalar, ...], wires: Wires, operator: Any = None) -> Self:
        wires, angles = as_wires(wires, self.n_qubits), self.own(angles, f"the angle of {name}")
        return self._add(GateOp(name, wires, angles, operator, self._ideal))

    def _add(self, *ops: Instruction) -> Self:
        limits.OPERATIONS.check(len(self.instructions) + len(ops))
        self.instructions += ops
        return self

    def unitary(self, matrix: Any, wires: Wires) -> Self:
        """A constant unitary, the first of `wires` being its most significant bit."""
        wires, matrix = as_wires(wires, self.n_qubits), as_qubit_array(matrix, 2, "the unitary")
        check_fits(matrix, wires, "the unitary")
        return self._gate("unitary", (), wires, as_isometry(matrix, "the matrix is not unitary"))

    def evolve(self, angle: Scalar, hamiltonian: PauliSum | str) -> Self:
        """exp(-i·angle·H), with no factor of one half. It is exact, and one gate to the noise rules."""
        hamiltonian = PauliSum(hamiltonian)
        wires = as_wires(hamiltonian.wires or self.wires, self.n_qubits)
        commuting_parts(hamiltonian)  # refuses what is too wide
        return self._gate("evolve", (angle,), wires, hamiltonian)

    def channel(self, channel: Channel, wires: Wires) -> Self:
        """Put a channel here. One that acts on one wire acts on each of `wires`."""
        return self._add(*self.uses_of(channel, as_wires(wires, self.n_qubits)))

    def uses_of(self, channel: Channel, wires: Sequence[int]) -> list[ChannelOp]:
        """The instructions that would put a channel on wires of this circuit."""
        ops = place(channel, wires, self.n_qubits)
        for op in ops:
            self.own((value for value in op.parameters if not isinstance(value, float)), "a noise strength")
        return ops

    def end_layer(self) -> Self:
        """Mark the end of a layer, for `AfterLayer` and for statistics by layer."""
        return self._add(LayerEnd(self.wires, ideal=self._ideal))

    @contextmanager
    def ideal(self) -> Iterator[Self]:
        """Noise rules skip the gates and layer ends that are added inside this context."""
        before, self._ideal = self._ideal, True
        try:
            yield self
        finally:
            self._ideal = before

    def amplitude_encode(self, x: Any, wires: Wires | None = None) -> Self:
        """Start in the state whose amplitudes are `x`, padded with zeros and normalised."""
        wires = self.wires if wires is None else as_wires(wires, self.n_qubits)
        if not 0 < (count := math.prod(np.shape(x))) <= 2 ** len(wires):
            raise ValueError(f"{len(wires)} wires hold 1 to {2 ** len(wires)} amplitudes, got {count}")
        limits.INPUTS.check(count)
        amplitudes = self.own(np.ravel(np.asarray(x, dtype=object)), "an amplitude")
        return self._encode("amplitude_encode", Encoding(wires, amplitudes))

    def state_input(self, wires: Wires | None = None) -> Self:
        """Make the layer's argument a batch of density matrices on `wires`."""
        if self.n_inputs:
            raise ValueError("state_input makes the argument a density matrix, but this circuit has inputs")
        wires = self.wires if wires is None else as_wires(wires, self.n_qubits)
        return self._encode("state_input", Encoding(wires))

    def _encode(self, name: str, encoding: Encoding) -> Self:
        if self.instructions or self.encoding:
            raise ValueError(f"{name} must be the circuit's first operation")
        if not isinstance(self.initial_state, str):
            raise ValueError(
                f"{name} sets the start state, so initial_state may only be a label for other wires"
            )
        self.encoding = encoding
        return self

    def append(
        self, other: Circuit, wires: Wires | None = None, inputs: Any = None, weights: Any = None
    ) -> Self:
        """Add the operations of `other`, its wire i on `wires[i]`.

        `inputs` and `weights` stand in for its symbols, in order; left out, new ones are declared. Its initial
        state carries over to wires that are still in their default state, untouched.
        """
        if not isinstance(other, Circuit):
            raise TypeError(
                f"append takes a Circuit, got {type(other).__name__}; a channel goes to channel()"
            )
        limits.OPERATIONS.check(len(self.instructions) + len(other.instructions))
        wires = as_wires(other.wires if wires is None else wires, self.n_qubits)
        if len(wires) != other.n_qubits:
            raise ValueError(f"the appended circuit has {other.n_qubits} wires, got {list(wires)}")
        # Build on a copy, so that a refused call leaves this circuit as it was.
        joined, symbols = self.copy(), dict[Symbol, Scalar]()
        for kind, theirs, given in (
            ("inputs", other.input_symbols, inputs),
            ("weights", other.weight_symbols, weights),
        ):
            if given is None:
                given = getattr(joined, kind)(len(theirs)) if theirs else []
            ours = joined.own(np.ravel(np.asarray(given, dtype=object)), f"append's {kind}")
            if len(ours) != len(theirs):
                raise ValueError(f"the appended circuit has {len(theirs)} {kind}, got {len(ours)}")
            symbols.update(zip(theirs, ours, strict=True))
        joined._adopt_start(other, wires)
        if other.encoding:
            start, amplitudes = [wires[wire] for wire in other.encoding.wires], other.encoding.amplitudes
            if amplitudes is None:
                joined.state_input(start)
            else:
                joined.amplitude_encode([substitute(value, symbols) for value in amplitudes], start)
        for op in other.instructions:
            op = move(op, wires, symbols)
            if isinstance(op, LayerEnd):
                op = replace(op, wires=self.wires)
            if self._ideal and not isinstance(op, ChannelOp):
                op = replace(op, ideal=True)
            joined.instructions.append(op)
        vars(self).update(vars(joined), _ideal=self._ideal)
        return self

    def _adopt_start(self, other: Circuit, wires: tuple[int, ...]) -> None:
        theirs = other.initial_state
        if not isinstance(self.initial_state, str) or (isinstance(theirs, str) and set(theirs) == {"0"}):
            return
        used = {wire for op in self.instructions if not isinstance(op, LayerEnd) for wire in op.wires}
        used.update(self.encoding.wires if self.encoding else ())
        labels = list(self.initial_state)
        for i, wire in enumerate(wires):
            if wire not in used and labels[wire] == "0":
                if not isinstance(theirs, str):
                    raise ValueError(
                        "append cannot take along a ket or matrix as initial_state; give it to Circuit"
                    )
                labels[wire] = theirs[i]
        self.initial_state = "".join(labels)

    def inverse(self) -> Self:
        """A new circuit with the same symbols that undoes this one's gates, layer by layer."""
        if self.encoding:
            raise ValueError("a circuit that starts with amplitude_encode or state_input has no inverse")
        undone: list[Instruction] = []
        end: list[Instruction] = []
        for op in reversed(self.instructions):
            if isinstance(op, LayerEnd):
                undone += end
                end = [op]
            elif isinstance(op, ChannelOp) or op.name == "reset":
                raise ValueError(
                    f"{op} on wires {list(op.wires)} is not unitary, so the circuit has no inverse"
                )
            else:
                undone.append(op.inverse())
        return self.with_instructions(undone + end)

    def with_instructions(self, instructions: Iterable[Instruction]) -> Self:
        """A new circuit with the same start and symbols, and these instructions."""
        twin = copy.copy(self)
        twin.instructions, twin._ideal = list(instructions), False
        limits.OPERATIONS.check(len(twin.instructions))
        twin.input_symbols, twin.weight_symbols = list(self.input_symbols), list(self.weight_symbols)
        return twin

    def copy(self) -> Self:
        return self.with_instructions(self.instructions)

    def __str__(self) -> str:
        starts = list(self.initial_state) if isinstance(self.initial_state, str) else ["ρ"] * self.n_qubits
        for wire in self.encoding.wires if self.encoding else ():
            starts[wire] = "ρ(x)" if self.takes_states else "ψ(x)"
        return draw(starts, self.instructions)

    def __repr__(self) -> str:
        gates = sum(isinstance(op, GateOp) for op in self.instructions)
        return f"Circuit({self.n_qubits} qubits, {gates} gates, {self.n_inputs} inputs, {self.n_weights} weights)"
