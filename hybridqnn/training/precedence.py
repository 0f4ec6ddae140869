"""Where a run's settings come from, when config files, a checkpoint and options all have a say."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path

import yaml

from .checkpoints import stored_settings
from .parser import check_config_file
from .trust import check_classes, checked_config


def in_order_of_precedence(args: Sequence[str], command: str | None = None) -> list[str]:
    """Config files, then a checkpoint's own model and data settings, then the other options.

    With no config file, a checkpoint brings the config.yaml of its run. --input replaces its data.
    """
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", "-c", action="append", default=[])
    finder.add_argument("--ckpt_path", type=Path)
    # A file named for predict is never split, so that each of its rows gets a prediction.
    finder.add_argument(
        "--input", *(["--data.path", "--data.init_args.path"] if command == "predict" else [])
    )
    found, options = finder.parse_known_args(args)
    if found.input is not None and (command == "fit" or found.ckpt_path is None):
        raise ValueError("--input is for predict, test and validate, and needs --ckpt_path")
    for config in found.config:
        if os.path.isfile(config):  # it may also be the settings themselves
            check_config_file(Path(config))
    if found.ckpt_path is None:
        return list(args)
    files, settings = found.config, stored_settings(found.ckpt_path)
    texts = (Path(each).read_text("utf-8", "replace") if os.path.isfile(each) else each for each in files)
    trusted = " ".join([*texts, *options])
    if not files and (own := config_of(found.ckpt_path)):
        check_config_file(own)
        files = [yaml.safe_dump(checked_config(own, trusted), sort_keys=False)]
    check_classes(settings, trusted)
    if found.input is not None:
        # How the training file was written says nothing of this one.
        new = {"path": found.input, "checkpoint": str(found.ckpt_path), "decimal": None, "encoding": "utf-8"}
        settings["data"] = {"class_path": f"{__package__}.NewData", "init_args": new | {"batch_size": 256}}
    configs = [*files, json.dumps(settings)]
    return [*(f"--config={each}" for each in configs), *options, f"--ckpt_path={found.ckpt_path}"]


def config_of(checkpoint: Path) -> Path | None:
    """The config.yaml of the run in whose folder the checkpoint lies."""
    folder = checkpoint.absolute().parent
    config = folder.parent / "config.yaml"
    return config if folder.name == "checkpoints" and config.is_file() else None
