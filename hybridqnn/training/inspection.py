"""Looking at a run's model without training it: its diagnosis, and its metrics against noise."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from ..diagnostics.diagnosis import diagnose
from ..diagnostics.findings import Diagnosis
from ..diagnostics.noise_sweep import noise_sweep
from ..layers.base import Layer
from ..layers.extrapolation import ZeroNoiseExtrapolation
from ..noise.rules import Noise
from .checkpoints import data_state, fitting_weights, load
from .data import ArrayData
from .monitors.overview import quantum_layers
from .run import Run
from .tasks import Task


class Inspection(Run):
    """The model and data of a config, with the weights of `--ckpt_path` if that is given."""

    def __init__(self, args: Sequence[str]) -> None:
        super().__init__(args, save_config_callback=None)
        self.trainer.precision_plugin.convert_module(self.model)
        self._checkpoint = load(self.config.ckpt_path) if self.config.ckpt_path else {}
        if self._checkpoint:
            self.model.on_load_checkpoint(self._checkpoint)
            with fitting_weights():
                self.model.load_state_dict(self._checkpoint["state_dict"])
        self.model.eval()

    def _restore_data(self) -> None:
        is_ours = isinstance(self.datamodule, ArrayData)
        if (
            state := data_state(self._checkpoint)
            if is_ours
            else self._checkpoint.get(type(self.datamodule).__qualname__)
        ):
            self.datamodule.load_state_dict(state)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--ckpt_path", type=str | None)
        parser.add_argument("--weights_only", type=bool | None)  # the config.yaml of a run holds it

    @property
    def folder(self) -> Path | None:
        """A new one, as for any other run; None if the config turns logging off."""
        return Path(self.trainer.log_dir or "") if self.trainer.logger else None

    def close(self) -> None:
        """Finish the logs, also after an error, so that nothing is still being written."""
        for logger in self.trainer.loggers:
            logger.finalize("success")

    def diagnoses(self, **options: Any) -> dict[str, Diagnosis]:
        """`diagnose` on the first training batch, for each quantum layer with weights, by name."""
        layers = {name: each for name, each in quantum_layers(self.model).items() if each.weight.numel()}
        if not layers:
            raise ValueError(f"{type(self.model).__name__} has no quantum layer with weights to diagnose")
        self._restore_data()
        source = self.datamodule if is_overridden("train_dataloader", self.datamodule) else self.model
        source.prepare_data()
        source.setup("fit")
        batch = next(iter(source.train_dataloader()))
        batch = self.trainer.precision_plugin.convert_input(batch)
        self.model.to(device := self.trainer.strategy.root_device)
        batch = self.model.transfer_batch_to_device(batch, device, 0)
        return {name: self._diagnosis(name, layer, batch, options) for name, layer in layers.items()}

    def _diagnosis(self, name: str, layer: Layer, batch: Any, options: dict[str, Any]) -> Diagnosis:
        model, inputs, results = self.model, [], []
        with (
            layer.register_call_hook(lambda _, x: inputs.append(x)),
            layer.register_forward_hook(lambda *call: results.append(call[-1])),
            torch.no_grad(),
        ):
            model.loss(batch) if isinstance(model, Task) else model(tree_leaves(batch)[0])
        if not inputs:
            raise ValueError(f"the model does not call {name} on a training batch")
        x, size = inputs[0], len(tree_leaves(batch)[0])
        options = {"batch_size": 1 if x is None else len(x), **options}
        # The training loss is a function of the outputs only if one plain call gives all that it uses.
        is_mitigated = any(
            isinstance(each, ZeroNoiseExtrapolation) and each.layer is layer for each in model.modules()
        )
        is_plain = len(inputs) == len(results) == 1 and not is_mitigated and (x is None or len(x) == size)
        if not (isinstance(model, Task) and is_plain):
            return diagnose(layer, x, **options)

        def loss(outputs: Tensor, rows: Any = slice(None)) -> Tensor:
            with layer.register_forward_hook(lambda *_: outputs):
                return model.loss(
                    tree_map(lambda each: each[rows] if isinstance(each, Tensor) else each, batch)
                )

        found = diagnose(layer, None if x is None else (x, torch.arange(size)), loss=loss, **options)
        found.cost = "the training loss"
        return found

    def against_noise(
        self, scales: Iterable[float], noise: Noise, split: str
    ) -> dict[float, dict[str, float]]:
        """The metrics of "val" or "test" at each scale, as for `noise_sweep`. The config's callbacks take no part."""
        trainer = pl.Trainer(
            accelerator=self.trainer.accelerator,
            devices=1,
            plugins=self.trainer.precision_plugin,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        if self.datamodule is not None:
            self.datamodule.trainer = trainer  # so that it knows that it is to be scored
        self._restore_data()
        score = trainer.test if split == "test" else trainer.validate

        def evaluate(_: Any) -> dict[str, float]:
            results = score(self.model, datamodule=self.datamodule, verbose=False)
            return {tag: value for each in results for tag, value in each.items()}

        return noise_sweep(self.model, evaluate, scales, noise)
