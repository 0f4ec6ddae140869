"""From the circuit's angles to the module's weights and inputs, by the chain rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...circuits.circuit import Circuit
from ...circuits.symbols import Scalar
from ...engine.batch import Batch
from ...engine.simulation import Derivatives
from .record import Structure

Numbers = Callable[[Tensor | None, Tensor], tuple[Tensor, Tensor]]
"""From inputs (rows, ·) and weights (rows, M) to the circuit's numbers (rows, A) and start kets (rows, 0 or d)."""

_SAME = 1e-5


def linearised(numbers: Numbers, x: Tensor | None, weight: Tensor, wrt: str) -> tuple[Tensor, Tensor, Tensor]:
    """The numbers, the kets, and the numbers' Jacobian by "x" or by "weight", (rows, columns, A), in float64."""
    with torch.inference_mode(False), torch.enable_grad():
        given: dict[str, Any] = {
            "x": None if x is None else x.detach().clone(),
            "weight": weight.detach().clone(),
        }
        point = given[wrt].requires_grad_()
        values, kets = numbers(given["x"], given["weight"])
        if (
            kets.requires_grad
            and torch.autograd.grad(kets.real.sum(), point, retain_graph=True, allow_unused=True)[0]
            is not None
        ):
            raise NotImplementedError(
                "the states given to set_states depend on what is differentiated; the QFIM follows only gates "
                "and StateEncoder"
            )
        slopes = None
        if values.requires_grad:
            seeds = torch.eye(values.shape[1], dtype=values.dtype, device=values.device)
            (slopes,) = torch.autograd.grad(
                values.sum(0), point, seeds, is_grads_batched=True, allow_unused=True
            )
    slopes = point.new_zeros(values.shape[1], *point.shape) if slopes is None else slopes
    return values.detach().double(), kets.detach(), slopes.permute(1, 2, 0).double()


class ChainedDerivatives:
    """Stands in for the circuit's `Derivatives`, for a batch that holds the module's input as its `states`."""

    def __init__(
        self, inner: Derivatives, structure: Structure, numbers: Numbers, join: Callable[[Tensor], Tensor]
    ) -> None:
        self._inner, self._structure, self._numbers, self._join = inner, structure, numbers, join
        # After set_states all numbers are weights.
        self._is_input = torch.tensor(
            [b and structure.start != "kets" for b in structure.are_batched()], dtype=torch.bool
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    @property
    def in_blocks(self) -> ChainedDerivatives:
        return ChainedDerivatives(self._inner.in_blocks, self._structure, self._numbers, self._join)

    @property
    def on_diagonal(self) -> ChainedDerivatives:
        return ChainedDerivatives(self._inner.on_diagonal, self._structure, self._numbers, self._join)

    def states(self, batch: Batch) -> Tensor:
        return self._inner.states(self._batch(*self._numbers(*_rows(batch))))

    def tangents(self, batch: Batch, wrt: str, columns: range) -> Tensor:
        values, kets, slopes = linearised(self._numbers, *_rows(batch), wrt)
        inner, slopes = self._batch(values, kets), slopes[:, columns.start : columns.stop]
        total = values.new_zeros(batch.rows, len(columns), self._inner.entries)
        for kind, part in (("x", slopes[..., self._is_input]), ("weight", slopes[..., ~self._is_input])):
            if used := part.flatten(0, 1).any(0).nonzero().flatten().tolist():
                moved = range(used[0], used[-1] + 1)
                total.baddbmm_(part[..., moved.start : moved.stop], self._inner.tangents(inner, kind, moved))
        return total

    def _batch(self, values: Tensor, kets: Tensor) -> Batch:
        values, kets = values.detach().double(), kets.detach().to(torch.complex128)
        x = values[:, self._is_input] if self._is_input.any() else None
        kets = kets / torch.linalg.vector_norm(kets, dim=1, keepdim=True)
        states = kets[:, :, None] * kets[:, None].conj() if kets.shape[1] else None
        return Batch(x, self._join(values[:, ~self._is_input]).detach(), states, len(values), torch.float64)


def _rows(batch: Batch) -> tuple[Tensor | None, Tensor]:
    x = None if batch.states is None else batch.states[:, 0].expand(batch.rows, -1)
    return x, batch.weight.expand(batch.rows, -1)


class Description:
    """The circuit in the module's own weights: each angle is a + Σ b·w, its tangent at the weights in use.

    An a or a b that is the same for some random weights and inputs is a number; any other is an input.
    """

    def __init__(self, structure: Structure, numbers: Numbers, sample: Tensor | None, weight: Tensor) -> None:
        self._structure, self._numbers, self._weight = structure, numbers, weight.detach()
        generator = torch.Generator().manual_seed(0)

        def nearby(point: Tensor) -> Tensor:
            rows = point.detach().reshape(1, -1).expand(3, -1)
            if not point.is_floating_point():
                return rows
            scale, shift = torch.rand(2, *rows.shape, generator=generator).to(rows)
            return rows * scale + shift / 8

        terms = self._terms(None if sample is None else nearby(sample), nearby(weight))[0].cpu()
        self._varies = ~torch.isclose(terms, terms[:1], rtol=_SAME, atol=_SAME).all(0)
        self._varies[:, 0] |= torch.tensor(structure.are_batched(), dtype=torch.bool)
        self._constants = terms[0].masked_fill(self._varies, 0)
        self._constants[:, 0] = self._constants[:, 0].where(self._constants[:, 0].abs() > _SAME, 0)

    def _terms(self, x: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
        """a and then each b, (rows, A, 1 + M), and the kets."""
        values, kets, slopes = linearised(self._numbers, x, weight, "weight")
        offsets = values - (weight.double()[:, None] @ slopes)[:, 0]
        return torch.cat([offsets[:, None], slopes], 1).mT, kets

    def circuit(self) -> Circuit:
        circuit = Circuit(self._structure.n_wires)
        if self._structure.start == "kets" and not self._varies.any():
            circuit.state_input()
        factors = [1.0, *(circuit.weights(len(self._weight)) if len(self._weight) else ())]
        angles: list[Scalar] = [0.0] * len(self._varies)
        for angle, place in (self._varies | (self._constants != 0)).nonzero().tolist():
            value = (
                circuit.inputs(1)[0] if self._varies[angle, place] else self._constants[angle, place].item()
            )
            term = value if not place else factors[place] if value == 1 else value * factors[place]
            angles[angle] = term if angles[angle] == 0 else angles[angle] + term
        return self._structure.fill(circuit, angles)

    def inputs(self, x: Tensor | None) -> Tensor | None:
        """The circuit's argument for the module's, which is (rows, ·)."""
        terms, kets = self._terms(x, self._weight.expand(1 if x is None else len(x), -1))
        if self._structure.start != "kets":
            return terms[:, self._varies] if self._varies.any() else None
        if self._varies.any():
            raise NotImplementedError(
                "a circuit cannot take both the states of set_states and data in its angles"
            )
        return kets[:, :, None] * kets[:, None].conj()
