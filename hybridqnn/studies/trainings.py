"""One training of a sweep: its config in full, and the job that runs or resumes it."""

from __future__ import annotations

import hashlib
import json
import os
import pkgutil
from collections.abc import Sequence
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils._pytree import tree_leaves

from ..training.run import Run, quietly
from ..training.tasks import Task
from .jobs import Result, releases
from .sources import code_digest


class _Parsed(Run):
    """Stops before anything is seeded or built."""

    def _set_seed(self) -> None: ...

    def instantiate_classes(self) -> None: ...

    def after_instantiate_classes(self) -> None: ...


def full_config(args: Sequence[str]) -> dict[str, Any]:
    """What `fit` would run with these arguments, with every default filled in."""
    run = _Parsed(args)
    config = json.loads(run.parser.dump(run.config, format="json", skip_none=False))
    if config["trainer"]["logger"] not in (None, True, False):
        raise ValueError(
            "a sweep gives each run a log folder of its own, so trainer.logger must be true or false"
        )
    return config


def file_digests(config: dict[str, Any]) -> dict[str, str]:
    """The files that the model's and the data's settings name: with other contents, it is another run."""
    names = (value for value in tree_leaves([config["model"], config.get("data")]) if isinstance(value, str))
    digests = {}
    for name in filter(os.path.isfile, names):
        with open(name, "rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def device_releases(config: dict[str, Any]) -> dict[str, str]:
    """On a `backend`, Qiskit's release decides the transpiled circuit and the calibration."""
    on_device = config["model"].get("init_args", {}).get("backend")
    return releases("qiskit", "qiskit-aer", "qiskit-ibm-runtime") if on_device else {}


def setting(config: Any, key: str) -> Any:
    """What a key of the command line came to, or None if it names no single setting."""
    for part in key.split("."):
        config = (config | config.get("init_args", {})).get(part) if isinstance(config, dict) else None
    return config


def check_used(config: dict[str, Any], key: str) -> None:
    """Equal runs would be labelled with different step sizes."""
    name = key.replace("init_args.", "")
    is_ours = config["model"]["class_path"].startswith("hybridqnn.")
    if is_ours and config.get("optimizer") and name in ("model.lr", "model.weight_decay"):
        instead = name.replace("model", "optimizer")
        raise ValueError(f"{key} has no effect beside an optimizer section; sweep {instead}")


def loggable(config: dict[str, Any]) -> set[str] | None:
    """The metrics that the run can log, without layers' names. None if it has classes that do not tell."""
    callbacks = config["trainer"]["callbacks"] or []
    parts = [config["model"], *(callbacks if isinstance(callbacks, list) else [callbacks])]
    names: set[str] = set()
    for kind in (pkgutil.resolve_name(part["class_path"]) for part in parts):
        if not kind.__module__.startswith("hybridqnn.") and kind not in (EarlyStopping, ModelCheckpoint):
            return None
        groups = ("train", "val", "test") if issubclass(kind, Task) else [getattr(kind, "group", "")]
        names.update(f"{group}/{name}" for group in groups for name in getattr(kind, "scores", ()))
    return names


def train(
    config: dict[str, Any],
    files: dict[str, str],
    code: dict[str, str],
    packages: dict[str, str],
    folder: str,
    cwd: str,
) -> Result:
    """Fit and test, going on from the last epoch that an earlier attempt saved under `folder`."""
    place = {"default_root_dir": folder, "name": "", "enable_progress_bar": False}
    config = config | {"trainer": config["trainer"] | place}
    attempts = Path(folder).glob("version_*/checkpoints/last.ckpt")
    last = max(attempts, key=lambda path: int(path.parts[-3].removeprefix("version_")), default=None)
    with chdir(cwd) if files else nullcontext(), quietly():
        now = file_digests(config) | {name: code_digest(name) for name in code} | device_releases(config)
        if changed := [name for name, then in (files | code | packages).items() if now.get(name) != then]:
            raise ValueError(f"{' and '.join(changed)} changed since the sweep began")
        run = Run(["--config", json.dumps(config)])
        if run.trainer.world_size > 1:
            raise ValueError(f"each run of a sweep takes 1 device, got {run.trainer.world_size}")
        return run.fit_and_test(model=run.model, datamodule=run.datamodule, ckpt_path=last)
