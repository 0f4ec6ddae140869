"""Refuses settings that a checkpoint's saved state would silently overrule."""

from __future__ import annotations

import pkgutil
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace

from .checkpoints import stored_settings
from .data import ArrayData
from .parser import check_config_file
from .precedence import config_of


def check_trained_noise(settings: Namespace) -> None:
    """The checkpoint's trained strength would silently replace one that is given for this run."""
    path, model = settings.get("ckpt_path"), settings.get("model")
    if path and model and model.get("init_args.trainable_noise"):
        stored = stored_settings(path).get("model", {}).get("init_args", {})
        given = model.get("init_args.noise")
        if stored.get("trainable_noise") and stored.get("noise") != given:
            raise ValueError(
                f"the checkpoint holds a trained strength, which would replace noise={given}; "
                "to score it at that noise, add --model.trainable_noise=false"
            )


def check_scaling(settings: Namespace) -> None:
    """The checkpoint's scaling would silently replace one that is given for this run."""
    path, data = settings.get("ckpt_path"), settings.get("data")
    if path and data and ArrayData in getattr(pkgutil.resolve_name(data.class_path), "__mro__", ()):
        stored = stored_settings(path).get("data", {}).get("init_args", {}).get("scaling")
        given = data.get("init_args.scaling")
        if stored and given and stored != given:
            raise ValueError(
                f"the checkpoint's weights need the scaling that they were trained with, {stored}, got "
                f"data.scaling={given}; for another scaling, train without --ckpt_path"
            )


def check_optimizer(settings: Namespace, parser: ArgumentParser) -> None:
    """Its saved state would silently replace the settings. Only the run's config tells what they were."""
    path = settings.get("ckpt_path")
    if not path or not settings.get("optimizer"):
        return
    if not (config := config_of(Path(path))):
        return
    check_config_file(config)
    saved = yaml.safe_load(config.read_bytes())
    given = yaml.safe_load(parser.dump(settings, skip_none=False))
    # A scheduler that is added has no saved state.
    for section in ("optimizer", "lr_scheduler") if saved.get("lr_scheduler") else ("optimizer",):
        old, new = _class_and_arguments(saved.get(section)), _class_and_arguments(given.get(section))
        if key := next((key for key in old if new.get(key, old[key]) != old[key]), None):
            raise ValueError(
                f"a resumed run keeps the {section} that it was saved with, whose {key} is {old[key]}, got "
                f"{new[key]}; for another {section}, train without --ckpt_path"
            )


def _class_and_arguments(section: dict[str, Any] | None) -> dict[str, Any]:
    section = section or {}
    return {"class": section.get("class_path", "the model's own"), **section.get("init_args", {})}
