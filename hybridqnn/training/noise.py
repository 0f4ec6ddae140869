"""Callbacks that change the noise: from epoch to epoch, and for validation and test."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from numbers import Real
from typing import Any, Literal, get_args
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from ..circuits import channels
from ..circuits.checks import as_choice, as_count
from ..diagnostics.noise_sweep import has_noise
from ..layers.base import Layer
from ..layers.shots import as_shots
from ..layers.stand_in import running_as
from ..noise import rules
from ..noise.scaled import as_factor
from .monitors.board import Board
from .monitors.overview import quantum_layers
from .options import ChannelName, Placement

Shape = Literal["linear", "cosine", "geometric"]
Stage = Literal["val", "test", "predict"]

_changed: WeakKeyDictionary[LightningModule, tuple[Callback, ExitStack]] = WeakKeyDictionary()
"""For each module, the one callback whose noise it has now, so that the order of callbacks does not matter."""


def named_noise(
    module: LightningModule, strength: float, channel: str | None, placement: str | None
) -> rules.Rule:
    """A rule from names. Those left out are the preset's own, or else depolarizing after each layer."""
    channel = channel or module.hparams.get("channel", "Depolarizing")
    placement = placement or module.hparams.get("placement", "AfterLayer")
    rule = getattr(rules, as_choice(placement, get_args(Placement), "placement"))
    return rule(getattr(channels, as_choice(channel, get_args(ChannelName), "channel"))(strength))


class _NoiseCallback(Callback):
    def __init__(self, layers: str | list[str] | None) -> None:
        self.layers = [layers] if isinstance(layers, str) else layers

    def _chosen(self, module: LightningModule) -> list[Layer]:
        found = quantum_layers(module)
        if not found:
            raise ValueError(
                f"{type(self).__name__} needs a quantum layer, and {type(module).__name__} has none"
            )
        return [found[as_choice(name, found, "each of layers")] for name in self.layers or found]

    def _require_noise(self, module: LightningModule) -> None:
        if not any(map(has_noise, self._chosen(module))):
            raise ValueError(
                f"{type(self).__name__} scales the model's noise, and it has none; set noise above 0"
            )

    def _apply(self, module: LightningModule, twin_of: Callable[[Layer], Layer]) -> None:
        if module in _changed:
            _changed.pop(module)[1].close()
        with ExitStack() as stack:
            for layer in self._chosen(module):
                stack.enter_context(running_as(layer, twin_of(layer)))
            _changed[module] = self, stack.pop_all()

    def _is_applied(self, module: LightningModule) -> bool:
        return module in _changed and _changed[module][0] is self

    def _release(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._is_applied(pl_module):
            _changed.pop(pl_module)[1].close()

    on_exception = teardown = _release


class NoiseSchedule(_NoiseCallback):
    """Trains each epoch under the model's noise times a scale, which it logs as `noise/scale`.

    The monitors and the natural gradient see the scaled noise. Validation, test and checkpoints have the model's
    own, so their results can be compared between epochs.

    Args:
        start: The scale of the first epoch.
        end: The scale of the last epoch of the ramp, and of all later ones.
        epochs: The length of the ramp; by default the trainer's max_epochs, and a resumed run keeps that length.
        shape: How the scale goes from start to end.
        scales: In place of a ramp, the scale of each epoch; the last one holds from there on.
        layers: Names as in `named_modules()`. By default all quantum layers.
    """

    group, scores = "noise", ("scale",)

    def __init__(
        self,
        start: float = 0.0,
        end: float = 1.0,
        epochs: int | None = None,
        shape: Shape = "linear",
        scales: list[float] | None = None,
        layers: str | list[str] | None = None,
    ) -> None:
        super().__init__(layers)
        self.start, self.end = as_factor(start, "start"), as_factor(end, "end")
        self.epochs = self._length = None if epochs is None else as_count(epochs, "epochs")
        self.shape = as_choice(shape, get_args(Shape), "shape")
        self.scales = None if scales is None else [as_factor(each, "each of scales") for each in scales]
        if shape == "geometric" and not start * end:
            raise ValueError(f"a geometric schedule needs start and end above 0, got {start} and {end}")
        if self.scales is not None and (
            not self.scales or (start, end, epochs, shape) != (0, 1, None, "linear")
        ):
            raise ValueError(
                f"scales takes one or more numbers, and no start, end, epochs or shape, got {scales}"
            )
        self._scale: float | None = None

    def scale_at(self, epoch: int) -> float:
        if self.scales:
            return self.scales[min(epoch, len(self.scales) - 1)]
        if self._length is None:
            raise ValueError(
                "NoiseSchedule needs the length of its ramp: give it epochs, or the trainer max_epochs"
            )
        if epoch >= self._length - 1:
            return self.end
        done = epoch / (self._length - 1)
        if self.shape == "geometric":
            return self.start * (self.end / self.start) ** done
        return self.start + (self.end - self.start) * (
            done if self.shape == "linear" else math.sin(done * math.pi / 2) ** 2
        )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            if sum(isinstance(each, NoiseSchedule) for each in trainer.callbacks) > 1:  # type: ignore[attr-defined]
                raise ValueError("a trainer takes one NoiseSchedule; for a ramp in parts, give it scales")
            most = trainer.max_epochs
            self._length = self.epochs or (most if most and most > 0 else None)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Refuse now what would otherwise end the training in a late epoch."""
        self._require_noise(pl_module)
        for layer in self._chosen(pl_module):
            layer.with_noise_scale(max(self.scales or (self.scale_at(0), self.end)))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scale = self.scale_at(trainer.current_epoch)
        if scale != self._scale or not self._is_applied(pl_module):
            self._scale = scale
            self._apply(pl_module, lambda layer: layer.with_noise_scale(scale))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.on_train_epoch_start(trainer, pl_module)  # a run that resumes within an epoch has no start of it

    on_validation_start = on_train_end = _NoiseCallback._release

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.on_train_epoch_start(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scale = self.scale_at(trainer.current_epoch)
        trainer.callback_metrics["noise/scale"] = torch.tensor(scale)
        for logger in trainer.loggers:
            logger.log_metrics({"noise/scale": scale}, Board(trainer).step)

    def state_dict(self) -> dict[str, Any]:
        return {"length": self._length}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._length = self.epochs or state_dict["length"] or self._length


class EvaluationNoise(_NoiseCallback):
    """Validates, tests and predicts under other noise than the training's. Use several for different stages.

    Args:
        noise: Rules in place of the layers' own, or the strength of `channel`. By default their own are kept.
        channel: The kind of noise, where that is a number; by default the model's.
        placement: The rule that says where that channel goes; by default the model's.
        scale: A factor on all the noise; 0 is none.
        shots: The shots of these stages. By default the layers' own.
        stages: Where it applies; by default everywhere but in training.
        layers: Names as in `named_modules()`. By default all quantum layers.
    """

    def __init__(
        self,
        noise: float | rules.Rule | Sequence[rules.Rule] | None = None,
        channel: ChannelName | None = None,
        placement: Placement | None = None,
        scale: float = 1.0,
        shots: int | None = None,
        stages: Stage | list[Stage] | None = None,
        layers: str | list[str] | None = None,
    ) -> None:
        super().__init__(layers)
        self.noise: Any = noise if noise is None or isinstance(noise, Real) else rules.as_rules(noise)  # type: ignore[arg-type]
        self.channel, self.placement = channel, placement
        self.scale, self.shots = as_factor(scale, "scale"), as_shots(shots)
        named = [stages] if isinstance(stages, str) else stages or get_args(Stage)
        self.stages = [as_choice(each, get_args(Stage), "each of stages") for each in named]
        if (channel or placement) and not isinstance(noise, Real):
            raise ValueError(f"channel and placement need a strength in noise, got {noise!r}")
        if noise is None and scale == 1 and shots is None:
            raise ValueError("EvaluationNoise would change nothing: give it noise, scale or shots")
        self._twins: dict[Layer, Layer] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        others = (each for each in callbacks if isinstance(each, EvaluationNoise) and each is not self)
        if shared := [name for other in others for name in other.stages if name in self.stages]:
            raise ValueError(
                f"two EvaluationNoise callbacks apply to {shared[0]!r}; give each its own stages"
            )
        if self.noise is None and self.scale not in (0, 1):
            self._require_noise(pl_module)
        for layer in self._chosen(pl_module):  # so that bad noise is refused before the training
            self._twin(pl_module, layer)
        self._twins = {}

    def _twin(self, module: LightningModule, layer: Layer) -> Layer:
        if layer not in self._twins:
            noise, twin = self.noise, layer
            if noise is not None:
                is_strength = isinstance(noise, Real)
                twin = twin.with_noise(
                    named_noise(module, noise, self.channel, self.placement) if is_strength else noise
                )
            twin = twin if self.scale == 1 else twin.with_noise_scale(self.scale)
            self._twins[layer] = twin if self.shots is None else twin.with_shots(self.shots)
        return self._twins[layer]

    def _start(self, module: LightningModule, stage: str) -> None:
        if stage in self.stages:
            self._apply(module, lambda layer: self._twin(module, layer))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(pl_module, "val")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(pl_module, "test")

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(pl_module, "predict")

    on_validation_end = on_test_end = on_predict_end = _NoiseCallback._release
