"""Lightning modules that train any torch network: classification, regression and minimising a cost."""

from __future__ import annotations

import math
from operator import attrgetter
from typing import Any, Self

import torch
from lightning.fabric.utilities.cloud_io import _load as read_checkpoint
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader
from torchmetrics import R2Score

from ..circuits.checks import as_count
from ..layers.base import Layer
from .checkpoints import Checkpoint, add_record, data_state, read_record, restore_random_state
from .data import ArrayData
from .trust import check_classes

Pair = tuple[Tensor, Tensor]


class Task(LightningModule):
    """A network, its loss and Adam. Checkpoints keep the precision and resume exactly.

    A subclass defines `loss`, which has no side effects so that the monitors can call it, and `evaluate`.

    Args:
        network: Any torch module.
        lr: Adam's step size.
        weight_decay: Decoupled decay of the classical layers' matrices. Angles are periodic and get none.
    """

    metric: str
    """The result, logged as `val/<metric>` and `test/<metric>`."""
    scores: tuple[str, ...] = ()
    """All that `evaluate` logs, so that a sweep can check a name before it trains."""

    def __init__(self, network: nn.Module, lr: float = 0.01, weight_decay: float = 0.0) -> None:
        super().__init__()
        for name, value in {"lr": lr, "weight_decay": weight_decay}.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, got {value!r}")
        self.network, self.lr, self.weight_decay = network, float(lr), float(weight_decay)
        self._random_state: dict[str, Any] | None = None

    @property
    def precision(self) -> torch.dtype:
        return next((parameter.dtype for parameter in self.parameters()), torch.get_default_dtype())

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.to(self.precision) if x.is_floating_point() else x)

    def loss(self, batch: Any) -> Tensor:
        """The scalar that training minimises."""
        raise NotImplementedError

    def evaluate(self, batch: Any, stage: str) -> Tensor:
        """Log the batch's metrics under `stage`, and return its loss."""
        raise NotImplementedError

    def training_step(self, batch: Any) -> Tensor:
        return self.evaluate(batch, "train")

    def validation_step(self, batch: Any) -> Tensor:
        return self.evaluate(batch, "val")

    def test_step(self, batch: Any) -> Tensor:
        return self.evaluate(batch, "test")

    def predict_step(self, batch: Any) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def log_mean(self, stage: str, name: str, value: Any, batch_size: int) -> None:
        shown = stage == "val" and name == self.metric
        options = {"on_step": False, "on_epoch": True, "sync_dist": True, "prog_bar": shown}
        self.log(f"{stage}/{name}", value, batch_size=batch_size, **options)  # type: ignore[arg-type]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        layers = [each for each in self.modules() if isinstance(each, Layer)]
        angles = {attrgetter(name)(layer) for layer in layers for name in layer.parameters_from(layer.weight)}
        matrices = [each for each in self.parameters() if each.ndim > 1 and each not in angles]
        others = [each for each in self.parameters() if each.ndim <= 1 or each in angles]
        groups = [
            {"params": matrices, "weight_decay": self.weight_decay},
            {"params": others, "weight_decay": 0},
        ]
        return torch.optim.AdamW(groups, lr=self.lr)

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        add_record(checkpoint, self, self.precision)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        record = read_record(checkpoint)
        if record["dtype"] == "float64":
            self.double()  # before the weights are copied in, which would round them
        data = getattr(self._trainer, "datamodule", None)
        if isinstance(data, ArrayData) and (state := data_state(checkpoint)):
            checkpoint[type(data).__qualname__] = state  # or data of another class would keep its own scaling
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self._random_state = record["random_state"]
            self._keep_changed_settings(checkpoint)

    def _keep_changed_settings(self, checkpoint: Checkpoint) -> None:
        """The optimizer's stored state would silently undo a setting that was changed for the resumed run."""
        if "configure_optimizers" in vars(self):  # a config's optimizer section, which takes neither setting
            return
        stored = checkpoint.get("hyper_parameters", {})
        groups = [
            group for state in checkpoint.get("optimizer_states", ()) for group in state["param_groups"]
        ]
        for name, value, chosen in [("lr", self.lr, groups), ("weight_decay", self.weight_decay, groups[:1])]:
            if stored.get(name, value) != value:
                for group in chosen:
                    group[name] = value

    def on_fit_start(self) -> None:
        # Shuffling, dropout and shots go on as if the training had never stopped.
        if self._random_state is not None:
            restore_random_state(self._random_state, self.device)
            self._random_state = None

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """As Lightning's, but no checkpoint, from a file or a URL, may run code unless `weights_only=False`."""
        if kwargs.get("weights_only") is not False:
            settings = read_checkpoint(checkpoint_path, "cpu", weights_only=True).get("hyper_parameters", {})
            checked = settings.keys() - kwargs.keys() - {"_instantiator"}  # Lightning checks that one
            check_classes({key: settings[key] for key in checked})
            if hasattr(checkpoint_path, "seek"):
                checkpoint_path.seek(0)
        return super().load_from_checkpoint(checkpoint_path, *args, **{"weights_only": True, **kwargs})


class Classifier(Task):
    """Cross-entropy on batches of (features, class numbers). The network gives one logit a class."""

    metric = "accuracy"
    scores = ("loss", "accuracy")

    def loss(self, batch: Pair) -> Tensor:
        return functional.cross_entropy(self(batch[0]), batch[1].long())

    def evaluate(self, batch: Pair, stage: str) -> Tensor:
        logits, labels = self(batch[0]), batch[1]
        _check_labels(labels, logits)
        loss = functional.cross_entropy(logits, labels.long())
        self.log_mean(stage, "loss", loss, len(labels))
        self.log_mean(stage, "accuracy", (logits.argmax(-1) == labels).float().mean(), len(labels))
        return loss

    def predict_step(self, batch: Any) -> Tensor:
        """The probability of each class."""
        return super().predict_step(batch).softmax(-1)


class Regressor(Task):
    """Mean squared error on batches of (features, targets). The result is the coefficient R²."""

    metric = "r2"
    scores = ("loss", "r2")

    def __init__(self, network: nn.Module, **kwargs: Any) -> None:
        super().__init__(network, **kwargs)
        self.val_r2, self.test_r2 = R2Score(), R2Score()

    def loss(self, batch: Pair) -> Tensor:
        return functional.mse_loss(*self._paired(batch))

    def evaluate(self, batch: Pair, stage: str) -> Tensor:
        outputs, targets = self._paired(batch)
        loss = functional.mse_loss(outputs, targets)
        self.log_mean(stage, "loss", loss, len(targets))
        if stage != "train":
            r2 = self.val_r2 if stage == "val" else self.test_r2
            r2.update(outputs, targets)
            self.log_mean(stage, "r2", r2, len(targets))
        return loss

    def _paired(self, batch: Pair) -> Pair:
        """Outputs and targets as (batch, targets), so that (B, 1) never broadcasts against (B,)."""
        if not batch[1].is_floating_point():
            raise ValueError(
                f"regression takes floating-point targets, got {batch[1].dtype}, which stands for classes"
            )
        outputs, targets = (each.reshape(len(each), -1) for each in (self(batch[0]), batch[1]))
        if outputs.shape != targets.shape:
            raise ValueError(
                f"targets must have the outputs' shape {tuple(outputs.shape)}, got {tuple(targets.shape)}"
            )
        return outputs, targets.to(outputs.dtype)


class CostMinimizer(Task):
    """Minimises offset + scale · (the sum of the outputs) of a network that takes no data.

    Args:
        network: A `QuantumLayer` with no inputs, or a module that holds one.
        offset: With `scale`, turns a probability p into the cost 1 - p, or an energy into its excess.
        scale: See `offset`.
        steps_per_epoch: Optimizer steps between validations, checkpoints and monitors.
    """

    metric = "cost"
    scores: tuple[str, ...] = ("cost",)

    def __init__(
        self,
        network: nn.Module,
        offset: float = 0.0,
        scale: float = 1.0,
        steps_per_epoch: int = 5,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.offset, self.scale = offset, scale
        self.steps_per_epoch = as_count(steps_per_epoch, "steps_per_epoch")

    def forward(self, x: Any = None) -> Tensor:
        return self.network()

    def loss(self, batch: Any = None) -> Tensor:
        return self.offset + self.scale * self().sum()

    def evaluate(self, batch: Any, stage: str) -> Tensor:
        cost = self.loss()
        if stage == "train":
            self.log("train/cost", cost)
        else:
            self.log_mean(stage, "cost", cost, 1)
        return cost

    def train_dataloader(self) -> DataLoader:
        return DataLoader(torch.arange(self.steps_per_epoch))  # type: ignore[arg-type]

    def val_dataloader(self) -> DataLoader:
        return DataLoader(torch.arange(1))  # type: ignore[arg-type]

    test_dataloader = predict_dataloader = val_dataloader

    def predict_step(self, batch: Any) -> Tensor:
        return self().reshape(1, -1)


def _check_labels(labels: Tensor, logits: Tensor) -> None:
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise ValueError(
            "classification takes labels of shape (batch,) and logits of shape (batch, classes), "
            f"got {tuple(labels.shape)} and {tuple(logits.shape)}"
        )
    bad = (labels < 0) | (labels >= logits.shape[1]) | (labels != labels.long())
    if bad.any():
        raise ValueError(
            f"a label must be a whole number from 0 to {logits.shape[1] - 1}, one for each of the network's "
            f"outputs, got {labels[bad][0].item()}"
        )
