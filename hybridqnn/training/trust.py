"""Keeps a checkpoint's settings, and the config.yaml that lies beside it, from running code.

`weights_only=True` guards the file format, but settings name classes and functions, which are imported and called.
"""

from __future__ import annotations

import os
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, LightningDataModule
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

_BUILDERS = tuple(f"hybridqnn.{folder}." for folder in ("circuits", "noise", "layers", "interop"))
_LIBRARIES = ("hybridqnn.", "torch.optim.", "lightning.pytorch.")
_SECTIONS = ("seed_everything", "trainer", "model", "data", "optimizer", "lr_scheduler")
_SENDING = ("logger", "model_registry")
"""Keys of the trainer that can send a run to a server."""
_IMPORT_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


def check_classes(settings: Any, trusted: str = "") -> None:
    """Allow what builds a model or data and is ours or already imported, and what the text `trusted` names."""
    if name := _first_untrusted(settings, trusted):
        raise ValueError(
            f"the checkpoint's settings would call {name!r}. If you trust it, give its config with --config, "
            "or pass weights_only=False to load_from_checkpoint"
        )


def checked_config(path: Path, trusted: str = "") -> dict[str, Any]:
    """The settings in a run's config.yaml that nobody named, and that may have come with a download."""
    stored = yaml.safe_load(path.read_bytes())
    config = {section: stored[section] for section in _SECTIONS if section in stored}
    trainer = config.setdefault("trainer", {})
    if not isinstance(trainer, dict):
        raise ValueError(f"the trainer section of {path} must hold keys and values, got {trainer!r}")
    senders = (
        key for key in trainer if str(key).startswith(_SENDING) and trainer[key] not in (None, True, False)
    )
    if name := _first_untrusted(config, trusted) or next(senders, None):
        raise ValueError(f"{path} would call {name!r}. If you trust that file, name it: --config {path}")
    place = Path(str(trainer.get("default_root_dir")), str(trainer.get("name")))
    if os.path.realpath(os.path.expanduser(place)) != str(path.resolve().parents[1]):
        # The run was moved, so the place that it names means nothing here.
        trainer.pop("default_root_dir", None)
        trainer["name"] = re.sub(r"^\.*$|[^\w. -]", "_", Path(str(trainer.get("name", "run"))).name)
    return config


def _first_untrusted(settings: Any, trusted: str) -> str | None:
    unnamed = (
        name for name in _called(settings) if not re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", trusted)
    )
    return next((name for name in unnamed if not _only_builds(name)), None)


def _called(value: Any, text_is_plain: bool = False) -> Iterator[str]:
    """All that the parser might import, or read further settings from."""
    if isinstance(value, Mapping):
        text_is_plain = text_is_plain and not any(str(key).endswith("class_path") for key in value)
        for key, each in value.items():
            if str(key).endswith("class_path"):
                yield str(each)
            elif key == "init_args":
                yield from _called(each, isinstance(each, Mapping) and _is_our_data(value.get("class_path")))
            else:
                yield from _called(each, text_is_plain)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _called(each, text_is_plain)
    elif isinstance(value, str):
        # Where it expects an object, the parser reads text as an import path, a YAML file's name, or YAML.
        is_import = _IMPORT_PATH.fullmatch(value) and _is_installed(value.partition(".")[0])
        if (is_import or os.path.isfile(value)) and not text_is_plain:
            yield value
        with suppress(yaml.YAMLError, ValueError):
            if (parsed := yaml.safe_load(value)) != value:
                yield from _called(parsed, text_is_plain)


def _is_installed(package: str) -> bool:
    return package in sys.modules or find_spec(package) is not None


def _is_our_data(name: Any) -> bool:
    """Such a module takes the names of files and of columns, and no functions."""
    return str(name).startswith(f"{__package__}.") and _is_a(_resolved(name), LightningDataModule)


def _only_builds(name: str) -> bool:
    found = _resolved(name)
    home = str(getattr(found, "__module__", ""))
    return (
        _is_a(found, nn.Module | LightningDataModule)
        or home.startswith(_BUILDERS)
        or (home.startswith(_LIBRARIES) and _is_a(found, Callback | Optimizer | LRScheduler))
    )


def _resolved(name: str) -> Any:
    """None for a name that would import anything but this package."""
    if name.startswith("hybridqnn.") or name.rpartition(".")[0] in sys.modules:
        with suppress(ImportError, AttributeError, ValueError):
            return pkgutil.resolve_name(name)
    return None


def _is_a(found: Any, kinds: Any) -> bool:
    return isinstance(found, type) and issubclass(found, kinds)
