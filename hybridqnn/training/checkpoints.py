"""What a checkpoint holds beside Lightning's own entries, and how it is written and read.

Everything in it is a tensor or plain data, so `torch.load(path, weights_only=True)` opens it.
"""

from __future__ import annotations

import io
import json
import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ..files import write_atomically

FORMAT_VERSION = 1
RECORD = "hybridqnn"
_HYPERPARAMETERS = {"model": "hyper_parameters", "data": "datamodule_hyper_parameters"}

Checkpoint = dict[str, Any]


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts a checkpoint in the system's temporary folder, from where the move may be a copy."""

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        torch.save(checkpoint, content := io.BytesIO())
        write_atomically(path, content.getvalue())


def add_record(checkpoint: Checkpoint, module: LightningModule, dtype: torch.dtype) -> None:
    """Add the format version, the classes, the precision and the state of the random generators."""
    parts = {"model": module, "data": module.trainer.datamodule}  # type: ignore[attr-defined]
    checkpoint[RECORD] = {
        "format_version": FORMAT_VERSION,
        "classes": {key: _class_path(part) for key, part in parts.items() if part is not None},
        "dtype": str(dtype).removeprefix("torch."),
        "random_state": _random_state(module.device),
    }
    for key in checkpoint.keys() & _HYPERPARAMETERS.values():
        checkpoint[key] = json.loads(json.dumps(checkpoint[key], default=_as_plain))


def read_record(checkpoint: Checkpoint) -> dict[str, Any]:
    version = checkpoint.get(RECORD, {}).get("format_version")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"the checkpoint's format version is {version}, and this hybridqnn reads version {FORMAT_VERSION}"
        )
    return checkpoint[RECORD]


def _random_state(device: torch.device) -> dict[str, Any]:
    numpy = json.loads(json.dumps(np.random.get_state(legacy=False), default=_as_plain))
    states = {"cpu": torch.get_rng_state(), "python": random.getstate(), "numpy": numpy}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_random_state(states: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(states["cpu"].cpu())
    if "python" in states:
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type].cpu(), device)


def stored_settings(path: Path) -> dict[str, Any]:
    """The `model` and `data` sections of a config that rebuilds what the checkpoint was made from."""
    checkpoint = load(path)
    classes = read_record(checkpoint)["classes"] if RECORD in checkpoint else {}
    settings = {}
    for section, key in _HYPERPARAMETERS.items():
        stored = checkpoint.get(key, {})
        if stored and (class_path := stored.get("_class_path", classes.get(section))):
            arguments = {name: value for name, value in stored.items() if not name.startswith("_")}
            settings[section] = {"class_path": class_path, "init_args": arguments}
    return settings


def stored_data(path: Path) -> dict[str, Any]:
    """The scaling, the column names and the classes of the data that the checkpoint was trained on."""
    read_record(checkpoint := load(path))
    if (state := data_state(checkpoint)) is None:
        raise ValueError(
            f"{path} was not trained on an ArrayData, so it cannot say how to prepare a new file"
        )
    return state


def data_state(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """The state of an `ArrayData`, which Lightning files under the name of its class."""
    entries = (each for key, each in checkpoint.items() if key not in _HYPERPARAMETERS.values())
    return next((each for each in entries if isinstance(each, dict) and "feature_scale" in each), None)


@contextmanager
def fitting_weights() -> Iterator[None]:
    """Weights that do not fit the model are bad input, which torch reports as a RuntimeError of many lines."""
    try:
        yield
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        raise ValueError(f"the checkpoint does not fit this model: {' '.join(str(error).split())}") from None


def load(path: Path) -> Checkpoint:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise ValueError(f"{path} is not a checkpoint made of tensors and plain data") from error


def _class_path(instance: object) -> str:
    """Our own classes are named by the package, so that they may move between its files."""
    home = type(instance).__module__
    return f"{__package__ if home.startswith(f'{__package__}.') else home}.{type(instance).__qualname__}"


def _as_plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"a checkpoint cannot hold the hyperparameter {value!r}: only numbers, text, lists and dicts load "
        "safely; name it in save_hyperparameters(ignore=...)"
    )
