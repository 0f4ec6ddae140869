"""Data modules. The rows are split first, and the scaling is fitted on the training rows alone."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..circuits.checks import as_choice, as_count
from .archives import check_text_labels

Scaling = Literal["standard", "minmax", "none"]
BundledSet = Literal["digits", "iris", "wine", "breast_cancer", "diabetes"]


class RowData(LightningDataModule):
    """Samples in memory with their scaling: what training data and a new file have in common.

    A scale is a shift and a divisor for each column. With `classes` the targets have none.
    """

    features: Tensor
    rows: dict[str, Tensor]
    feature_scale: Tensor
    target_scale: Tensor | None
    classes: list[Any] | None

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = as_count(batch_size, "batch_size")

    @property
    def n_features(self) -> int:
        return self.features.shape[-1]

    @property
    def n_outputs(self) -> int:
        return len(self.classes or ()) if self.target_scale is None else self.target_scale.shape[1]

    def tensors(self, split: str) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def train_dataloader(self) -> DataLoader:
        return self._loader("train", shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader:
        return self._loader("test")

    def prediction_table(self, outputs: Tensor) -> dict[str, list[Any]]:
        """Columns for the outputs on `predict_dataloader`: labels and probabilities, or unscaled targets."""
        table: dict[str, list[Any]] = {"row": self.rows["test"].tolist()}
        if self.target_scale is not None:
            values = outputs.reshape(len(outputs), -1) * self.target_scale[1] + self.target_scale[0]
            names = (
                [f"prediction_{i}" for i in range(self.n_outputs)] if self.n_outputs > 1 else ["prediction"]
            )
        else:
            classes = self.classes or []
            table["prediction"] = [classes[index] for index in outputs.argmax(-1).tolist()]
            values, names = outputs, [f"probability_{name}" for name in classes]
        return table | dict(zip(names, values.T.tolist(), strict=True))

    def _loader(self, split: str, shuffle: bool = False) -> DataLoader:
        parameters = () if self.trainer is None else self.trainer.lightning_module.parameters()
        dtype = torch.float64 if any(each.dtype == torch.float64 for each in parameters) else torch.float32
        tensors = [each.to(dtype) if each.is_floating_point() else each for each in self.tensors(split)]
        return DataLoader(_Rows(tensors), batch_size=self.batch_size, shuffle=shuffle, collate_fn=tuple)


class ArrayData(RowData):
    """Features of shape (rows, ...) and their targets, held in memory.

    Whole-number or text targets are classes, numbered in sorted order, and each class is split in the same
    proportions. Other targets are standardised for regression.

    Args:
        batch_size: Rows in a batch.
        val_fraction: The share of the rows kept for validation.
        test_fraction: The share of the rows kept for the test.
        scaling: Maps each feature of the training rows to mean 0 and variance 1, or onto [0, 1].
        split_seed: Fixes the split, whatever the training's seed, so that test rows are never tuned on.
    """

    def __init__(
        self,
        features: Any,
        targets: Any,
        batch_size: int = 64,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        scaling: Scaling = "standard",
        split_seed: int = 0,
    ) -> None:
        super().__init__(batch_size)
        features, targets = np.asarray(features, dtype=np.float64), np.asarray(targets)
        if targets.dtype == object:  # as from pandas; only the cells' own type tells classes from values
            cells = np.array([np.nan if each is None else each for each in targets.flat])
            targets = cells.reshape(targets.shape)
        _check_arrays(features, targets)
        self.features, self.classes = torch.tensor(features), None
        # Where a new file holds the features and the targets: in a table's columns, or in an archive's arrays.
        self.names: dict[str, list[str]] = {"features": [], "targets": []}
        self.from_archive = True
        if targets.dtype.kind == "f":
            self.targets = torch.tensor(targets, dtype=torch.float64).reshape(len(targets), -1)
            strata: np.ndarray = np.zeros(len(targets))
        else:
            classes, strata = np.unique(targets, return_inverse=True)
            self.classes, self.targets = classes.tolist(), torch.tensor(strata)
        self.rows = _split(strata, val_fraction, test_fraction, split_seed)
        self.feature_scale = _fit_scale(self.features[self.rows["train"]], scaling)
        self.target_scale = None if self.classes else _fit_scale(self.targets[self.rows["train"]], "standard")

    def tensors(self, split: str) -> tuple[Tensor, Tensor]:
        """The scaled features and targets of "train", "val" or "test", in float64."""
        rows = self.rows[as_choice(split, self.rows, "split")]
        return scaled(self.features[rows], self.feature_scale), scaled(self.targets[rows], self.target_scale)

    @property
    def samples(self) -> Tensor:
        """What tells one row from another."""
        return self.features

    def probe_batch(self) -> Any:
        """The training rows that the monitors use: the same for every seed, and after a resume."""
        return next(iter(self._loader("train")))

    def state_dict(self) -> dict[str, Any]:
        return {
            "feature_scale": self.feature_scale,
            "target_scale": self.target_scale,
            "classes": self.classes,
            "names": self.names,
            "from_archive": self.from_archive,
            "n_features": self.n_features,
            "holds_states": self.tensors("test")[0].is_complex(),
            "split": {
                "n_rows": len(self.samples),
                "samples": digest(self.samples),
                "train": digest(self.rows["train"].sort().values),
                "only_trained": self._only_trained,
            },
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A trained model keeps the scaling and the order of columns that it was trained with."""
        if state_dict["classes"] != self.classes:
            raise ValueError(
                f"the checkpoint's classes are {state_dict['classes']}, but the data's are {self.classes}"
            )
        if not (self.from_archive or state_dict["from_archive"]):
            have, need = (
                [name.casefold() for name in each["features"]] for each in (self.names, state_dict["names"])
            )
            if sorted(have) != sorted(need):
                raise ValueError(f"the checkpoint's features are {need}, but the data's are {have}")
            if have != need:
                self.features = self.features[:, [have.index(name) for name in need]]
            self.names = self.names | {"features": state_dict["names"]["features"]}
        self.feature_scale, self.target_scale = state_dict["feature_scale"], state_dict["target_scale"]
        if stored := state_dict.get("split"):
            self._check_split(stored)

    def _check_split(self, stored: dict[str, Any]) -> None:
        """Under another split, or with rows added, deleted or moved, some held-out ones were trained on."""
        if digest(self.samples[: stored["n_rows"]]) == stored["samples"]:
            leaks = digest(self.rows["train"].sort().values) != stored["train"]
        else:
            leaks = bool(torch.isin(stored["only_trained"], self._held_out()).any())
        if leaks:
            raise ValueError(
                "the data has rows of the checkpoint's, but not in the same split, so rows that it was trained on "
                "would be scored; keep its split_seed, val_fraction and test_fraction, and add, delete or move no "
                "rows. To score every row of a new file, give it as --input"
            )

    def _held_out(self) -> Tensor:
        return _fingerprints(self.samples[torch.cat([self.rows["val"], self.rows["test"]])])

    @cached_property
    def _only_trained(self) -> Tensor:
        """Fingerprints of enough training rows that any new split would hold out some of them."""
        trained = _fingerprints(self.samples[self.rows["train"][:1000]])
        return trained[~torch.isin(trained, self._held_out())]


class SklearnData(ArrayData):
    """One of the data sets that come with scikit-learn. Nothing is downloaded.

    Args:
        name: diabetes is a regression, and the others have classes.
    """

    def __init__(self, name: BundledSet = "digits", **kwargs: Any) -> None:
        from sklearn import datasets  # takes most of a second, which other runs need not pay

        bunch = getattr(datasets, f"load_{as_choice(name, get_args(BundledSet), 'name')}")()
        targets = bunch.target_names[bunch.target] if "target_names" in bunch else bunch.target
        super().__init__(bunch.data, targets, **kwargs)
        self.names = {"features": list(map(str, bunch.feature_names)), "targets": ["target"]}
        self.from_archive = False
        self.save_hyperparameters(logger=False)


class _Rows(Dataset):
    """Gives a whole batch by one indexing; stacking it row by row would cost as much as a small circuit."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> list[Tensor]:
        return [tensor[index] for tensor in self.tensors]

    def __getitems__(self, indices: list[int]) -> list[Tensor]:
        return self[torch.tensor(indices)]


def scaled(values: Tensor, scale: Tensor | None) -> Tensor:
    return values if scale is None else (values - scale[0]) / scale[1]


def digest(values: Tensor) -> str:
    return hashlib.sha256(values.contiguous().numpy().data).hexdigest()


def _fingerprints(rows: Tensor) -> Tensor:
    """63 bits for each row, from float32, so that a spreadsheet's rounding seldom changes them."""
    numbers = (torch.view_as_real(rows) if rows.is_complex() else rows).float().reshape(len(rows), -1).numpy()
    return torch.tensor([int.from_bytes(hashlib.sha256(row.tobytes()).digest()[:8]) >> 1 for row in numbers])


def _check_arrays(features: np.ndarray, targets: np.ndarray) -> None:
    if features.ndim < 2 or targets.shape[:1] != features.shape[:1]:
        raise ValueError(
            f"features must have shape (rows, ...) and targets as many rows, got {features.shape} and {targets.shape}"
        )
    if targets.dtype.kind != "f" and targets.ndim != 1:
        raise ValueError(f"class labels must have shape (rows,), got {targets.shape}")
    if targets.dtype.kind == "U":
        check_text_labels(targets, "targets")
    for name, values in {"features": features, "targets": targets}.items():
        if values.dtype.kind == "f" and len(bad := np.argwhere(~np.isfinite(values))):
            raise ValueError(f"{name} must be finite, got {values[*bad[0]]} at index {bad[0].tolist()}")


def _split(strata: np.ndarray, val_fraction: float, test_fraction: float, seed: int) -> dict[str, Tensor]:
    """Shuffled row numbers for each split, with every stratum spread evenly over them."""
    n_rows = len(strata)
    n_test, n_val = round(test_fraction * n_rows), round(val_fraction * n_rows)
    if min(n_test, n_val, n_rows - n_test - n_val) < 1:
        raise ValueError(
            f"val_fraction={val_fraction} and test_fraction={test_fraction} must each take at least one of the "
            f"{n_rows} rows, and together leave some for training"
        )
    generator = np.random.default_rng(as_count(seed, "split_seed", least=0))
    quantile = np.empty(n_rows)
    for stratum in np.unique(strata):
        (members,) = np.nonzero(strata == stratum)
        quantile[members] = (generator.permutation(len(members)) + 0.5) / len(members)
    parts = np.split(np.argsort(quantile, kind="stable"), [n_test, n_test + n_val])
    test, val, train = map(
        torch.tensor, (np.sort(parts[0]), np.sort(parts[1]), generator.permutation(parts[2]))
    )
    return {"train": train, "val": val, "test": test}


def _fit_scale(values: Tensor, scaling: str) -> Tensor:
    """The shift and the divisor of each column, stacked. A constant column is only shifted."""
    low, high = values.aminmax(dim=0)
    shift, spread = {
        "standard": (values.mean(0), values.std(0, correction=0)),
        "minmax": (low, high - low),
        "none": (torch.zeros_like(low), torch.ones_like(low)),
    }[as_choice(scaling, get_args(Scaling), "scaling")]
    return torch.stack([shift, spread.where(high > low, 1.0)])
