"""The state that a circuit starts in: labels on some wires, and a dense state on the others."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..circuits.circuit import Circuit
from ..circuits.states import is_readable
from ..circuits.symbols import Symbol
from . import amplitudes, memory, pauli_basis
from .batch import Batch
from .cones import Segment
from .constants import Constant
from .program import Layout


class Start:
    """Gives the first ops and the source tensor, for the Pauli basis or for state vectors."""

    def __init__(self, circuit: Circuit) -> None:
        initial, encoding = circuit.initial_state, circuit.encoding
        labelled = isinstance(initial, str)
        self.wires = encoding.wires if encoding else () if labelled else circuit.wires
        self.labels = {wire: initial[wire] for wire in circuit.wires if wire not in self.wires}
        self.amplitudes = encoding.amplitudes if encoding else None
        self.is_pure = not circuit.takes_states and (labelled or np.ndim(initial) == 1)
        self._constant = Constant(np.ones(1, np.complex128) if labelled else np.asarray(initial))
        self._one = Constant(np.ones((1, 1)))
        columns = [
            each.index for each in self.amplitudes or () if isinstance(each, Symbol) and each.kind == "input"
        ]
        self._columns = Constant(np.array(columns)) if len(columns) == len(self.amplitudes or ()) else None
        self._is_whole_input = self._columns is not None and columns == list(range(circuit.n_inputs))

    def in_pauli_basis(self) -> Segment:
        ops = [pauli_basis.prepare(*item) for item in self.labels.items()] + pauli_basis.from_complex(
            self.wires
        )
        layout = {axis: letters for part in self.factor_layouts() for axis, letters in part.items()}
        return Segment(ops, layout, {})

    def factor_layouts(self) -> list[Layout]:
        """The layouts of the factors whose outer product is the dense density matrix."""
        if self.amplitudes:
            return [dict.fromkeys(axes, (0, 1)) for axes in (self.wires, map(pauli_basis.column, self.wires))]
        return [pauli_basis.complex_layout(self.wires) if self.wires else {}]

    def factors(self, batch: Batch) -> list[Tensor]:
        if not self.wires:
            return [self._one.on(batch.weight.device, batch.dtype)]
        if self.amplitudes:
            return [self._encoded(batch)] * 2
        dtype = batch.dtype.to_complex()
        states = self._constant.on(batch.weight.device, dtype)[None] if batch.states is None else batch.states
        if states.ndim == 2:
            states = states[:, :, None] * states[:, None].conj()
        return [torch.view_as_real(states.to(dtype).resolve_conj()).flatten(1)]

    def matrices(self, batch: Batch) -> Tensor:
        first, *others = self.factors(batch)
        if not others:
            return first
        memory.require(first.numel() * first.shape[1] * first.element_size(), "the encoded density matrices")
        return (first.unsqueeze(2) * others[0].unsqueeze(1)).flatten(1)

    def in_amplitudes(self) -> Segment:
        ops = [amplitudes.prepare(*item) for item in self.labels.items()]
        return Segment(ops, amplitudes.dense_layout(self.wires), {})

    def vectors(self, batch: Batch) -> Tensor:
        if self.amplitudes:
            return torch.nn.functional.pad(self._encoded(batch), (0, 2 ** len(self.wires)))
        ket = self._constant.on(batch.weight.device, batch.dtype.to_complex())
        return torch.cat([ket.real, ket.imag])[None]

    def _encoded(self, batch: Batch) -> Tensor:
        memory.require(batch.rows * batch.dtype.itemsize << len(self.wires), "the encoded amplitudes")
        if self._columns and batch.x is not None:
            vectors = batch.x if batch.x.ndim == 2 else batch.x[None]
            if not self._is_whole_input:
                vectors = vectors.index_select(1, self._columns.on(vectors.device))
        else:
            vectors = torch.stack(torch.broadcast_tensors(*map(batch.value, self.amplitudes or ())), 1)
        largest = vectors.detach().abs().amax(1, keepdim=True)
        if largest.is_cpu and is_readable(largest) and not largest.all():
            row = int(largest.argmin())
            raise ValueError(
                f"amplitude_encode got the zero vector (sample {row}), which cannot be normalised"
            )
        vectors = vectors.double() / largest  # so that the squares neither overflow nor vanish
        vectors = (vectors / torch.linalg.vector_norm(vectors, dim=1, keepdim=True)).to(batch.dtype)
        missing = 2 ** len(self.wires) - vectors.shape[1]
        return torch.nn.functional.pad(vectors, (0, missing)) if missing else vectors
