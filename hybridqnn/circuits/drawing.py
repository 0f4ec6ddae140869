"""Text drawings of circuits."""

from __future__ import annotations

from collections.abc import Sequence

from .instructions import ChannelOp, GateOp, Instruction, LayerEnd

WIDTH = 120
_CONTROLS = {"ccx": 2} | dict.fromkeys(("cx", "cy", "cz", "crx", "cry", "crz", "cp", "cswap"), 1)


def draw(starts: Sequence[str], instructions: Sequence[Instruction]) -> str:
    """One row a wire, folded at `WIDTH`. Channels are in brackets, and ║ ends a layer."""
    columns: list[dict[int, str]] = []
    depth = [0] * len(starts)
    for cells in _pieces(instructions):
        column = max(depth[wire] for wire in cells)
        if column == len(columns):
            columns.append({})
        columns[column].update(cells)
        for wire in cells:
            depth[wire] = column + 1

    names = [f"{wire:>{len(str(len(starts) - 1))}}: " for wire in range(len(starts))]
    margin = max(map(len, starts))
    folds = [[f"{name}{start:>{margin}} " for name, start in zip(names, starts, strict=True)]]
    for cells in columns:
        width = max(map(len, cells.values()))
        if len(folds[-1][0]) + width + 2 > WIDTH:
            folds.append([f"{name}{'…':>{margin}} " for name in names])
        folds[-1] = [f"{row}─{cells.get(wire, ''):─^{width}}─" for wire, row in enumerate(folds[-1])]
    return "\n\n".join("\n".join(rows) for rows in folds)


def _pieces(instructions: Sequence[Instruction]) -> list[dict[int, str]]:
    """The cells that stand in one column: those of a gate, or of one channel on several wires."""
    pieces: list[dict[int, str]] = []
    last = None
    for op in instructions:
        cells, channel = _cells(op), op.channel if isinstance(op, ChannelOp) else None
        if channel is not None and channel is last and cells.keys().isdisjoint(pieces[-1]):
            pieces[-1].update(cells)
        else:
            pieces.append(cells)
        last = channel
    return pieces


def _cells(op: Instruction) -> dict[int, str]:
    if isinstance(op, LayerEnd):
        return dict.fromkeys(op.wires, "║")
    cells = dict.fromkeys(range(min(op.wires), max(op.wires)), "┼")
    controls = _CONTROLS.get(op.name, 0) if isinstance(op, GateOp) else 0
    label = str(op)[controls:] if isinstance(op, GateOp) else f"[{op}]"
    targets = op.wires[controls:]
    cells.update(dict.fromkeys(op.wires[:controls], "●"))
    cells.update({wire: f"{label}:{i}" if len(targets) > 1 else label for i, wire in enumerate(targets)})
    return cells
