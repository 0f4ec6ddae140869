"""The ways to compute a readout. All are exact; they differ in what they cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..circuits.steps import Factors, Step
from . import amplitudes, pauli_basis
from .autograd import is_transformed, run
from .batch import Batch
from .cones import Segment, cut
from .constants import Constant
from .ops import Letters, Op
from .program import Layout, Program, size
from .readouts import DenseExpectations, Expectations, Readout
from .starts import Start
from .tape import Tape
from .wide import DenseStage


class Plan:
    def __call__(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def seconds(self, rows: int) -> float:
        """A rough cost of the value and its gradient."""
        raise NotImplementedError

    def held(self, rows: int) -> int:
        """About how many numbers torch holds outside the programs, gradients included."""
        raise NotImplementedError


class Chain(NamedTuple):
    """A linear map: programs, with a dense stage between each two."""

    programs: list[Program]
    stages: list[DenseStage]

    def __call__(self, batch: Batch, states: Tensor) -> Tensor:
        states = run(self.programs[0], batch.x, batch.weight, states, batch.rows)
        for i, stage in enumerate(self.stages, 1):
            states = run(self.programs[i], batch.x, batch.weight, stage(batch, states), batch.rows)
        return states

    def transpose(self) -> Chain:
        programs, stages = self.programs[::-1], self.stages[::-1]
        return Chain([each.transpose() for each in programs], [each.transpose() for each in stages])

    def seconds(self, rows: int) -> float:
        return sum(part.seconds(rows) for parts in self for part in parts)

    def held(self, rows: int) -> int:
        return 8 * rows * sum(stage.entries for stage in self.stages)


class Evolved(Plan):
    """Carries a state from the start to the end."""

    def __init__(
        self, start: Segment, steps: Sequence[Step], ending: Segment, basis: ModuleType, tape: Tape
    ) -> None:
        self.tape = tape
        self.segments, wide = cut(start, steps, ending, basis, tape)
        self.programs = [segment.program(tape) for segment in self.segments]
        shared: dict[int, tuple] = {}
        self.stages = [
            DenseStage(step, program.target_size, basis is amplitudes, shared)  # type: ignore[arg-type]
            for step, program in zip(wide, self.programs, strict=False)
        ]
        self._chain = Chain(self.programs, self.stages)

    def source(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def evolve(self, batch: Batch) -> Tensor:
        return self._chain(batch, self.source(batch))

    def seconds(self, rows: int) -> float:
        return self._chain.seconds(rows)

    def held(self, rows: int) -> int:
        return self._chain.held(rows)


class Forward(Evolved):
    """The density matrix, in the Pauli basis, within the readout's light cone."""

    def __init__(self, start: Start, steps: Sequence[Step], readout: Readout) -> None:
        self.start, self.readout, tape = start, readout, Tape()
        super().__init__(start.in_pauli_basis(), steps, readout.ending(steps, tape), pauli_basis, tape)

    def source(self, batch: Batch) -> Tensor:
        return self.start.matrices(batch)

    def __call__(self, batch: Batch) -> Tensor:
        return self.readout.finish(self.evolve(batch))

    def seconds(self, rows: int) -> float:
        outer_products = 1e-4 if self.start.amplitudes else 0
        return super().seconds(rows) + outer_products

    def held(self, rows: int) -> int:
        encoded = self.programs[0].source_size if self.start.amplitudes else 0
        reduced = self.programs[-1].target_size if isinstance(self.readout, DenseExpectations) else 0
        return super().held(rows) + 4 * rows * (encoded + reduced)


class StateVector(Evolved):
    """2^n amplitudes, for unitary steps on a pure state."""

    def __init__(self, start: Start, steps: Sequence[Step], readout: Readout, n_qubits: int) -> None:
        self.start, self.readout, self.n_qubits = start, readout, n_qubits
        ending = Segment([], {}, amplitudes.dense_layout(range(n_qubits)))
        super().__init__(start.in_amplitudes(), steps, ending, amplitudes, Tape())

    def source(self, batch: Batch) -> Tensor:
        return self.start.vectors(batch)

    def __call__(self, batch: Batch) -> Tensor:
        return self.readout.read_vectors(self.evolve(batch), self.n_qubits, batch)

    def seconds(self, rows: int) -> float:
        return super().seconds(rows) + self.readout.n_readings * (2e-4 + 4e-9 * rows * 2**self.n_qubits)

    def held(self, rows: int) -> int:
        return super().held(rows) + (4 + self.readout.n_readings) * rows * self.programs[-1].target_size


class Backward(Plan):
    """Carries the K outputs back once, to the last place where data enters, and there meets the B samples.

    The samples' states are kept as two factors where they split, so no B × 4^n array is made. All samples
    must have the same weights.
    """

    def __init__(self, forward: Forward, front: list[Op], rest: list[Op]) -> None:
        self.start, self.readout = forward.start, forward.readout
        tape, (first, *later) = forward.tape, forward.programs
        self.fronts = [Segment(ops, {}, _layout_after(ops)).program(tape) for ops in _halves(front)]
        layouts = [program.target for program in self.fronts] or self.start.factor_layouts()
        meeting: Layout = {axis: letters for layout in layouts for axis, letters in layout.items()}
        programs = [Segment(rest, meeting, first.target).program(tape), *later]
        self.back = Chain(programs, forward.stages).transpose()
        self._entries, self._meeting = programs[-1].target_size, size(meeting)
        self._n_outputs, self._last_factor = self.readout.n_functionals(self._entries), size(layouts[-1])

    @classmethod
    def of(cls, forward: Forward) -> Backward | None:
        """The plan, if data enters early enough, and by gates or by the start state but not both."""

        def reads_inputs(op: Op) -> bool:
            return any(forward.tape.reads_inputs[register] for _, register in op.values)

        if forward.readout.n_functionals(forward.programs[-1].target_size) > 1024:
            return None
        later = [op for segment in forward.segments[1:] for op in segment.ops]
        if any(map(reads_inputs, later)) or any(stage.reads_inputs for stage in forward.stages):
            return None
        front, rest, early = list[Op](), list[Op](), set[int]()
        for op in reversed(forward.segments[0].ops):
            if early.intersection(op.axes) or reads_inputs(op):
                early.update(op.axes)
                front.append(op)
            else:
                rest.append(op)
        if bool(front) == bool(forward.start.wires) or len(front) > len(rest) + len(later):
            return None
        return cls(forward, front[::-1], rest[::-1])

    def __call__(self, batch: Batch) -> Tensor:
        factors = self.start.factors(batch)
        factors = [
            run(front, batch.x, batch.weight, factors[0], batch.rows) for front in self.fronts
        ] or factors
        outputs = self.readout.functionals(self._entries, factors[0])
        observables = self.back(Batch(None, batch.weight, None, len(outputs), batch.dtype), outputs)
        result = factors[-1] @ observables.reshape(-1, self._last_factor).T
        if len(factors) > 1:
            result = (result.unflatten(1, (len(outputs), -1)) * factors[0][:, None]).sum(2)
        return self.readout.arrange(result.expand(batch.rows, -1))

    def seconds(self, rows: int) -> float:
        outputs = self._n_outputs
        meeting = 1.5e-4 + 1e-10 * min(rows * outputs * self._meeting, 10**300)
        return self.back.seconds(outputs) + meeting + sum(front.seconds(rows) for front in self.fronts)

    def held(self, rows: int) -> int:
        outputs, entries = self._n_outputs, self._meeting
        return (
            self.back.held(outputs)
            + 2 * outputs * entries
            + 4 * rows * outputs * (entries // self._last_factor)
        )


def _layout_after(ops: list[Op]) -> dict[int, Letters]:
    return {axis: letters for op in ops for axis, letters in zip(op.axes, op.pattern.outs, strict=True)}


def _halves(ops: list[Op]) -> list[list[Op]]:
    """The ops in at most two groups with no axis in common, whose results are about equally large."""
    layout = _layout_after(ops)
    linked = DisjointSet(layout)
    for op in ops:
        for axis in op.axes:
            linked.merge(op.axes[0], axis)
    left: dict[int, Letters] = {}
    for axes in sorted(linked.subsets(), key=min):
        if size(wider := left | {axis: layout[axis] for axis in axes}) ** 2 <= size(layout):
            left = wider
    return [half for side in (True, False) if (half := [op for op in ops if (op.axes[0] in left) == side])]


class ConeByCone(Plan):
    """One simulation for each set of wires that terms act on, for cones that are small while their union is not."""

    def __init__(self, parts: list[tuple[Forward, Constant]], n_columns: int) -> None:
        self.parts, self.n_columns = parts, n_columns

    @classmethod
    def of(cls, start: Start, steps: Sequence[Step], readout: Expectations, limit: int) -> ConeByCone | None:
        """The plan, unless its work is on course to pass `limit`."""
        groups: dict[tuple[int, ...], dict[int, list[tuple[float, Factors]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for column, observable in enumerate(readout.observables):
            for term in observable:
                groups[tuple(sorted(wire for wire, _ in term[1]))][column].append(term)
        if len(groups) < 2:
            return None
        parts, work = [], 0
        for columns in groups.values():
            plan = Forward(start, steps, Expectations(list(columns.values())))
            parts.append((plan, Constant(np.array(list(columns)))))
            work += sum(program.work for program in plan.programs)
            if work * len(groups) > 2 * limit * len(parts):
                return None
        return cls(parts, len(readout.observables))

    def __call__(self, batch: Batch) -> Tensor:
        values = torch.cat([plan(batch) for plan, _ in self.parts], 1)
        columns = torch.cat([columns.on(values.device) for _, columns in self.parts])
        return values.new_zeros(batch.rows, self.n_columns).index_add(1, columns, values)

    def seconds(self, rows: int) -> float:
        return sum(plan.seconds(rows) for plan, _ in self.parts)

    def held(self, rows: int) -> int:
        return sum(plan.held(rows) for plan, _ in self.parts)


class InPieces(Plan):
    """Another plan on a few rows at a time, each piece computed again for its gradient."""

    def __init__(self, plan: Plan, length: int) -> None:
        self.plan, self.length = plan, length

    def __call__(self, batch: Batch) -> Tensor:
        if is_transformed():  # torch.func cannot follow a checkpoint
            return self.plan(batch)
        pieces = (
            range(first, min(first + self.length, batch.rows)) for first in range(0, batch.rows, self.length)
        )
        options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": False}
        return torch.cat([checkpoint(self.plan, batch.piece(rows), **options) for rows in pieces])
