"""Data modules that train on a user's own file."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

import numpy as np

from ..circuits.checks import as_choice
from .archives import Archive, is_archive
from .data import ArrayData, digest
from .state_data import StateData
from .tables import DecimalMark, Table, is_number

TargetType = Literal["classes", "values"]

COUNTING_ROWS = 20
"""From this many rows on, a column that counts up by one is no coincidence."""


class _FromFile(ArrayData):
    """A checkpoint scores its held-out rows only in the file that it was trained on."""

    path: str | Path

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"digest": self._digest()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Another file would be split anew: most rows would go unscored, or training rows would be scored."""
        super().load_state_dict(state_dict)
        is_training = self.trainer is None or self.trainer.state.fn == "fit"
        if not is_training and state_dict.get("digest") != self._digest():
            raise ValueError(
                f"{self.path} does not hold the rows that the checkpoint was trained on, in the same split; "
                "to use every row of a new file, give it as --input, or as NewData"
            )

    def _digest(self) -> str:
        return "".join(map(digest, (self.samples, self.targets, self.rows["train"])))

    def _check_classes(self) -> None:
        if self.classes and len(self.classes) < 2:
            raise ValueError(f"{self.path} has only the class {self.classes[0]!r}; two or more are needed")


class FileData(_FromFile):
    """A CSV or TSV file with a header, or an NPZ file. Other arguments are those of `ArrayData`.

    Args:
        path: The file.
        target: The column to predict, or several for a regression. In an NPZ file, the array.
        features: The columns to predict it from; by default all others. In an NPZ file, the array.
        ignore: Columns that are no features, such as names or serial numbers.
        target_type: By default text and whole numbers are classes; on the command line the model decides.
        decimal: The decimal mark, where the file does not show it.
        encoding: The file's text encoding.
    """

    def __init__(
        self,
        path: str | Path,
        target: str | list[str] | None = None,
        features: str | list[str] | None = None,
        ignore: str | list[str] | None = None,
        target_type: TargetType | None = None,
        decimal: DecimalMark | None = None,
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        kind = target_type and as_choice(target_type, ("classes", "values"), "target_type")
        are_classes = None if kind is None else kind == "classes"
        targets, columns, ignored = map(_as_list, (target, features, ignore))
        if is_archive(path):
            if len(targets) > 1 or len(columns) > 1 or ignored:
                raise ValueError(
                    "in an NPZ file, target and features each name one array, and ignore is unused"
                )
            archive = Archive(path)
            x, y = archive.features(*columns), archive.targets(*targets, are_classes=are_classes)
            names = {"features": columns, "targets": targets}
        else:
            if not targets:
                raise ValueError(f"target must name the column of {path} that is to be predicted")
            table = Table(path, [*targets, *columns], encoding, decimal)
            names = _choose_columns(table, targets, columns, ignored)
            x = table.numbers(names["features"], hint="; to leave the column out, name it in ignore")
            if not columns:
                _refuse_serial_numbers(table, names["features"], x)
            y = _read_targets(table, names["targets"], are_classes)
        super().__init__(x, y, **kwargs)
        self.path, self.names, self.from_archive = path, names, is_archive(path)
        self._check_classes()
        self.save_hyperparameters(logger=False)


class StateFileData(_FromFile, StateData):
    """An NPZ file with `states`, `targets` and perhaps `observables`, which are as for `StateData`."""

    def __init__(
        self,
        path: str | Path,
        batch_size: int = 16,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        split_seed: int = 0,
    ) -> None:
        archive = Archive(path)
        observables = archive.numbers("observables") if "observables" in archive.arrays else None
        targets = archive.targets(are_classes=observables is None)
        super().__init__(
            archive.states(), targets, observables, batch_size, val_fraction, test_fraction, split_seed
        )
        self.path = path
        self._check_classes()
        self.save_hyperparameters(logger=False)


def _as_list(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _choose_columns(
    table: Table, targets: list[str], features: list[str], ignored: list[str]
) -> dict[str, list[str]]:
    targets, features, ignored = (
        [table.find(name) for name in names] for names in (targets, features, ignored)
    )
    if twice := [name for name, count in Counter(targets + features + ignored).items() if count > 1]:
        raise ValueError(f"the column {twice[0]!r} is named twice among target, features and ignore")
    features = features or [name for name in table.columns if name not in targets + ignored]
    if not features:
        raise ValueError(f"{table.path} has no column left to use as a feature")
    return {"features": features, "targets": targets}


def _refuse_serial_numbers(table: Table, names: list[str], values: np.ndarray) -> None:
    """Files are often sorted by class, and then the row's number gives the answer away."""
    counting = np.flatnonzero((np.diff(values, axis=0) == 1).all(0))
    if len(values) >= COUNTING_ROWS and len(counting):
        raise ValueError(
            f"{table.path}: the column {names[counting[0]]!r} only counts the rows, which can give the target away; "
            "name it in ignore, or to use it all the same, in features"
        )


def _read_targets(table: Table, names: list[str], are_classes: bool | None) -> np.ndarray:
    if are_classes and len(names) > 1:
        raise ValueError(f"classes come from one target column, got {names}")
    if are_classes is False or len(names) > 1:
        return table.numbers(names, hint="; text is for classification")
    labels = table.labels(names[0])
    if are_classes is None and isinstance(labels[0], str):
        are_values = (is_number(label) and not label.isdecimal() for label in labels)
        if sum(map(is_number, labels)) > len(labels) / 2 and any(are_values):
            return table.numbers(names)
    counts, spellings = Counter(labels), dict[str, Any]()
    for label, count in counts.most_common():
        usual = spellings.setdefault(normalize("NFKC", str(label)).casefold().rstrip("."), label)
        if usual != label and len(label) > 1:
            table.refuse(
                names[0], labels.index(label), f"is elsewhere written {usual!r}; spell the class one way"
            )
        if count == 1:
            table.refuse(
                names[0],
                labels.index(label),
                "is the only row of its class; correct or delete it, or for numbers use a regression",
            )
    return np.array(labels)
