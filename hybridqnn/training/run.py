"""Building a model, its data and a trainer from a config, on LightningCLI."""

from __future__ import annotations

import logging
import pkgutil
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import lightning.pytorch as pl
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng

from ..files import full_disk
from .conflicts import check_optimizer, check_scaling, check_trained_noise
from .parser import Parser, explain
from .precedence import in_order_of_precedence
from .state_data import StateData
from .tasks import Classifier, Regressor, Task
from .trainer import Trainer

# Advice that does not apply to data held in memory and circuits on the CPU.
_NEEDLESS_WARNINGS = (".*does not have many workers", ".*GPU available but not used", ".*LeafSpec")


@contextmanager
def quietly() -> Iterator[None]:
    """Without Lightning's chatter, and without the traceback of TensorBoard's thread, which hands its error on."""

    def report(failure: threading.ExceptHookArgs, hook: Any = threading.excepthook) -> None:
        if not full_disk(failure.exc_value):
            hook(failure)

    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.seed"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings(), patch.object(threading, "excepthook", report):
        for pattern in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        try:
            yield
        finally:
            for (
                thread
            ) in threading.enumerate():  # one that has handed its error on may not yet have reported it
                if isinstance(getattr(thread, "exception", None), OSError):
                    thread.join()


class Run(LightningCLI):
    """Parses `args` and builds `model`, `datamodule` and `trainer`.

    With `run=True` the first argument is fit, validate, test or predict, and that is then done.
    """

    def __init__(self, args: Sequence[str], run: bool = False, **kwargs: Any) -> None:
        self._args = [*args[:run], *in_order_of_precedence(args[run:], *args[:run])]
        super().__init__(
            trainer_class=Trainer,
            parser_class=Parser,
            seed_everything_default=0,
            run=run,
            **kwargs,
        )

    @property
    def settings(self) -> Namespace:
        """The parsed config, without the level of the subcommand."""
        return self.config[self.subcommand] if self.subcommand else self.config

    def fit_and_test(self, **kwargs: Any) -> dict[str, float]:
        """Train, then test the last epoch's weights. Returns the last value of each metric."""
        self.trainer.fit(**kwargs)
        results = dict(self.trainer.callback_metrics)
        if self.trainer.enable_validation and not _ends_with_validation(self.trainer):
            with isolate_rng():  # the test's shots must not depend on it
                for scores in self.trainer.validate(self.model, datamodule=self.datamodule, verbose=False):
                    results.update(scores)  # type: ignore[arg-type]
        has_data = any(is_overridden("test_dataloader", each) for each in (self.model, self.datamodule))
        if has_data and is_overridden("test_step", self.model):
            for scores in self.trainer.test(self.model, datamodule=self.datamodule, verbose=False):
                results.update(scores)  # type: ignore[arg-type]
        return {tag: float(value) for tag, value in results.items()}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for size in ("n_features", "n_outputs"):
            parser.link_arguments(f"data.{size}", f"model.init_args.{size}", apply_on="instantiate")
        # typing caches unions whatever their order, so after some imports float would come first, and a
        # limit_train_batches of 1 batch would be read as 1.0, which is all of them.
        for action in parser._actions:
            if getattr(action, "_typehint", None) == int | float | None:
                action._typehint = int | float | None  # type: ignore[attr-defined]

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(self._args)

    def _parse_ckpt_path(self) -> None:
        """Lightning lets a checkpoint silently overrule the command line. See `in_order_of_precedence`."""

    def before_instantiate_classes(self) -> None:
        if self.settings.get("lr_scheduler") and not self.settings.get("optimizer"):
            raise ValueError("lr_scheduler needs an optimizer section too, such as --optimizer=Adam")
        check_trained_noise(self.settings)
        check_scaling(self.settings)
        if self.subcommand == "fit":
            check_optimizer(self.settings, self._parser("fit"))
        # Whole numbers are classes to a classifier and values to a regressor.
        model, data = self.settings.get("model"), self.settings.get("data")
        if model and data and data.get("init_args.target_type", "absent") is None:
            for task, kind in ((Classifier, "classes"), (Regressor, "values")):
                if task in getattr(pkgutil.resolve_name(model.class_path), "__mro__", ()):
                    data["init_args.target_type"] = kind

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, MisconfigurationException) as error:
            raise ValueError(explain(str(error), self.parser)) from error

    def after_instantiate_classes(self) -> None:
        if isinstance(self.model, Classifier | Regressor) and isinstance(self.datamodule, StateData):
            raise ValueError(
                f"{type(self.datamodule).__name__} holds quantum states, which take a StateClassifier or a "
                f"StateLearner, got {type(self.model).__name__}"
            )
        if isinstance(self.model, Task) and not self.model.hparams:
            # A task that was handed a network cannot describe it, but the config can.
            given = self.config_dump["model"]
            origin = {
                "_class_path": given["class_path"],
                "_instantiator": "lightning.pytorch.cli.instantiate_module",
            }
            self.model.hparams.update(given["init_args"] | origin)


def _ends_with_validation(trainer: pl.Trainer) -> bool:
    """Whether the `val` metrics that a training leaves are surely those of its last weights."""
    every = trainer.check_val_every_n_epoch
    was_due = every is not None and trainer.current_epoch % every == 0 and trainer.val_check_interval == 1
    return was_due and trainer.global_step != trainer.max_steps
