"""Building a model, its data and a trainer from a config, on LightningCLI."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .checkpoints import stored_settings
from .parser import Parser, check_config_file, explain
from .tasks import Task
from .trainer import Trainer


class Run(LightningCLI):
    """Parses `args` and builds `model`, `datamodule` and `trainer`.

    With `run=True` the first argument is fit, validate, test or predict, and that is then done.
    """

    def __init__(self, args: Sequence[str], run: bool = False, **kwargs: Any) -> None:
        self._args = [*args[:run], *_in_order_of_precedence(args[run:])]
        super().__init__(
            trainer_class=Trainer,
            parser_class=Parser,
            seed_everything_default=0,
            run=run,
            **kwargs,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for size in ("n_features", "n_outputs"):
            parser.link_arguments(f"data.{size}", f"model.init_args.{size}", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(self._args)

    def _parse_ckpt_path(self) -> None:
        """Lightning lets a checkpoint silently overrule the command line. See `_in_order_of_precedence`."""

    def before_instantiate_classes(self) -> None:
        if self._get(self.config, "lr_scheduler") and not self._get(self.config, "optimizer"):
            raise ValueError("lr_scheduler needs an optimizer section too, such as --optimizer=Adam")

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, MisconfigurationException) as error:
            raise ValueError(explain(str(error), self.parser)) from error

    def after_instantiate_classes(self) -> None:
        if isinstance(self.model, Task) and not self.model.hparams:
            # A task that was handed a network cannot describe it, but the config can.
            given = self.config_dump["model"]
            origin = {
                "_class_path": given["class_path"],
                "_instantiator": "lightning.pytorch.cli.instantiate_module",
            }
            self.model.hparams.update(given["init_args"] | origin)


def _in_order_of_precedence(args: Sequence[str]) -> list[str]:
    """Config files, then a checkpoint's own model and data settings, then the other options.

    With no config file, a checkpoint brings the config.yaml of its run.
    """
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", "-c", action="append", default=[])
    finder.add_argument("--ckpt_path", type=Path)
    found, options = finder.parse_known_args(args)
    for config in found.config:
        if os.path.isfile(config):  # it may also be the settings themselves
            check_config_file(Path(config))
    if found.ckpt_path is None:
        return list(args)
    own_config = found.ckpt_path.absolute().parent.parent / "config.yaml"
    files = found.config or ([own_config] if own_config.is_file() else [])
    configs = [*files, json.dumps(stored_settings(found.ckpt_path))]
    return [*(f"--config={each}" for each in configs), *options, f"--ckpt_path={found.ckpt_path}"]
