"""A circuit with a readout: planned once, run many times by the cheapest plan for the batch."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import torch
from torch import Tensor

from ..circuits.circuit import Circuit
from ..circuits.steps import is_unitary
from ..circuits.symbols import symbols_in
from . import memory
from .autograd import uses_kernels
from .batch import Batch
from .cpu import backend as cpu_backend
from .plans import Backward, ConeByCone, Evolved, Forward, InPieces, Plan, StateVector
from .readouts import Expectations, Outcomes, Readout, RealMatrix
from .starts import Start
from .symmetry import conserved_string
from .wide import collect_parity, narrowed

MAX_VECTOR_QUBITS = 40
_WORTH_A_CHOICE = 2.5e-4
"""Seconds. Every plan but the forward one costs about this much in torch calls alone."""
_WORTH_SPLITTING = 4**8
_WORTH_BLOCKS = 6  # wires


class Simulation:
    def __init__(self, circuit: Circuit, readout: Readout) -> None:
        self.n_qubits, self.readout, self.start = circuit.n_qubits, readout, Start(circuit)
        self.steps = list(narrowed(step for op in circuit.instructions for step in op.steps()))
        self.is_pure = self.start.is_pure and all(map(is_unitary, self.steps))
        self._chosen: dict[tuple, Plan] = {}

    def __call__(self, batch: Batch) -> Tensor:
        key = batch.rows, batch.weight.ndim == 1, batch.dtype, batch.weight.device, memory.budget()
        if (plan := self._chosen.get(key)) is None:
            plan = self._chosen[key] = self.choose(*key[:4])
        return plan(batch)

    def choose(self, rows: int, shared_weights: bool, dtype: torch.dtype, device: torch.device) -> Plan:
        """The quickest plan that stays within the memory budget, in pieces if need be."""
        if self.forward.seconds(rows) < _WORTH_A_CHOICE or not rows:
            return self.forward
        allowed = memory.allowance(device) // dtype.itemsize
        plans: list[Plan | None] = [self.forward, self.state_vector, self.cone_by_cone]
        if shared_weights and rows > 1 and self.backward and 2 * self.backward.held(1) <= allowed:
            plans.append(self.backward)  # its observables cannot be taken in pieces
        plan = min(filter(None, plans), key=lambda plan: plan.seconds(rows))
        length = rows
        while length > 1 and plan.held(length) > allowed:
            length = (length + 1) // 2
        if device.type == "cpu":
            memory.require(plan.held(length) * dtype.itemsize, "the simulation")
        return plan if length == rows else InPieces(plan, length)

    @cached_property
    def forward(self) -> Forward:
        return Forward(self.start, self.steps, self.readout)

    @cached_property
    def state_vector(self) -> StateVector | None:
        possible = self.is_pure and self.n_qubits <= MAX_VECTOR_QUBITS
        return StateVector(self.start, self.steps, self.readout, self.n_qubits) if possible else None

    @cached_property
    def backward(self) -> Backward | None:
        return Backward.of(self.forward)

    @cached_property
    def cone_by_cone(self) -> ConeByCone | None:
        programs = self.forward.programs
        if (
            not isinstance(self.readout, Expectations)
            or max(program.peak for program in programs) <= _WORTH_SPLITTING
        ):
            return None
        limit = sum(program.work for program in (self.state_vector or self.forward).programs)
        return ConeByCone.of(self.start, self.steps, self.readout, min(limit, sum(p.work for p in programs)))


class Derivatives:
    """The state on some wires with its exact derivatives, flat and real.

    If `is_pure`, a state is a vector's real parts and then its imaginary parts; otherwise it is Re ρ + Im ρ.
    """

    def __init__(self, circuit: Circuit, wires: tuple[int, ...]) -> None:
        simulation = Simulation(circuit, RealMatrix(wires))
        vectors = simulation.state_vector if len(wires) == circuit.n_qubits else None
        self.is_pure = vectors is not None
        self.plan: Evolved = vectors or simulation.forward
        self.n_blocks = 1
        self._simulation, self._wires = simulation, wires
        encoded = {symbol.kind for value in simulation.start.amplitudes or () for symbol in symbols_in(value)}
        self._moves_source = {"x": "input" in encoded, "weight": "weight" in encoded}

    @property
    def entries(self) -> int:
        return self.plan.programs[-1].target_size

    @cached_property
    def in_blocks(self) -> Derivatives:
        """The same up to a fixed unitary, as `n_blocks` diagonal blocks, where a symmetry makes that cheaper."""
        start, steps, wires = self._simulation.start, self._simulation.steps, self._wires
        if (
            self.is_pure
            or len(wires) < _WORTH_BLOCKS
            or not (string := conserved_string(start, steps, wires))
        ):
            return self
        parity, twin = string[-1][0], copy(self)
        readout = RealMatrix(tuple(wire for wire in wires if wire != parity), (parity,))
        twin.plan, twin.n_blocks = Forward(start, [*steps, *collect_parity(string)], readout), 2
        return twin

    @cached_property
    def on_diagonal(self) -> Derivatives:
        """For a mixed state, only the probabilities of the bit strings, whose light cone is narrower."""
        if self.is_pure:
            return self
        twin = copy(self)
        twin.plan = Forward(self._simulation.start, self._simulation.steps, Outcomes(self._wires))
        return twin

    def states(self, batch: Batch) -> Tensor:
        """(rows, entries)."""
        return self.plan.evolve(batch)

    def tangents(self, batch: Batch, wrt: str, columns: range) -> Tensor:
        """(rows, columns, entries): the derivatives along some columns of `batch.x` or of `batch.weight`."""
        source = self.plan.source(batch)
        program = self.plan.programs[0]
        if uses_kernels(source) and not self.plan.stages and not self._moves_source[wrt]:
            before = batch.x.shape[-1] if wrt == "weight" and batch.x is not None else 0
            along = range(before + columns.start, before + columns.stop)
            return cpu_backend.tangents(program, batch.x, batch.weight, source, batch.rows, along)

        point = getattr(batch, wrt).contiguous()

        def tangent(direction: Tensor) -> Tensor:
            seed = direction.expand_as(point).contiguous()
            return torch.func.jvp(
                lambda moved: self.states(batch._replace(**{wrt: moved})), (point,), (seed,)
            )[1]

        directions = torch.eye(point.shape[-1], dtype=point.dtype, device=point.device)
        tangents = torch.func.vmap(tangent, out_dims=1)(directions[columns.start : columns.stop])
        return tangents.contiguous()  # callers write to them, and rows that no input reaches share memory
