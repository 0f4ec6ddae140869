"""Every row of a new file, prepared as a checkpoint's own data was."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from .archives import Archive, is_archive
from .checkpoints import stored_data
from .data import RowData, scaled
from .tables import DecimalMark, Table


class NewData(RowData):
    """For predict, test and validate. The file that the model was trained on is not needed.

    Columns are found by name, in any order. Only test and validate read the targets.

    Args:
        path: A CSV, TSV or NPZ file.
        checkpoint: Gives the scaling, the columns and the classes.
        batch_size: Rows in a batch.
        decimal: The decimal mark, where the file does not show it.
        encoding: The file's text encoding.
    """

    def __init__(
        self,
        path: str | Path,
        checkpoint: str | Path,
        batch_size: int = 256,
        decimal: DecimalMark | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(batch_size)
        self.path, stored = path, stored_data(Path(checkpoint))
        self.classes, self.feature_scale = stored["classes"], stored["feature_scale"]
        self.target_scale, self.holds_states = stored["target_scale"], stored["holds_states"]
        # The names of a table's columns mean nothing in an archive.
        self.names = (
            stored["names"] if stored["from_archive"] == is_archive(path) else {"features": [], "targets": []}
        )
        self.source: Archive | Table
        if is_archive(path):
            self.source = Archive(path)
            values = (
                self.source.states() if self.holds_states else self.source.features(*self.names["features"])
            )
        elif self.names["features"]:
            self.source = Table(path, self.names["features"], encoding, decimal)
            values = self.source.numbers(self.names["features"])
        else:
            raise ValueError(f"the checkpoint's data had no named columns, so {path} must be an NPZ file too")
        self.features = torch.tensor(values)
        if self.n_features != stored["n_features"]:
            raise ValueError(
                f"the model takes samples of size {stored['n_features']}, but {path} has {self.n_features}"
            )
        self.rows = {"test": torch.arange(len(values))}

    def tensors(self, split: str) -> tuple[Tensor, ...]:
        if split == "train":
            raise ValueError("NewData is for predict, test and validate; train on a file with FileData")
        inputs = self.features if self.holds_states else scaled(self.features, self.feature_scale)
        parts = [inputs]
        if self.holds_states and not self.classes:
            parts.append(torch.tensor(self.source.numbers("observables"), dtype=torch.float64))
        if split != "predict":
            targets = self._targets()
            if not self.holds_states:
                parts.append(scaled(targets, self.target_scale))
            elif self.classes:
                parts += [functional.one_hot(targets, len(self.classes)).double(), torch.ones(len(targets))]
            else:
                parts.append(targets[:, 0])
        if len({len(part) for part in parts}) > 1:
            raise ValueError(f"the arrays of {self.path} differ in length: {[len(part) for part in parts]}")
        return tuple(parts)

    def predict_dataloader(self) -> DataLoader:
        return self._loader("predict")

    def prediction_table(self, outputs: Tensor) -> dict[str, list[Any]]:
        """A table's other columns, such as serial numbers, follow the predictions."""
        table = super().prediction_table(outputs)
        if isinstance(self.source, Table):
            used = set(map(self.source.find, self.names["features"]))
            for name, cells in self.source.columns.items():
                if name not in used:
                    table[f"input_{name}" if name in table else name] = cells
        return table

    def _targets(self) -> Tensor:
        source, names = self.source, self.names["targets"]
        if not self.classes:
            values = (
                source.numbers(names)
                if isinstance(source, Table)
                else source.targets(*names, are_classes=False)
            )
            return torch.tensor(values).reshape(len(values), -1)
        labels = (
            source.labels(*names) if isinstance(source, Table) else source.targets(*names, are_classes=True)
        )
        numbers = {str(name): number for number, name in enumerate(self.classes)}
        found = np.array([numbers.get(str(label), -1) for label in labels])
        if (unknown := np.flatnonzero(found < 0)).size:
            index, problem = unknown[0], f"is none of the model's classes, {self.classes}"
            if isinstance(source, Table):
                source.refuse(source.find(names[0]), index, problem)
            raise ValueError(f"{self.path}: the label {labels[index]} at index {index} {problem}")
        return torch.tensor(found)
