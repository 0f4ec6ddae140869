"""Keeps a checkpoint's settings from running code.

`weights_only=True` guards the file format, but the settings inside name classes, which are imported and called.
"""

from __future__ import annotations

import os
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import yaml
from lightning.pytorch import LightningDataModule
from torch import nn

_BUILDERS = tuple(f"hybridqnn.{folder}." for folder in ("circuits", "noise", "layers", "interop"))


def check_classes(settings: Any, configs: str = "") -> None:
    """Allow what builds a model or data and is ours or already imported, and what the text of `configs` names."""
    for name in _class_paths(settings):
        if name not in re.findall(r"[\w.]+", configs) and not _only_builds(name):
            raise ValueError(
                f"the checkpoint's settings would call {name!r}. If you trust it, give its config with --config, "
                "or pass weights_only=False to load_from_checkpoint"
            )


def _class_paths(value: Any, in_model: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            if str(key).endswith("class_path"):
                yield str(each)
            else:
                yield from _class_paths(each, in_model or key == "model")
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _class_paths(each, in_model)
    elif isinstance(value, str):
        # Where it expects an object, the parser reads text as YAML, or as the name of a YAML file.
        if in_model and os.path.isfile(value):
            yield value
        with suppress(yaml.YAMLError):
            if (parsed := yaml.safe_load(value)) != value:
                yield from _class_paths(parsed, in_model)


def _only_builds(name: str) -> bool:
    if not name.startswith("hybridqnn.") and name.rpartition(".")[0] not in sys.modules:
        return False
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        return False
    is_module = isinstance(found, type) and issubclass(found, nn.Module | LightningDataModule)
    return is_module or str(getattr(found, "__module__", "")).startswith(_BUILDERS)
