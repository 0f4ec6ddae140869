"""The parameter-shift estimate of a gradient, with fresh shots for each shifted circuit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..circuits.circuit import Circuit
from ..circuits.instructions import GateOp, Instruction
from ..circuits.measurements import Measurement
from ..circuits.paulis import PauliString, PauliSum
from ..circuits.steps import Operators, Rotation
from ..circuits.symbols import Expression, Scalar, Symbol, symbols_in
from ..engine.autograd import is_transformed
from ..engine.batch import Batch
from ..free_memory import require
from .misreading import Confusions
from .sampling import Sampler

_PIECE = 1 << 20
"""About how many numbers the shifted circuits of one simulation may take in and give out."""


class ShiftErrors:
    """Turns an exact gradient into its parameter-shift estimate.

    Every gate's generator is a sum of Pauli strings, and for a rotation by θ about one of them
    ∂f/∂θ = [f(θ + π/2) - f(θ - π/2)] / 2, under any noise. The estimate is therefore the exact derivative plus
    half the difference of the two circuits' sampling errors, and only that is computed here. Autograd carries
    it on to the weights and inputs behind θ, and what has no shift rule keeps its exact derivative.
    """

    def __init__(
        self, circuit: Circuit, n_weights: int, measurements: Sequence[Measurement], confusions: Confusions
    ) -> None:
        self._n_weights = n_weights
        self.angles: list[Expression] = []
        shiftable = circuit.with_instructions(
            part for op in circuit.instructions for part in self._shiftable(op)
        )
        self._kinds = [{symbol.kind for symbol in symbols_in(angle)} for angle in self.angles]
        self._sampler = Sampler(shiftable, measurements, confusions)

    def __call__(self, batch: Batch, shots: int) -> Tensor:
        """Zeros of shape (rows, columns), whose derivative by each angle is the sampling error of its estimate."""
        given = {"input": batch.x, "weight": batch.weight}
        moving = {
            kind
            for kind, each in given.items()
            if each is not None and (each.requires_grad or is_transformed())
        }
        slots = [slot for slot, kinds in enumerate(self._kinds) if kinds & moving]
        if not slots or not batch.rows:
            return batch.weight.new_zeros(())
        sizes = [2**draw.n_bits for draw in self._sampler.draws]
        sizes += [
            len(self.angles),
            *(each[0].numel() if each.ndim > 1 else len(each) for each in batch[:3] if each is not None),
        ]
        numbers = 8 * sum(sizes) + 4 * len(slots) * (self._sampler.n_columns + 1)
        what = f"shifting {len(slots):,} rotations in {batch.rows:,} rows"
        require(8 * batch.rows * numbers, what, "use a smaller batch, or shots without ParameterShift")
        length = max(1, _PIECE // (2 * batch.rows * sum(sizes)))
        errors = torch.cat(
            [self._errors(batch, slots[i : i + length], shots) for i in range(0, len(slots), length)]
        )
        angles = torch.stack([batch.value(self.angles[slot]).expand(batch.rows) for slot in slots])
        return (errors * (angles - angles.detach())[..., None]).sum(0)

    def _errors(self, batch: Batch, slots: list[int], shots: int) -> Tensor:
        """(slots, rows, columns)."""
        count = 2 * len(slots)

        def repeated(tensor: Tensor | None, n_own: int) -> Any:
            if tensor is None:
                return None
            return tensor.detach().expand(count, batch.rows, *tensor.shape[-n_own:]).flatten(0, 1)

        steps = batch.weight.new_zeros(len(slots), len(self.angles), dtype=torch.float64)
        steps[range(len(slots)), slots] = math.pi / 2
        shifts = torch.cat([steps, -steps]).repeat_interleave(batch.rows, 0)
        weight = torch.cat([repeated(batch.weight, 1), shifts], 1)
        shifted = Batch(
            repeated(batch.x, 1), weight, repeated(batch.states, 2), count * batch.rows, batch.dtype
        )
        up, down = self._sampler.errors(shifted, shots).unflatten(0, (2, len(slots), batch.rows))
        return (up - down) / 2

    def _shiftable(self, op: Instruction) -> list[Instruction]:
        """The instruction, with a shift of its own for each Pauli rotation that a symbol drives."""
        if not isinstance(op, GateOp) or not any(isinstance(value, Expression) for value in op.parameters):
            return [op]
        if isinstance(op.operator, PauliSum):
            # The derivative of exp(-itH) is -iH after the gate, also where the terms of H do not commute.
            terms = [
                (string, 2 * value * op.parameters[0])
                for string, value in op.operator.terms.items()
                if string
            ]
            return [op, *(_rotation(string, self._shift(angle)) for string, angle in terms)]
        parts: list[Instruction] = []
        for step in op.steps():
            if isinstance(step, Rotation):
                string = tuple(sorted(zip(step.wires, step.letters, strict=True)))
                parts.append(_rotation(string, step.angle + self._shift(step.angle)))
            else:
                assert isinstance(step, Operators)
                parts.append(GateOp("unitary", step.wires, (), step.matrices[0]))
        return parts

    def _shift(self, angle: Scalar) -> Scalar:
        """The symbol that shifts an angle: one more weight, numbered after the others."""
        if not isinstance(angle, Expression):
            return 0.0
        self.angles.append(angle)
        return Symbol("weight", self._n_weights + len(self.angles) - 1, "shift")


def _rotation(string: PauliString, angle: Scalar) -> GateOp:
    generator = PauliSum.from_terms([(string, 0.5)])
    return GateOp("evolve", generator.wires, (angle,), generator)
