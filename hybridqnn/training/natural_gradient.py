"""Training the quantum layers of any Lightning module by natural gradient."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from ..circuits.checks import as_choice
from ..layers.base import Layer
from ..optim.calls import weights_of
from ..optim.natural_gradient import NaturalGradient, trainable_layers


class NaturalGradientCallback(Callback):
    """Takes the quantum layers' weights over from the module's optimizer, which keeps all other parameters.

    Other arguments are those of `NaturalGradient`. A scheduler scales `lr` as it scales the optimizer's own.

    Args:
        layers: Names as in `named_modules()`. By default all that have trainable weights.
    """

    def __init__(self, layers: str | list[str] | None = None, **kwargs: Any) -> None:
        self.layers = [layers] if isinstance(layers, str) else layers
        self._settings = kwargs
        self._states: dict[str, dict[str, Any]] = {}
        self._hooks = ExitStack()

    @property
    def state_key(self) -> str:
        return self._generate_state_key(layers=self.layers)

    def state_dict(self) -> dict[str, Any]:
        """Each layer's metric and step count. The settings are not kept, so a resumed run may change them."""
        return {name: dict(state) for name, state in self._states.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._states = {name: dict(state) for name, state in state_dict.items()}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":  # a checkpoint is read after this
            self._states = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        found = trainable_layers(pl_module)
        names = [as_choice(name, found, "each of layers") for name in self.layers or found]
        for config in trainer.lr_scheduler_configs:
            for group in config.scheduler.optimizer.param_groups:  # ReduceLROnPlateau does not note it
                group.setdefault("initial_lr", group["lr"])
        for weight, name in {weights_of(found[name])[0]: name for name in names}.items():
            hosts = [(each, group) for each in trainer.optimizers for group in _groups_with(weight, each)]
            if len(hosts) != 1:
                raise ValueError(f"{name}.weight must be in 1 of the module's optimizers, got {len(hosts)}")
            self._take_over(name, found[name], *hosts[0])

    def on_train_end(self, *args: Any) -> None:
        self._hooks.close()

    on_exception = on_train_end  # type: ignore[assignment]

    def _take_over(self, name: str, layer: Layer, host: Optimizer, group: dict[str, Any]) -> None:
        """Step inside the host's step: after accumulation and clipping, and not if mixed precision skips it."""
        if isinstance(host, LBFGS):
            raise ValueError("the natural gradient needs an optimizer with one gradient a step, got LBFGS")
        weights, natural = weights_of(layer), NaturalGradient(layer, **self._settings)
        natural.state[weights[0]] = self._states.setdefault(name, {})
        hidden: dict[Tensor, Tensor | None] = {}

        def step() -> None:
            scale = group["lr"] / group["initial_lr"] if group.get("initial_lr") else 1
            natural.param_groups[0]["lr"] = scale * natural.defaults["lr"]
            natural.step()
            for weight in weights:  # an optimizer leaves a parameter with no gradient alone
                hidden[weight], weight.grad = weight.grad, None

        def before(_: Optimizer, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
            closure = args[1] if len(args) > 1 else kwargs.get("closure")
            if closure is None:
                step()
                return args, kwargs

            def closure_then_step() -> Any:
                loss = closure()
                step()
                return loss

            return args[:1], kwargs | {"closure": closure_then_step}

        def after(*_: Any) -> None:
            for weight in weights:
                weight.grad = hidden.pop(weight)

        self._hooks.callback(host.register_step_pre_hook(before).remove)
        self._hooks.callback(host.register_step_post_hook(after).remove)


def _groups_with(weight: Tensor, optimizer: Optimizer) -> list[dict[str, Any]]:
    return [group for group in optimizer.param_groups if any(each is weight for each in group["params"])]
